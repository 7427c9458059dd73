//! What a debugger would see, and a driver with broken timestamps: the test stands between lapilli and Vulkan.

use crate::application::Application;
use crate::common::builder;
use crate::fixtures::*;
use lapilli::raw::ExistingDevice;
use lapilli::raw::ash::{self, ext::tooling_info, vk};
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Mutex, OnceLock};

static GET_DEVICE_PROC_ADDR: OnceLock<vk::PFN_vkGetDeviceProcAddr> = OnceLock::new();
static SEEN: Mutex<String> = Mutex::new(String::new());

unsafe extern "system" fn name(_: vk::Device, info: *const vk::DebugUtilsObjectNameInfoEXT) -> vk::Result {
    // SAFETY: lapilli passes a valid structure.
    let (kind, name) = unsafe { ((*info).object_type, (*info).object_name_as_c_str().unwrap()) };
    *SEEN.lock().unwrap() += &format!("{kind:?}={} ", name.to_str().unwrap());
    vk::Result::SUCCESS
}

unsafe extern "system" fn begin(_: vk::CommandBuffer, label: *const vk::DebugUtilsLabelEXT) {
    // SAFETY: lapilli passes a valid structure.
    *SEEN.lock().unwrap() += &format!("[{}", unsafe { (*label).label_name_as_c_str() }.unwrap().to_str().unwrap());
}

unsafe extern "system" fn end(_: vk::CommandBuffer) {
    SEEN.lock().unwrap().push(']');
}

unsafe extern "system" fn get_device_proc_addr(device: vk::Device, function: *const c_char) -> *const c_void {
    // SAFETY: the arguments are those of a valid call.
    unsafe {
        match CStr::from_ptr(function).to_bytes() {
            b"vkSetDebugUtilsObjectNameEXT" => name as _,
            b"vkCmdBeginDebugUtilsLabelEXT" => begin as _,
            b"vkCmdEndDebugUtilsLabelEXT" => end as _,
            _ => GET_DEVICE_PROC_ADDR.get().unwrap()(device, function).map_or(std::ptr::null(), |found| found as _),
        }
    }
}

#[test]
fn a_debugger_gets_the_names_of_kernels_and_scopes_only_when_they_are_on() {
    let application = Application::new();
    let Application { entry, instance, physical, device, family, queue, .. } = &application;
    GET_DEVICE_PROC_ADDR.set(instance.fp_v1_0().get_device_proc_addr).unwrap();
    // SAFETY: each function is the instance's own, or has its signature.
    let watched = unsafe {
        let load = |function: &CStr| match function.to_bytes() {
            b"vkGetDeviceProcAddr" => get_device_proc_addr as _,
            _ => {
                entry.get_instance_proc_addr(instance.handle(), function.as_ptr()).map_or(std::ptr::null(), |f| f as _)
            }
        };
        ash::Instance::load_with(load, instance.handle())
    };
    let seen_with = |builder| {
        let existing = ExistingDevice::new(entry, &watched, *physical, device, *family).queue(queue.clone());
        // SAFETY: the application has the extension, and is dropped last.
        let stream = unsafe { existing.debug_utils(true).open(builder) }.unwrap().stream();
        let graph = stream.record(|recording| {
            let mut buffer = recording.scope(&"é".repeat(200)).zeros::<u32>(4)?;
            let (view, layer) = (buffer.view_mut(), recording.scope("layer").scope("a\0b"));
            [&layer, &layer, recording].into_iter().try_for_each(|stream| affine(stream, view.view(), 1, None, view))
        });
        stream.replay(&graph.unwrap()).unwrap().wait().unwrap();
        std::mem::take(&mut *SEEN.lock().unwrap())
    };
    let names = format!("PIPELINE=copy PIPELINE=affine [{}[fill]][layer/a b[affine][affine]][affine]", "é".repeat(127));
    assert_eq!(seen_with(builder().debug_labels(true)), names);
    assert_eq!(seen_with(builder().debug_labels(false)), "");
    // Newer validation layers announce themselves as tools.
    // SAFETY: the physical device is the instance's, and is asked for tools only if it has the extension.
    let has_tool = unsafe {
        let offers = instance.enumerate_device_extension_properties(*physical).unwrap();
        offers.iter().any(|offer| offer.extension_name_as_c_str() == Ok(tooling_info::NAME))
            && !tooling_info::Instance::new(entry, instance)
                .get_physical_device_tool_properties(*physical)
                .unwrap()
                .is_empty()
    };
    assert_eq!(seen_with(builder()), if has_tool { &names } else { "" });
}

unsafe extern "system" fn read_zeros(
    _: vk::Device,
    _: vk::QueryPool,
    _first: u32,
    _count: u32,
    size: usize,
    data: *mut c_void,
    _stride: vk::DeviceSize,
    _: vk::QueryResultFlags,
) -> vk::Result {
    // SAFETY: the caller has room for that many bytes.
    unsafe { data.cast::<u8>().write_bytes(0, size) };
    vk::Result::SUCCESS
}

#[test]
fn timestamps_that_always_read_zero_give_counts_and_no_times() {
    let application = Application::new();
    let Application { entry, instance, physical, device, family, queue, .. } = &application;
    // SAFETY: each function is the device's own, or has its signature, and the application is dropped last.
    let device = unsafe {
        let load = |function: &CStr| match function.to_bytes() {
            b"vkGetQueryPoolResults" => read_zeros as _,
            _ => instance.get_device_proc_addr(device.handle(), function.as_ptr()).map_or(std::ptr::null(), |f| f as _),
        };
        let broken = ash::Device::load_with(load, device.handle());
        ExistingDevice::new(entry, instance, *physical, &broken, *family).queue(queue.clone()).open(builder()).unwrap()
    };
    let profiler = device.profile().unwrap();
    device.stream().zeros::<u32>(1 << 20).unwrap();
    let (profile, mut trace) = (profiler.finish().unwrap(), Vec::new());
    profile.write_trace(&mut trace).unwrap();
    let (trace, fill) = (String::from_utf8(trace).unwrap(), &profile.kernels()[0]);
    assert_eq!((profile.has_times(), fill.calls(), fill.bytes_per_second()), (false, 1, None));
    assert!(
        profile.to_string().contains("not available") && trace.contains("not available") && !trace.contains("fill")
    );
}
