//! A device's queues: callers append packets, and frames of them are recorded and submitted.
//!
//! A queue's frames are numbered from 1, and frame `n` signals the value `n` on its timeline semaphore.
//! A frame is first *open*, while callers append to it; then *sealed*; then *claimed* by a thread, which
//! records it in one of three slots and submits it. The number of frames that can wait is fixed, so a
//! caller that finds no room has to wait for the GPU: that is the back-pressure.
//!
//! Any thread may claim a frame. The worker does so in the background, and a caller that is about to
//! block does it rather than wait for the worker; the two then record different frames at once.
//!
//! Lock order: a slot, then `backlogs` or the profile; `ready`, then the Vulkan queue, then the profile. None is held
//! while waiting for the GPU.

mod backlog;
mod canary;
mod commands;
mod completion;
mod descriptors;
mod encoder;
mod enqueue;
mod exit;
mod hazard;
mod health;
mod labels;
mod packet;
mod queries;
mod replay;
mod retire;
mod submit;
mod timeline;
#[cfg_attr(not(feature = "profile"), path = "timing_off.rs")]
mod timing;
mod usage;
mod worker;

pub use hazard::Access;
pub use packet::{Batch, Command, Groups, MAX_COST, Packet};
pub use replay::Replay;
pub use timeline::Patience;
#[cfg(feature = "profile")]
pub use timing::Reader;
pub use timing::{Effort, Tag};
pub use usage::{Touch, Usage};
pub use worker::Threads;

use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::fork;
use crate::sync::lock;
use crate::vulkan::Gpu;
use ash::vk;
use backlog::Backlog;
use completion::Request;
use crossbeam_utils::CachePadded;
use crossbeam_utils::sync::{Parker, Unparker};
use health::Health;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use submit::Submitter;
use timeline::{Timeline, Wait, Waiting};
use timing::{Activity, Profiling};

pub struct Scheduler {
    /// One lock for all queues, so that a packet is ordered against the others' in one step.
    backlogs: CachePadded<Mutex<Vec<Backlog>>>,
    /// Signalled when a [`usage::Loan`] ends.
    loan_ended: Condvar,
    lanes: Vec<Lane>,
    health: Arc<Health>,
    /// Its threads that have not ended.
    running: AtomicUsize,
    profiling: Profiling,
    /// How long a wait lasts while no frame ends.
    timeout: Duration,
    gpu: Arc<Gpu>,
}

/// What each queue has to itself.
struct Lane {
    timeline: CachePadded<Timeline>,
    submitter: Submitter,
    worker: Unparker,
    completions: smol::channel::Sender<Request>,
}

/// One of a scheduler's queues.
#[derive(Clone, Copy)]
pub struct Queue<'a> {
    scheduler: &'a Scheduler,
    index: usize,
}

impl Scheduler {
    /// The scheduler, and the threads that serve it.
    pub fn start(gpu: &Arc<Gpu>, queues: usize, timeout: Duration) -> Result<(Arc<Self>, Threads)> {
        let (health, mut lanes, mut ends) = (Arc::new(Health::new(gpu, queues)?), Vec::new(), Vec::new());
        for index in 0..queues {
            let (parker, (completions, requests)) = (Parker::new(), smol::channel::unbounded());
            let (timeline, submitter) = (Timeline::new(gpu, &health, index)?.into(), Submitter::new(gpu)?);
            lanes.push(Lane { timeline, submitter, worker: parker.unparker().clone(), completions });
            ends.push((parker, requests));
        }
        let scheduler = Arc::new(Self {
            backlogs: Mutex::new((0..queues).map(|_| Backlog::new(gpu.copy_engine.is_some())).collect()).into(),
            loan_ended: Condvar::new(),
            lanes,
            health,
            running: AtomicUsize::new(0),
            profiling: Profiling::default(),
            timeout,
            gpu: gpu.clone(),
        });
        let threads = Threads::spawn(&scheduler, ends)?;
        Ok((scheduler, threads))
    }

