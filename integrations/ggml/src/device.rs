//! ggml's table for a device.

use crate::boundary::guard;
use crate::context::{Context, context, gpu};
use crate::node::Node;
use crate::{backend, buffer, ffi, gpu::Gpu, library::ggml, placement};
use lapilli::{DeviceKind, Limit};
use std::ffi::c_char;
use std::ptr;

/// A device that is never freed.
pub fn new(gpu: Gpu, reg: *mut ffi::Registry) -> *mut ffi::Device {
    let device = Box::into_raw(Box::new(ffi::Device {
        get_name,
        get_description,
        get_memory,
        get_type,
        get_props,
        init_backend,
        get_buffer_type,
        get_host_buffer_type,
        buffer_from_host_ptr: None,
        supports_op,
        supports_buft,
        offload_op,
        event_new: backend::event_new,
        event_free: backend::event_free,
        event_synchronize: backend::event_synchronize,
        reg,
        context: ptr::null_mut(),
    }));
    let gpu = Box::leak(Box::new(gpu));
    let [buffer_type, host_buffer_type] = buffer::types(gpu, device);
    // SAFETY: nothing reads the device yet.
    unsafe { (*device).context = Box::into_raw(Box::new(Context { gpu, buffer_type, host_buffer_type })).cast() };
    device
}

unsafe extern "C" fn get_name(device: *mut ffi::Device) -> *const c_char {
    // SAFETY: ggml passes our device.
    unsafe { gpu(device) }.name.as_ptr()
}

unsafe extern "C" fn get_description(device: *mut ffi::Device) -> *const c_char {
    // SAFETY: ggml passes our device.
    unsafe { gpu(device) }.description.as_ptr()
}

unsafe extern "C" fn get_memory(device: *mut ffi::Device, free: *mut usize, total: *mut usize) {
    // SAFETY: ggml passes our device.
    let gpu = unsafe { gpu(device) };
    let sizes = guard("opening the device", || {
        let device = gpu.stream()?.device();
        let memory = device.memory();
        Ok([memory.free + memory.pooled + memory.retiring, device.caps().limit(Limit::HeapSize)])
    });
    // SAFETY: both are ggml's to write.
    unsafe { [*free, *total] = sizes.unwrap_or_default().map(|size| size as usize) };
}

unsafe extern "C" fn get_type(device: *mut ffi::Device) -> i32 {
    // SAFETY: ggml passes our device.
    let is_integrated = unsafe { gpu(device) }.adapter.kind() == DeviceKind::Integrated;
    if is_integrated { ffi::device_type::IGPU } else { ffi::device_type::GPU }
}

unsafe extern "C" fn get_props(device: *mut ffi::Device, props: *mut ffi::DeviceProps) {
    // SAFETY: ggml passes our device, and properties to fill, which end in this version's flags.
    unsafe {
        get_memory(device, &raw mut (*props).memory_free, &raw mut (*props).memory_total);
        (*props).name = get_name(device);
        (*props).description = get_description(device);
        (*props).kind = get_type(device);
        (*props).device_id = ptr::null();
        for (index, &name) in ggml().abi.caps.iter().enumerate() {
            let has = match name {
                "async" | "host_buffer" | "events" => true,
                // Where the GPU shares the host's memory, a mapped file would hold the weights a second time.
                "mmap_support" => (*props).kind != ffi::device_type::IGPU,
                _ => false,
            };
            (&raw mut (*props).caps).cast::<bool>().add(index).write(has);
        }
    }
}

unsafe extern "C" fn init_backend(device: *mut ffi::Device, _: *const c_char) -> *mut ffi::Backend {
    // SAFETY: ggml passes our device.
    let gpu = unsafe { gpu(device) };
    guard("opening the device", || backend::new(device, gpu.stream()?)).unwrap_or_default()
}

unsafe extern "C" fn get_buffer_type(device: *mut ffi::Device) -> *mut ffi::BufferType {
    // SAFETY: ggml passes our device.
    unsafe { context(device) }.buffer_type
}

unsafe extern "C" fn get_host_buffer_type(device: *mut ffi::Device) -> *mut ffi::BufferType {
    // SAFETY: ggml passes our device.
    unsafe { context(device) }.host_buffer_type
}

unsafe extern "C" fn supports_op(device: *mut ffi::Device, tensor: *const ffi::Tensor) -> bool {
    // SAFETY: ggml passes our device, and a tensor that it leaves alone during the call.
    let (gpu, node) = unsafe { (gpu(device), Node::new(tensor)) };
    guard("checking an operation", || placement::claims(gpu, node)).unwrap_or(false)
}

unsafe extern "C" fn supports_buft(device: *mut ffi::Device, buffer_type: *mut ffi::BufferType) -> bool {
    // SAFETY: ggml passes our device.
    buffer_type == unsafe { context(device) }.buffer_type
}

unsafe extern "C" fn offload_op(_: *mut ffi::Device, tensor: *const ffi::Tensor) -> bool {
    // SAFETY: ggml leaves the tensor alone during the call.
    placement::is_worth_an_upload(unsafe { Node::new(tensor) })
}
