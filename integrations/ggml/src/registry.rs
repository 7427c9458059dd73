//! The list of devices that ggml sees.

use crate::boundary::{guard, refuse};
use crate::{device, ffi, gpu::Gpu, library::ggml};
use lapilli::{Device, DeviceKind, Result};
use std::ffi::c_char;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{env, ptr};

/// Indices in [`Device::adapters`], with commas between them. One that is there twice makes two devices.
const DEVICES_VARIABLE: &str = "LAPILLI_GGML_DEVICES";

/// Made once and never freed, as ggml expects of a registry and its devices.
pub fn get() -> *mut ffi::Registry {
    static REGISTRY: OnceLock<AtomicPtr<ffi::Registry>> = OnceLock::new();
    REGISTRY.get_or_init(|| AtomicPtr::new(make())).load(Relaxed)
}

fn make() -> *mut ffi::Registry {
    let registry = Box::into_raw(Box::new(ffi::Registry {
        api_version: ggml().abi.api_version,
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

/// The adapters that the user lists, or else every GPU. Where there is none, the software device that the user's
/// settings allow, if they allow one.
fn list() -> Result<Vec<Gpu>> {
    let adapters = Device::adapters()?;
    let chosen: Vec<_> = match env::var_os(DEVICES_VARIABLE).filter(|list| !list.is_empty()) {
        Some(list) => {
            let count = adapters.len();
            let parse = |word: &str| match word.trim().parse() {
                Ok(index) if index < count => Ok(index),
                _ => refuse(format!("{DEVICES_VARIABLE} has `{word}`, which is not an adapter's index below {count}")),
            };
            list.to_string_lossy().split(',').map(parse).collect::<Result<_>>()?
        }
        None => (0..adapters.len()).take_while(|&index| adapters[index].kind() != DeviceKind::Software).collect(),
    };
    if chosen.is_empty() {
        return Ok(vec![Gpu::opened(Device::builder().build()?)]);
    }
    Ok(chosen.into_iter().enumerate().map(|(index, at)| Gpu::closed(index, at, adapters[at].clone())).collect())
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
