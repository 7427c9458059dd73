//! The C declarations of ggml 0.12.0, and nothing else of it.
//!
//! Names are ggml's, less their prefixes. The sizes and offsets are those of a 64-bit target.

#![allow(missing_docs, missing_debug_implementations, reason = "ggml's headers describe these")]

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

/// What `ggml_version` must say. The tables below have changed between releases with no change of `API_VERSION`.
pub const VERSION: &str = "0.12.0";
pub const API_VERSION: c_int = 2;

pub mod status {
    pub const ALLOC_FAILED: i32 = -2;
    pub const FAILED: i32 = -1;
    pub const SUCCESS: i32 = 0;
}

pub mod log_level {
    pub const DEBUG: i32 = 1;
    pub const ERROR: i32 = 4;
}

pub mod device_type {
    pub const GPU: i32 = 1;
    pub const IGPU: i32 = 2;
}

pub mod flag {
    pub const OUTPUT: i32 = 2;
    pub const COMPUTE: i32 = 16;
}

pub mod rope_type {
    pub const NORMAL: i32 = 0;
    pub const NEOX: i32 = 2;
}

/// Declares the members that we use of an enum whose names ggml can print, with a list for a test to compare.
macro_rules! named {
    ($module:ident: $($name:ident = $value:literal),* $(,)?) => {
        pub mod $module {
            $(pub const $name: i32 = $value;)*
            pub const NAMES: &[(i32, &str)] = &[$(($name, stringify!($name))),*];
        }
    };
}

named! { kind:
    F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q2_K = 10, Q3_K = 11, Q4_K = 12, Q5_K = 13,
    Q6_K = 14, IQ2_XXS = 16, IQ2_XS = 17, IQ3_XXS = 18, IQ1_S = 19, IQ4_NL = 20, IQ3_S = 21, IQ2_S = 22, IQ4_XS = 23,
    I32 = 26, I64 = 27, IQ1_M = 29, BF16 = 30, TQ1_0 = 34, TQ2_0 = 35, MXFP4 = 39, NVFP4 = 40, Q1_0 = 41,
}

named! { op:
    NONE = 0, DUP = 1, ADD = 2, SUB = 6, MUL = 7, DIV = 8, SQR = 9, SQRT = 10, LOG = 11, SIN = 12, COS = 13, SUM = 14,
    SUM_ROWS = 15, MEAN = 17, REPEAT = 20, CONCAT = 22, NORM = 24, RMS_NORM = 25, MUL_MAT = 29, SCALE = 32, CPY = 34,
    CONT = 35, RESHAPE = 36, VIEW = 37, PERMUTE = 38, TRANSPOSE = 39, GET_ROWS = 40, SET_ROWS = 42, SOFT_MAX = 46,
    ROPE = 48, CLAMP = 50, FLASH_ATTN_EXT = 73, UNARY = 86, GLU = 95,
}

named! { unary_op:
    ABS = 0, NEG = 2, TANH = 4, RELU = 6, SIGMOID = 7, GELU = 8, GELU_QUICK = 9, SILU = 10, EXP = 13, GELU_ERF = 16,
}

named! { glu_op: REGLU = 0, GEGLU = 1, SWIGLU = 2, GEGLU_ERF = 4, GEGLU_QUICK = 5 }

#[repr(C)]
pub struct Tensor {
    pub kind: i32,
    pub buffer: *mut Buffer,
    /// The length of each axis, the innermost first.
    pub ne: [i64; 4],
    /// The stride of each axis, in bytes.
    pub nb: [usize; 4],
    pub op: i32,
    pub op_params: [i32; 16],
    pub flags: i32,
    pub src: [*mut Tensor; 10],
    pub view_src: *mut Tensor,
    pub view_offs: usize,
    pub data: *mut c_void,
    pub name: [c_char; 64],
    pub extra: *mut c_void,
    pub padding: [u8; 8],
}

#[repr(C)]
pub struct HashSet {
    pub size: usize,
    /// One bit for each key.
    pub used: *mut u32,
    pub keys: *mut *mut Tensor,
}

