//! What a device's queues share, and waiting for their frames.

#![forbid(unsafe_code)]

use super::backlog::Backlog;
use super::callbacks::Callbacks;
use super::completion::Request;
use super::health::Health;
use super::submit::Submitter;
use super::threading::{Condvar, Mutex, Parker, Unparker, atomic::AtomicUsize, channel};
use super::timeline::{Patience, Timeline, Wait, Waiting};
use super::timing::{Activity, Profiling};
use super::worker::Threads;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::vulkan::Gpu;
use ash::vk;
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::time::Duration;

pub struct Scheduler {
    /// One lock for all queues, so that a packet is ordered against the others' in one step.
    pub(super) backlogs: CachePadded<Mutex<Vec<Backlog>>>,
    /// Signalled when a [loan](Self::lend) ends.
    pub(super) loan_ended: Condvar,
    pub(super) lanes: Vec<Lane>,
    pub(super) health: Arc<Health>,
    /// Its queue threads and completion threads that have not ended.
    pub(super) running: AtomicUsize,
    pub(super) profiling: Profiling,
    /// How long a wait lasts while no frame ends.
    pub(super) timeout: Duration,
    pub(super) gpu: Arc<Gpu>,
}

/// What each queue has to itself.
pub(super) struct Lane {
    pub(super) timeline: CachePadded<Timeline>,
    pub(super) submitter: Submitter,
    pub(super) worker: Unparker,
    pub(super) completions: channel::Sender<Request>,
    pub(super) callbacks: Arc<Callbacks>,
}

/// One of a scheduler's queues.
#[derive(Clone, Copy)]
pub struct Queue<'a> {
    pub(super) scheduler: &'a Scheduler,
    pub(super) index: usize,
}

impl Scheduler {
    /// The scheduler, and the threads that serve it.
    pub fn start(gpu: &Arc<Gpu>, queues: usize, timeout: Duration) -> Result<(Arc<Self>, Threads)> {
        let (health, mut lanes, mut ends) = (Arc::new(Health::new(gpu, queues)?), Vec::new(), Vec::new());
        for index in 0..queues {
            let (parker, (completions, requests)) = (Parker::new(), channel::unbounded());
            let (timeline, submitter) = (Timeline::new(gpu, &health, index)?.into(), Submitter::new(gpu)?);
            let callbacks = Callbacks::new(timeout);
            lanes.push(Lane { timeline, submitter, worker: parker.unparker().clone(), completions, callbacks });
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
    pub(super) fn stalled(&self) -> Error {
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
    pub(super) fn lane(self) -> &'a Lane {
        &self.scheduler.lanes[self.index]
    }

    #[inline]
    pub(super) fn timeline(self) -> &'a Timeline {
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

    /// Its queue of the copy engine, likewise.
    pub(super) fn raw_for_copies(self) -> Option<&'a Mutex<vk::Queue>> {
        self.scheduler.gpu.copy_engine.as_ref().map(|engine| &*engine.queues[self.index % engine.queues.len()])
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

    pub(super) fn wait_as(self, frame: u64, patience: Patience, waiting: Waiting) -> Result<()> {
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

    pub(super) fn with_patience(
        self,
        patience: Patience,
        waiting: Waiting,
        attempt: impl Fn(Wait) -> Result<()>,
    ) -> Result<()> {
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
}
