//! Opening on a device that the application made.

use crate::caps::{Feature, Restriction};
use crate::device::{Device, DeviceBuilder};
use crate::error::{Error, Result};
use crate::vulkan::{Gpu, Instance, Owner, Physical};
use ash::vk;
use std::fmt;
use std::sync::{Arc, Mutex};

/// A Vulkan device of the application's, and what was enabled on it. lapilli destroys none of it.
///
/// ```
/// use lapilli::raw::{ExistingDevice, ash, ash::vk};
/// use lapilli::{Device, Feature};
/// use std::sync::{Arc, Mutex};
///
/// struct Renderer {
///     entry: ash::Entry,
///     instance: ash::Instance,
///     physical: vk::PhysicalDevice,
///     device: ash::Device,
///     family: u32,
///     queue: Arc<Mutex<vk::Queue>>,
/// }
///
/// fn compute_on(renderer: &Arc<Renderer>) -> lapilli::Result<Device> {
///     let Renderer { entry, instance, physical, device, family, queue } = &**renderer;
///     let existing = ExistingDevice::new(entry, instance, *physical, device, *family)
///         .queue(queue.clone())
///         .features(&[Feature::Storage16])
///         .owner(renderer.clone());
///     // SAFETY: the renderer has Vulkan 1.2 with timeline semaphores and 16-bit storage, and locks its queue.
///     unsafe { existing.open(Device::builder()) }
/// }
/// ```
#[must_use]
pub struct ExistingDevice {
    entry: ash::Entry,
    instance: ash::Instance,
    physical_device: vk::PhysicalDevice,
    device: ash::Device,
    queue_family: u32,
    queues: Vec<Arc<Mutex<vk::Queue>>>,
    features: Vec<Feature>,
    api_version: u32,
    has_debug_utils: bool,
    owner: Owner,
}

impl ExistingDevice {
    /// A device of Vulkan 1.2 or later, with the `timelineSemaphore` feature enabled. It needs a [queue](Self::queue).
    pub fn new(
        entry: &ash::Entry,
        instance: &ash::Instance,
        physical_device: vk::PhysicalDevice,
        device: &ash::Device,
        queue_family: u32,
    ) -> Self {
        Self {
            entry: entry.clone(),
            instance: instance.clone(),
            physical_device,
            device: device.clone(),
            queue_family,
            queues: Vec::new(),
            features: Vec::new(),
            api_version: vk::API_VERSION_1_2,
            has_debug_utils: false,
            owner: Box::new(()),
        }
    }

    /// Adds a queue of the family; [streams](DeviceBuilder::streams) take the queues in turn. lapilli submits from
    /// threads of its own, under this lock. The application may use the queue under it too, but not call lapilli meanwhile.
    pub fn queue(mut self, queue: Arc<Mutex<vk::Queue>>) -> Self {
        self.queues.push(queue);
        self
    }

    /// Adds features that were enabled on the device; `docs/raw.md` gives each in Vulkan's terms. The others
    /// count as missing, but for those that need no enabling: subgroup operations, unified memory and timestamps.
    pub fn features(mut self, features: &[Feature]) -> Self {
        self.features.extend(features);
        self
    }

    /// States the version of Vulkan that the instance was made for, such as [`vk::API_VERSION_1_3`]. The default, and
    /// the least, is 1.2. From 1.3 on, the device must have the `maintenance4` feature, and kernels may be SPIR-V 1.6.
    pub fn api_version(mut self, version: u32) -> Self {
        self.api_version = version;
        self
    }

    /// States whether the instance has `VK_EXT_debug_utils`, which [debug labels](DeviceBuilder::debug_labels) need.
    pub fn debug_utils(mut self, enabled: bool) -> Self {
        self.has_debug_utils = enabled;
        self
    }

    /// Something that keeps the instance and the device alive. It is dropped, on any thread, after the last
    /// of lapilli's objects is destroyed, and is leaked with them if the GPU never finishes.
    pub fn owner(mut self, owner: impl Send + Sync + 'static) -> Self {
        self.owner = Box::new(owner);
        self
    }

    /// Opens a [`Device`] on it. Of the builder's settings, the choice of a device and validation have no effect.
    ///
    /// # Errors
    /// As for [`DeviceBuilder::build`], if there is no queue or the version is too old, and if the physical device lacks a stated feature.
    ///
    /// # Safety
    /// The handles are valid and belong together, and all that was stated is true. They stay valid
    /// until the [owner](Self::owner) is dropped. Nothing uses a queue without its lock.
    pub unsafe fn open(self, builder: DeviceBuilder) -> Result<Device> {
        if self.queues.is_empty() {
            return Err(Error::invalid_argument("ExistingDevice::open", "it was given no queue"));
        } else if self.api_version < vk::API_VERSION_1_2 {
            return Err(Error::invalid_argument("ExistingDevice::open", "the API version is below Vulkan 1.2"));
        }
        let instance =
            Instance::borrowed(self.entry, self.instance, self.api_version, self.has_debug_utils, self.owner);
        builder.build_with(|config, folder, log| {
            let mut physical = Physical::probe(&instance, self.physical_device, Some(self.queue_family))
                .map_err(|reason| Error::NoDevice { reason })?;
            let reported = &physical.reported;
            self.features.iter().try_for_each(|&feature| reported.require(feature, "ExistingDevice::features"))?;
            let missing =
                Feature::ALL.iter().filter(|feature| feature.needs_enabling() && !self.features.contains(feature));
            let missing = missing.map(|&feature| Restriction::Without(feature));
            let restrictions: Vec<_> = config.limits.iter().copied().chain(missing).collect();
            physical.configure(&instance, config.device_entry, &restrictions);
            log.info(format_args!("opening on the application's {}", physical.adapter));
            Ok(Gpu::new(instance, physical, self.device, self.queues, folder, log))
        })
    }
}

impl fmt::Debug for ExistingDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExistingDevice")
            .field("device", &self.device.handle())
            .field("queue_family", &self.queue_family)
            .field("queues", &self.queues.len())
            .field("features", &self.features)
            .finish_non_exhaustive()
    }
}
