//! The layouts and constants of `ffi` and of one row of `abi`, as C's static assertions.

use lapilli_ggml::abi::Abi;
use lapilli_ggml::ffi::{self, *};
use lapilli_ggml::names::{RECENT, glu_op, op, unary_op};
use std::mem::offset_of;

const WORD: usize = size_of::<Entry>();

/// The name, the offset and the size of each field. A field whose name differs in C is written `field = "name"`.
macro_rules! fields {
    ($type:ident: $($field:ident $(= $name:literal)?),* $(,)?) => {
        [$(([stringify!($field) $(, $name)?].last().copied().unwrap(), offset_of!($type, $field), size(|it: &$type| &it.$field))),*]
    };
}

fn size<T, F>(_: fn(&T) -> &F) -> usize {
    size_of::<F>()
}

type Field<'a> = (&'a str, usize, usize);

#[derive(Default)]
struct Assertions(String);

impl Assertions {
    fn equal(&mut self, expression: &str, value: impl ToString) {
        let value = value.to_string();
        self.0 += &format!("_Static_assert({expression} == {value}, \"{expression} is not {value}\");\n");
    }

    /// Fields of `struct ggml_{name}`, whose offsets count from `start`.
    fn fields(&mut self, name: &str, start: usize, fields: &[Field]) {
        for (field, offset, size) in fields {
            self.equal(&format!("offsetof(struct ggml_{name}, {field})"), start + offset);
            self.equal(&format!("sizeof(((struct ggml_{name} *) 0)->{field})"), size);
        }
    }

    fn layout(&mut self, name: &str, size: usize, start: usize, fields: &[Field]) {
        self.equal(&format!("sizeof(struct ggml_{name})"), start + size);
        self.fields(name, start, fields);
    }

    /// A struct whose fields all have one size.
    fn list(&mut self, name: &str, size: usize, fields: &[&str]) {
        let fields: Vec<_> = fields.iter().enumerate().map(|(index, &field)| (field, index * size, size)).collect();
        self.layout(name, fields.len() * size, 0, &fields);
    }

    /// The table of functions in the field `iface`, which our struct spells out.
    fn table(&mut self, name: &str, entries: &[Field]) {
        self.equal(&format!("sizeof(struct ggml_{name}_i)"), entries.len() * WORD);
        for &(entry, offset, size) in entries {
            self.fields(name, 0, &[(&format!("iface.{entry}"), offset, size)]);
        }
    }
}

pub fn write(abi: &Abi) -> String {
    let mut c = Assertions::default();
    constants(&mut c, abi);
    graphs(&mut c);
    buffers(&mut c, abi);
    devices(&mut c, abi);
    c.0
}

