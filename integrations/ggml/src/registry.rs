//! The list of devices that ggml sees.

use crate::boundary::guard;
use crate::{device, ffi, gpu::Gpu};
use lapilli::{Device, DeviceKind, Result};
use std::ffi::c_char;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Made once and never freed, as ggml expects of a registry and its devices.
pub fn get() -> *mut ffi::Registry {
    static REGISTRY: OnceLock<AtomicPtr<ffi::Registry>> = OnceLock::new();
    REGISTRY.get_or_init(|| AtomicPtr::new(make())).load(Relaxed)
}

fn make() -> *mut ffi::Registry {
    let registry = Box::into_raw(Box::new(ffi::Registry {
        api_version: ffi::API_VERSION,
        get_name,
        get_device_count,
        get_device,
        get_proc_address: None,
        context: ptr::null_mut(),
    }));
    let gpus = guard("listing the devices", list).unwrap_or_default();
    let devices: Vec<_> = gpus.into_iter().map(|gpu| device::new(gpu, registry)).collect();
    // SAFETY: nothing else has the registry yet.
    unsafe { (*registry).context = Box::into_raw(Box::new(devices)).cast() };
    registry
}

/// Every GPU. Where there is none, the software device that the user's settings allow, if they allow one.
fn list() -> Result<Vec<Gpu>> {
    let adapters = Device::adapters()?.into_iter().take_while(|adapter| adapter.kind() != DeviceKind::Software);
    let gpus: Vec<_> = adapters.enumerate().map(|(index, adapter)| Gpu::closed(index, adapter)).collect();
    Ok(if gpus.is_empty() { vec![Gpu::opened(Device::builder().build()?)] } else { gpus })
}

unsafe fn devices<'a>(registry: *mut ffi::Registry) -> &'a [*mut ffi::Device] {
    // SAFETY: the registry is the one that `make` filled.
    unsafe { &*(*registry).context.cast::<Vec<*mut ffi::Device>>() }
}

extern "C" fn get_name(_: *mut ffi::Registry) -> *const c_char {
    c"lapilli".as_ptr()
}

unsafe extern "C" fn get_device_count(registry: *mut ffi::Registry) -> usize {
    // SAFETY: ggml passes our registry.
    unsafe { devices(registry) }.len()
}

unsafe extern "C" fn get_device(registry: *mut ffi::Registry, index: usize) -> *mut ffi::Device {
    // SAFETY: ggml passes our registry.
    unsafe { devices(registry) }.get(index).copied().unwrap_or_default()
}
