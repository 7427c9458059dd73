//! Probes the driver when a queue stops making progress.
//!
//! When NVIDIA's driver (580) loses a device, its waits may keep timing out with no error. Only the next submission
//! reports the loss, and a caller that is waiting submits nothing. So the queue thread sends a *probe*, which is an
//! empty submission.

use crate::error::{During, Error, Result};
use crate::process::gate;
use crate::queue::threading::{Instant, Mutex};
use crate::sync::try_lock;
use crate::vulkan::Gpu;
use ash::vk;
use std::time::Duration;

/// How long a queue must be stalled before the first probe. The delay doubles after each probe, so that few of them
/// pile up behind a long kernel.
pub const FIRST_PROBE_DELAY: Duration = Duration::from_millis(500);

pub struct Watchdog {
    /// The frame that the queue was running at the last check.
    frame: Option<u64>,
    /// When that frame was first seen.
    since: Instant,
    /// The time from `since` to the next probe.
    delay: Duration,
}

impl Watchdog {
    pub fn new() -> Self {
        Self { frame: None, since: Instant::now(), delay: FIRST_PROBE_DELAY }
    }

    /// Probes `queues` if `frame` has been running for too long, and fails if the device is lost. `frame` is the oldest
    /// frame that is submitted and not completed. Call this periodically while the queue has unfinished frames.
    pub fn check<'a>(
        &mut self,
        frame: Option<u64>,
        gpu: &Gpu,
        queues: impl Iterator<Item = &'a Mutex<vk::Queue>>,
    ) -> Result<()> {
        if frame.is_none() || frame != self.frame {
            *self = Self { frame, ..Self::new() };
        } else if self.since.elapsed() >= self.delay && probe(gpu, queues)? {
            self.delay = self.since.elapsed() * 2;
        }
        Ok(())
    }
}

/// Returns false if other threads held all the Vulkan queues, so that no probe was sent.
fn probe<'a>(gpu: &Gpu, queues: impl Iterator<Item = &'a Mutex<vk::Queue>>) -> Result<bool> {
    let _pass = gate::enter()?;
    let mut has_probed = false;
    for queue in queues.filter_map(try_lock) {
        has_probed = true;
        let _turn = gpu.between_pipelines();
        // SAFETY: the queue is locked, and the submission is empty.
        let result = unsafe { gpu.raw.queue_submit(*queue, &[Default::default()], vk::Fence::null()) };
        // No work depends on this submission, so any other error can be ignored.
        if let Err(error @ Error::DeviceLost { .. }) = result.during("vkQueueSubmit") {
            return Err(error);
        }
    }
    Ok(has_probed)
}
