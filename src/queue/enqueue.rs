//! A caller's side of a queue: appending work, in order with other queues and with the host.

use super::backlog::{Backlog, Work};
use super::threading::MutexGuard;
use super::timeline::{Patience, Waiting};
use super::timing::Activity;
use super::{Packet, Queue, Replay, Touch};
use crate::error::Result;
use crate::sync::{lock, unpoisoned};
use std::sync::Arc;

type Backlogs<'a> = MutexGuard<'a, Vec<Backlog>>;

impl<'a> Queue<'a> {
    /// Appends a packet, and notes it in the usage of the memory that it touches.
    ///
    /// # Safety
    /// The command is valid for the device, and `touches` covers its memory.
    #[inline]
    pub unsafe fn enqueue<'t>(self, packet: &Packet, touches: impl Iterator<Item = Touch<'t>> + Clone) -> Result<()> {
        self.append(Work::Packet(packet), touches, Patience::WhileProgressing).map(drop)
    }

    /// Appends a replay, has it submitted at once, and returns its frame. After a timeout nothing was appended.
    ///
    /// # Safety
    /// The replay is this device's, and `touches` covers its memory.
    pub unsafe fn replay<'t>(
        self,
        replay: &Arc<Replay>,
        touches: impl Iterator<Item = Touch<'t>> + Clone,
        patience: Patience,
    ) -> Result<u64> {
        let frame = self.append(Work::Replay(replay), touches, patience)?;
        // An idle GPU starts 22 µs sooner if it need not wait for the worker. But a caller with a timeout must not wait
        // for whoever holds Vulkan's queue.
        if self.completed() + 1 == frame && matches!(patience, Patience::WhileProgressing) {
            self.with_patience(patience, Waiting::Background, |wait| self.claim_through(frame, wait))?;
        } else {
            self.lane().worker.unpark();
        }
        Ok(frame)
    }

    /// Makes all later work wait for a frame of another queue.
    pub fn wait_for(self, other: usize, frame: u64) -> Result<()> {
        self.timeline().check()?;
        let backlogs = lock(&self.scheduler.backlogs);
        if self.must_wait_for(&backlogs, other, frame) {
            drop(self.add_wait(backlogs, other, frame, Patience::WhileProgressing)?);
            self.lane().worker.unpark();
        }
        Ok(())
    }

    /// Cuts the open frame and has it submitted soon. Returns the last frame that has any work.
    pub fn flush(self) -> Result<u64> {
        self.timeline().check()?;
        let backlogs = lock(&self.scheduler.backlogs);
        let last = backlogs[self.index].last_frame();
        if !backlogs[self.index].open().is_empty() {
            drop(self.seal(backlogs, Patience::WhileProgressing)?);
        }
        Ok(last)
    }

    #[inline]
    fn append<'t>(
        self,
        work: Work,
        touches: impl Iterator<Item = Touch<'t>> + Clone,
        patience: Patience,
    ) -> Result<u64> {
        self.timeline().check()?;
        let mut backlogs = lock(&self.scheduler.backlogs);
        // Each of these steps may let go of the lock, after which all must be checked again.
        loop {
            backlogs = if touches.clone().any(Touch::is_on_loan) {
                unpoisoned(self.scheduler.loan_ended.wait(backlogs))
            } else if let Some((other, frame)) = self.first_conflict(&backlogs, touches.clone()) {
                self.add_wait(backlogs, other, frame, patience)?
            } else if !backlogs[self.index].has_room_for(work) {
                self.seal(backlogs, patience)?
            } else {
                break;
            };
        }
        let backlog = &mut backlogs[self.index];
        backlog.push(work);
        let frame = backlog.open_number();
        touches.for_each(|touch| touch.note(self.index, frame));
        if std::mem::take(&mut backlog.worker_asleep) {
            drop(backlogs);
            self.lane().worker.unpark();
        }
        Ok(frame)
    }

    /// A frame of another queue that must end before this memory is touched here.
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

    /// A frame only ever waits for frames that the driver already has. So waits cannot form a cycle,
    /// and two of our queues can share one of Vulkan's.
    #[cold]
    fn add_wait(self, backlogs: Backlogs<'a>, other: usize, frame: u64, patience: Patience) -> Result<Backlogs<'a>> {
        drop(backlogs);
        let queue = self.scheduler.queue(other);
        queue.with_patience(patience, Waiting::Background, |wait| queue.submit_through(frame, wait))?;
        let mut backlogs = lock(&self.scheduler.backlogs);
        // A wait holds up its whole frame, so earlier work goes ahead in one of its own.
        if backlogs[self.index].open().has_commands() {
            backlogs = self.seal(backlogs, patience)?;
        }
        backlogs[self.index].wait_for(other, frame);
        Ok(backlogs)
    }

    /// Ends the open frame, which has work, unless another thread does so first.
    fn seal(self, mut backlogs: Backlogs<'a>, patience: Patience) -> Result<Backlogs<'a>> {
        let frame = backlogs[self.index].open_number();
        while backlogs[self.index].open_number() == frame && !backlogs[self.index].try_seal() {
            let oldest = backlogs[self.index].oldest();
            drop(backlogs);
            {
                let _span = self.span(Activity::WaitForRoom, oldest);
                self.with_patience(patience, Waiting::Background, |wait| self.claim_through(oldest, wait))?;
            }
            backlogs = lock(&self.scheduler.backlogs);
        }
        self.lane().worker.unpark();
        Ok(backlogs)
    }
}
