//! Opens lapilli on a Vulkan device that the application created.

use crate::caps::{Feature, Restriction};
use crate::device::{Device, DeviceBuilder};
use crate::error::{Error, Result};
use crate::vulkan::{Gpu, Instance, Owner, Physical};
use ash::vk;
use std::fmt;
use std::sync::{Arc, Mutex};

/// Describes the application's own Vulkan device, and what was enabled on it. lapilli never destroys these handles.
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
    /// Describes a device of Vulkan 1.2 or later that has the `timelineSemaphore` feature enabled. Add at least one
    /// [queue](Self::queue) before opening it.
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

    /// Adds a queue of the family. [Streams](DeviceBuilder::streams) are assigned to the queues round-robin. lapilli
    /// locks the mutex whenever it submits, which it also does from its own threads. The application may use the queue
    /// under the same lock, but must not call lapilli while holding it.
    pub fn queue(mut self, queue: Arc<Mutex<vk::Queue>>) -> Self {
        self.queues.push(queue);
        self
    }

    /// Declares features that were enabled on the device. `docs/raw.md` lists the Vulkan features behind each. Any
    /// feature that is not declared counts as missing, except those that need no enabling: subgroup operations, unified
    /// memory and timestamps.
    pub fn features(mut self, features: &[Feature]) -> Self {
        self.features.extend(features);
        self
    }

    /// Declares the Vulkan version that the instance was created for, such as [`vk::API_VERSION_1_3`]. The default and
    /// minimum is 1.2. From 1.3 on, the device must have the `maintenance4` feature enabled, and kernels may use SPIR-V
    /// 1.6.
    pub fn api_version(mut self, version: u32) -> Self {
        self.api_version = version;
        self
    }

    /// Declares whether the instance has `VK_EXT_debug_utils` enabled, which [debug
    /// labels](DeviceBuilder::debug_labels) need.
    pub fn debug_utils(mut self, enabled: bool) -> Self {
        self.has_debug_utils = enabled;
        self
    }

    /// Sets a value that keeps the instance and the device alive. It is dropped, on any thread, after the last of
    /// lapilli's objects is destroyed. If the GPU never finishes, it is leaked along with them.
    pub fn owner(mut self, owner: impl Send + Sync + 'static) -> Self {
        self.owner = Box::new(owner);
        self
    }

    /// Opens a [`Device`] on these handles. The builder's settings for device selection and validation have no effect.
    ///
    /// # Errors
    /// As for [`DeviceBuilder::build`]. It also fails if no queue was added, if the version is below 1.2, or if the
    /// physical device lacks a declared feature.
    ///
    /// # Safety
    /// The handles must be valid and belong together, and every declaration must be true. The handles must stay valid
    /// until the [owner](Self::owner) is dropped. No code may use a queue without holding its lock.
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