#[repr(C)]
pub struct Graph {
    pub size: c_int,
    pub n_nodes: c_int,
    pub n_leafs: c_int,
    pub nodes: *mut *mut Tensor,
    pub grads: *mut *mut Tensor,
    pub grad_accs: *mut *mut Tensor,
    pub leafs: *mut *mut Tensor,
    /// One for each key of `visited_hash_set`. In a part of a graph, both are still the whole graph's.
    pub use_counts: *mut i32,
    pub visited_hash_set: HashSet,
    pub order: c_int,
    /// Two graphs are the same if they have the same one, unless it is 0.
    pub uid: u64,
}

/// An optional function that we leave out.
pub type Absent = Option<unsafe extern "C" fn()>;

#[repr(C)]
pub struct BufferType {
    pub get_name: unsafe extern "C" fn(*mut BufferType) -> *const c_char,
    pub alloc_buffer: unsafe extern "C" fn(*mut BufferType, usize) -> *mut Buffer,
    pub get_alignment: unsafe extern "C" fn(*mut BufferType) -> usize,
    pub get_max_size: unsafe extern "C" fn(*mut BufferType) -> usize,
    pub get_alloc_size: Absent,
    pub is_host: unsafe extern "C" fn(*mut BufferType) -> bool,
    pub device: *mut Device,
    pub context: *mut c_void,
}

#[repr(C)]
pub struct BufferTable {
    pub free_buffer: Option<unsafe extern "C" fn(*mut Buffer)>,
    pub get_base: Option<unsafe extern "C" fn(*mut Buffer) -> *mut c_void>,
    pub init_tensor: Absent,
    pub memset_tensor: Option<unsafe extern "C" fn(*mut Buffer, *mut Tensor, u8, usize, usize)>,
    pub set_tensor: Option<unsafe extern "C" fn(*mut Buffer, *mut Tensor, *const c_void, usize, usize)>,
    pub get_tensor: Option<unsafe extern "C" fn(*mut Buffer, *const Tensor, *mut c_void, usize, usize)>,
    pub set_tensor_2d: Absent,
    pub get_tensor_2d: Absent,
    pub cpy_tensor: Option<unsafe extern "C" fn(*mut Buffer, *const Tensor, *mut Tensor) -> bool>,
    pub clear: Option<unsafe extern "C" fn(*mut Buffer, u8)>,
    pub reset: Absent,
}

#[repr(C)]
pub struct Buffer {
    pub iface: BufferTable,
    pub buft: *mut BufferType,
    pub context: *mut c_void,
    pub size: usize,
    pub usage: c_int,
}

#[repr(C)]
pub struct Backend {
    pub guid: *const [u8; 16],
    pub get_name: unsafe extern "C" fn(*mut Backend) -> *const c_char,
    pub free: unsafe extern "C" fn(*mut Backend),
    pub set_tensor_async: unsafe extern "C" fn(*mut Backend, *mut Tensor, *const c_void, usize, usize),
    pub get_tensor_async: unsafe extern "C" fn(*mut Backend, *const Tensor, *mut c_void, usize, usize),
    pub set_tensor_2d_async: Absent,
    pub get_tensor_2d_async: Absent,
    pub cpy_tensor_async: Absent,
    pub synchronize: unsafe extern "C" fn(*mut Backend),
    pub graph_plan_create: Absent,
    pub graph_plan_free: Absent,
    pub graph_plan_update: Absent,
    pub graph_plan_compute: Absent,
    pub graph_compute: unsafe extern "C" fn(*mut Backend, *mut Graph) -> i32,
    pub event_record: unsafe extern "C" fn(*mut Backend, *mut Event),
    pub event_wait: unsafe extern "C" fn(*mut Backend, *mut Event),
    pub graph_optimize: Absent,
    pub device: *mut Device,
    pub context: *mut c_void,
}

#[repr(C)]
pub struct Event {
    pub device: *mut Device,
    pub context: *mut c_void,
}

