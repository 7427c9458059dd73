//! Appends work to a queue, and orders it after conflicting work on other queues and on the host.

use super::backlog::{Backlog, Entry};
use super::replay::Replay;
use super::scheduler::Queue;
use super::timeline::{Urgency, WaitLimit};
use super::usage::Touch;
use crate::error::Result;
use crate::queue::encoding::Command;
use crate::queue::threading::MutexGuard;
use crate::queue::timing::Activity;
use crate::sync::{lock, unpoisoned};
use std::sync::Arc;

type Backlogs<'a> = MutexGuard<'a, Vec<Backlog>>;

impl<'a> Queue<'a> {
    /// Appends a command, and updates the [`Usage`](super::usage::Usage) of each allocation that it touches.
    ///
    /// # Safety
    /// The command is valid for the device, and `touches` covers all the memory that it accesses.
    #[inline]
    pub unsafe fn enqueue<'t>(self, command: &Command, touches: impl Iterator<Item = Touch<'t>> + Clone) -> Result<()> {
        self.append(Entry::Command(command), touches, WaitLimit::UntilStalled).map(drop)
    }

    /// Appends a replay, has it submitted immediately, and returns its frame. If it times out, nothing was appended.
    ///
    /// # Safety
    /// The replay belongs to this device, and `touches` covers all the memory that it accesses.
    pub unsafe fn replay<'t>(
        self,
        replay: &Arc<Replay>,
        touches: impl Iterator<Item = Touch<'t>> + Clone,
        limit: WaitLimit,
    ) -> Result<u64> {
        let frame = self.append(Entry::Replay(replay), touches, limit)?;
        // An idle H100 starts 22 µs sooner if the caller submits instead of waking the queue thread. A caller with a
        // time limit must not, because another thread may hold the Vulkan queue's lock for any length of time.
        if self.completed() + 1 == frame && matches!(limit, WaitLimit::UntilStalled) {
            self.with_limit(limit, Urgency::Background, |deadline| self.claim_through(frame, deadline))?;
        } else {
            self.state().queue_thread.unpark();
        }
        Ok(frame)
    }

    /// Makes all later work wait for a frame of another queue.
    pub fn wait_for(self, other: usize, frame: u64) -> Result<()> {
        self.timeline().check()?;
        let backlogs = lock(&self.scheduler.backlogs);
        if self.must_wait_for(&backlogs, other, frame) {
            drop(self.add_wait(backlogs, other, frame, WaitLimit::UntilStalled)?);
            self.state().queue_thread.unpark();
        }
        Ok(())
    }

    /// Seals the open frame and wakes the queue thread. Returns the number of the last frame that is not empty.
    pub fn flush(self) -> Result<u64> {
        self.timeline().check()?;
        let backlogs = lock(&self.scheduler.backlogs);
        let last = backlogs[self.index].last_frame();
        if !backlogs[self.index].open().is_empty() {
            drop(self.seal(backlogs, WaitLimit::UntilStalled)?);
        }
        Ok(last)
    }

    #[inline]
    fn append<'t>(
        self,
        entry: Entry,
        touches: impl Iterator<Item = Touch<'t>> + Clone,
        limit: WaitLimit,
    ) -> Result<u64> {
        self.timeline().check()?;
        let mut backlogs = lock(&self.scheduler.backlogs);
        // Each of these steps may release the lock, after which every condition must be checked again.
        loop {
            backlogs = if touches.clone().any(Touch::is_on_loan) {
                unpoisoned(self.scheduler.loan_ended.wait(backlogs))
            } else if let Some((other, frame)) = self.first_conflict(&backlogs, touches.clone()) {
                self.add_wait(backlogs, other, frame, limit)?
            } else if !backlogs[self.index].has_room_for(entry) {
                self.seal(backlogs, limit)?
            } else {
                break;
            };
        }
        let backlog = &mut backlogs[self.index];
        backlog.push(entry);
        let frame = backlog.open_number();
        touches.for_each(|touch| touch.note(self.index, frame));
        if std::mem::take(&mut backlog.thread_is_parked) {
            drop(backlogs);
            self.state().queue_thread.unpark();
        }
        Ok(frame)
    }

    /// Finds a queue and a frame on it that must complete before this queue may make these accesses.
    #[inline]
    fn first_conflict<'t>(
        self,
        backlogs: &[Backlog],
        touches: impl Iterator<Item = Touch<'t>> + Clone,
    ) -> Option<(usize, u64)> {
        (0..backlogs.len()).filter(|&other| other != self.index).find_map(|other| {
            let frame = touches.clone().map(|touch| touch.conflict_on(other)).max()?;
            self.must_wait_for(backlogs, other, frame).then_some((other, frame))
        })
    }

    fn must_wait_for(self, backlogs: &[Backlog], other: usize, frame: u64) -> bool {
        other != self.index
            && !backlogs[self.index].has_waited_for(other, frame)
            && frame > self.scheduler.queue(other).completed()
    }

    /// Makes the open frame wait for another queue's frame, which is submitted first. Because frames wait only for
    /// submitted frames, waits cannot form a cycle, and two queues can share one Vulkan queue.
    #[cold]
    fn add_wait(self, backlogs: Backlogs<'a>, other: usize, frame: u64, limit: WaitLimit) -> Result<Backlogs<'a>> {
        drop(backlogs);
        let queue = self.scheduler.queue(other);
        queue.with_limit(limit, Urgency::Background, |deadline| queue.submit_through(frame, deadline))?;
        let mut backlogs = lock(&self.scheduler.backlogs);
        // A wait delays its whole frame, so the commands before it go into a frame of their own.
        if backlogs[self.index].open().has_commands() {
            backlogs = self.seal(backlogs, limit)?;
        }
        backlogs[self.index].wait_for(other, frame);
        Ok(backlogs)
    }

    /// Seals the open frame, which must not be empty, unless another thread does so first. If there is no room for
    /// another sealed frame, this thread submits the oldest.
    fn seal(self, mut backlogs: Backlogs<'a>, limit: WaitLimit) -> Result<Backlogs<'a>> {
        let frame = backlogs[self.index].open_number();
        while backlogs[self.index].open_number() == frame && !backlogs[self.index].try_seal() {
            let oldest = backlogs[self.index].oldest();
            drop(backlogs);
            {
                let _span = self.scheduler.profiling.span(Activity::WaitForRoom, (self.index, oldest));
                self.with_limit(limit, Urgency::Background, |deadline| self.claim_through(oldest, deadline))?;
            }
            backlogs = lock(&self.scheduler.backlogs);
        }
        self.state().queue_thread.unpark();
        Ok(backlogs)
    }
}
