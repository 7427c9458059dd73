//! The number of a GPU's compute units, which only its vendor's own extension reports.

use ash::{amd, arm, nv, vk};
use std::ffi::CStr;

pub fn count(instance: &ash::Instance, raw: vk::PhysicalDevice, offers: impl Fn(&CStr) -> bool) -> Option<u32> {
    let query = Query { instance, raw };
    // SAFETY: each structure is asked for only with its extension.
    let count = unsafe {
        if offers(nv::shader_sm_builtins::NAME) {
            query.get::<vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV>().shader_sm_count
        } else if offers(amd::shader_core_properties2::NAME) {
            query.get::<vk::PhysicalDeviceShaderCoreProperties2AMD>().active_compute_unit_count
        } else if offers(amd::shader_core_properties::NAME) {
            // This counts the units that are fused off as well.
            let cores = query.get::<vk::PhysicalDeviceShaderCorePropertiesAMD>();
            cores.shader_engine_count * cores.shader_arrays_per_engine_count * cores.compute_units_per_shader_array
        } else if offers(arm::shader_core_builtins::NAME) {
            query.get::<vk::PhysicalDeviceShaderCoreBuiltinsPropertiesARM>().shader_core_count
        } else {
            0
        }
    };
    (count > 0).then_some(count)
}

struct Query<'a> {
    instance: &'a ash::Instance,
    /// A physical device of that instance.
    raw: vk::PhysicalDevice,
}

impl Query<'_> {
    /// # Safety
    /// The device must know the structure.
    unsafe fn get<T: Default + vk::ExtendsPhysicalDeviceProperties2>(&self) -> T {
        let mut answer = T::default();
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut answer);
        // SAFETY: by the caller's promise.
        unsafe { self.instance.get_physical_device_properties2(self.raw, &mut properties) };
        answer
    }
}
