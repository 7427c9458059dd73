//! The state of a device's queues, and the queries on it that do not wait for the GPU.

#![forbid(unsafe_code)]

use super::backlog::Backlog;
use super::callbacks::{Callback, Callbacks};
use super::slots::Submitter;
use super::timeline::Timeline;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::queue::health::Health;
use crate::queue::threading::{
    Condvar, Mutex, Unparker,
    atomic::{AtomicUsize, Ordering},
    channel, thread_local,
};
use crate::queue::timing::Profiling;
use crate::sync::lock;
use crate::vulkan::Gpu;
use ash::vk;
use crossbeam_utils::CachePadded;
use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

thread_local! {
    /// The scheduler that this thread serves, or null.
    pub(super) static SERVED: Cell<*const Scheduler> = const { Cell::new(std::ptr::null()) };
}

pub struct Scheduler {
    /// One lock covers all queues, so that a command is ordered against the other queues' work atomically.
    pub(super) backlogs: CachePadded<Mutex<Vec<Backlog>>>,
    /// Signalled when a [loan](Self::lend) ends.
    pub(super) loan_ended: Condvar,
    pub(super) states: Vec<QueueState>,
    pub(super) health: Arc<Health>,
    /// The number of queue threads and completion threads that have not exited.
    pub(super) running: AtomicUsize,
    pub profiling: Profiling,
    /// How long a wait may go on while no frame completes.
    pub(super) timeout: Duration,
    pub(super) gpu: Arc<Gpu>,
}

/// The state that belongs to one queue, apart from its backlog.
pub(super) struct QueueState {
    pub(super) timeline: CachePadded<Timeline>,
    pub(super) submitter: Submitter,
    pub(super) queue_thread: Unparker,
    pub(super) completions: channel::Sender<Request>,
    pub(super) callbacks: Arc<Callbacks>,
}

/// Asks the completion thread to call `callback` when `frame` completes.
pub(super) struct Request {
    pub frame: u64,
    pub callback: Callback,
    /// Whether the callback is a user's, and so must not run on the completion thread.
    pub may_block: bool,
}

/// A handle on one of a scheduler's queues.
#[derive(Clone, Copy)]
pub struct Queue<'a> {
    pub(super) scheduler: &'a Scheduler,
    pub(super) index: usize,
}

impl Scheduler {
    #[inline]
    pub fn queue(&self, index: usize) -> Queue<'_> {
        Queue { scheduler: self, index }
    }

    pub fn queues(&self) -> impl ExactSizeIterator<Item = Queue<'_>> {
        (0..self.states.len()).map(|index| self.queue(index))
    }

    /// The last frame of each queue that is known to have completed. It makes no driver call, and so may lag.
    #[inline]
    pub fn completed(&self) -> Clock {
        Clock(std::array::from_fn(|index| self.states.get(index).map_or(0, |state| state.timeline.completed())))
    }

    /// Asks the driver for the last completed frame of each queue.
    pub fn poll(&self) -> Result<Clock> {
        self.queues().try_for_each(|queue| queue.poll().map(drop))?;
        Ok(self.completed())
    }

    /// Fails the device with `reason`, which stops the threads' loops and all waits. Only the callbacks of unfinished
    /// work see the reason.
    pub(super) fn close(&self, reason: &str) {
        self.health.fail(Error::lost(reason));
        for state in &self.states {
            state.queue_thread.unpark();
            state.completions.close();
        }
    }

    /// Whether a frame is being submitted, or a queue thread or completion thread other than the caller is still
    /// running.
    pub(super) fn is_busy(&self) -> bool {
        self.running.load(Ordering::Acquire) > usize::from(std::ptr::eq(SERVED.with(Cell::get), self))
            || self.states.iter().any(|state| state.submitter.is_busy())
    }

    /// Waits up to `timeout` on each queue of a closed scheduler, and returns whether the GPU has finished all
    /// submitted frames.
    pub(super) fn drain(&self, timeout: Duration) -> bool {
        self.states.iter().all(|state| state.timeline.drain(state.submitter.submitted(), timeout))
    }
}

impl<'a> Queue<'a> {
    #[inline]
    pub fn index(self) -> usize {
        self.index
    }

    #[inline]
    pub(super) fn state(self) -> &'a QueueState {
        &self.scheduler.states[self.index]
    }

    #[inline]
    pub(super) fn timeline(self) -> &'a Timeline {
        &self.state().timeline
    }

    pub fn semaphore(self) -> vk::Semaphore {
        self.timeline().semaphore()
    }

    /// The Vulkan queue, which may be shared with other queues of this scheduler.
    pub fn raw(self) -> &'a Mutex<vk::Queue> {
        let queues = &self.scheduler.gpu.queues;
        &queues[self.index % queues.len()]
    }

    /// The transfer-only Vulkan queue, if the device has one. It too may be shared.
    pub(super) fn raw_for_copies(self) -> Option<&'a Mutex<vk::Queue>> {
        self.scheduler.gpu.copy_engine.as_ref().map(|engine| &*engine.queues[self.index % engine.queues.len()])
    }

    /// The number of the last frame that is not empty.
    pub fn last_frame(self) -> u64 {
        lock(&self.scheduler.backlogs)[self.index].last_frame()
    }

    /// The last frame that is known to have completed. It costs one atomic load, and may lag.
    #[inline]
    pub fn completed(self) -> u64 {
        self.timeline().completed()
    }

    /// Asks the driver for the last completed frame.
    pub fn poll(self) -> Result<u64> {
        self.timeline().poll()
    }

    /// The total cost of the unfinished work.
    pub fn load(self) -> u64 {
        // The load of a failed device does not matter, and its next call reports the failure.
        if self.poll().is_err() {
            return 0;
        }
        let backlogs = lock(&self.scheduler.backlogs);
        backlogs[self.index].cost_after(self.completed())
    }
}
