//! Tracks who uses an allocation: each queue up to some frame, or the host under a loan.

#![forbid(unsafe_code)]

use super::scheduler::Scheduler;
use crate::clock::{Clock, MAX_STREAMS};
use crate::error::Result;
use crate::queue::threading::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use crate::sync::lock;

/// The last frame of each queue that accesses an allocation, and the last that writes it.
///
/// The fields are written only under the scheduler's `backlogs` lock. A reader that does not hold the lock still sees
/// every call that happened before its own.
#[derive(Debug)]
pub struct Usage {
    used: [AtomicU64; MAX_STREAMS],
    written: [AtomicU64; MAX_STREAMS],
    on_loan: AtomicBool,
}

/// One command's read or write of an allocation.
#[derive(Clone, Copy)]
pub struct Touch<'a> {
    pub usage: &'a Usage,
    pub writes: bool,
}

impl Usage {
    /// The usage of recycled memory, which its earlier owners may write until `clock`.
    #[inline]
    pub fn after(clock: Clock) -> Self {
        Self {
            used: clock.0.map(AtomicU64::new),
            written: clock.0.map(AtomicU64::new),
            on_loan: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn last_use(&self) -> Clock {
        Clock(self.used.each_ref().map(|frame| frame.load(Relaxed)))
    }
}

impl Touch<'_> {
    #[inline]
    pub(super) fn is_on_loan(self) -> bool {
        self.usage.on_loan.load(Relaxed)
    }

    /// The last frame of `queue` that this access conflicts with.
    #[inline]
    pub(super) fn conflict_on(self, queue: usize) -> u64 {
        (if self.writes { &self.usage.used } else { &self.usage.written })[queue].load(Relaxed)
    }

    #[inline]
    pub(super) fn note(self, queue: usize, frame: u64) {
        self.usage.used[queue].store(frame, Relaxed);
        if self.writes {
            self.usage.written[queue].store(frame, Relaxed);
        }
    }
}

/// The host's exclusive access to an allocation.
pub struct Loan<'a> {
    scheduler: &'a Scheduler,
    usage: &'a Usage,
}

impl Scheduler {
    /// Lends an allocation to the host, if the GPU has finished with it. Commands that touch it block until the loan
    /// ends, so no user code may run during a loan.
    pub fn lend<'a>(&'a self, usage: &'a Usage) -> Result<Option<Loan<'a>>> {
        self.poll()?;
        let _backlogs = lock(&self.backlogs);
        let available = usage.last_use().is_within(self.completed()) && !usage.on_loan.swap(true, Relaxed);
        Ok(available.then(|| Loan { scheduler: self, usage }))
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let _backlogs = lock(&self.scheduler.backlogs);
        self.usage.on_loan.store(false, Relaxed);
        self.scheduler.loan_ended.notify_all();
    }
}