#[repr(C)]
pub struct DeviceProps {
    pub name: *const c_char,
    pub description: *const c_char,
    pub memory_free: usize,
    pub memory_total: usize,
    pub kind: i32,
    pub device_id: *const c_char,
    pub is_async: bool,
    pub host_buffer: bool,
    pub buffer_from_host_ptr: bool,
    pub events: bool,
}

#[repr(C)]
pub struct Device {
    pub get_name: unsafe extern "C" fn(*mut Device) -> *const c_char,
    pub get_description: unsafe extern "C" fn(*mut Device) -> *const c_char,
    pub get_memory: unsafe extern "C" fn(*mut Device, *mut usize, *mut usize),
    pub get_type: unsafe extern "C" fn(*mut Device) -> i32,
    pub get_props: unsafe extern "C" fn(*mut Device, *mut DeviceProps),
    pub init_backend: unsafe extern "C" fn(*mut Device, *const c_char) -> *mut Backend,
    pub get_buffer_type: unsafe extern "C" fn(*mut Device) -> *mut BufferType,
    pub get_host_buffer_type: unsafe extern "C" fn(*mut Device) -> *mut BufferType,
    pub buffer_from_host_ptr: Absent,
    pub supports_op: unsafe extern "C" fn(*mut Device, *const Tensor) -> bool,
    pub supports_buft: unsafe extern "C" fn(*mut Device, *mut BufferType) -> bool,
    pub offload_op: unsafe extern "C" fn(*mut Device, *const Tensor) -> bool,
    pub event_new: unsafe extern "C" fn(*mut Device) -> *mut Event,
    pub event_free: unsafe extern "C" fn(*mut Device, *mut Event),
    pub event_synchronize: unsafe extern "C" fn(*mut Device, *mut Event),
    pub reg: *mut Registry,
    pub context: *mut c_void,
}

#[repr(C)]
pub struct Registry {
    pub api_version: c_int,
    pub get_name: unsafe extern "C" fn(*mut Registry) -> *const c_char,
    pub get_device_count: unsafe extern "C" fn(*mut Registry) -> usize,
    pub get_device: unsafe extern "C" fn(*mut Registry, usize) -> *mut Device,
    pub get_proc_address: Absent,
    pub context: *mut c_void,
}

/// `ggml_version`
pub type Version = unsafe extern "C" fn() -> *const c_char;
/// `ggml_log_internal`
pub type Log = unsafe extern "C" fn(i32, *const c_char, ...);
/// `ggml_backend_buffer_init`
pub type BufferInit = unsafe extern "C" fn(*mut BufferType, BufferTable, *mut c_void, usize) -> *mut Buffer;
/// `ggml_backend_cpu_buffer_type`
pub type CpuBufferType = unsafe extern "C" fn() -> *mut BufferType;
/// `ggml_backend_cpu_buffer_from_ptr`
pub type CpuBufferFromPointer = unsafe extern "C" fn(*mut c_void, usize) -> *mut Buffer;

/// Asserts a struct's size, and the offsets of some fields.
macro_rules! layouts {
    ($($name:ident $size:literal { $($field:ident: $offset:literal),* })*) => {$(
        const _: () = assert!(size_of::<$name>() == $size $(&& offset_of!($name, $field) == $offset)*);
    )*};
}

layouts! {
    Tensor 336 { ne: 16, nb: 48, op: 80, op_params: 84, flags: 148, src: 152, view_src: 232, data: 248, name: 256 }
    Graph 96 { nodes: 16, use_counts: 48, visited_hash_set: 56, uid: 88 }
    BufferType 64 { is_host: 40, device: 48 }
    Buffer 120 { buft: 88, context: 96, size: 104 }
    Backend 152 { synchronize: 64, graph_compute: 104, event_wait: 120, device: 136 }
    Event 16 { context: 8 }
    DeviceProps 56 { kind: 32, device_id: 40, is_async: 48, events: 51 }
    Device 136 { supports_op: 72, event_new: 96, reg: 120 }
    Registry 48 { get_name: 8, context: 40 }
}
