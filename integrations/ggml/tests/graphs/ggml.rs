//! The part of ggml's public API that the tests call, looked up in llama.cpp's libraries.

use crate::common;
use lapilli_ggml::ffi::{Backend, Buffer, BufferType, Device, Event, Graph, Tensor};
use libloading::{Library, library_filename};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

pub type T = *mut Tensor;
pub type Context = *mut c_void;
pub type Scheduler = *mut c_void;
pub type Compare = unsafe extern "C" fn(c_int, T, T, *mut c_void) -> bool;
pub type Custom = unsafe extern "C" fn(T, T, c_int, c_int, *mut c_void);

#[repr(C)]
pub struct InitParams {
    pub size: usize,
    pub memory: *mut c_void,
    pub no_alloc: bool,
}

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: ggml's initializers are harmless. A look-up also searches the libraries that this one needs.
    unsafe { Library::new(common::prefix().join("lib").join(library_filename("ggml"))) }.unwrap()
});

/// This ggml's number for a unary or gated operation that it has.
pub fn number(name_of: fn(i32) -> *const c_char, name: &str) -> i32 {
    // SAFETY: ggml's names are static strings.
    (0..).find(|&number| unsafe { CStr::from_ptr(name_of(number)) }.to_str() == Ok(name)).unwrap()
}

pub fn swiglu() -> i32 {
    number(glu_op_name, "SWIGLU")
}

/// A node that no device can compute: it halves the negative elements of a contiguous tensor with a function on the
/// host.
pub fn on_host(c: Context, x: T, in_place: bool) -> T {
    unsafe extern "C" fn halve_negatives(out: T, x: T, thread: c_int, _: c_int, _: *mut c_void) {
        for index in (0..nelements(x) as usize).filter(|_| thread == 0) {
            // SAFETY: both tensors are in host memory, and have that many contiguous floats.
            unsafe {
                let value = (*x).data.cast::<f32>().add(index).read();
                (*out).data.cast::<f32>().add(index).write(value.max(value / 2.0));
            }
        }
    }
    (if in_place { map_custom1_inplace } else { map_custom1 })(c, x, halve_negatives, 1, std::ptr::null_mut())
}

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[allow(clippy::too_many_arguments, clippy::not_unsafe_ptr_arg_deref, reason = "only these tests call it")]
        pub fn $name($($argument: $type),*) $(-> $result)? {
            let name = concat!("ggml_", stringify!($name), "\0").as_bytes();
            // SAFETY: the type is that of ggml's header, and the tests keep to its contract.
            unsafe { LIBRARY.get::<unsafe extern "C" fn($($type),*) $(-> $result)?>(name).unwrap()($($argument),*) }
        }
    )*};
}

