//! The threads that run a queue's user callbacks.
//!
//! A callback may block on anything: a future, a lock, or a later callback. So callbacks get dedicated threads that
//! nothing else depends on, and every wait for those threads is bounded.
//!
//! Callbacks run one at a time, in the order in which they were pushed. While any callback is queued, one thread stands
//! by. It starts the next callback when the running one returns or exceeds the device's timeout. The threads hold no
//! reference to the device, and can outlive it.

#![forbid(unsafe_code)]

use crate::error::{Error, Result};
use crate::queue::threading::thread::{self, JoinHandle};
use crate::queue::threading::{Condvar, Instant, Mutex, MutexGuard, thread_local};
use crate::sync::{lock, unpoisoned};
use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

/// How long closing a device waits for one callback to return. The wait is bounded because the closing thread may hold
/// a lock that the callback needs.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
/// The most idle threads: one to run a callback, and one to stand by. Any others exit when they become idle.
const MAX_IDLE: usize = 2;

thread_local! {
    /// The `Callbacks` that this thread serves, or null.
    static SERVED: Cell<*const Callbacks> = const { Cell::new(std::ptr::null()) };
}

pub type Callback = Box<dyn FnOnce(Result<()>) + Send>;

pub struct Callbacks {
    /// Never held while a callback runs.
    state: Mutex<State>,
    changed: Condvar,
    /// How long one callback may delay the next.
    timeout: Duration,
    /// Called first on each new thread.
    on_thread_start: fn(),
}

#[derive(Default)]
struct State {
    /// Each callback with its argument.
    queued: VecDeque<(Callback, Result<()>)>,
    /// The number of callbacks that were ever started.
    started: u64,
    /// The number of callbacks that have returned.
    returned: u64,
    /// When the latest callback started, unless it has returned.
    running_since: Option<Instant>,
    idle_threads: usize,
    threads: Vec<JoinHandle<()>>,
    is_closed: bool,
}

impl State {
    fn unfinished(&self) -> u64 {
        self.queued.len() as u64 + self.started - self.returned
    }
}

impl Callbacks {
    pub fn new(timeout: Duration, on_thread_start: fn()) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), changed: Condvar::new(), timeout, on_thread_start })
    }

    /// Starts the first thread, which runs until [`Self::close`].
    pub fn start(self: &Arc<Self>) -> Result<()> {
        self.add_thread(&mut lock(&self.state))
    }

    /// Queues a call of `callback` with `outcome`. It never blocks.
    pub fn push(self: &Arc<Self>, callback: Callback, outcome: Result<()>) {
        let mut state = lock(&self.state);
        state.queued.push_back((callback, outcome));
        self.keep_one_idle(&mut state);
        self.changed.notify_all();
    }

    /// Lets the threads exit once the queue is empty, and waits for them as long as callbacks keep returning. If one
    /// blocks, it and the remaining callbacks run in the background.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        self.changed.notify_all();
        // A callback may drop the last handle on the device, and must not wait for itself.
        if self.is_served_by_this_thread() {
            return;
        }
        let timeout = CLOSE_TIMEOUT.min(self.timeout);
        while state.unfinished() > 0 {
            let returned = state.returned;
            state = unpoisoned(self.changed.wait_timeout_while(state, timeout, |state| state.returned == returned)).0;
            if state.returned == returned {
                return;
            }
        }
        let threads = std::mem::take(&mut state.threads);
        drop(state);
        threads.into_iter().for_each(|thread| _ = thread.join());
    }

    /// Whether a wait could see more callbacks finish. Returns false on a callback's own thread.
    pub fn is_busy(&self) -> bool {
        !self.is_served_by_this_thread() && lock(&self.state).unfinished() > 0
    }

    fn is_served_by_this_thread(&self) -> bool {
        std::ptr::eq(SERVED.with(Cell::get), self)
    }

    fn keep_one_idle(self: &Arc<Self>, state: &mut State) {
        if state.idle_threads == 0 && !state.queued.is_empty() {
            // If no thread can be spawned, the next callback starts when a running one returns.
            _ = self.add_thread(state);
        }
    }

    fn add_thread(self: &Arc<Self>, state: &mut State) -> Result<()> {
        let this = self.clone();
        let thread = thread::Builder::new().name("lapilli-callback".to_owned()).spawn(move || this.serve());
        state.threads.push(thread.map_err(|error| Error::system("starting a thread", error))?);
        state.idle_threads += 1;
        Ok(())
    }

    fn serve(self: &Arc<Self>) {
        SERVED.with(|served| served.set(Arc::as_ptr(self)));
        (self.on_thread_start)();
        let mut state = lock(&self.state);
        loop {
            state = self.wait_for_turn(state);
            state.idle_threads -= 1;
            let Some((callback, outcome)) = state.queued.pop_front() else { return };
            state.started += 1;
            state.running_since = Some(Instant::now());
            let number = state.started;
            self.keep_one_idle(&mut state);
            drop(state);

            // The panic hook has already reported any panic, and the later callbacks must still run.
            _ = catch_unwind(AssertUnwindSafe(|| callback(outcome)));

            state = lock(&self.state);
            state.returned += 1;
            if state.started == number {
                state.running_since = None;
            }
            self.changed.notify_all();
            if state.idle_threads >= MAX_IDLE {
                let this_thread = thread::current().id();
                return state.threads.retain(|thread| thread.thread().id() != this_thread);
            }
            state.idle_threads += 1;
        }
    }

    /// Returns when the first queued callback may start, or when the queue is closed and empty.
    fn wait_for_turn<'a>(&self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        loop {
            let time_left = state.running_since.and_then(|since| self.timeout.checked_sub(since.elapsed()));
            state = match (state.queued.is_empty(), time_left) {
                (true, _) if state.is_closed => return state,
                (true, _) => unpoisoned(self.changed.wait(state)),
                (false, Some(time_left)) => unpoisoned(self.changed.wait_timeout(state, time_left)).0,
                (false, None) => return state,
            };
        }
    }
}