fn constants(c: &mut Assertions, abi: &Abi) {
    macro_rules! constants {
        ($($module:ident as $prefix:literal: $($name:ident),*;)*) => {$($(
            c.equal(concat!("GGML_", $prefix, "_", stringify!($name)), $module::$name);
        )*)*};
    }
    constants! {
        status as "STATUS": ALLOC_FAILED, FAILED, SUCCESS;
        log_level as "LOG_LEVEL": DEBUG, ERROR;
        device_type as "BACKEND_DEVICE_TYPE": CPU, GPU, IGPU;
        usage as "BACKEND_BUFFER_USAGE": WEIGHTS;
        flag as "TENSOR_FLAG": INPUT, OUTPUT, COMPUTE;
        rope_type as "ROPE_TYPE": NORMAL, NEOX, MROPE, VISION, IMROPE;
        sort_order as "SORT_ORDER": ASC, DESC;
        triangle as "TRI_TYPE": UPPER_DIAG, UPPER, LOWER_DIAG, LOWER;
        pooling as "OP_POOL": MAX, AVG;
        scale_mode as "SCALE_MODE": NEAREST, BILINEAR, BICUBIC;
        scale_flag as "SCALE_FLAG": ALIGN_CORNERS, ANTIALIAS;
        hint as "HINT": SRC0_IS_HADAMARD;
        precision as "PREC": F32;
    }
    if *abi.versions.start() >= precision::RANKS_SINCE {
        constants!(precision as "PREC": BF16, F16, Q8, Q4;);
    }
    let kinds = kind::NAMES.iter().filter(|(_, name)| !RECENT.contains(name));
    kinds.for_each(|(value, name)| c.equal(&format!("GGML_TYPE_{name}"), value));
    c.equal("GGML_BACKEND_API_VERSION", abi.api_version);

    fn names<T>(names: &[(T, &'static str)]) -> Vec<&'static str> {
        names.iter().map(|(_, name)| *name).filter(|name| !RECENT.contains(name)).collect()
    }
    let enums = [("OP", names(op::NAMES)), ("UNARY_OP", names(unary_op::NAMES)), ("GLU_OP", names(glu_op::NAMES))];
    for ((prefix, names), count) in enums.into_iter().zip(abi.op_counts) {
        c.equal(&format!("GGML_{prefix}_COUNT"), count);
        names.iter().for_each(|name| c.equal(&format!("(GGML_{prefix}_{name} < GGML_{prefix}_COUNT)"), 1));
    }
}

fn graphs(c: &mut Assertions) {
    let tensor = fields!(Tensor:
        kind = "type", buffer, ne, nb, op, op_params, flags, src, view_src, view_offs, data, name, extra
    );
    c.layout("tensor", size_of::<Tensor>(), 0, &tensor);
    c.layout("hash_set", size_of::<HashSet>(), 0, &fields!(HashSet: size, used, keys));
    c.layout("cgraph", size_of::<Graph>(), 0, &fields!(Graph: size, n_nodes, nodes, use_counts, visited_hash_set, uid));
}

fn buffers(c: &mut Assertions, abi: &Abi) {
    c.list("backend_buffer_type_i", WORD, abi.buffer_type);
    let fields = fields!(BufferTypeFields: device, context);
    c.layout("backend_buffer_type", size_of::<BufferTypeFields>(), abi.buffer_type.len() * WORD, &fields);

    let entries = fields!(BufferTable:
        free_buffer, get_base, init_tensor, memset_tensor, set_tensor, get_tensor, set_tensor_2d, get_tensor_2d,
        cpy_tensor, clear, reset, set_tensor_n, get_tensor_n, cpy_tensor_n
    );
    c.table("backend_buffer", entries.get(..abi.buffer_entries).expect("`BufferTable` has the longest form"));
    let fields = fields!(BufferFields: buft, context, size, usage);
    c.layout("backend_buffer", size_of::<BufferFields>(), abi.buffer_entries * WORD, &fields);
}

fn devices(c: &mut Assertions, abi: &Abi) {
    let entries = fields!(Backend:
        get_name, free, set_tensor_async, get_tensor_async, set_tensor_2d_async, get_tensor_2d_async, cpy_tensor_async,
        synchronize, graph_plan_create, graph_plan_free, graph_plan_update, graph_plan_compute, graph_compute,
        event_record, event_wait, graph_optimize
    );
    c.table("backend", &entries);
    c.layout("backend", size_of::<Backend>(), 0, &fields!(Backend: guid, device, context));
    c.layout("backend_event", size_of::<Event>(), 0, &fields!(Event: device, context));

    let entries = fields!(Device:
        get_name, get_description, get_memory, get_type, get_props, init_backend, get_buffer_type, get_host_buffer_type,
        buffer_from_host_ptr, supports_op, supports_buft, offload_op, event_new, event_free, event_synchronize
    );
    c.table("backend_device", &entries);
    c.layout("backend_device", size_of::<Device>(), 0, &fields!(Device: reg, context));

    let fields = fields!(DeviceProps: name, description, memory_free, memory_total, kind = "type", device_id);
    c.fields("backend_dev_props", 0, &fields);
    c.equal("offsetof(struct ggml_backend_dev_props, caps)", offset_of!(ffi::DeviceProps, caps));
    c.list("backend_dev_caps", size_of::<bool>(), abi.caps);

    c.table("backend_reg", &fields!(Registry: get_name, get_device_count, get_device, get_proc_address));
    c.layout("backend_reg", size_of::<Registry>(), 0, &fields!(Registry: api_version, context));
}
