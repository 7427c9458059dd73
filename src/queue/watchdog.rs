//! Asking the driver about a queue that has stopped.
//!
//! When NVIDIA's driver (580) loses a device, its waits may go on timing out with no error. Only the next submission
//! reports the loss, and a caller that waits makes none. So the worker makes an empty one.

use super::Queue;
use super::threading::Instant;
use crate::error::{During, Error, Result};
use crate::process::gate;
use crate::sync::try_lock;
use ash::vk;
use std::time::Duration;

/// How long no frame may end before the first question. Each later one comes after twice the time, so that few of
/// them pile up behind a long kernel.
pub const PATIENCE: Duration = Duration::from_millis(500);

pub struct Watchdog {
    /// The oldest frame that has not ended, if the driver has it.
    frame: Option<u64>,
    since: Instant,
    patience: Duration,
}

impl Watchdog {
    pub fn new() -> Self {
        Self { frame: None, since: Instant::now(), patience: PATIENCE }
    }

    /// To be called now and then while the queue has unfinished frames. It fails if the device is lost.
    pub fn look(&mut self, queue: Queue) -> Result<()> {
        let frame = Some(queue.completed() + 1).filter(|&frame| frame <= queue.lane().submitter.submitted());
        if frame.is_none() || frame != self.frame {
            *self = Self { frame, ..Self::new() };
        } else if self.since.elapsed() >= self.patience && ask(queue)? {
            self.patience = self.since.elapsed() * 2;
        }
        Ok(())
    }
}

/// The result is false if other threads held the Vulkan queues.
fn ask(queue: Queue) -> Result<bool> {
    let _pass = gate::enter()?;
    let mut has_asked = false;
    for raw in [queue.raw()].into_iter().chain(queue.raw_for_copies()).filter_map(try_lock) {
        has_asked = true;
        let _turn = queue.scheduler.gpu.between_pipelines();
        // SAFETY: the queue is locked, and the submission refers to nothing.
        let answer = unsafe { queue.scheduler.gpu.raw.queue_submit(*raw, &[Default::default()], vk::Fence::null()) };
        // No work depends on this call, so no other failure of it matters.
        if let Err(error @ Error::DeviceLost { .. }) = answer.during("vkQueueSubmit") {
            return Err(error);
        }
    }
    Ok(has_asked)
}
