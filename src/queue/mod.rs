//! One hardware queue: callers append packets, and frames of them are recorded and submitted.
//!
//! Frames are numbered from 1, and frame `n` signals the value `n` on the timeline semaphore. A frame
//! is first the *open* batch, which callers append to; then *sealed*; then *in flight*, in one of
//! [`FRAMES`] slots. The number of batches is fixed, so a caller that finds none to spare has to
//! wait for the GPU: that is the back-pressure.
//!
//! Anyone may submit, through [`Queue::submit_through`]. The worker thread does so in the background, and
//! a caller that is about to block does it rather than wait for the worker.
//!
//! Lock order: `frames`, then `state`. Neither is held while waiting for the GPU.

mod completion;
mod descriptors;
mod encoder;
mod frame;
mod hazard;
mod packet;
mod timeline;
#[cfg_attr(not(feature = "profile"), path = "timing_off.rs")]
mod timing;
mod worker;

pub use packet::{Command, Packet};
pub use timeline::Patience;
pub use timing::Tag;
#[cfg(feature = "profile")]
pub use timing::{Tally, Total};
pub use worker::Threads;

use crate::error::{Error, Result};
use crate::sync::{lock, unpoisoned};
use crate::vulkan::Gpu;
use completion::Request;
use crossbeam_utils::{CachePadded, sync::Unparker};
use frame::{FRAMES, Frames};
use packet::Batch;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;
use timeline::{Timeline, Waiting};

/// The batches that may be sealed and waiting for a slot.
const MAX_SEALED: usize = 2;

/// How the GPU and the host are using some memory. Written only under the queue's `state` lock.
#[derive(Debug, Default)]
pub struct Usage {
    last_frame: AtomicU64,
    on_loan: AtomicBool,
}

impl Usage {
    pub fn after(frame: u64) -> Self {
        Self { last_frame: AtomicU64::new(frame), on_loan: AtomicBool::new(false) }
    }

    /// The last frame that uses the memory, among the calls that happened before this one.
    #[inline]
    pub fn last_frame(&self) -> u64 {
        self.last_frame.load(Ordering::Relaxed)
    }
}

pub struct Queue {
    state: CachePadded<Mutex<State>>,
    /// Signalled when a [`Loan`] ends.
    loan_ended: Condvar,
    frames: CachePadded<Mutex<Frames>>,
    /// The last frame given to the driver. Written under the `frames` lock.
    submitted: AtomicU64,
    timeline: Timeline,
    /// How long a wait lasts while no frame ends.
    timeout: Duration,
    worker: Unparker,
    completions: smol::channel::Sender<Request>,
}

struct State {
    open: Batch,
    open_frame: u64,
    sealed: VecDeque<Batch>,
    spare: Vec<Batch>,
    /// Whether the worker has parked with no timeout, so that new work must wake it.
    worker_asleep: bool,
}

impl State {
    /// The last frame that has any work.
    fn last_frame(&self) -> u64 {
        self.open_frame - u64::from(self.open.is_empty())
    }
}

impl Queue {
    /// The queue, and the threads that serve it.
    pub fn start(gpu: &Arc<Gpu>, timeout: Duration) -> Result<(Arc<Self>, Threads)> {
        let parker = crossbeam_utils::sync::Parker::new();
        let (completions, requests) = smol::channel::unbounded();
        let state = State {
            open: Batch::new(),
            open_frame: 1,
            sealed: VecDeque::with_capacity(MAX_SEALED),
            spare: (0..MAX_SEALED).map(|_| Batch::new()).collect(),
            worker_asleep: false,
        };
        let queue = Arc::new(Self {
            state: Mutex::new(state).into(),
            loan_ended: Condvar::new(),
            frames: Mutex::new(Frames::new(gpu)?).into(),
            submitted: AtomicU64::new(0),
            timeline: Timeline::new(gpu)?,
            timeout,
            worker: parker.unparker().clone(),
            completions,
        });
        let threads = Threads::spawn(&queue, parker, requests)?;
        Ok((queue, threads))
    }

