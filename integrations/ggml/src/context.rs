//! The plug-in's state for each of ggml's devices.

use crate::{ffi, gpu::Gpu};

/// The context of a device.
pub struct Context {
    pub gpu: &'static Gpu,
    pub buffer_type: *mut ffi::BufferType,
    pub host_buffer_type: *mut ffi::BufferType,
}

/// # Safety
/// The device is one of ours.
pub unsafe fn context(device: *mut ffi::Device) -> &'static Context {
    // SAFETY: `device::new` set the context, and never frees it.
    unsafe { &*(*device).context.cast() }
}

/// # Safety
/// The device is one of ours.
pub unsafe fn gpu(device: *mut ffi::Device) -> &'static Gpu {
    // SAFETY: by the caller's promise.
    unsafe { context(device) }.gpu
}
