//! Tests of how other drivers are listed and opened. A wrapper makes the installed driver answer queries as they would.

#![cfg(test)]

use super::{Gpu, Instance, Physical, loader};
use crate::caps::{Feature, Restriction};
use crate::{Device, config};
use ash::{khr, vk};
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char};
use std::{mem, ptr};

/// How one of the listed devices identifies itself.
#[derive(Clone, Copy)]
struct Listing {
    driver: vk::DriverId,
    uuid: u8,
    luid: Option<u8>,
}

thread_local! {
    static REAL: RefCell<Option<ash::Instance>> = const { RefCell::new(None) };
    /// The first real device is listed once for each of these listings, and reports each identity in turn.
    static LISTINGS: RefCell<Vec<Listing>> = const { RefCell::new(Vec::new()) };
    /// Whether the driver is a portability driver, which must be enumerated on request and opened with its subset
    /// extension.
    static IS_PORTABILITY: Cell<bool> = const { Cell::new(false) };
    static SHAPE_QUERIES: Cell<u32> = const { Cell::new(0) };
}

fn real() -> ash::Instance {
    REAL.with_borrow(|real| real.clone().unwrap())
}

/// Implements Vulkan's two-call enumeration: the first call gets the count, and the second gets the items.
unsafe fn answer<T: Copy>(items: &[T], count: *mut u32, out: *mut T) -> vk::Result {
    // SAFETY: ash asks for the count, and then gives room for that many.
    unsafe {
        *count = items.len() as u32;
        if !out.is_null() {
            ptr::copy_nonoverlapping(items.as_ptr(), out, items.len());
        }
    }
    vk::Result::SUCCESS
}

unsafe fn names<'a>(names: *const *const c_char, count: u32) -> Vec<&'a CStr> {
    // SAFETY: a create info has that many C strings.
    (0..count as usize).map(|index| unsafe { CStr::from_ptr(*names.add(index)) }).collect()
}

unsafe extern "system" fn create_instance(
    info: *const vk::InstanceCreateInfo,
    _: *const vk::AllocationCallbacks,
    out: *mut vk::Instance,
) -> vk::Result {
    // SAFETY: the arguments are those of a valid call.
    unsafe {
        let (info, entry) = (&*info, loader::entry().unwrap());
        let asks = info.flags.contains(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR)
            && names(info.pp_enabled_extension_names, info.enabled_extension_count)
                .contains(&khr::portability_enumeration::NAME);
        if IS_PORTABILITY.get() && !asks {
            return vk::Result::ERROR_INCOMPATIBLE_DRIVER;
        }
        // Only macOS has a real portability driver, and Wine's loader does not know the extension.
        let plain = info.flags(vk::InstanceCreateFlags::empty()).enabled_extension_names(&[]);
        let info = if cfg!(target_vendor = "apple") { info } else { &plain };
        REAL.set(Some(entry.create_instance(info, None).unwrap()));
        *out = real().handle();
    }
    vk::Result::SUCCESS
}

unsafe extern "system" fn instance_extensions(
    _: *const c_char,
    count: *mut u32,
    out: *mut vk::ExtensionProperties,
) -> vk::Result {
    let offer = vk::ExtensionProperties::default().extension_name(khr::portability_enumeration::NAME).unwrap();
    // SAFETY: the arguments are those of a valid call.
    unsafe { answer(&[offer], count, out) }
}

unsafe extern "system" fn devices(_: vk::Instance, count: *mut u32, out: *mut vk::PhysicalDevice) -> vk::Result {
    // SAFETY: the arguments are those of a valid call.
    unsafe {
        answer(&vec![real().enumerate_physical_devices().unwrap()[0]; LISTINGS.with_borrow(Vec::len)], count, out)
    }
}

