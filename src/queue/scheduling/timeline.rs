//! The timeline semaphore that counts a queue's completed frames.

use crate::error::{During, Error, Result};
use crate::process::gate;
use crate::queue::health::Health;
use crate::queue::threading::atomic::{AtomicU64, Ordering};
use crate::queue::threading::{Instant, thread};
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;
use std::time::Duration;

/// How long a wait spins before it starts to yield its core between polls.
const SPIN: Duration = Duration::from_micros(200);
/// A sleeping waiter wakes this often, to notice a failure that another thread has detected.
const SLICE: Duration = Duration::from_millis(100);

/// When a wait gives up.
#[derive(Clone, Copy)]
pub enum WaitLimit {
    For(Duration),
    /// When no frame on any queue has completed for the length of the device's timeout.
    UntilStalled,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// A caller is waiting for the result, so the wait polls before it sleeps.
    Urgent,
    /// The GPU has more work queued behind the frame, so a late wake-up costs nothing.
    Background,
}

/// The time limit and the urgency of one attempt to wait.
#[derive(Clone, Copy)]
pub struct Deadline {
    start: Instant,
    timeout: Duration,
    urgency: Urgency,
}

impl Deadline {
    pub fn new(timeout: Duration, urgency: Urgency) -> Self {
        Self { start: Instant::now(), timeout, urgency }
    }

    fn left(self) -> Duration {
        self.timeout.saturating_sub(self.start.elapsed())
    }

    /// Fails if the time is up.
    pub fn check(self) -> Result<()> {
        if self.start.elapsed() < self.timeout {
            Ok(())
        } else {
            Err(Error::Timeout { waited: self.timeout, work: None })
        }
    }
}

pub struct Timeline {
    semaphore: vk::Semaphore,
    /// Two more semaphores, for the compute queue and the transfer-only queue, that mirror `semaphore`. They exist only
    /// under the validation layer, on a device that has both queues.
    ///
    /// The layer (1.4.341) applies a value that the host has observed only to the queue that signalled it. So it can
    /// report a race with an earlier frame that completed on the other queue. The mirrors can be removed once the layer
    /// treats semaphores as it treats fences.
    mirrors: Vec<vk::Semaphore>,
    completed: AtomicU64,
    queue: usize,
    health: Arc<Health>,
    gpu: Arc<Gpu>,
}

impl Timeline {
    pub fn new(gpu: &Arc<Gpu>, health: &Arc<Health>, queue: usize) -> Result<Self> {
        let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: the device was opened with timeline semaphores.
        let create = || unsafe { gpu.raw.create_semaphore(&info, None) }.during("vkCreateSemaphore");
        let (semaphore, completed) = (create()?, AtomicU64::new(0));
        let mut timeline =
            Self { semaphore, mirrors: Vec::new(), completed, queue, health: health.clone(), gpu: gpu.clone() };
        if gpu.copy_engine.is_some() && gpu.instance.validates() {
            (0..2).try_for_each(|_| create().map(|mirror| timeline.mirrors.push(mirror)))?;
        }
        Ok(timeline)
    }

    /// The semaphores that a frame signals with its number.
    pub fn signals(&self, on_copy_engine: bool) -> impl Iterator<Item = vk::Semaphore> {
        [self.semaphore].into_iter().chain(self.mirrors.get(usize::from(on_copy_engine)).copied())
    }

    pub fn semaphore(&self) -> vk::Semaphore {
        self.semaphore
    }

    #[inline]
    pub fn completed(&self) -> u64 {
        self.completed.load(Ordering::Acquire)
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        self.health.check()
    }

    /// Marks the device as permanently failed, and returns its first failure.
    pub fn fail(&self, error: Error) -> Error {
        self.health.fail(error)
    }

    pub fn poll(&self) -> Result<u64> {
        self.check()?;
        let _pass = gate::enter()?;
        // SAFETY: the semaphore is a timeline, and is alive.
        let value = unsafe { self.gpu.raw.get_semaphore_counter_value(self.semaphore) };
        for &mirror in &self.mirrors {
            // SAFETY: as above. The call exists only so that the validation layer sees it.
            _ = unsafe { self.gpu.raw.get_semaphore_counter_value(mirror) };
        }
        self.advance(value.during("vkGetSemaphoreCounterValue"))
    }

    /// Waits for a frame that has been claimed.
    pub fn wait(&self, frame: u64, deadline: Deadline) -> Result<()> {
        let polling = self.gpu.caps().entry().polling.min(deadline.timeout);
        let polling_since = (deadline.urgency == Urgency::Urgent && !polling.is_zero()).then(Instant::now);
        while self.completed() < frame {
            let polled = polling_since.map(|start| start.elapsed());
            if let Some(polled) = polled.filter(|&polled| polled < polling) {
                self.poll()?;
                if polled < SPIN {
                    std::hint::spin_loop()
                } else {
                    thread::yield_now()
                }
                continue;
            }
            self.check()?;
            let _pass = gate::enter()?;
            let left = deadline.left();
            match self.sleep(frame, left.min(SLICE)) {
                Err(vk::Result::TIMEOUT) => {}
                // Some drivers signal every value when they lose the device, which only the counter shows.
                Ok(()) => _ = self.poll()?,
                Err(code) => _ = self.advance(Err(code).during("vkWaitSemaphores"))?,
            }
            // Time out only after a driver call that began past the deadline, because this thread may have been
            // descheduled.
            if left.is_zero() && self.completed() < frame {
                deadline.check()?;
            }
        }
        Ok(())
    }

    /// Waits up to `timeout` for `frame`, and returns whether the GPU has finished it. Unlike `wait`, this works after
    /// a failure, and a lost device counts as finished. It returns false if another thread is exiting the process.
    pub fn drain(&self, frame: u64, timeout: Duration) -> bool {
        let deadline = Deadline::new(timeout, Urgency::Background);
        while let Ok(_pass) = gate::enter() {
            let left = deadline.left();
            match self.sleep(frame, left.min(SLICE)) {
                Err(vk::Result::TIMEOUT) if left > SLICE => {}
                result => return matches!(result, Ok(()) | Err(vk::Result::ERROR_DEVICE_LOST)),
            }
        }
        false
    }

    fn sleep(&self, frame: u64, timeout: Duration) -> Result<(), vk::Result> {
        let (semaphores, values) = ([self.semaphore], [frame]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        // SAFETY: the semaphore is a timeline, and is alive.
        unsafe { self.gpu.raw.wait_semaphores(&info, timeout.as_nanos().try_into().unwrap_or(u64::MAX)) }
    }

    fn advance(&self, value: Result<u64>) -> Result<u64> {
        match value {
            Err(error @ Error::DeviceLost { .. }) => Err(self.fail(error)),
            Ok(value) if value <= self.completed() => Ok(self.completed()),
            Ok(value) => {
                self.health.confirm(self.queue, value)?;
                Ok(self.completed.fetch_max(value, Ordering::AcqRel).max(value))
            }
            Err(error) => Err(error),
        }
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        let Ok(_pass) = gate::enter() else { return };
        for &semaphore in self.mirrors.iter().chain([&self.semaphore]) {
            // SAFETY: a queue is dropped only after it has drained, and is leaked otherwise.
            unsafe { self.gpu.raw.destroy_semaphore(semaphore, None) };
        }
    }
}
