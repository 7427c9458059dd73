//! The queue thread, and the start and end of a scheduler's threads.

#![forbid(unsafe_code)]

use super::completion::{self, Request};
use super::threading::thread::{self, JoinHandle, ThreadId};
use super::threading::{Instant, Parker, atomic::Ordering, channel::Receiver, thread_local};
use super::timeline::{Wait, Waiting};
use super::watchdog::{self, Watchdog};
use super::{Queue, Scheduler, exit};
use crate::error::{Error, Result};
use crate::sync::lock;
use std::cell::Cell;
use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

/// How long an open frame waits for more work before it is submitted unasked.
const LINGER: Duration = Duration::from_micros(100);
/// How long the worker goes on looking for work after the last. While it looks, callers need not
/// wake it, which keeps a system call out of each round trip.
const STAY_AWAKE: Duration = Duration::from_millis(5);

thread_local! {
    /// Set on our own threads. Unlike `thread::current`, it can be read while a thread or the process exits.
    static OWN_ID: Cell<Option<ThreadId>> = const { Cell::new(None) };
    /// The scheduler that this thread serves.
    static SERVED: Cell<*const Scheduler> = const { Cell::new(std::ptr::null()) };
}

pub struct Threads {
    scheduler: Arc<Scheduler>,
    handles: Vec<JoinHandle<()>>,
}

impl Threads {
    /// `ends` has, for each queue, what its worker and its completion thread wait on.
    pub(super) fn spawn(scheduler: &Arc<Scheduler>, ends: Vec<(Parker, Receiver<Request>)>) -> Result<Self> {
        let mut threads = Self { scheduler: scheduler.clone(), handles: Vec::new() };
        for (index, (parker, requests)) in ends.into_iter().enumerate() {
            threads.add("lapilli-queue", index, move |queue| {
                let outcome = catch_unwind(AssertUnwindSafe(|| work(queue, &parker)));
                let Err(error) = outcome.unwrap_or_else(|panic| Err(Error::panicked("the queue thread", &*panic)));
                queue.timeline().fail(error);
            })?;
            threads.add("lapilli-complete", index, move |queue| completion::serve(queue, &requests))?;
            scheduler.lanes[index].callbacks.start()?;
        }
        exit::watch(scheduler);
        Ok(threads)
    }

    fn add(&mut self, name: &str, index: usize, body: impl FnOnce(Queue) + Send + 'static) -> Result<()> {
        let scheduler = self.scheduler.clone();
        scheduler.running.fetch_add(1, Ordering::Relaxed);
        let handle = thread::Builder::new().name(name.to_owned()).spawn(move || {
            OWN_ID.with(|id| id.set(Some(thread::current().id())));
            SERVED.with(|served| served.set(Arc::as_ptr(&scheduler)));
            exit::watch_this_thread();
            body(scheduler.queue(index));
            scheduler.running.fetch_sub(1, Ordering::Release);
        });
        self.handles.push(handle.map_err(|error| Error::system("starting a thread", error))?);
        Ok(())
    }

    /// Finishes all work and ends the threads. If the result is false, the GPU may still be running,
    /// and everything that it uses must be leaked.
    #[must_use]
    pub fn shut_down(&mut self) -> bool {
        let result = self.scheduler.finish();
        self.stop();
        match result {
            Ok(()) => true,
            Err(Error::Timeout { .. }) => false,
            Err(_) => self.scheduler.drain(self.scheduler.timeout),
        }
    }

    fn stop(&mut self) {
        // `Drop` calls this again after `shut_down`, and must not wait for a blocked callback twice.
        if self.handles.is_empty() {
            return;
        }
        exit::forget(&self.scheduler);
        self.scheduler.close("it was closed");
        // A waker may own the last handle on the device, and drop it on a completion thread.
        for handle in self.handles.drain(..).filter(|handle| Some(handle.thread().id()) != OWN_ID.with(Cell::get)) {
            _ = handle.join();
        }
        self.scheduler.lanes.iter().for_each(|lane| lane.callbacks.close());
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Scheduler {
    /// Ends the threads' loops and waits. Only callbacks of work that never ended see the reason.
    pub(super) fn close(&self, reason: &str) {
        self.health.fail(Error::lost(reason));
        for lane in &self.lanes {
            lane.worker.unpark();
            lane.completions.close();
        }
    }

    /// Whether a frame is being submitted, or any of its threads still runs, but for the caller's own.
    pub(super) fn is_busy(&self) -> bool {
        self.running.load(Ordering::Acquire) > usize::from(std::ptr::eq(SERVED.with(Cell::get), self))
            || self.lanes.iter().any(|lane| lane.submitter.is_busy())
    }

    /// Whether the GPU is done with all that a closed scheduler gave it, or is within `timeout`.
    pub(super) fn drain(&self, timeout: Duration) -> bool {
        self.lanes.iter().all(|lane| lane.timeline.drain(lane.submitter.submitted(), timeout))
    }
}

/// It ends only with an error, which may be that the device was closed.
fn work(queue: Queue, parker: &Parker) -> Result<Infallible> {
    // The last frame seen to have work, and when it was first seen.
    let (mut seen, mut since) = (0, Instant::now());
    let mut watchdog = Watchdog::new();
    loop {
        queue.timeline().check()?;
        let mut backlogs = lock(&queue.scheduler.backlogs);
        let backlog = &mut backlogs[queue.index];
        let (oldest, last, is_ripe) = (backlog.oldest(), backlog.last_frame(), backlog.is_ripe());
        if last != seen {
            (seen, since) = (last, Instant::now());
        }
        let has_work = oldest <= last;
        let sleeps = !has_work && since.elapsed() >= STAY_AWAKE;
        backlog.worker_asleep = sleeps;
        drop(backlogs);

        if is_ripe || has_work && since.elapsed() >= LINGER {
            match queue.claim_through(oldest, Wait::new(watchdog::PATIENCE, Waiting::Background)) {
                Err(Error::Timeout { .. }) => watchdog.look(queue)?,
                result => result?,
            }
        } else if !sleeps {
            parker.park_timeout(LINGER);
        } else if queue.retire(last)? {
            parker.park();
        } else {
            watchdog.look(queue)?;
            parker.park_timeout(STAY_AWAKE);
        }
    }
}
