//! Profiling that the program starts and stops.

use super::Device;
use crate::caps::Feature;
use crate::error::{Error, Result};
use crate::process::fork;
use crate::profile::Profile;
use crate::queue::Reader;

/// A profile that is being taken. Created by [`Device::profile`]. Dropping it discards the profile.
///
/// ```
/// # let device = lapilli::Device::builder().allow_software(true).build()?;
/// let profiler = device.profile()?;
/// let buffer = device.stream().scope("set-up").zeros::<f32>(1 << 20)?;
/// let profile = profiler.finish()?;
/// assert_eq!((profile.kernels()[0].name(), profile.scopes()[0].name()), ("fill", "set-up"));
/// println!("{profile}");
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping it ends the profile"]
pub struct Profiler {
    /// Taken by `finish`.
    device: Option<Device>,
}

impl Device {
    /// Waits for the work queued so far, and then times every dispatch and transfer that the GPU runs,
    /// and the host's submissions and waits. It is independent of a [trace file](crate::DeviceBuilder::profile).
    ///
    /// # Errors
    /// Fails if the device lacks [`Feature::Timestamps`], or if a profile is already being taken.
    pub fn profile(&self) -> Result<Profiler> {
        self.caps().require(Feature::Timestamps, "profiling")?;
        self.shared.scheduler.finish()?;
        if !self.shared.scheduler.profiling.start_capture(Reader::Profiler) {
            return Err(Error::invalid_argument("profile", "a profile of this device is being taken already"));
        }
        Ok(Profiler { device: Some(self.clone()) })
    }
}

impl Profiler {
    /// Waits for the work queued so far, and returns the profile.
    pub fn finish(mut self) -> Result<Profile> {
        fork::check()?;
        let device = self.device.take().expect("only this call takes the device");
        let scheduler = &device.shared.scheduler;
        // A frame can complete before the thread that submitted it has recorded the submission.
        let noted = || scheduler.queues().try_for_each(|queue| queue.ensure_submitted(queue.completed()));
        let collected = scheduler.finish().and_then(|()| noted()).and_then(|()| scheduler.collect());
        let capture = scheduler.profiling.stop_capture(Reader::Profiler).expect("a profiler owns its capture");
        collected.map(|()| Profile::new(capture))
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        if let Some(device) = &self.device
            && !fork::threads_are_gone()
        {
            device.shared.scheduler.profiling.stop_capture(Reader::Profiler);
        }
    }
}
