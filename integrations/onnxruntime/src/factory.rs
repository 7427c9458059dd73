//! `OrtEpFactory`: lists the devices, and makes providers, allocators and transfers for them.

use crate::boundary::{self, catch, guard};
use crate::gpu::{Gpu, VENDOR_ID};
use crate::memory::ALIGNMENT;
use crate::ort::api::{self, Status};
use crate::ort::{self, Level, Log, check, get, tables};
use crate::{allocator, provider, transfer};
use lapilli::{DeviceKind, Error, Limit, Result};
use std::ffi::{CStr, c_char, c_void};
use std::{ptr, sync::Arc};

const VENDOR: &CStr = c"lapilli";
/// The key of a device's position among ours, in its metadata.
const INDEX_KEY: &CStr = c"index";
/// ONNX Runtime stores a provider's options among the session's, under this prefix.
const OPTION_PREFIX: &str = "ep.lapilliexecutionprovider.";

#[repr(C)]
struct Factory {
    table: tables::Factory,
    devices: Vec<Device>,
}

/// A GPU, with the objects that describe it to ONNX Runtime.
struct Device {
    gpu: Arc<Gpu>,
    memory: *mut api::MemoryInfo,
    /// A hardware device that the plug-in made, because ONNX Runtime did not find the GPU, as happens in many
    /// containers.
    hardware: *mut api::HardwareDevice,
}

impl Device {
    fn new((index, gpu): (usize, Gpu)) -> Result<Self> {
        const DEFAULT_MEMORY: i32 = 0;
        const DEVICE_ALLOCATOR: i32 = 0;
        let (vendor, model) = (gpu.adapter.vendor_id(), gpu.adapter.device_id());
        let (index, is_software) = (index as i32, gpu.adapter.kind() == DeviceKind::Software);
        let kind = if is_software { api::device_type::CPU } else { api::device_type::GPU };
        let mut device = Self { gpu: Arc::new(gpu), memory: ptr::null_mut(), hardware: ptr::null_mut() };
        // SAFETY: the names are C strings, and the metadata is optional.
        unsafe {
            let (name, gpu) = (VENDOR.as_ptr(), api::device_type::GPU);
            device.memory = get(|out| {
                api::CreateMemoryInfo_V2(name, gpu, VENDOR_ID, index, DEFAULT_MEMORY, ALIGNMENT, DEVICE_ALLOCATOR, out)
            })?;
            device.hardware =
                get(|out| api::CreateHardwareDevice(kind, vendor, model, c"".as_ptr(), ptr::null(), out))?;
        }
        Ok(device)
    }

    /// # Safety
    /// The hardware is alive.
    unsafe fn is(&self, hardware: *const api::HardwareDevice) -> bool {
        // SAFETY: by the caller's promise.
        unsafe {
            api::HardwareDevice_Type(hardware) == api::device_type::GPU
                && api::HardwareDevice_VendorId(hardware) == self.gpu.adapter.vendor_id()
                && api::HardwareDevice_DeviceId(hardware) == self.gpu.adapter.device_id()
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: both are ours or null, and ONNX Runtime releases the factory after all that came from it.
        unsafe {
            api::ReleaseMemoryInfo(self.memory);
            api::ReleaseHardwareDevice(self.hardware);
        }
    }
}

/// With no usable device the factory lists none, so that a program can go on with other providers.
pub fn new(log: Log) -> *mut tables::Factory {
    let devices = catch(|| Gpu::all()?.into_iter().enumerate().map(Device::new).collect()).unwrap_or_else(|error| {
        log.write(Level::Warning, &format!("lapilli has no device: {error}"));
        Vec::new()
    });
    let table = tables::Factory {
        version: api::VERSION,
        get_name,
        get_vendor,
        get_supported_devices,
        create_provider,
        release_provider,
        get_vendor_id,
        get_version,
        validate_compiled_model: None,
        create_allocator,
        release_allocator,
        create_transfer,
        is_stream_aware,
        create_stream,
        rest: [None; 4],
    };
    Box::into_raw(Box::new(Factory { table, devices })).cast()
}

/// # Safety
/// The factory came from [`new`], and is not used again.
pub unsafe fn release(factory: *mut tables::Factory) {
    // SAFETY: by the caller's promise.
    unsafe { boundary::release(factory.cast::<Factory>()) }
}

/// # Safety
/// The factory came from [`new`], and is alive for `'a`.
unsafe fn devices<'a>(factory: *mut tables::Factory) -> &'a [Device] {
    // SAFETY: by the caller's promise.
    unsafe { &(*factory.cast::<Factory>()).devices }
}

fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::invalid_argument("the provider", reason))
}

extern "system" fn get_name(_: *const tables::Factory) -> *const c_char {
    provider::NAME.as_ptr()
}

extern "system" fn get_vendor(_: *const tables::Factory) -> *const c_char {
    VENDOR.as_ptr()
}

extern "system" fn get_vendor_id(_: *const tables::Factory) -> u32 {
    VENDOR_ID
}

extern "system" fn get_version(_: *const tables::Factory) -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

