//! An application with a Vulkan 1.2 device of its own, made with plain ash under the validation layer.

use lapilli::raw::ash::{self, ext::debug_utils, khr, vk};
use lapilli::raw::{self, ExistingDevice};
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

pub struct Application {
    pub entry: ash::Entry,
    pub instance: ash::Instance,
    pub physical: vk::PhysicalDevice,
    pub device: ash::Device,
    pub family: u32,
    pub queue: Arc<Mutex<vk::Queue>>,
    messenger: vk::DebugUtilsMessengerEXT,
    messages: Box<Mutex<Vec<String>>>,
}

/// Some drivers crash when several threads make or destroy devices at once.
static LIFECYCLE: Mutex<()> = Mutex::new(());

impl Application {
    /// Of the optional features, it enables buffer addresses alone.
    pub fn new() -> Self {
        let _lifecycle = LIFECYCLE.lock();
        // The loader, the GPU and the family that lapilli would choose.
        let model = crate::common::builder().allow_software(true).build().unwrap();
        let validates = crate::common::validates();
        let messages = Box::<Mutex<Vec<String>>>::default();
        // SAFETY: these are valid calls, and `drop` destroys what they make before the messages go.
        unsafe {
            let (entry, family) = (raw::handles(&model).entry.clone(), raw::handles(&model).queue_family);
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
            let layers = validates.then_some(c"VK_LAYER_KHRONOS_validation".as_ptr());
            let mut extensions = vec![debug_utils::NAME.as_ptr()];
            let mut info =
                vk::InstanceCreateInfo::default().application_info(&application).enabled_layer_names(layers.as_slice());
            if cfg!(target_vendor = "apple") {
                extensions.push(khr::portability_enumeration::NAME.as_ptr());
                info = info.flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR);
            }
            let instance = entry.create_instance(&info.enabled_extension_names(&extensions), None).unwrap();
            let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
                .message_severity(vk::DebugUtilsMessageSeverityFlagsEXT::ERROR)
                .message_type(vk::DebugUtilsMessageTypeFlagsEXT::VALIDATION)
                .pfn_user_callback(Some(keep_message))
                .user_data((&raw const *messages).cast_mut().cast());
            let messenger = debug_utils::Instance::new(&entry, &instance).create_debug_utils_messenger(&info, None);

            let is_model = |&physical: &vk::PhysicalDevice| {
                let properties = instance.get_physical_device_properties(physical);
                properties.device_name_as_c_str().unwrap().to_str() == Ok(model.adapter().name())
            };
            let physical = instance.enumerate_physical_devices().unwrap().into_iter().find(is_model).unwrap();
            // The layer allows only the families that this instance has listed.
            let families = instance.get_physical_device_queue_family_properties(physical);
            assert!(families[family as usize].queue_flags.contains(vk::QueueFlags::COMPUTE));
            let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0])];
            let extensions = cfg!(target_vendor = "apple").then_some(khr::portability_subset::NAME.as_ptr());
            let mut features =
                vk::PhysicalDeviceVulkan12Features::default().timeline_semaphore(true).buffer_device_address(true);
            let info = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .enabled_extension_names(extensions.as_slice())
                .push_next(&mut features);
            let device = instance.create_device(physical, &info, None).unwrap();
            let queue = Arc::new(Mutex::new(device.get_device_queue(family, 0)));
            Self { entry, instance, physical, device, family, queue, messenger: messenger.unwrap(), messages }
        }
    }

    pub fn existing(&self) -> ExistingDevice {
        ExistingDevice::new(&self.entry, &self.instance, self.physical, &self.device, self.family)
            .queue(self.queue.clone())
    }
}

impl Drop for Application {
    /// The layer reports any object that is left on the device, and any that is destroyed twice.
    fn drop(&mut self) {
        let _lifecycle = LIFECYCLE.lock();
        // SAFETY: each test closes lapilli's device first.
        unsafe {
            self.device.destroy_device(None);
            debug_utils::Instance::new(&self.entry, &self.instance).destroy_debug_utils_messenger(self.messenger, None);
            self.instance.destroy_instance(None);
        }
        let messages = self.messages.lock().unwrap().join("\n\n");
        assert!(messages.is_empty() || std::thread::panicking(), "the validation layer said:\n{messages}");
    }
}

unsafe extern "system" fn keep_message(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    messages: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes valid data, and the pointer that it was given.
    let (message, messages) = unsafe { ((*data).message_as_c_str(), &*messages.cast::<Mutex<Vec<String>>>()) };
    messages.lock().unwrap().push(message.unwrap_or_default().to_string_lossy().into_owned());
    vk::FALSE
}
