//! `VK_EXT_debug_utils`, through which names reach RenderDoc, Nsight and the validation layer.

use super::Gpu;
use ash::{ext, vk};
use std::ffi::CStr;

/// A longer name is cut to this many bytes.
const MAX_NAME: usize = 255;

impl Gpu {
    /// Turns debug names on or off as `wanted` says. By default they are on if a tool is attached.
    pub fn choose_debug_labels(&mut self, wanted: Option<bool>) {
        if self.instance.has_debug_utils && wanted.unwrap_or_else(|| self.has_tool()) {
            self.debug_utils = Some(ext::debug_utils::Device::new(&self.instance.raw, &self.raw));
        } else if wanted == Some(true) {
            self.log.warn(format_args!("there can be no debug labels, since VK_EXT_debug_utils is missing"));
        }
    }

    /// The extension's functions, if debug names are on. Without the `profile` feature this is `None` at compile time.
    #[inline]
    pub fn debug_utils(&self) -> Option<&ext::debug_utils::Device> {
        self.debug_utils.as_ref().filter(|_| cfg!(feature = "profile"))
    }

    /// # Safety
    /// The object is this device's, and no other thread is using it.
    pub unsafe fn set_name(&self, object: impl vk::Handle, name: &str) {
        let Some(utils) = self.debug_utils() else { return };
        with_c_name(name, |name| {
            let info = vk::DebugUtilsObjectNameInfoEXT::default().object_handle(object).object_name(name);
            // SAFETY: by the caller's promise. An object with no name still works.
            _ = unsafe { utils.set_debug_utils_object_name(&info) };
        });
    }

    fn has_tool(&self) -> bool {
        let (instance, physical) = (&self.instance, &self.physical);
        // An older loader may not know the function, however new the driver is, and ash would then abort.
        let loader_has_1_3 = || {
            // SAFETY: the call takes no argument.
            let version = unsafe { instance.entry.try_enumerate_instance_version() };
            version.is_ok_and(|version| version >= Some(vk::API_VERSION_1_3))
        };
        // SAFETY: the physical device came from this instance, and has the extension or the version.
        let tools = unsafe {
            if physical.offers(ext::tooling_info::NAME) {
                let extension = ext::tooling_info::Instance::new(&instance.entry, &instance.raw);
                extension.get_physical_device_tool_properties(physical.raw).map(|tools| tools.len())
            } else if physical.api_version >= vk::API_VERSION_1_3 && loader_has_1_3() {
                instance.raw.get_physical_device_tool_properties_len(physical.raw)
            } else {
                Ok(0)
            }
        };
        instance.validates() || tools.is_ok_and(|count| count > 0)
    }
}

/// Passes a name on as a C string, with a space for each NUL in it, and with no heap allocation.
pub fn with_c_name(name: &str, with: impl FnOnce(&CStr)) {
    let mut bytes = [0; MAX_NAME + 1];
    for (place, byte) in bytes.iter_mut().zip(name[..name.floor_char_boundary(MAX_NAME)].bytes()) {
        *place = if byte == 0 { b' ' } else { byte };
    }
    with(CStr::from_bytes_until_nul(&bytes).unwrap_or_default());
}