unsafe extern "system" fn properties(device: vk::PhysicalDevice, out: *mut vk::PhysicalDeviceProperties2) {
    let mut listing = None;
    // SAFETY: the arguments are those of a valid call, so each link is the structure that its tag names.
    unsafe {
        real().get_physical_device_properties2(device, &mut *out);
        let mut link = (*out).p_next.cast::<vk::BaseOutStructure>();
        while !link.is_null() {
            let mut listing = || *listing.get_or_insert_with(|| LISTINGS.with_borrow_mut(|all| all.remove(0)));
            if (*link).s_type == vk::StructureType::PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES {
                let (ids, Listing { uuid, luid, .. }) =
                    (&mut *link.cast::<vk::PhysicalDeviceVulkan11Properties>(), listing());
                (ids.device_uuid, ids.device_luid) = ([uuid; 16], [luid.unwrap_or(0); 8]);
                ids.device_luid_valid = luid.is_some().into();
            } else if (*link).s_type == vk::StructureType::PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES {
                let (ids, driver) = (&mut *link.cast::<vk::PhysicalDeviceVulkan12Properties>(), listing().driver);
                *ids =
                    ids.driver_id(driver).driver_name(&std::ffi::CString::new(format!("{driver:?}")).unwrap()).unwrap();
            }
            link = (*link).p_next;
        }
    }
}

unsafe extern "system" fn device_extensions(
    device: vk::PhysicalDevice,
    _: *const c_char,
    count: *mut u32,
    out: *mut vk::ExtensionProperties,
) -> vk::Result {
    let subset = vk::ExtensionProperties::default().extension_name(khr::portability_subset::NAME).unwrap();
    // SAFETY: the arguments are those of a valid call.
    unsafe {
        let mut offers = real().enumerate_device_extension_properties(device).unwrap();
        offers.extend(IS_PORTABILITY.get().then_some(subset));
        answer(&offers, count, out)
    }
}

unsafe extern "system" fn create_device(
    device: vk::PhysicalDevice,
    info: *const vk::DeviceCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Device,
) -> vk::Result {
    // SAFETY: the arguments are those of a valid call, and stay so without an extension that the driver lacks.
    unsafe {
        let mut asked = names((*info).pp_enabled_extension_names, (*info).enabled_extension_count);
        if IS_PORTABILITY.get() != asked.contains(&khr::portability_subset::NAME) {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        }
        asked.retain(|&name| cfg!(target_vendor = "apple") || name != khr::portability_subset::NAME);
        let asked: Vec<_> = asked.into_iter().map(CStr::as_ptr).collect();
        (real().fp_v1_0().create_device)(device, &(*info).enabled_extension_names(&asked), allocator, out)
    }
}

unsafe extern "system" fn matrix_shapes(
    _: vk::PhysicalDevice,
    count: *mut u32,
    out: *mut vk::CooperativeMatrixPropertiesKHR,
) -> vk::Result {
    SHAPE_QUERIES.set(SHAPE_QUERIES.get() + 1);
    // SAFETY: the arguments are those of a valid call.
    unsafe { answer(&[], count, out) }
}

unsafe extern "system" fn look_up(instance: vk::Instance, name: *const c_char) -> vk::PFN_vkVoidFunction {
    // SAFETY: the arguments are those of a valid call, and each function has the signature of the one it replaces.
    unsafe {
        mem::transmute::<*const (), vk::PFN_vkVoidFunction>(match CStr::from_ptr(name).to_bytes() {
            b"vkCreateInstance" => create_instance as _,
            b"vkEnumerateInstanceExtensionProperties" => instance_extensions as _,
            b"vkEnumeratePhysicalDevices" => devices as _,
            b"vkGetPhysicalDeviceProperties2" => properties as _,
            b"vkEnumerateDeviceExtensionProperties" => device_extensions as _,
            b"vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR" => matrix_shapes as _,
            b"vkCreateDevice" => create_device as _,
            _ => return loader::entry().unwrap().get_instance_proc_addr(instance, name),
        })
    }
}