unsafe extern "system" fn get_supported_devices(
    this: *mut tables::Factory,
    hardware: *const *const api::HardwareDevice,
    hardware_count: usize,
    out: *mut *mut api::EpDevice,
    capacity: usize,
    count: *mut usize,
) -> Status {
    // SAFETY: the arrays have the lengths that come with them. The metadata is copied, and the rest lives as long as
    // the factory.
    guard(|| unsafe {
        let mut unmatched = ort::array(hardware, hardware_count).to_vec();
        *count = 0;
        for (index, device) in devices(this).iter().enumerate().take(capacity) {
            let found = unmatched.iter().position(|&hardware| device.is(hardware));
            let hardware = found.map_or(device.hardware.cast_const(), |position| unmatched.remove(position));
            let (mut metadata, adapter) = (ptr::null_mut(), &device.gpu.adapter);
            api::CreateKeyValuePairs(&mut metadata);
            for (key, value) in [
                (INDEX_KEY, &*index.to_string()),
                (c"name", adapter.name()),
                (c"driver", adapter.driver()),
                (c"memory_bytes", &adapter.caps().limit(Limit::HeapSize).to_string()),
            ] {
                api::AddKeyValuePair(metadata, key.as_ptr(), api::c_string(value).as_ptr());
            }
            let made = get(|out| api::CreateEpDevice(this, hardware, metadata, ptr::null(), out));
            api::ReleaseKeyValuePairs(metadata);
            (*out.add(index), *count) = (made?, index + 1);
            check(api::EpDevice_AddAllocatorInfo(*out.add(index), device.memory))?;
        }
        Ok(())
    })
}

/// The provider has no options, and must not seem to obey one.
///
/// # Safety
/// The options are alive.
unsafe fn refuse_options(options: *const api::SessionOptions) -> Result<()> {
    let (mut keys, mut values, mut count) = (ptr::null(), ptr::null(), 0);
    // SAFETY: the entries are ours, and their keys are copied before they are released.
    let keys: Vec<_> = unsafe {
        let entries = get(|out| api::GetSessionOptionsConfigEntries(options, out))?;
        api::GetKeyValuePairs(entries, &mut keys, &mut values, &mut count);
        let keys = ort::array(keys, count).iter().map(|&key| ort::text(key)).collect();
        api::ReleaseKeyValuePairs(entries);
        keys
    };
    match keys.iter().find_map(|key| key.strip_prefix(OPTION_PREFIX)) {
        Some(option) => {
            refuse(format!("it has no option `{option}`: lapilli's settings come from its environment variables"))
        }
        None => Ok(()),
    }
}

unsafe extern "system" fn create_provider(
    this: *mut tables::Factory,
    _hardware: *const *const api::HardwareDevice,
    metadata: *const *const api::KeyValuePairs,
    count: usize,
    options: *const api::SessionOptions,
    logger: *const api::Logger,
    out: *mut *mut tables::Provider,
) -> Status {
    // SAFETY: there is metadata for each of `count` devices, and the session's logger outlives its provider.
    guard(|| unsafe {
        let &[metadata] = ort::array(metadata, count) else {
            return refuse(format!("a session runs on one of lapilli's devices, and was given {count}"));
        };
        refuse_options(options)?;
        let index = ort::text(api::GetKeyValue(metadata, INDEX_KEY.as_ptr())).parse::<usize>().ok();
        let Some(device) = index.and_then(|index| devices(this).get(index)) else {
            return refuse("the device is not lapilli's");
        };
        device.gpu.stream()?;
        *out = provider::new(device.gpu.clone(), Log::new(logger));
        Ok(())
    })
}

unsafe extern "system" fn release_provider(_: *mut tables::Factory, provider: *mut tables::Provider) {
    // SAFETY: `create_provider` made it.
    unsafe { provider::release(provider) }
}

unsafe extern "system" fn create_allocator(
    this: *mut tables::Factory,
    memory: *const api::MemoryInfo,
    _options: *const api::KeyValuePairs,
    out: *mut *mut tables::Allocator,
) -> Status {
    // SAFETY: the pointers are valid, except that `memory` is null for the default allocator, which null also stands
    // for in `out`.
    guard(|| unsafe {
        let index = if memory.is_null() { None } else { transfer::gpu_index(api::MemoryInfo_GetMemoryDevice(memory)) };
        let device = index.and_then(|index| devices(this).get(index));
        *out = device.map_or(ptr::null_mut(), |device| allocator::new(device.gpu.clone(), device.memory));
        Ok(())
    })
}

unsafe extern "system" fn release_allocator(_: *mut tables::Factory, allocator: *mut tables::Allocator) {
    // SAFETY: `create_allocator` made it.
    unsafe { allocator::release(allocator) }
}

unsafe extern "system" fn create_transfer(this: *mut tables::Factory, out: *mut *mut tables::Transfer) -> Status {
    // SAFETY: the pointers are valid.
    unsafe { *out = transfer::new(devices(this).iter().map(|device| device.gpu.clone()).collect()) };
    api::OK
}

extern "system" fn is_stream_aware(_: *const tables::Factory) -> bool {
    false
}

extern "system" fn create_stream(
    _: *mut tables::Factory,
    _device: *const api::MemoryDevice,
    _options: *const api::KeyValuePairs,
    _out: *mut *mut c_void,
) -> Status {
    api::status(api::code::NOT_IMPLEMENTED, "lapilli orders all the work of a device itself, and offers no streams")
}
