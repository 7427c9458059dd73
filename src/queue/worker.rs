//! The queue thread, and the start and end of a queue's threads.

#![forbid(unsafe_code)]

use super::Queue;
use super::completion::{self, Request};
use super::timeline::{Patience, Wait, Waiting};
use crate::error::{Error, Result};
use crate::sync::lock;
use crossbeam_utils::sync::Parker;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long an open frame waits for more work before it is submitted unasked.
const LINGER: Duration = Duration::from_micros(100);
/// How long the worker goes on looking for work after the last. While it looks, callers need not
/// wake it, which keeps a system call out of each round trip.
const STAY_AWAKE: Duration = Duration::from_millis(5);

pub struct Threads {
    queue: Arc<Queue>,
    handles: Vec<JoinHandle<()>>,
}

impl Threads {
    pub(super) fn spawn(
        queue: &Arc<Queue>,
        parker: Parker,
        requests: smol::channel::Receiver<Request>,
    ) -> Result<Self> {
        let mut threads = Self { queue: queue.clone(), handles: Vec::new() };
        threads.add("lapilli-queue", move |queue| work(queue, &parker))?;
        threads.add("lapilli-complete", move |queue| completion::serve(queue, &requests))?;
        Ok(threads)
    }

    fn add(&mut self, name: &str, body: impl FnOnce(&Queue) + Send + 'static) -> Result<()> {
        let queue = self.queue.clone();
        let handle = thread::Builder::new().name(name.to_owned()).spawn(move || body(&queue));
        self.handles
            .push(handle.map_err(|error| Error::Vulkan { call: "starting a thread", reason: error.to_string() })?);
        Ok(())
    }

    /// Finishes the queue's work and ends its threads. If the result is false, the GPU may still be
    /// running, and everything that it uses must be leaked.
    #[must_use]
    pub fn shut_down(&mut self) -> bool {
        let result = self.queue.wait(self.queue.last_frame(), Patience::WhileProgressing);
        self.stop();
        match result {
            Ok(()) => true,
            Err(Error::Timeout { .. }) => false,
            Err(_) => self.queue.timeline.drain(self.queue.submitted.load(Ordering::Acquire), self.queue.timeout),
        }
    }

    fn stop(&mut self) {
        // Nobody is left to see this error. It ends both threads' loops and waits.
        self.queue.timeline.fail(Error::DeviceLost {});
        self.queue.worker.unpark();
        self.queue.completions.close();
        // A waker may own the last handle on the device, and drop it on the completion thread.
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

fn work(queue: &Queue, parker: &Parker) {
    // The last frame seen to have work, and when it was first seen.
    let (mut seen, mut since) = (0, Instant::now());
    while queue.timeline.check().is_ok() {
        let mut state = lock(&queue.state);
        let (last, has_sealed, has_open) = (state.last_frame(), !state.sealed.is_empty(), !state.open.is_empty());
        if last != seen {
            (seen, since) = (last, Instant::now());
        }
        let oldest = state.open_frame - state.sealed.len() as u64;
        let sleeps = !has_sealed && !has_open && since.elapsed() >= STAY_AWAKE;
        state.worker_asleep = sleeps;
        drop(state);

        if has_sealed || has_open && since.elapsed() >= LINGER {
            if let Err(error) = queue.submit_through(oldest, Wait::new(Duration::MAX, Waiting::Background)) {
                queue.timeline.fail(error);
            }
        } else if sleeps {
            parker.park();
        } else {
            parker.park_timeout(LINGER);
        }
    }
}
