//! ggml's tables for buffers: in the device's memory, and pinned on the host.

use crate::boundary::{guard, refuse};
use crate::transfers::Destination;
use crate::{context, ffi, gpu::Gpu, library::ggml, node::Node};
use lapilli::{Buffer, Limit, Result, Stream, ViewMut};
use std::ffi::{CStr, c_char, c_void};
use std::{ptr, slice};

/// The fake base address of every device buffer. ggml only adds offsets to it, and requires that it is not null.
const BASE: usize = 0x1000;
/// No device needs a larger alignment for a binding, so each tensor starts where its binding does.
const ALIGNMENT: usize = 256;

/// The types of a device's own buffers and of its pinned ones, which are never freed.
pub fn types(gpu: &'static Gpu, device: *mut ffi::Device) -> [*mut ffi::BufferType; 2] {
    [new_type(&gpu.name, allocate, device), new_type(&gpu.host_name, allocate_pinned, device)]
}

fn new_type(
    name: &'static CStr,
    allocate: unsafe extern "C" fn(*mut ffi::BufferType, usize) -> *mut ffi::Buffer,
    device: *mut ffi::Device,
) -> *mut ffi::BufferType {
    let table = ggml().abi.buffer_type.iter().map(|&entry| match entry {
        "get_name" => get_name as ffi::Entry,
        "alloc_buffer" => allocate as ffi::Entry,
        "get_alignment" => get_alignment as ffi::Entry,
        "get_max_size" => get_max_size as ffi::Entry,
        "is_host" => is_host as ffi::Entry,
        _ => ptr::null(),
    });
    // The two words of `ffi::BufferTypeFields`.
    let fields = [device.cast_const().cast(), name.as_ptr().cast()];
    Vec::leak(table.chain(fields).collect()).as_mut_ptr().cast()
}

/// # Safety
/// The buffer type is one of ours.
unsafe fn type_gpu(kind: *mut ffi::BufferType) -> &'static Gpu {
    // SAFETY: our buffer types name our devices.
    unsafe { context::gpu((*ggml().buffer_type_fields(kind)).device) }
}

/// # Safety
/// The buffer is alive, and does not change during `'a`.
unsafe fn fields<'a>(buffer: *mut ffi::Buffer) -> &'a ffi::BufferFields {
    // SAFETY: by the caller's promise.
    unsafe { &*ggml().buffer_fields(buffer) }
}

/// The device buffer that holds a tensor, and the tensor's offset in it. `None` if it is not on this GPU.
pub fn locate<'a>(gpu: &Gpu, node: Node<'a>) -> Option<(&'a Buffer<u8>, usize)> {
    let buffer = node.buffer().filter(|buffer| !buffer.context.is_null())?;
    // SAFETY: a buffer's type is alive. Only the type of this GPU's own buffers has its name for a context, and such a
    // buffer's context is what `allocate` made.
    unsafe {
        let is_ours = ptr::addr_eq((*ggml().buffer_type_fields(buffer.buft)).context, gpu.name.as_ptr());
        is_ours.then(|| (&*buffer.context.cast(), node.address().wrapping_sub(BASE)))
    }
}

/// Gives `body` some bytes of a tensor.
pub fn with_bytes(
    gpu: &Gpu,
    node: Node,
    offset: usize,
    size: usize,
    body: impl FnOnce(ViewMut<u8>) -> Result<()>,
) -> Result<()> {
    let Some((buffer, start)) = locate(gpu, node) else { return refuse(format!("{node} is not on this device")) };
    body(buffer.share().slice_mut(start..)?.slice(offset..)?.slice(..size)?)
}

/// # Safety
/// The buffer is one of ours.
unsafe fn gpu(buffer: *mut ffi::Buffer) -> &'static Gpu {
    // SAFETY: our buffers have our types.
    unsafe { type_gpu(fields(buffer).buft) }
}

unsafe extern "C" fn get_name(kind: *mut ffi::BufferType) -> *const c_char {
    // SAFETY: ggml passes our buffer type.
    unsafe { (*ggml().buffer_type_fields(kind)).context.cast() }
}

extern "C" fn get_alignment(_: *mut ffi::BufferType) -> usize {
    ALIGNMENT
}

unsafe extern "C" fn get_max_size(kind: *mut ffi::BufferType) -> usize {
    // SAFETY: ggml passes our buffer type.
    let gpu = unsafe { type_gpu(kind) };
    let limit = guard("opening the device", || Ok(gpu.stream()?.device().caps().limit(Limit::AllocationSize)));
    limit.map_or(usize::MAX, |limit| limit as usize / ALIGNMENT * ALIGNMENT)
}

unsafe extern "C" fn is_host(kind: *mut ffi::BufferType) -> bool {
    // SAFETY: ggml passes our buffer type.
    unsafe { get_name(kind) == type_gpu(kind).host_name.as_ptr() }
}

unsafe extern "C" fn allocate(kind: *mut ffi::BufferType, size: usize) -> *mut ffi::Buffer {
    // SAFETY: ggml passes our buffer type.
    let gpu = unsafe { type_gpu(kind) };
    let Ok(buffer) = guard("allocating a buffer", || gpu.stream()?.zeros::<u8>(size)) else { return ptr::null_mut() };
    let table = ffi::BufferTable {
        free_buffer: Some(free),
        get_base: Some(get_base),
        init_tensor: None,
        memset_tensor: Some(memset_tensor),
        set_tensor: Some(set_tensor),
        get_tensor: Some(get_tensor),
        set_tensor_2d: None,
        get_tensor_2d: None,
        cpy_tensor: Some(cpy_tensor),
        clear: Some(clear),
        reset: None,
        set_tensor_n: None,
        get_tensor_n: None,
        cpy_tensor_n: None,
    };
    // SAFETY: the table fits the context, which `free` frees.
    unsafe { (ggml().base.backend_buffer_init)(kind, table, Box::into_raw(Box::new(buffer)).cast(), size) }
}

