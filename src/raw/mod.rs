//! Interoperation with Vulkan: lapilli's handles, buffer addresses, and opening on a device that the application
//! already has. `docs/raw.md` is the guide.
//!
//! This is the only module whose API has [`ash`]'s types, so a new major version of ash affects no other module.
//! lapilli keeps ownership of every handle that this module returns. Never destroy one, and never use one after the
//! last handle on its [`Device`] is dropped.

mod existing;
mod queue;

pub use ash;
pub use existing::ExistingDevice;
pub use queue::{TimelinePoint, semaphore, timeline_point, wait_for, with_queue};

use crate::buffer::View;
use crate::caps::Feature;
use crate::device::Device;
use crate::error::Result;
use crate::memory::Region;
use crate::process::gate;
use ash::vk;
use bytemuck::Pod;
use std::fmt;

/// The Vulkan handles behind a [`Device`]. Returned by [`handles`].
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Handles<'a> {
    /// The loader.
    pub entry: &'a ash::Entry,
    /// The instance.
    pub instance: &'a ash::Instance,
    /// The physical device.
    pub physical_device: vk::PhysicalDevice,
    /// The logical device. It has timeline semaphores enabled, and the features that [`Device::caps`] lists.
    pub device: &'a ash::Device,
    /// The family of every stream's queue.
    pub queue_family: u32,
}

impl fmt::Debug for Handles<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handles")
            .field("instance", &self.instance.handle())
            .field("physical_device", &self.physical_device)
            .field("device", &self.device.handle())
            .field("queue_family", &self.queue_family)
            .finish()
    }
}

/// A device's Vulkan handles.
///
/// ```
/// # let device = lapilli::Device::builder().allow_software(true).build()?;
/// // SAFETY: the handles are used for a query alone, while the device is open.
/// let properties = unsafe {
///     let handles = lapilli::raw::handles(&device);
///     handles.instance.get_physical_device_properties(handles.physical_device)
/// };
/// assert_eq!(properties.device_name_as_c_str().unwrap().to_str(), Ok(device.adapter().name()));
/// # Ok::<(), lapilli::Error>(())
/// ```
///
/// # Safety
/// Destroy every object that you create from the handles before the device closes. Use the device's queues only through
/// [`with_queue`], and note that `vkDeviceWaitIdle` uses all of them.
pub unsafe fn handles(device: &Device) -> Handles<'_> {
    let gpu = &*device.shared.gpu;
    Handles {
        entry: &gpu.instance.entry,
        instance: &gpu.instance.raw,
        physical_device: gpu.physical.raw,
        device: &gpu.raw,
        queue_family: gpu.physical.family,
    }
}

/// A view's `VkBuffer`, with its offset and size in bytes. An empty view's buffer may be null.
///
/// The buffer allows storage, uniform, indirect and transfer use, on queues of
/// [the streams' family](Handles::queue_family).
///
/// # Errors
/// Fails for a graph's temporary.
///
/// # Safety
/// Other buffers share the `VkBuffer`, so your commands must stay within the range. Declare their use of the view to
/// [`with_queue`] or [`wait_for`] before lapilli uses it again, and before its buffer is dropped.
pub unsafe fn buffer<'a, T: Pod>(view: impl Into<View<'a, T>>) -> Result<vk::DescriptorBufferInfo> {
    let Region { buffer, offset, size } = view.into().bytes.placed("raw::buffer")?;
    Ok(vk::DescriptorBufferInfo { buffer, offset, range: size })
}

/// The device address of a view's first element, for kernels that use `GL_EXT_buffer_reference`. The address is stable
/// while the buffer lives, and is 0 for an empty view.
///
/// # Errors
/// Fails without [`Feature::BufferAddresses`], and for a graph's temporary.
///
/// # Safety
/// Each dispatch that dereferences the address must list the view in [`Launch::reaches`](crate::Launch::reaches).
pub unsafe fn address<'a, T: Pod>(view: impl Into<View<'a, T>>) -> Result<u64> {
    let bytes = view.into().bytes;
    let gpu = &bytes.allocation.device.shared.gpu;
    gpu.caps().require(Feature::BufferAddresses, "raw::address")?;
    let region = bytes.placed("raw::address")?;
    if region.size == 0 {
        return Ok(0);
    }
    let _pass = gate::enter()?;
    let info = vk::BufferDeviceAddressInfo::default().buffer(region.buffer);
    // SAFETY: the view keeps its slab alive, and with this feature every slab is created with a device address.
    Ok(unsafe { gpu.raw.get_buffer_device_address(&info) } + region.offset)
}
