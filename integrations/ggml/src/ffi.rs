//! The C declarations that every version of ggml in [`abi`](crate::abi) shares.
//!
//! Names are ggml's, less their prefixes. `examples/check_headers` compares them with a version's headers.

#![allow(missing_docs, missing_debug_implementations, reason = "ggml's headers describe these")]

use std::ffi::{c_char, c_int, c_void};

pub const MAX_SOURCES: usize = 10;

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
    pub const CPU: i32 = 0;
    pub const GPU: i32 = 1;
    pub const IGPU: i32 = 2;
}

pub mod flag {
    pub const INPUT: i32 = 1;
    pub const OUTPUT: i32 = 2;
    pub const COMPUTE: i32 = 16;
}

pub mod rope_type {
    pub const NORMAL: i32 = 0;
    pub const NEOX: i32 = 2;
    pub const MROPE: i32 = 8;
    pub const VISION: i32 = 24;
    pub const IMROPE: i32 = 40;
}

pub mod sort_order {
    pub const ASC: i32 = 0;
    pub const DESC: i32 = 1;
}

pub mod triangle {
    pub const UPPER_DIAG: i32 = 0;
    pub const UPPER: i32 = 1;
    pub const LOWER_DIAG: i32 = 2;
    pub const LOWER: i32 = 3;
}

pub mod pooling {
    pub const MAX: i32 = 0;
    pub const AVG: i32 = 1;
}

pub mod scale_mode {
    pub const NEAREST: i32 = 0;
    pub const BILINEAR: i32 = 1;
    pub const BICUBIC: i32 = 2;
}

pub mod scale_flag {
    pub const ALIGN_CORNERS: i32 = 1 << 8;
    pub const ANTIALIAS: i32 = 1 << 9;
}

pub mod usage {
    pub const WEIGHTS: i32 = 1;
}

/// The least precision that a node asks for.
pub mod precision {
    use crate::abi::Version;

    /// Earlier versions have only `F32`.
    pub const RANKS_SINCE: Version = Version(0, 24, 0);

    pub const F32: i32 = 10;
    pub const BF16: i32 = 15;
    pub const F16: i32 = 20;
    pub const Q8: i32 = 30;
    pub const Q4: i32 = 40;
}

pub mod hint {
    pub const SRC0_IS_HADAMARD: i32 = 1;
}

/// Declares the members of `ggml_type` that lapilli has, each with its `DType`. Their values are in GGUF files, and so
/// never change.
macro_rules! types {
    ($($name:ident = $value:literal => $dtype:ident,)*) => {
        pub mod kind {
            $(pub const $name: i32 = $value;)*
            pub const NAMES: &[(i32, &str)] = &[$(($name, stringify!($name))),*];

            pub fn dtype(kind: i32) -> Option<lapilli::ml::DType> {
                match kind {
                    $($name => Some(lapilli::ml::DType::$dtype),)*
                    _ => None,
                }
            }
        }
    };
}

types! {
    F32 = 0 => F32, F16 = 1 => F16, Q4_0 = 2 => Q4_0, Q4_1 = 3 => Q4_1, Q5_0 = 6 => Q5_0, Q5_1 = 7 => Q5_1,
    Q8_0 = 8 => Q8_0, Q2_K = 10 => Q2K, Q3_K = 11 => Q3K, Q4_K = 12 => Q4K, Q5_K = 13 => Q5K, Q6_K = 14 => Q6K,
    IQ2_XXS = 16 => Iq2Xxs, IQ2_XS = 17 => Iq2Xs, IQ3_XXS = 18 => Iq3Xxs, IQ1_S = 19 => Iq1S, IQ4_NL = 20 => Iq4Nl,
    IQ3_S = 21 => Iq3S, IQ2_S = 22 => Iq2S, IQ4_XS = 23 => Iq4Xs, I32 = 26 => I32, I64 = 27 => I64, IQ1_M = 29 => Iq1M,
    BF16 = 30 => Bf16, TQ1_0 = 34 => Tq1_0, TQ2_0 = 35 => Tq2_0, MXFP4 = 39 => Mxfp4, NVFP4 = 40 => Nvfp4,
    Q1_0 = 41 => Q1_0, Q2_0 = 42 => Q2_0,
}

/// A unit of host memory that is as aligned as ggml wants its buffers.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Aligned([u8; 64]);

impl Aligned {
    pub const ZERO: Self = Self([0; 64]);
}

#[derive(Clone)]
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
    pub src: [*mut Tensor; MAX_SOURCES],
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

/// A function in a table whose layout depends on the version, or null.
pub type Entry = *const c_void;

/// A table of [`Abi::buffer_type`](crate::abi::Abi::buffer_type), and then [`BufferTypeFields`].
#[repr(C)]
pub struct BufferType([Entry; 0]);

#[repr(C)]
pub struct BufferTypeFields {
    pub device: *mut Device,
    pub context: *mut c_void,
}

/// The longest form of the table. `ggml_backend_buffer_init` takes it by value, and a version with a shorter one reads
/// only its start: on every 64-bit target, a struct this large is passed in memory and the other arguments in
/// registers.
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
    pub set_tensor_n: Absent,
    pub get_tensor_n: Absent,
    pub cpy_tensor_n: Absent,
}

/// The first [`Abi::buffer_entries`](crate::abi::Abi::buffer_entries) of a [`BufferTable`], and then [`BufferFields`].
#[repr(C)]
pub struct Buffer {
    pub free_buffer: Option<unsafe extern "C" fn(*mut Buffer)>,
}

#[repr(C)]
pub struct BufferFields {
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
    pub cpy_tensor_async: unsafe extern "C" fn(*mut Backend, *mut Backend, *const Tensor, *mut Tensor) -> bool,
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
    /// Where the flags of [`Abi::caps`](crate::abi::Abi::caps) start.
    pub caps: [bool; 0],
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

const _: () = assert!(size_of::<usize>() == 8, "these declarations are for 64-bit targets");
