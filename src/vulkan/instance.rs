//! The instance, with its optional validation layer.

use super::validation::{MessageHandler, messenger_info};
use super::{LIFECYCLE, loader};
use crate::error::{During, Error, INSTALL_DRIVER, Result};
use crate::process::{fork, gate};
use crate::sync::lock;
use ash::{ext, khr, vk};
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

const VALIDATION_LAYER: &CStr = c"VK_LAYER_KHRONOS_validation";

/// Whatever keeps an application's instance and device alive.
pub type Owner = Box<dyn Send + Sync>;

pub struct Instance {
    pub entry: ash::Entry,
    pub raw: ash::Instance,
    /// The newest version of Vulkan that may be used.
    pub api_version: u32,
    pub has_debug_utils: bool,
    messenger: Option<(ext::debug_utils::Instance, vk::DebugUtilsMessengerEXT)>,
    /// The layer holds this box's address until the instance is destroyed.
    handler: Option<Box<MessageHandler>>,
    /// Present if the instance and the device are the application's, and so not ours to destroy.
    owner: Option<Owner>,
}

impl Instance {
    /// With a handler, the instance runs under the validation layer, synchronization checks included.
    pub fn new(handler: Option<MessageHandler>) -> Result<Self> {
        fork::watch()?;
        let entry = loader::entry()?;
        let instance = Self::with_loader(entry, handler)?;
        // The loader unloads a driver with its last instance, and NVIDIA's driver (580) fails to start after 30 such
        // reloads. So when a process creates a second instance, one instance is leaked to keep the driver loaded.
        static MADE: AtomicUsize = AtomicUsize::new(0);
        if MADE.fetch_add(1, Ordering::Relaxed) == 1 {
            std::mem::forget(Self::with_loader(entry, None));
        }
        Ok(instance)
    }

    pub(super) fn with_loader(entry: &ash::Entry, handler: Option<MessageHandler>) -> Result<Self> {
        let _lifecycle = lock(&LIFECYCLE);
        // SAFETY: the entry is never unloaded, and this call takes no argument.
        let version = unsafe { entry.try_enumerate_instance_version() }.during("vkEnumerateInstanceVersion")?;
        if version.is_none_or(|version| version < vk::API_VERSION_1_2) {
            return Err(Error::NoLoader { reason: "the one found is older than Vulkan 1.2".to_owned() });
        }

        let api_version = vk::API_VERSION_1_3;
        let application = vk::ApplicationInfo::default().engine_name(c"lapilli").api_version(api_version);
        let mut info = vk::InstanceCreateInfo::default().application_info(&application);
        let mut extensions = Vec::new();
        // Loaders hide MoltenVK from programs that do not ask for it.
        if offers(entry, None, khr::portability_enumeration::NAME)? {
            extensions.push(khr::portability_enumeration::NAME.as_ptr());
            info = info.flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR);
        }

        let handler = handler.map(Box::new);
        let layers = [VALIDATION_LAYER.as_ptr()];
        let checks = [vk::ValidationFeatureEnableEXT::SYNCHRONIZATION_VALIDATION];
        let mut features = vk::ValidationFeaturesEXT::default().enabled_validation_features(&checks);
        // Without this setting, newer layers ignore what shaders read and write, and so miss a missing barrier.
        let on = vk::TRUE;
        let settings = [vk::LayerSettingEXT {
            value_count: 1,
            p_values: (&raw const on).cast(),
            ..vk::LayerSettingEXT::default()
                .layer_name(VALIDATION_LAYER)
                .setting_name(c"syncval_shader_accesses_heuristic")
                .ty(vk::LayerSettingTypeEXT::BOOL32)
        }];
        let mut settings = vk::LayerSettingsCreateInfoEXT::default().settings(&settings);
        // Enable the extension in case a tool is attached, which can be queried only later, from a physical device.
        let has_debug_utils =
            handler.is_some() || cfg!(feature = "profile") && offers(entry, None, ext::debug_utils::NAME)?;
        extensions.extend(has_debug_utils.then_some(ext::debug_utils::NAME.as_ptr()));
        if handler.is_some() {
            extensions.push(ext::validation_features::NAME.as_ptr());
            info = info.enabled_layer_names(&layers).push_next(&mut features);
            if offers(entry, Some(VALIDATION_LAYER), ext::layer_settings::NAME)? {
                extensions.push(ext::layer_settings::NAME.as_ptr());
                info = info.push_next(&mut settings);
            }
        }

