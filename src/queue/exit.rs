//! The exit handler, which closes the [gate](crate::process::gate) and stops the queues of the devices that are still open.
//!
//! It is for Unix. Windows ends the other threads before it runs any destructor.

use super::Scheduler;
use super::callbacks::Callbacks;
use crate::process::{at_exit, fork, gate};
use crate::sync::lock;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

/// How long an exit waits for other threads to leave the driver, where they may be compiling a kernel.
const CALL_PATIENCE: Duration = Duration::from_secs(20);
/// How long it then waits for callbacks and for the frames that the driver has. Each is short enough for a 2 s watchdog.
const FRAME_PATIENCE: Duration = Duration::from_secs(6);

static OPEN: Mutex<Vec<Weak<Scheduler>>> = Mutex::new(Vec::new());
/// These are listed apart from their schedulers, since a callback can outlive its device.
static CALLBACKS: Mutex<Vec<Weak<Callbacks>>> = Mutex::new(Vec::new());

/// Exit handlers run last to first, and drivers add theirs at any time: lavapipe does while it compiles a
/// kernel on a thread of its own. But `exit` first destroys its thread's locals, so this one puts ours in front.
struct Vanguard;

impl Drop for Vanguard {
    fn drop(&mut self) {
        // Even with no device open, since another thread may be opening or closing one.
        if !gate::is_closed() {
            at_exit(stop_all);
        }
    }
}

/// A return from `main` is an exit on the main thread, which may never call us. So the loader does, at the start.
#[cfg(target_os = "linux")]
#[used]
// SAFETY: the section holds pointers to C functions, and this one needs nothing that `main` sets up.
#[unsafe(link_section = ".init_array")]
static WATCH_MAIN_THREAD: extern "C" fn() = watch_this_thread;

pub fn watch(scheduler: &Arc<Scheduler>) {
    if cfg!(unix) {
        lock(&OPEN).push(Arc::downgrade(scheduler));
        at_exit(stop_all);
        watch_this_thread();
    }
}

/// Has an exit wait for these callbacks.
pub fn watch_callbacks(callbacks: &Arc<Callbacks>) {
    if cfg!(unix) {
        let mut all = lock(&CALLBACKS);
        all.retain(|callbacks| callbacks.strong_count() > 0);
        all.push(Arc::downgrade(callbacks));
    }
}

/// Has the queues stop before any other exit handler runs, if it is this thread that exits.
pub extern "C" fn watch_this_thread() {
    thread_local!(static VANGUARD: Vanguard = const { Vanguard });
    _ = VANGUARD.try_with(|_| ());
}

pub fn forget(scheduler: &Arc<Scheduler>) {
    lock(&OPEN).retain(|open| open.as_ptr() != Arc::as_ptr(scheduler));
}

extern "C" fn stop_all() {
    // There is none for a forked child, or once this has run.
    let Ok(pass) = gate::enter() else { return };
    pass.close_gate();
    let open: Vec<_> = lock(&OPEN).drain(..).filter_map(|open| open.upgrade()).collect();
    open.iter().for_each(|scheduler| scheduler.close(fork::EXITING));
    wait_until(Instant::now() + CALL_PATIENCE, || pass.is_alone());

    let deadline = Instant::now() + FRAME_PATIENCE;
    for scheduler in &open {
        _ = scheduler.drain(deadline.saturating_duration_since(Instant::now()).min(scheduler.timeout));
    }
    wait_until(deadline, || !open.iter().any(|scheduler| scheduler.is_busy()));
    let callbacks: Vec<_> = lock(&CALLBACKS).iter().filter_map(Weak::upgrade).collect();
    wait_until(deadline, || !callbacks.iter().any(|callbacks| callbacks.is_busy()));
    // Another thread may have dropped its device meanwhile, and this is no time to destroy one.
    std::mem::forget(open);
}

fn wait_until(deadline: Instant, is_done: impl Fn() -> bool) {
    while !is_done() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
}
