//! Stopping the queues of the devices that are still open when the process exits.
//!
//! On Unix, `exit` runs the driver's destructors while other threads go on, and a thread that is in the
//! driver then crashes. Windows ends the other threads first.

use super::Scheduler;
use crate::fork;
use crate::sync::lock;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

/// How long an exit waits for the frames that the driver has. Each is short enough for a 2 s watchdog.
const PATIENCE: Duration = Duration::from_secs(6);

static OPEN: Mutex<Vec<Weak<Scheduler>>> = Mutex::new(Vec::new());

/// Exit handlers run last to first, and drivers add theirs at any time: lavapipe does while it compiles a
/// kernel on a thread of its own. But `exit` first destroys its thread's locals, so this one puts ours in front.
struct Vanguard;

impl Drop for Vanguard {
    fn drop(&mut self) {
        if !fork::is_child() && !lock(&OPEN).is_empty() {
            register();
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
        register();
        watch_this_thread();
    }
}

/// Has the queues stop before any other exit handler runs, if it is this thread that exits.
pub extern "C" fn watch_this_thread() {
    thread_local!(static VANGUARD: Vanguard = const { Vanguard });
    _ = VANGUARD.try_with(|_| ());
}

fn register() {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    }
    atexit(stop_all);
}

pub fn forget(scheduler: &Arc<Scheduler>) {
    lock(&OPEN).retain(|open| open.as_ptr() != Arc::as_ptr(scheduler));
}

extern "C" fn stop_all() {
    if fork::is_child() {
        return;
    }
    let open: Vec<_> = lock(&OPEN).drain(..).filter_map(|open| open.upgrade()).collect();
    let deadline = Instant::now() + PATIENCE;
    open.iter().for_each(|scheduler| scheduler.close("the process is exiting"));
    for scheduler in &open {
        while scheduler.is_busy() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
        _ = scheduler.drain(deadline.saturating_duration_since(Instant::now()).min(scheduler.timeout));
    }
    // Another thread may have dropped its device meanwhile, and this is no time to destroy one.
    std::mem::forget(open);
}