unsafe extern "C" fn free(buffer: *mut ffi::Buffer) {
    // SAFETY: ggml passes our buffer, for the last time.
    let (gpu, memory) = unsafe { (gpu(buffer), Box::<Buffer<u8>>::from_raw(fields(buffer).context.cast())) };
    _ = guard("freeing a buffer", || {
        // A replay would keep the memory, and mistake the next buffer at this address for it.
        gpu.programs.clear();
        drop(memory);
        // ggml has its own pools, and expects what it frees to be there for other programs.
        gpu.stream()?.device().trim()
    });
}

extern "C" fn get_base(_: *mut ffi::Buffer) -> *mut c_void {
    ptr::without_provenance_mut(BASE)
}

unsafe extern "C" fn clear(buffer: *mut ffi::Buffer, value: u8) {
    // SAFETY: ggml passes our buffer.
    let (gpu, memory) = unsafe { (gpu(buffer), &*fields(buffer).context.cast::<Buffer<u8>>()) };
    gpu.or_spoil("clearing a buffer", |stream| stream.fill(&mut memory.share(), value));
}

unsafe extern "C" fn memset_tensor(
    buffer: *mut ffi::Buffer,
    tensor: *mut ffi::Tensor,
    value: u8,
    at: usize,
    size: usize,
) {
    // SAFETY: ggml passes our buffer, and a tensor that it leaves alone during the call.
    let (gpu, node) = unsafe { (gpu(buffer), Node::new(tensor)) };
    gpu.or_spoil("filling a tensor", |stream| with_bytes(gpu, node, at, size, |bytes| stream.fill(bytes, value)));
}

unsafe extern "C" fn set_tensor(
    buffer: *mut ffi::Buffer,
    tensor: *mut ffi::Tensor,
    data: *const c_void,
    at: usize,
    size: usize,
) {
    // SAFETY: ggml passes our buffer, and a tensor and `size` bytes, above zero, that it leaves alone during the call.
    let (gpu, node, data) = unsafe { (gpu(buffer), Node::new(tensor), slice::from_raw_parts(data.cast(), size)) };
    gpu.or_spoil("writing a tensor", |stream| {
        with_bytes(gpu, node, at, size, |bytes| gpu.transfers.write_now(stream, bytes, data))
    });
}

unsafe extern "C" fn get_tensor(
    buffer: *mut ffi::Buffer,
    tensor: *const ffi::Tensor,
    data: *mut c_void,
    at: usize,
    size: usize,
) {
    // SAFETY: ggml passes our buffer, and a tensor and room for `size` bytes that it leaves alone during the call.
    let (gpu, node, data) = unsafe { (gpu(buffer), Node::new(tensor), Destination::new(data.cast(), size)) };
    gpu.or_spoil("reading a tensor", |stream| {
        with_bytes(gpu, node, at, size, |bytes| data.fill(|data| stream.read_into(bytes, data)))
    });
}

unsafe extern "C" fn cpy_tensor(
    buffer: *mut ffi::Buffer,
    source: *const ffi::Tensor,
    target: *mut ffi::Tensor,
) -> bool {
    // SAFETY: ggml passes our buffer, and tensors that it leaves alone during the call.
    let (gpu, source, target) = unsafe { (gpu(buffer), Node::new(source), Node::new(target)) };
    let copy = |stream: &Stream, size| {
        with_bytes(gpu, source, 0, size, |from| with_bytes(gpu, target, 0, size, |to| stream.copy(from, to)))
    };
    // For any other source, ggml goes through the host.
    locate(gpu, source).is_some() && gpu.or_spoil("copying a tensor", |stream| copy(stream, source.size()))
}

/// One of ggml's own host buffers, over pinned memory.
unsafe extern "C" fn allocate_pinned(kind: *mut ffi::BufferType, size: usize) -> *mut ffi::Buffer {
    // SAFETY: ggml passes our buffer type.
    let gpu = unsafe { type_gpu(kind) };
    let base = &ggml().base;
    let Ok(Some(start)) = guard("pinning memory", || gpu.transfers.pin(gpu.stream()?, size)) else {
        // SAFETY: neither call has a precondition. Pageable memory serves as well, if more slowly.
        return unsafe { (base.backend_buft_alloc_buffer)((base.backend_cpu_buffer_type)(), size) };
    };
    // SAFETY: the memory is aligned, and stays until `free_pinned`. ggml makes the buffer or aborts.
    unsafe {
        let buffer = (base.backend_cpu_buffer_from_ptr)(start.cast(), size);
        (*ggml().buffer_fields(buffer)).buft = kind;
        (*buffer).free_buffer = Some(free_pinned);
        buffer
    }
}

unsafe extern "C" fn free_pinned(buffer: *mut ffi::Buffer) {
    // SAFETY: ggml passes our buffer, whose context is its memory.
    let (gpu, start) = unsafe { (gpu(buffer), fields(buffer).context.cast()) };
    // A read that is still under way must not arrive in freed memory.
    gpu.or_spoil("waiting for the device", |_| gpu.transfers.finish());
    _ = guard("freeing pinned memory", || {
        gpu.transfers.unpin(start);
        Ok(())
    });
}
