//! Starts and stops a scheduler's threads, and holds the queue thread's loop.

#![forbid(unsafe_code)]

use super::backlog::Backlog;
use super::callbacks::Callbacks;
use super::scheduler::{Queue, QueueState, Request, SERVED, Scheduler};
use super::slots::{SLOTS, Submitter};
use super::timeline::{Deadline, Timeline, Urgency};
use super::{completion, exit};
use crate::error::{Error, Result};
use crate::queue::health::{FIRST_PROBE_DELAY, Health, Watchdog};
use crate::queue::threading::atomic::{AtomicUsize, Ordering};
use crate::queue::threading::channel::{self, Receiver};
use crate::queue::threading::thread::{self, JoinHandle, ThreadId};
use crate::queue::threading::{Condvar, Instant, Mutex, Parker, thread_local};
use crate::queue::timing::Profiling;
use crate::sync::lock;
use crate::vulkan::Gpu;
use std::cell::Cell;
use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

/// How long after it first sees work in the open frame the queue thread submits that frame without a flush.
const LINGER: Duration = Duration::from_micros(100);
/// How long the queue thread keeps polling after the last work. Callers need not wake it during this time, which saves
/// a system call in each round trip.
const STAY_AWAKE: Duration = Duration::from_millis(5);

thread_local! {
    /// Set on our own threads. Unlike `thread::current`, it can be read while a thread or the process exits.
    static OWN_ID: Cell<Option<ThreadId>> = const { Cell::new(None) };
}

impl Scheduler {
    /// Creates a scheduler with `queues` queues, and starts its threads.
    pub fn start(gpu: &Arc<Gpu>, queues: usize, timeout: Duration) -> Result<(Arc<Self>, Threads)> {
        let health = Arc::new(Health::new(gpu, queues, SLOTS)?);
        let (mut states, mut inboxes) = (Vec::new(), Vec::new());
        for index in 0..queues {
            let parker = Parker::new();
            let (completions, requests) = channel::unbounded();
            let timeline = Timeline::new(gpu, &health, index)?.into();
            let submitter = Submitter::new(gpu)?;
            let callbacks = Callbacks::new(timeout, exit::watch_this_thread);
            states.push(QueueState {
                timeline,
                submitter,
                queue_thread: parker.unparker().clone(),
                completions,
                callbacks,
            });
            inboxes.push((parker, requests));
        }
        let scheduler = Arc::new(Self {
            backlogs: Mutex::new((0..queues).map(|_| Backlog::new(gpu.copy_engine.is_some())).collect()).into(),
            loan_ended: Condvar::new(),
            states,
            health,
            running: AtomicUsize::new(0),
            profiling: Profiling::new(gpu),
            timeout,
            gpu: gpu.clone(),
        });
        let threads = Threads::spawn(&scheduler, inboxes)?;
        Ok((scheduler, threads))
    }
}

/// The threads of a scheduler. Dropping this stops them.
pub struct Threads {
    scheduler: Arc<Scheduler>,
    handles: Vec<JoinHandle<()>>,
}

impl Threads {
    /// `inboxes` has, for each queue, the queue thread's parker and the completion thread's channel.
    fn spawn(scheduler: &Arc<Scheduler>, inboxes: Vec<(Parker, Receiver<Request>)>) -> Result<Self> {
        let mut threads = Self { scheduler: scheduler.clone(), handles: Vec::new() };
        for (index, (parker, requests)) in inboxes.into_iter().enumerate() {
            threads.add("lapilli-queue", index, move |queue| {
                let outcome = catch_unwind(AssertUnwindSafe(|| submit_in_background(queue, &parker)));
                let Err(error) = outcome.unwrap_or_else(|panic| Err(Error::panicked("the queue thread", &*panic)));
                queue.timeline().fail(error);
            })?;
            threads.add("lapilli-complete", index, move |queue| completion::serve(queue, &requests))?;
            let callbacks = &scheduler.states[index].callbacks;
            exit::watch_callbacks(callbacks);
            callbacks.start()?;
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

    /// Waits for all work and stops the threads. If it returns false, the GPU may still be running, and everything that
    /// the GPU uses must be leaked.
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
        self.scheduler.states.iter().for_each(|state| state.callbacks.close());
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The queue thread's loop. It returns only with an error, which may just say that the device was closed.
fn submit_in_background(queue: Queue, parker: &Parker) -> Result<Infallible> {
    // The last frame that was seen to hold work, and when it was first seen.
    let (mut seen, mut since) = (0, Instant::now());
    let mut watchdog = Watchdog::new();
    let mut check_for_loss = || {
        let running = Some(queue.completed() + 1).filter(|&frame| frame <= queue.state().submitter.submitted());
        watchdog.check(running, &queue.scheduler.gpu, [queue.raw()].into_iter().chain(queue.raw_for_copies()))
    };
    loop {
        queue.timeline().check()?;
        let mut backlogs = lock(&queue.scheduler.backlogs);
        let backlog = &mut backlogs[queue.index];
        let (oldest, last, has_final_frame) = (backlog.oldest(), backlog.last_frame(), backlog.has_final_frame());
        if last != seen {
            (seen, since) = (last, Instant::now());
        }
        let has_work = oldest <= last;
        let sleeps = !has_work && since.elapsed() >= STAY_AWAKE;
        backlog.thread_is_parked = sleeps;
        drop(backlogs);

        if has_final_frame || has_work && since.elapsed() >= LINGER {
            match queue.claim_through(oldest, Deadline::new(FIRST_PROBE_DELAY, Urgency::Background)) {
                Err(Error::Timeout { .. }) => check_for_loss()?,
                result => result?,
            }
        } else if !sleeps {
            parker.park_timeout(LINGER);
        } else if queue.retire(last)? {
            parker.park();
        } else {
            check_for_loss()?;
            parker.park_timeout(STAY_AWAKE);
        }
    }
}
