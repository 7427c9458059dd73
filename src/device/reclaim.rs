//! Returns memory to the driver once the GPU has finished with it, even if the program never uses the device again.

use super::Device;
use crate::clock::{Clock, MAX_STREAMS};
use crate::error::{Error, Result};
use crate::memory::Memory;
use crate::process::fork;
use crate::queue::Scheduler;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

impl Device {
    /// Changes the [pool limit](super::DeviceBuilder::pool_limit) of an open device. The call does not wait. Memory
    /// beyond the new limit returns to the driver immediately, or as soon as the work that uses it has completed.
    ///
    /// ```
    /// let device = lapilli::Device::builder().allow_software(true).build()?;
    /// drop(device.stream().zeros::<f32>(1000)?);
    /// device.set_pool_limit(0)?;
    /// assert_eq!(device.memory().pooled, 0);
    /// # Ok::<(), lapilli::Error>(())
    /// ```
    pub fn set_pool_limit(&self, bytes: u64) -> Result<()> {
        fork::check()?;
        self.shared.memory.set_pool_limit(bytes);
        self.shared.reclaimer.reclaim();
        Ok(())
    }
}

pub struct Reclaimer {
    scheduler: Arc<Scheduler>,
    memory: Arc<Memory>,
    /// For each queue, the last frame on which a reclaim callback has been registered.
    asked: [AtomicU64; MAX_STREAMS],
}

impl Reclaimer {
    pub fn new(scheduler: &Arc<Scheduler>, memory: &Arc<Memory>) -> Arc<Self> {
        Arc::new(Self { scheduler: scheduler.clone(), memory: memory.clone(), asked: Default::default() })
    }

    /// Schedules a reclaim for when the queues reach `clock`. One pass handles all pending memory, so many frees share
    /// it.
    #[cold]
    pub fn after(self: &Arc<Self>, clock: Clock) {
        let completed = self.scheduler.completed();
        if clock.is_within(completed) {
            return self.reclaim();
        }
        for (queue, frame) in clock.frames().filter(|&(queue, frame)| frame > completed.0[queue]) {
            // This frame has not completed, so a callback on it or on a later frame is still to run.
            if self.asked[queue].fetch_max(frame, Ordering::Relaxed) < frame {
                self.ask(queue, frame);
            }
        }
    }

    fn ask(self: &Arc<Self>, queue: usize, frame: u64) {
        let this = self.clone();
        self.scheduler.queue(queue).on_completion(frame, move |result| match result {
            Ok(()) => this.reclaim(),
            Err(Error::Timeout { .. }) => this.ask(queue, frame),
            Err(_) => {}
        });
    }

    fn reclaim(self: &Arc<Self>) {
        if let Some(clock) = self.memory.reclaim(self.scheduler.completed()) {
            self.after(clock);
        }
    }
}