    /// Appends a packet, notes it in the usage of the memory that it touches, and returns its frame.
    ///
    /// # Safety
    /// The command is valid for the device, and its memory lives until the returned frame ends.
    #[inline]
    pub unsafe fn enqueue<'a>(&self, packet: &Packet, usages: impl Iterator<Item = &'a Usage> + Clone) -> Result<u64> {
        self.timeline.check()?;
        let mut state = lock(&self.state);
        loop {
            if usages.clone().any(|usage| usage.on_loan.load(Ordering::Relaxed)) {
                state = unpoisoned(self.loan_ended.wait(state));
            } else if state.open.has_room_for(packet) {
                break;
            } else {
                state = self.seal(state)?;
            }
        }
        state.open.push(packet);
        let frame = state.open_frame;
        usages.for_each(|usage| usage.last_frame.store(frame, Ordering::Relaxed));
        if std::mem::take(&mut state.worker_asleep) {
            drop(state);
            self.worker.unpark();
        }
        Ok(frame)
    }

    /// Cuts the open frame and has it submitted soon. Returns the last frame that has any work.
    pub fn flush(&self) -> Result<u64> {
        self.timeline.check()?;
        let state = lock(&self.state);
        let last = state.last_frame();
        if !state.open.is_empty() {
            drop(self.seal(state)?);
        }
        Ok(last)
    }

    /// Ends the open frame, which has work, unless another thread does so first.
    fn seal<'a>(&'a self, mut state: MutexGuard<'a, State>) -> Result<MutexGuard<'a, State>> {
        let frame = state.open_frame;
        while state.open_frame == frame {
            if let Some(spare) = state.spare.pop() {
                let batch = std::mem::replace(&mut state.open, spare);
                state.sealed.push_back(batch);
                state.open_frame += 1;
                self.worker.unpark();
            } else {
                let oldest = frame - state.sealed.len() as u64;
                drop(state);
                self.with_patience(Patience::WhileProgressing, Waiting::Background, |waiting| {
                    self.submit_through(oldest, waiting)
                })?;
                state = lock(&self.state);
            }
        }
        Ok(state)
    }

    /// The last frame that has any work.
    pub fn last_frame(&self) -> u64 {
        lock(&self.state).last_frame()
    }

    /// The last frame known to have ended. It costs one load, and may lag.
    #[inline]
    pub fn completed(&self) -> u64 {
        self.timeline.completed()
    }

    /// The last frame that has ended, from the driver.
    pub fn poll(&self) -> Result<u64> {
        self.timeline.poll()
    }

    /// Waits for a frame that has work, first submitting it if nobody has.
    pub fn wait(&self, frame: u64, patience: Patience) -> Result<()> {
        self.wait_as(frame, patience, Waiting::Urgent)
    }

    fn wait_as(&self, frame: u64, patience: Patience, waiting: Waiting) -> Result<()> {
        self.timeline.check()?;
        if frame <= self.completed() {
            return Ok(());
        }
        self.with_patience(patience, waiting, |wait| {
            self.submit_through(frame, wait)?;
            self.timeline.wait(frame, wait)
        })
    }

    fn with_patience(
        &self,
        patience: Patience,
        waiting: Waiting,
        attempt: impl Fn(timeline::Wait) -> Result<()>,
    ) -> Result<()> {
        if let Patience::For(timeout) = patience {
            return attempt(timeline::Wait::new(timeout, waiting));
        }
        loop {
            let before = self.completed();
            match attempt(timeline::Wait::new(self.timeout, waiting)) {
                Err(Error::Timeout { .. }) if self.poll()? > before => {}
                result => return result,
            }
        }
    }

    /// Records and submits every frame up to `last`, which has work.
    fn submit_through(&self, last: u64, wait: timeline::Wait) -> Result<()> {
        loop {
            let next = self.submitted.load(Ordering::Acquire) + 1;
            if next > last {
                return Ok(());
            }
            self.timeline.wait(next.saturating_sub(FRAMES as u64), wait)?;
            let mut frames = lock(&self.frames);
            self.timeline.check()?;
            if self.submitted.load(Ordering::Relaxed) + 1 == next {
                // SAFETY: the slot's last frame has ended, as waited for above, and `enqueue`'s callers
                // vouch for the packets.
                let result = unsafe { frames.submit(next, self.timeline.semaphore(), |empty| self.take_batch(empty)) };
                // The frame's work is lost, and what follows depends on it.
                result.map_err(|error| self.timeline.fail(error))?;
                self.submitted.store(next, Ordering::Release);
            }
        }
    }

    /// Swaps an empty batch for the oldest one that has work.
    fn take_batch(&self, batch: &mut Batch) {
        let state = &mut *lock(&self.state);
        if let Some(oldest) = state.sealed.pop_front() {
            state.spare.push(std::mem::replace(batch, oldest));
        } else {
            std::mem::swap(batch, &mut state.open);
            state.open_frame += 1;
        }
    }

    /// Has the completion thread call `callback` when a frame ends, or the wait for it fails.
    pub fn on_completion(&self, frame: u64, callback: impl FnOnce(Result<()>) + Send + 'static) {
        // The channel is unbounded, and closes only when the last handle on the device is gone.
        _ = self.completions.try_send(Request { frame, callback: Box::new(callback) });
    }

    /// Lends memory to the host, if the GPU is done with it. Until the loan ends, packets that
    /// touch it wait, so no caller's code may run under one.
    pub fn lend<'a>(&'a self, usage: &'a Usage) -> Result<Option<Loan<'a>>> {
        let completed = self.poll()?;
        let _state = lock(&self.state);
        let available = usage.last_frame() <= completed && !usage.on_loan.swap(true, Ordering::Relaxed);
        Ok(available.then(|| Loan { queue: self, usage }))
    }
}

#[cfg(feature = "profile")]
impl Queue {
    /// Times all work enqueued from now on. The result is false if it is being timed already.
    pub fn start_timing(&self) -> Result<bool> {
        self.wait(self.last_frame(), Patience::WhileProgressing)?;
        Ok(lock(&self.frames).start_timing())
    }

    /// Stops timing, and returns the times of the frames that have ended.
    pub fn stop_timing(&self) -> Result<Tally> {
        let mut frames = lock(&self.frames);
        // SAFETY: the frames up to this one have ended.
        unsafe { frames.stop_timing(self.completed()) }
    }
}

/// The host's sole access to some memory.
pub struct Loan<'a> {
    queue: &'a Queue,
    usage: &'a Usage,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let _state = lock(&self.queue.state);
        self.usage.on_loan.store(false, Ordering::Relaxed);
        self.queue.loan_ended.notify_all();
    }
}
