//! `OrtDataTransferImpl`: copies between the host and our GPUs, and among those.

use crate::boundary::{self, guard};
use crate::gpu::{Gpu, VENDOR_ID};
use crate::ort::{self, api, tables};
use lapilli::{Error, Result};
use std::{ffi::c_void, ptr, slice, sync::Arc};

#[repr(C)]
struct Transfer {
    table: tables::Transfer,
    gpus: Vec<Arc<Gpu>>,
}

pub fn new(gpus: Vec<Arc<Gpu>>) -> *mut tables::Transfer {
    let table = tables::Transfer { version: api::VERSION, release, can_copy, copy };
    Box::into_raw(Box::new(Transfer { table, gpus })).cast()
}

/// The position among our GPUs of the one that has this memory.
///
/// # Safety
/// The device is alive.
pub unsafe fn gpu_index(device: *const api::MemoryDevice) -> Option<usize> {
    // SAFETY: by the caller's promise.
    unsafe {
        let is_gpu = api::MemoryDevice_GetDeviceType(device) == api::device_type::GPU;
        (is_gpu && api::MemoryDevice_GetVendorId(device) == VENDOR_ID)
            .then(|| api::MemoryDevice_GetDeviceId(device) as usize)
    }
}

enum Side<'a> {
    Host,
    Gpu(&'a Gpu),
    Foreign,
}

impl Transfer {
    /// # Safety
    /// The device is alive.
    unsafe fn side(&self, device: *const api::MemoryDevice) -> Side<'_> {
        // SAFETY: by the caller's promise.
        match unsafe { (api::MemoryDevice_GetDeviceType(device), gpu_index(device)) } {
            (api::device_type::CPU, _) => Side::Host,
            (_, index) => index.and_then(|index| self.gpus.get(index)).map_or(Side::Foreign, |gpu| Side::Gpu(gpu)),
        }
    }

    /// Returns when host memory has been read or written. The device's side is in order with the stream's other work.
    ///
    /// # Safety
    /// Both are tensors that are alive, and nothing else uses `to` meanwhile.
    unsafe fn copy(&self, from: *const api::Value, to: *mut api::Value) -> Result<()> {
        // SAFETY: by the caller's promise.
        let (source, target, sides) = unsafe {
            let sides = [from, to].map(|value| self.side(api::Value_GetMemoryDevice(value)));
            (ort::extent(from)?, ort::extent(to)?, sides)
        };
        let (bytes, refuse) = (source.1, |reason| Err(Error::invalid_argument("a copy", reason)));
        match sides {
            _ if bytes != target.1 => refuse(format!("the tensors have {bytes} and {} bytes", target.1)),
            _ if bytes == 0 => Ok(()),
            [Side::Host, Side::Gpu(gpu)] => {
                // SAFETY: the tensor is in host memory, and has this size.
                gpu.stream()?.write(unsafe { slice::from_raw_parts(source.0, bytes) }, gpu.find(target)?.view_mut()?)
            }
            [Side::Gpu(gpu), Side::Host] => {
                // SAFETY: likewise, and it is ours to write.
                let host = unsafe { slice::from_raw_parts_mut(target.0.cast_mut(), bytes) };
                gpu.stream()?.read_into(gpu.find(source)?.view()?, host)
            }
            [Side::Gpu(from), Side::Gpu(to)] => {
                let (read, mut written) = (from.find(source)?, to.find(target)?);
                match ptr::eq(from, to) {
                    true if source == target => Ok(()),
                    true => to.stream()?.copy(read.view()?, written.view_mut()?),
                    // Through the host, which needs nothing of either driver.
                    false => to.stream()?.write(&from.stream()?.to_vec(read.view()?)?, written.view_mut()?),
                }
            }
            _ => refuse("it is not between the host and lapilli's devices".to_owned()),
        }
    }
}

unsafe extern "system" fn release(this: *mut tables::Transfer) {
    // SAFETY: the table starts a `Transfer` from `new`.
    unsafe { boundary::release(this.cast::<Transfer>()) }
}

unsafe extern "system" fn can_copy(
    this: *const tables::Transfer,
    from: *const api::MemoryDevice,
    to: *const api::MemoryDevice,
) -> bool {
    // SAFETY: the table starts a `Transfer`, and the devices are alive.
    let sides = [from, to].map(|device| unsafe { (*this.cast::<Transfer>()).side(device) });
    matches!(sides, [Side::Gpu(_), Side::Gpu(_) | Side::Host] | [Side::Host, Side::Gpu(_)])
}

unsafe extern "system" fn copy(
    this: *mut tables::Transfer,
    sources: *const *const api::Value,
    targets: *const *mut api::Value,
    _streams: *mut *mut c_void,
    count: usize,
) -> api::Status {
    // SAFETY: the table starts a `Transfer`, and each array has `count` tensors.
    guard(|| unsafe {
        let mut pairs = ort::array(sources, count).iter().zip(ort::array(targets, count));
        pairs.try_for_each(|(&from, &to)| (*this.cast::<Transfer>()).copy(from, to))
    })
}