/// An instance that lists these devices. Each is a driver, with the byte that fills its UUID and the byte that fills
/// its LUID.
fn disguised(listings: &[(vk::DriverId, u8, Option<u8>)]) -> Instance {
    LISTINGS.set(listings.iter().map(|&(driver, uuid, luid)| Listing { driver, uuid, luid }).collect());
    IS_PORTABILITY.set(listings[0].0 == vk::DriverId::MOLTENVK);
    // SAFETY: `look_up` gives the loader's functions, or ours that forward to them.
    let entry = unsafe { ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr: look_up }) };
    Instance::with_loader(&entry, None).unwrap()
}

fn listed(listings: &[(vk::DriverId, u8, Option<u8>)]) -> Vec<String> {
    let found = Physical::list(&disguised(listings)).unwrap();
    found.iter().map(|physical| physical.adapter.driver.split(' ').next().unwrap().to_owned()).collect()
}

#[test]
fn a_portability_driver_is_found_and_opened_with_its_subset_and_without_events() {
    let instance = disguised(&[(vk::DriverId::MOLTENVK, 1, None)]);
    let physical = Physical::list(&instance).unwrap().remove(0);
    let builder = Device::builder().read_config_file(false).cache(false);
    let device = builder.build_with(|_, folder, log| Gpu::open(instance, physical, 1, folder, log)).unwrap();
    assert!(device.caps().entry().needs(crate::Workaround::MemoryCanary));
    let stream = device.stream();
    let (source, mut copy) = (stream.upload(&[1u8, 2, 3]).unwrap(), stream.zeros::<u8>(3).unwrap());
    stream.copy(&source, &mut copy).unwrap();
    assert_eq!(stream.to_vec(&copy).unwrap(), [1, 2, 3]);
}

#[test]
fn matrix_shapes_are_asked_only_of_a_chosen_device_that_may_use_them() {
    let instance = disguised(&[(vk::DriverId::MESA_RADV, 1, None)]);
    let mut physical = Physical::list(&instance).unwrap().remove(0);
    physical.configure(&instance, None, &[Restriction::Without(Feature::CooperativeMatrix)]);
    physical.configure(&instance, config::row_named("amd_rdna3_apu").ok(), &[]);
    assert_eq!(SHAPE_QUERIES.get(), 0);
    physical.configure(&instance, config::row_named("amd_rdna3").ok(), &[]);
    assert_eq!(SHAPE_QUERIES.get() > 0, physical.reported.has(Feature::CooperativeMatrix));
}

#[test]
fn a_gpu_with_two_drivers_is_listed_once_under_its_native_one() {
    use vk::DriverId as Id;
    assert_eq!(listed(&[(Id::MESA_RADV, 1, None), (Id::AMD_OPEN_SOURCE, 1, None)]), ["MESA_RADV"]);
    // Dozen, the driver that runs on Direct3D, invents its own UUID.
    let (layered, native) = ((Id::MESA_DOZEN, 1, Some(7)), (Id::NVIDIA_PROPRIETARY, 2, Some(7)));
    assert_eq!(listed(&[layered, native]), ["NVIDIA_PROPRIETARY"]);
    assert_eq!(listed(&[native, layered]), ["NVIDIA_PROPRIETARY"]);
    assert_eq!(listed(&[native, native]), ["NVIDIA_PROPRIETARY"]);
}

#[test]
fn distinct_gpus_are_all_listed() {
    use vk::DriverId as Id;
    let twins = [(Id::MOLTENVK, 1, None), (Id::MOLTENVK, 1, None)];
    let linked = [(Id::AMD_PROPRIETARY, 1, Some(7)), (Id::AMD_PROPRIETARY, 2, Some(7))];
    let strangers = [(Id::MESA_DOZEN, 1, Some(7)), (Id::NVIDIA_PROPRIETARY, 2, Some(8))];
    let nameless = [(Id::MESA_V3DV, 0, None), (Id::MESA_LLVMPIPE, 0, None)];
    assert_eq!([twins, linked, strangers, nameless].map(|pair| listed(&pair).len()), [2; 4]);
}