functions! {
    fn unary_op_name(op: i32) -> *const c_char;
    fn glu_op_name(op: i32) -> *const c_char;

    fn init(params: InitParams) -> Context;
    fn free(context: Context);
    fn new_tensor(context: Context, kind: i32, rank: c_int, ne: *const i64) -> T;
    fn nbytes(tensor: T) -> usize;
    fn nelements(tensor: T) -> i64;
    fn get_tensor(context: Context, name: *const c_char) -> T;
    fn set_name(tensor: T, name: *const c_char) -> T;
    fn set_input(tensor: T);
    fn set_output(tensor: T);
    fn new_graph(context: Context) -> *mut Graph;
    fn build_forward_expand(graph: *mut Graph, tensor: T);
    fn quantize_chunk(kind: i32, from: *const f32, to: *mut u8, start: i64, rows: i64, width: i64, weights: *const f32) -> usize;

    fn backend_load_all();
    fn backend_dev_by_name(name: *const c_char) -> *mut Device;
    fn backend_init_by_name(name: *const c_char, params: *const c_char) -> *mut Backend;
    fn backend_free(backend: *mut Backend);
    fn backend_supports_op(backend: *mut Backend, tensor: T) -> bool;
    fn backend_alloc_buffer(backend: *mut Backend, size: usize) -> *mut Buffer;
    fn backend_alloc_ctx_tensors(context: Context, backend: *mut Backend) -> *mut Buffer;
    fn backend_dev_host_buffer_type(device: *mut Device) -> *mut BufferType;
    fn backend_buft_alloc_buffer(kind: *mut BufferType, size: usize) -> *mut Buffer;
    fn backend_buffer_get_base(buffer: *mut Buffer) -> *mut u8;
    fn backend_buffer_is_host(buffer: *mut Buffer) -> bool;
    fn backend_buffer_clear(buffer: *mut Buffer, value: u8);
    fn backend_buffer_set_usage(buffer: *mut Buffer, usage: i32);
    fn backend_buffer_free(buffer: *mut Buffer);
    fn backend_tensor_set(tensor: T, data: *const u8, offset: usize, size: usize);
    fn backend_tensor_get(tensor: T, data: *mut u8, offset: usize, size: usize);
    fn backend_tensor_memset(tensor: T, value: u8, offset: usize, size: usize);
    fn backend_tensor_copy(from: T, to: T);
    fn backend_tensor_set_async(backend: *mut Backend, tensor: T, data: *const u8, offset: usize, size: usize);
    fn backend_tensor_get_async(backend: *mut Backend, tensor: T, data: *mut u8, offset: usize, size: usize);
    fn backend_tensor_copy_async(from: *mut Backend, to: *mut Backend, source: T, target: T);
    fn backend_synchronize(backend: *mut Backend);
    fn backend_event_new(device: *mut Device) -> *mut Event;
    fn backend_event_record(event: *mut Event, backend: *mut Backend);
    fn backend_event_synchronize(event: *mut Event);
    fn backend_event_wait(backend: *mut Backend, event: *mut Event);
    fn backend_event_free(event: *mut Event);
    fn backend_graph_compute(backend: *mut Backend, graph: *mut Graph) -> i32;
    fn backend_graph_compute_async(backend: *mut Backend, graph: *mut Graph) -> i32;
    fn backend_compare_graph_backend(
        ours: *mut Backend, theirs: *mut Backend, graph: *mut Graph, compare: Compare, state: *mut c_void,
        tensors: *const T, count: usize
    ) -> bool;

    fn backend_sched_new(
        backends: *const *mut Backend, kinds: *const *mut BufferType, count: c_int, nodes: usize, parallel: bool,
        offload: bool
    ) -> Scheduler;
    fn backend_sched_alloc_graph(scheduler: Scheduler, graph: *mut Graph) -> bool;
    fn backend_sched_graph_compute(scheduler: Scheduler, graph: *mut Graph) -> i32;
    fn backend_sched_free(scheduler: Scheduler);

    fn add(c: Context, a: T, b: T) -> T;
    fn sub(c: Context, a: T, b: T) -> T;
    fn mul(c: Context, a: T, b: T) -> T;
    fn div(c: Context, a: T, b: T) -> T;
    fn sqr(c: Context, a: T) -> T;
    fn sqrt(c: Context, a: T) -> T;
    fn log(c: Context, a: T) -> T;
    fn sin(c: Context, a: T) -> T;
    fn cos(c: Context, a: T) -> T;
    fn sum(c: Context, a: T) -> T;
    fn sum_rows(c: Context, a: T) -> T;
    fn mean(c: Context, a: T) -> T;
    fn dup(c: Context, a: T) -> T;
    fn cont(c: Context, a: T) -> T;
    fn cast(c: Context, a: T, kind: i32) -> T;
    fn repeat(c: Context, a: T, like: T) -> T;
    fn concat(c: Context, a: T, b: T, axis: c_int) -> T;
    fn scale_bias(c: Context, a: T, factor: f32, bias: f32) -> T;
    fn scale_inplace(c: Context, a: T, factor: f32) -> T;
    fn clamp(c: Context, a: T, min: f32, max: f32) -> T;
    fn unary(c: Context, a: T, op: i32) -> T;
    fn glu(c: Context, a: T, op: i32, swapped: bool) -> T;
    fn glu_split(c: Context, a: T, b: T, op: i32) -> T;
    fn norm(c: Context, a: T, epsilon: f32) -> T;
    fn rms_norm(c: Context, a: T, epsilon: f32) -> T;
    fn mul_mat(c: Context, weight: T, x: T) -> T;
    fn get_rows(c: Context, table: T, indices: T) -> T;
    fn set_rows(c: Context, table: T, rows: T, indices: T) -> T;
    fn soft_max_ext(c: Context, a: T, mask: T, scale: f32, max_bias: f32) -> T;
    fn flash_attn_ext(c: Context, q: T, k: T, v: T, mask: T, scale: f32, max_bias: f32, cap: f32) -> T;
    fn rope_ext(
        c: Context, a: T, positions: T, factors: T, rotated: c_int, mode: c_int, context: c_int, base: f32, scale: f32,
        extrapolation: f32, magnitude: f32, beta_fast: f32, beta_slow: f32
    ) -> T;
    fn cpy(c: Context, a: T, to: T) -> T;
    fn leaky_relu(c: Context, a: T, slope: f32, in_place: bool) -> T;
    fn set_inplace(c: Context, a: T, b: T, nb1: usize, nb2: usize, nb3: usize, offset: usize) -> T;
    fn acc_inplace(c: Context, a: T, b: T, nb1: usize, nb2: usize, nb3: usize, offset: usize) -> T;
    fn map_custom1(c: Context, a: T, function: Custom, tasks: c_int, state: *mut c_void) -> T;
    fn map_custom1_inplace(c: Context, a: T, function: Custom, tasks: c_int, state: *mut c_void) -> T;
    fn set(c: Context, a: T, b: T, nb1: usize, nb2: usize, nb3: usize, offset: usize) -> T;
    fn xielu(c: Context, a: T, below: f32, above: f32, slope: f32, limit: f32) -> T;
    fn swiglu_oai(c: Context, a: T, b: T, slope: f32, limit: f32) -> T;
    fn cumsum(c: Context, a: T) -> T;
    fn l2_norm(c: Context, a: T, epsilon: f32) -> T;
    fn group_norm(c: Context, a: T, groups: c_int, epsilon: f32) -> T;
    fn argmax(c: Context, a: T) -> T;
    fn top_k(c: Context, a: T, k: c_int) -> T;
    fn pad(c: Context, a: T, p0: c_int, p1: c_int, p2: c_int, p3: c_int) -> T;
    fn pad_reflect_1d(c: Context, a: T, before: c_int, after: c_int) -> T;
    fn roll(c: Context, a: T, s0: c_int, s1: c_int, s2: c_int, s3: c_int) -> T;
    fn tri(c: Context, a: T, kind: i32) -> T;
    fn diag(c: Context, a: T) -> T;
    fn fill(c: Context, a: T, value: f32) -> T;
    fn arange(c: Context, start: f32, stop: f32, step: f32) -> T;
    fn out_prod(c: Context, a: T, b: T) -> T;
    fn soft_max_add_sinks(node: T, sinks: T);
    fn flash_attn_ext_add_sinks(node: T, sinks: T);
    fn rope_multi(
        c: Context, a: T, positions: T, factors: T, rotated: c_int, sections: *const c_int, mode: c_int, context: c_int,
        base: f32, scale: f32, extrapolation: f32, magnitude: f32, beta_fast: f32, beta_slow: f32
    ) -> T;
    fn im2col(
        c: Context, filters: T, x: T, s0: c_int, s1: c_int, p0: c_int, p1: c_int, d0: c_int, d1: c_int, is_2d: bool, kind: i32
    ) -> T;
    fn conv_2d_direct(c: Context, filters: T, x: T, s0: c_int, s1: c_int, p0: c_int, p1: c_int, d0: c_int, d1: c_int) -> T;
    fn conv_2d_dw_direct(c: Context, filters: T, x: T, s0: c_int, s1: c_int, p0: c_int, p1: c_int, d0: c_int, d1: c_int) -> T;
    fn pool_1d(c: Context, a: T, kind: i32, window: c_int, stride: c_int, padding: c_int) -> T;
    fn pool_2d(c: Context, a: T, kind: i32, k0: c_int, k1: c_int, s0: c_int, s1: c_int, p0: f32, p1: f32) -> T;
    fn interpolate(c: Context, a: T, ne0: i64, ne1: i64, ne2: i64, ne3: i64, mode: i32) -> T;
    fn ssm_conv(c: Context, x: T, filters: T) -> T;
    // Versions before 0.20 do not look at the last argument.
    fn ssm_scan(c: Context, state: T, x: T, dt: T, a: T, b: T, readout: T, indices: T, snapshots: i64) -> T;
    fn argsort(c: Context, a: T, order: c_int) -> T;
    fn permute(c: Context, a: T, a0: c_int, a1: c_int, a2: c_int, a3: c_int) -> T;
    fn reshape_3d(c: Context, a: T, ne0: i64, ne1: i64, ne2: i64) -> T;
    fn view_2d(c: Context, a: T, ne0: i64, ne1: i64, nb1: usize, offset: usize) -> T;
}
