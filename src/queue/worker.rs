//! The queue thread, and the start and end of a scheduler's threads.

#![forbid(unsafe_code)]

use super::completion::{self, Request};
use super::timeline::{Wait, Waiting};
use super::{Queue, Scheduler};
use crate::error::{Error, Result};
use crate::sync::lock;
use crossbeam_utils::sync::Parker;
use smol::channel::Receiver;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long an open frame waits for more work before it is submitted unasked.
const LINGER: Duration = Duration::from_micros(100);
/// How long the worker goes on looking for work after the last. While it looks, callers need not
/// wake it, which keeps a system call out of each round trip.
const STAY_AWAKE: Duration = Duration::from_millis(5);

pub struct Threads {
    scheduler: Arc<Scheduler>,
    handles: Vec<JoinHandle<()>>,
}

impl Threads {
    /// `ends` has, for each queue, what its worker and its completion thread wait on.
    pub(super) fn spawn(scheduler: &Arc<Scheduler>, ends: Vec<(Parker, Receiver<Request>)>) -> Result<Self> {
        let mut threads = Self { scheduler: scheduler.clone(), handles: Vec::new() };
        for (index, (parker, requests)) in ends.into_iter().enumerate() {
            threads.add("lapilli-queue", index, move |queue| work(queue, &parker))?;
            threads.add("lapilli-complete", index, move |queue| completion::serve(queue, &requests))?;
        }
        Ok(threads)
    }

    fn add(&mut self, name: &str, index: usize, body: impl FnOnce(Queue) + Send + 'static) -> Result<()> {
        let scheduler = self.scheduler.clone();
        let handle = thread::Builder::new().name(name.to_owned()).spawn(move || body(scheduler.queue(index)));
        self.handles
            .push(handle.map_err(|error| Error::Vulkan { call: "starting a thread", reason: error.to_string() })?);
        Ok(())
    }

    /// Finishes all work and ends the threads. If the result is false, the GPU may still be running,
    /// and everything that it uses must be leaked.
    #[must_use]
    pub fn shut_down(&mut self) -> bool {
        let result = self.scheduler.finish();
        self.stop();
        let drains = |queue: Queue| queue.timeline().drain(queue.lane().submitter.submitted(), self.scheduler.timeout);
        match result {
            Ok(()) => true,
            Err(Error::Timeout { .. }) => false,
            Err(_) => self.scheduler.queues().all(drains),
        }
    }

    fn stop(&mut self) {
        for lane in &self.scheduler.lanes {
            // This ends the threads' loops and waits. Only callbacks of work that never ended see it.
            lane.timeline.fail(Error::DeviceLost {});
            lane.worker.unpark();
            lane.completions.close();
        }
        // A callback may own the last handle on the device, and drop it on a completion thread.
        for handle in self.handles.drain(..).filter(|handle| handle.thread().id() != thread::current().id()) {
            _ = handle.join();
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop();
    }
}

fn work(queue: Queue, parker: &Parker) {
    // The last frame seen to have work, and when it was first seen.
    let (mut seen, mut since) = (0, Instant::now());
    while queue.timeline().check().is_ok() {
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
            if let Err(error) = queue.claim_through(oldest, Wait::new(Duration::MAX, Waiting::Background)) {
                queue.timeline().fail(error);
            }
        } else if sleeps {
            match queue.retire(last) {
                Ok(true) => parker.park(),
                Ok(false) => parker.park_timeout(STAY_AWAKE),
                Err(error) => _ = queue.timeline().fail(error),
            }
        } else {
            parker.park_timeout(LINGER);
        }
    }
}