        // SAFETY: everything that `info` points to lives until this function returns.
        let raw = match unsafe { entry.create_instance(&info.enabled_extension_names(&extensions), None) } {
            Err(vk::Result::ERROR_INCOMPATIBLE_DRIVER) => return Err(no_driver()),
            result => result.during("vkCreateInstance")?,
        };
        let messenger = handler.as_deref().map(|handler| {
            let utils = ext::debug_utils::Instance::new(entry, &raw);
            // SAFETY: the extension is enabled, and `drop` destroys the messenger before the handler.
            unsafe { utils.create_debug_utils_messenger(&messenger_info(handler), None) }.map(|made| (utils, made))
        });
        match messenger.transpose().during("vkCreateDebugUtilsMessengerEXT") {
            Ok(messenger) => {
                Ok(Self { entry: entry.clone(), raw, api_version, has_debug_utils, messenger, handler, owner: None })
            }
            Err(error) => {
                // SAFETY: nothing was made from the instance.
                unsafe { raw.destroy_instance(None) };
                Err(error)
            }
        }
    }

    /// An instance that the application made, and that lives as long as `owner`.
    pub fn borrowed(
        entry: ash::Entry,
        raw: ash::Instance,
        api_version: u32,
        has_debug_utils: bool,
        owner: Owner,
    ) -> Self {
        Self { entry, raw, api_version, has_debug_utils, messenger: None, handler: None, owner: Some(owner) }
    }

    pub fn validates(&self) -> bool {
        self.messenger.is_some()
    }

    pub fn is_borrowed(&self) -> bool {
        self.owner.is_some()
    }

    pub fn physical_devices(&self) -> Result<Vec<vk::PhysicalDevice>> {
        let _lifecycle = lock(&LIFECYCLE);
        // SAFETY: the instance is alive.
        match unsafe { self.raw.enumerate_physical_devices() } {
            Ok(devices) if devices.is_empty() => Err(no_driver()),
            // The loader's answer when drivers are installed and none finds its hardware.
            Err(vk::Result::ERROR_INITIALIZATION_FAILED) => Err(no_driver()),
            result => result.during("vkEnumeratePhysicalDevices"),
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let Ok(_pass) = gate::enter() else {
            // The layer may still call the handler, and dropping the owner would destroy a device that still has
            // lapilli's objects.
            return std::mem::forget((self.handler.take(), self.owner.take()));
        };
        if self.is_borrowed() {
            return;
        }
        let _lifecycle = lock(&LIFECYCLE);
        // SAFETY: a device owns its instance, so none is left, and the messenger is the only other child.
        unsafe {
            if let Some((utils, messenger)) = &self.messenger {
                utils.destroy_debug_utils_messenger(*messenger, None);
            }
            self.raw.destroy_instance(None);
        }
    }
}

fn no_driver() -> Error {
    Error::NoDevice { reason: format!("the loader found no driver for this machine; {INSTALL_DRIVER}") }
}

fn offers(entry: &ash::Entry, layer: Option<&CStr>, extension: &CStr) -> Result<bool> {
    // SAFETY: the entry is never unloaded, and the name is a C string.
    let offered = match unsafe { entry.enumerate_instance_extension_properties(layer) } {
        Err(vk::Result::ERROR_LAYER_NOT_PRESENT) => {
            let reason = "the Khronos validation layer is missing; install `vulkan-validationlayers` or the Vulkan SDK";
            return Err(Error::invalid_argument("validation", reason));
        }
        result => result.during("vkEnumerateInstanceExtensionProperties")?,
    };
    Ok(offered.iter().any(|offer| offer.extension_name_as_c_str() == Ok(extension)))
}
