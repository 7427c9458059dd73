//! Blocking waits for frames. A waiter submits the frames that it needs, unless another thread already has.

#![forbid(unsafe_code)]

use super::scheduler::{Queue, Scheduler};
use super::timeline::{Deadline, Urgency, WaitLimit};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::queue::timing::Activity;

impl Scheduler {
    pub fn wait(&self, clock: Clock) -> Result<()> {
        self.health.check()?;
        clock.frames().try_for_each(|(index, frame)| self.queue(index).wait(frame, WaitLimit::UntilStalled))
    }

    /// Waits for all the work enqueued so far.
    pub fn finish(&self) -> Result<()> {
        self.queues().try_for_each(Queue::finish)
    }

    /// The error for a wait during which no frame completed.
    #[cold]
    pub(super) fn stalled(&self) -> Error {
        Error::Timeout { waited: self.timeout, work: self.health.oldest_work() }
    }
}

impl Queue<'_> {
    /// Returns once `frame` has been submitted. The frame must not be empty.
    pub fn ensure_submitted(self, frame: u64) -> Result<()> {
        self.timeline().check()?;
        self.with_limit(WaitLimit::UntilStalled, Urgency::Background, |deadline| self.submit_through(frame, deadline))
    }

    pub fn finish(self) -> Result<()> {
        self.timeline().check()?;
        self.wait(self.last_frame(), WaitLimit::UntilStalled)
    }

    /// Waits for `frame`, which must not be empty, and submits it first if no other thread has.
    pub fn wait(self, frame: u64, limit: WaitLimit) -> Result<()> {
        self.wait_as(frame, limit, Urgency::Urgent)
    }

    pub(super) fn wait_as(self, frame: u64, limit: WaitLimit, urgency: Urgency) -> Result<()> {
        self.timeline().check()?;
        if frame <= self.completed() {
            return Ok(());
        }
        let result = {
            let _span = self.scheduler.profiling.span(Activity::Wait, (self.index, frame));
            self.with_limit(limit, urgency, |deadline| {
                self.claim_through(frame, deadline)?;
                self.timeline().wait(frame, deadline)
            })
        };
        // The process may exit next, and it would then be too late to read timestamps. The next call reports any
        // failure.
        if self.scheduler.profiling.feeds_trace_file() {
            _ = self.scheduler.collect();
        }
        result
    }

    /// Calls `attempt` with a deadline. Under [`WaitLimit::UntilStalled`] it retries after each timeout, as long as
    /// frames keep completing.
    pub(super) fn with_limit(
        self,
        limit: WaitLimit,
        urgency: Urgency,
        attempt: impl Fn(Deadline) -> Result<()>,
    ) -> Result<()> {
        if let WaitLimit::For(timeout) = limit {
            return attempt(Deadline::new(timeout, urgency));
        }
        // This queue may be waiting for another, so progress on any of them counts.
        loop {
            let before = self.scheduler.completed();
            match attempt(Deadline::new(self.scheduler.timeout, urgency)) {
                Err(Error::Timeout { .. }) if self.scheduler.poll()? != before => {}
                Err(Error::Timeout { .. }) => return Err(self.scheduler.stalled()),
                result => return result,
            }
        }
    }
}
