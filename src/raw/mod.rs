//! A way out to Vulkan itself: lapilli's handles, the addresses of buffers, and opening on a device that
//! the application already has. `docs/raw.md` is the guide.
//!
//! This is the only module whose API has [`ash`]'s types, so a new major version of ash changes nothing else.
//! Every handle that it gives stays lapilli's: never destroy one, and use none after the last handle on
//! its [`Device`] is gone.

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

/// What a [`Device`] runs on. From [`handles`].
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Handles<'a> {
    /// The loader.
    pub entry: &'a ash::Entry,
    /// The instance.
    pub instance: &'a ash::Instance,
    /// The physical device.
    pub physical_device: vk::PhysicalDevice,
    /// The logical device, with timeline semaphores and the features that [`Device::caps`] shows.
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
/// Destroy whatever is made from them before the device closes. Use its queues only through
/// [`with_queue`]; `vkDeviceWaitIdle` uses them all.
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
/// For a graph's temporary.
///
/// # Safety
/// Other buffers share the `VkBuffer`, so commands must stay within the range. Declare their use of
/// it to [`with_queue`] or [`wait_for`] before lapilli uses the view again, and before it is dropped.
pub unsafe fn buffer<'a, T: Pod>(view: impl Into<View<'a, T>>) -> Result<vk::DescriptorBufferInfo> {
    let Region { buffer, offset, size } = view.into().bytes.placed("raw::buffer")?;
    Ok(vk::DescriptorBufferInfo { buffer, offset, range: size })
}

/// Where a view starts, as a pointer for kernels (`GL_EXT_buffer_reference`). It stays the same while
/// the buffer lives, and is 0 for an empty view.
///
/// # Errors
/// Without [`Feature::BufferAddresses`], and for a graph's temporary.
///
/// # Safety
/// Each dispatch that follows the pointer must list the view in [`Launch::reaches`](crate::Launch::reaches).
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
    // SAFETY: the view keeps its slab alive, and with this feature every slab is made with an address.
    Ok(unsafe { gpu.raw.get_buffer_device_address(&info) } + region.offset)
}