    #[inline]
    pub fn queue(&self, index: usize) -> Queue<'_> {
        Queue { scheduler: self, index }
    }

    pub fn queues(&self) -> impl ExactSizeIterator<Item = Queue<'_>> {
        (0..self.lanes.len()).map(|index| self.queue(index))
    }

    /// The frames known to have ended. It may lag.
    #[inline]
    pub fn completed(&self) -> Clock {
        Clock(std::array::from_fn(|index| self.lanes.get(index).map_or(0, |lane| lane.timeline.completed())))
    }

    /// The frames that have ended, from the driver.
    pub fn poll(&self) -> Result<Clock> {
        self.queues().try_for_each(|queue| queue.poll().map(drop))?;
        Ok(self.completed())
    }

    pub fn wait(&self, clock: Clock) -> Result<()> {
        self.health.check()?;
        clock.frames().try_for_each(|(index, frame)| self.queue(index).wait(frame, Patience::WhileProgressing))
    }

    /// Waits for all the work enqueued so far.
    pub fn finish(&self) -> Result<()> {
        self.queues().try_for_each(Queue::finish)
    }

    /// The error for a wait in which no frame ended.
    #[cold]
    fn stalled(&self) -> Error {
        Error::Timeout { waited: self.timeout, work: self.health.oldest_work() }
    }

    /// Whether a profile is being taken.
    pub fn is_timing(&self) -> bool {
        self.profiling.is_on()
    }
}

impl<'a> Queue<'a> {
    #[inline]
    pub fn index(self) -> usize {
        self.index
    }

    #[inline]
    fn lane(self) -> &'a Lane {
        &self.scheduler.lanes[self.index]
    }

    #[inline]
    fn timeline(self) -> &'a Timeline {
        &self.lane().timeline
    }

    pub fn semaphore(self) -> vk::Semaphore {
        self.timeline().semaphore()
    }

    /// Vulkan's queue, which other queues of ours may share.
    pub fn raw(self) -> &'a Mutex<vk::Queue> {
        let queues = &self.scheduler.gpu.queues;
        &queues[self.index % queues.len()]
    }

    /// Returns when the driver has a frame that has work.
    pub fn hand_over(self, frame: u64) -> Result<()> {
        self.timeline().check()?;
        self.with_patience(Patience::WhileProgressing, Waiting::Background, |wait| self.submit_through(frame, wait))
    }

    /// The last frame that has any work.
    pub fn last_frame(self) -> u64 {
        lock(&self.scheduler.backlogs)[self.index].last_frame()
    }

    /// The last frame known to have ended. It costs one load, and may lag.
    #[inline]
    pub fn completed(self) -> u64 {
        self.timeline().completed()
    }

    /// The last frame that has ended, from the driver.
    pub fn poll(self) -> Result<u64> {
        self.timeline().poll()
    }

    /// The cost of the work that has not ended.
    pub fn load(self) -> u64 {
        // A failed device has no load to compare, and its next call reports the failure.
        if self.poll().is_err() {
            return 0;
        }
        let backlogs = lock(&self.scheduler.backlogs);
        backlogs[self.index].cost_after(self.completed())
    }

    pub fn finish(self) -> Result<()> {
        self.timeline().check()?;
        self.wait(self.last_frame(), Patience::WhileProgressing)
    }

    /// Waits for a frame that has work, first submitting it if nobody has.
    pub fn wait(self, frame: u64, patience: Patience) -> Result<()> {
        self.wait_as(frame, patience, Waiting::Urgent)
    }

    fn wait_as(self, frame: u64, patience: Patience, waiting: Waiting) -> Result<()> {
        self.timeline().check()?;
        if frame <= self.completed() {
            return Ok(());
        }
        let _span = self.span(Activity::Wait, frame);
        self.with_patience(patience, waiting, |wait| {
            self.claim_through(frame, wait)?;
            self.timeline().wait(frame, wait)
        })
    }

    fn with_patience(self, patience: Patience, waiting: Waiting, attempt: impl Fn(Wait) -> Result<()>) -> Result<()> {
        if let Patience::For(timeout) = patience {
            return attempt(Wait::new(timeout, waiting));
        }
        // This queue may be waiting for another, so progress on any of them counts.
        loop {
            let before = self.scheduler.completed();
            match attempt(Wait::new(self.scheduler.timeout, waiting)) {
                Err(Error::Timeout { .. }) if self.scheduler.poll()? != before => {}
                Err(Error::Timeout { .. }) => return Err(self.scheduler.stalled()),
                result => return result,
            }
        }
    }

    /// Has the completion thread call `callback` when a frame ends, or the wait for it fails.
    pub fn on_completion(self, frame: u64, callback: impl FnOnce(Result<()>) + Send + 'static) {
        if let Err(error) = fork::check() {
            return callback(Err(error));
        }
        // The channel is unbounded, and closes only with the device or the process.
        _ = self.lane().completions.try_send(Request { frame, callback: Box::new(callback) });
    }
}
