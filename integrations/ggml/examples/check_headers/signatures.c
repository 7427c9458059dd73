// The types of the functions that the plug-in gives to ggml (ffi.rs, buffer.rs), and of those that it calls (library.rs).

#include "ggml-backend-impl.h"
#include "ggml-impl.h"

#include <stddef.h>

typedef struct ggml_tensor Tensor;
typedef struct ggml_cgraph Graph;
typedef struct ggml_backend Backend;
typedef struct ggml_backend_buffer Buffer;
typedef struct ggml_backend_buffer_type BufferType;
typedef struct ggml_backend_device Device;
typedef struct ggml_backend_event Event;
typedef struct ggml_backend_reg Registry;

#define HAS_TYPE(function, name, result, ...) \
    _Static_assert(__builtin_types_compatible_p(__typeof__(function), result(__VA_ARGS__)), name " has another type");
#define ENTRY(object, name, ...) HAS_TYPE(*((object *) 0)->iface.name, #object "." #name, __VA_ARGS__)
#define CALL(name, ...) HAS_TYPE(ggml_##name, "ggml_" #name, __VA_ARGS__)

ENTRY(BufferType, get_name, const char *, BufferType *)
ENTRY(BufferType, alloc_buffer, Buffer *, BufferType *, size_t)
ENTRY(BufferType, get_alignment, size_t, BufferType *)
ENTRY(BufferType, get_max_size, size_t, BufferType *)
ENTRY(BufferType, is_host, bool, BufferType *)

ENTRY(Buffer, free_buffer, void, Buffer *)
ENTRY(Buffer, get_base, void *, Buffer *)
ENTRY(Buffer, memset_tensor, void, Buffer *, Tensor *, uint8_t, size_t, size_t)
ENTRY(Buffer, set_tensor, void, Buffer *, Tensor *, const void *, size_t, size_t)
ENTRY(Buffer, get_tensor, void, Buffer *, const Tensor *, void *, size_t, size_t)
ENTRY(Buffer, cpy_tensor, bool, Buffer *, const Tensor *, Tensor *)
ENTRY(Buffer, clear, void, Buffer *, uint8_t)

ENTRY(Backend, get_name, const char *, Backend *)
ENTRY(Backend, free, void, Backend *)
ENTRY(Backend, set_tensor_async, void, Backend *, Tensor *, const void *, size_t, size_t)
ENTRY(Backend, get_tensor_async, void, Backend *, const Tensor *, void *, size_t, size_t)
ENTRY(Backend, cpy_tensor_async, bool, Backend *, Backend *, const Tensor *, Tensor *)
ENTRY(Backend, synchronize, void, Backend *)
ENTRY(Backend, graph_compute, enum ggml_status, Backend *, Graph *)
ENTRY(Backend, event_record, void, Backend *, Event *)
ENTRY(Backend, event_wait, void, Backend *, Event *)

ENTRY(Device, get_name, const char *, Device *)
ENTRY(Device, get_description, const char *, Device *)
ENTRY(Device, get_memory, void, Device *, size_t *, size_t *)
ENTRY(Device, get_type, enum ggml_backend_dev_type, Device *)
ENTRY(Device, get_props, void, Device *, struct ggml_backend_dev_props *)
ENTRY(Device, init_backend, Backend *, Device *, const char *)
ENTRY(Device, get_buffer_type, BufferType *, Device *)
ENTRY(Device, get_host_buffer_type, BufferType *, Device *)
ENTRY(Device, supports_op, bool, Device *, const Tensor *)
ENTRY(Device, supports_buft, bool, Device *, BufferType *)
ENTRY(Device, offload_op, bool, Device *, const Tensor *)
ENTRY(Device, event_new, Event *, Device *)
ENTRY(Device, event_free, void, Device *, Event *)
ENTRY(Device, event_synchronize, void, Device *, Event *)

ENTRY(Registry, get_name, const char *, Registry *)
ENTRY(Registry, get_device_count, size_t, Registry *)
ENTRY(Registry, get_device, Device *, Registry *, size_t)

CALL(version, const char *, void)
CALL(log_internal, void, enum ggml_log_level, const char *, ...)
CALL(nbytes, size_t, const Tensor *)
CALL(op_desc, const char *, const Tensor *)
CALL(op_name, const char *, enum ggml_op)
CALL(unary_op_name, const char *, enum ggml_unary_op)
CALL(glu_op_name, const char *, enum ggml_glu_op)
CALL(backend_buffer_init, Buffer *, BufferType *, struct ggml_backend_buffer_i, void *, size_t)
CALL(backend_buffer_free, void, Buffer *)
CALL(backend_buft_alloc_buffer, Buffer *, BufferType *, size_t)
CALL(backend_buft_is_meta, bool, BufferType *)
CALL(backend_buft_is_host, bool, BufferType *)
CALL(backend_cpu_buffer_from_ptr, Buffer *, void *, size_t)
CALL(backend_cpu_buffer_type, BufferType *, void)
CALL(backend_supports_op, bool, Backend *, const Tensor *)
CALL(backend_graph_compute, enum ggml_status, Backend *, Graph *)
CALL(backend_free, void, Backend *)
CALL(backend_init_by_type, Backend *, enum ggml_backend_dev_type, const char *)

