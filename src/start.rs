//! The last step of opening a device, which is here because it launches a kernel.

use crate::device::{Device, DeviceBuilder};
use crate::error::Result;

impl DeviceBuilder {
    /// Opens the device.
    ///
    /// # Errors
    /// [`Error::NoLoader`](crate::Error::NoLoader) if Vulkan is not installed, and
    /// [`Error::NoDevice`](crate::Error::NoDevice) if it has no device that these settings allow.
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) names a bad setting, with its variable or file.
    /// A device with several [streams](Self::streams) runs a kernel on each, and can fail as any work can.
    pub fn build(self) -> Result<Device> {
        let device = self.open()?;
        if device.streams().len() > 1 {
            warm_up(&device)?;
        }
        Ok(device)
    }
}

/// Runs a kernel on each stream in turn, while no other thread can make a pipeline.
///
/// On NVIDIA's driver (580), a pipeline that is made while several queues get their first kernels can later fault on its
/// first instruction, and the device is lost. On a busy H100 that was one device in twelve.
fn warm_up(device: &Device) -> Result<()> {
    device.streams().try_for_each(|stream| stream.stand_in(&[], "warm_up").and_then(|()| stream.finish()))
}
