//! What a driver with `VK_EXT_device_fault` knows about why it lost a device.

use super::{Gpu, Instance};
use crate::process::gate;
use ash::{ext, vk};
use std::ffi::{CStr, CString};

/// The most fault addresses, and the most vendor records, that an error lists.
const MAX_RECORDS: usize = 8;

pub fn is_offered(instance: &Instance, physical: vk::PhysicalDevice, extensions: &[CString]) -> bool {
    let mut fault = vk::PhysicalDeviceFaultFeaturesEXT::default();
    if extensions.iter().any(|offered| **offered == *ext::device_fault::NAME) {
        let mut features = vk::PhysicalDeviceFeatures2::default().push_next(&mut fault);
        // SAFETY: the physical device came from this instance, and knows the structure.
        unsafe { instance.raw.get_physical_device_features2(physical, &mut features) };
    }
    fault.device_fault == vk::TRUE
}

impl Gpu {
    /// # Safety
    /// A call on the device has returned `VK_ERROR_DEVICE_LOST`.
    pub unsafe fn fault_details(&self) -> Option<String> {
        let mut addresses = [vk::DeviceFaultAddressInfoEXT::default(); MAX_RECORDS];
        let mut records = [vk::DeviceFaultVendorInfoEXT::default(); MAX_RECORDS];
        let mut counts = vk::DeviceFaultCountsEXT::default();
        let query = self.get_fault_info?;
        let _pass = gate::enter().ok()?;
        // SAFETY: the device is lost, and with no `info` the call only writes the counts.
        unsafe { query(self.raw.handle(), &mut counts, std::ptr::null_mut()) }.result().ok()?;
        counts.address_info_count = counts.address_info_count.min(MAX_RECORDS as u32);
        counts.vendor_info_count = counts.vendor_info_count.min(MAX_RECORDS as u32);
        counts.vendor_binary_size = 0;
        let mut info = vk::DeviceFaultInfoEXT {
            p_address_infos: addresses.as_mut_ptr(),
            p_vendor_infos: records.as_mut_ptr(),
            ..Default::default()
        };
        // SAFETY: the device is lost, and the arrays have room for their counts.
        let code = unsafe { query(self.raw.handle(), &mut counts, &mut info) };
        if !matches!(code, vk::Result::SUCCESS | vk::Result::INCOMPLETE) {
            return None;
        }

        let text = |text: Option<&CStr>| super::text(text).trim().to_owned();
        let addresses = addresses.iter().take(counts.address_info_count as usize).map(|address| {
            let vk::DeviceFaultAddressInfoEXT { address_type, reported_address, address_precision } = address;
            format!("{address_type:?} at {reported_address:#x}, to within {address_precision} bytes")
        });
        let records = records.iter().take(counts.vendor_info_count as usize).map(|record| {
            let (code, data) = (record.vendor_fault_code, record.vendor_fault_data);
            format!("{} (code {code:#x}, data {data:#x})", text(record.description_as_c_str().ok()))
        });
        let parts = std::iter::once(text(info.description_as_c_str().ok())).chain(addresses).chain(records);
        parts.filter(|part| !part.is_empty()).reduce(|all, part| format!("{all}; {part}"))
    }
}
