//! The exit handler, which closes the [gate](crate::process::gate) and stops the queues of the devices that are still
//! open.
//!
//! Only Unix needs it. Windows kills the other threads before it runs any destructor.

use super::callbacks::Callbacks;
use super::scheduler::Scheduler;
use crate::process::{at_exit, fork, gate};
use crate::sync::lock;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

/// How long an exit waits for other threads to return from the driver, which may be compiling a kernel.
const DRIVER_CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// How long an exit then waits for submitted frames and for callbacks. Each frame is sized to finish within the 2 s of
/// a GPU watchdog.
const FRAME_TIMEOUT: Duration = Duration::from_secs(6);

static OPEN: Mutex<Vec<Weak<Scheduler>>> = Mutex::new(Vec::new());
/// Listed separately from the schedulers, because a callback can outlive its device.
static CALLBACKS: Mutex<Vec<Weak<Callbacks>>> = Mutex::new(Vec::new());

/// A thread-local whose destructor registers our exit handler again, so that it runs before the driver's.
///
/// Exit handlers run in reverse order of registration, and a driver may register one at any time: lavapipe does so
/// while it compiles a kernel on its own thread. But `exit` destroys the calling thread's locals before it runs any
/// handler.
struct ExitHook;

impl Drop for ExitHook {
    fn drop(&mut self) {
        // Register even if no device is open, because another thread may be opening or closing one.
        if !gate::is_closed() {
            at_exit(stop_all);
        }
    }
}

/// Installs the hook on the main thread at load time. Returning from `main` exits on that thread, which may never have
/// called lapilli.
#[cfg(target_os = "linux")]
#[used]
// SAFETY: the section holds pointers to C functions, and this one needs nothing that `main` sets up.
#[unsafe(link_section = ".init_array")]
static WATCH_MAIN_THREAD: extern "C" fn() = {
    extern "C" fn initialize() {
        watch_this_thread();
    }
    initialize
};

pub fn watch(scheduler: &Arc<Scheduler>) {
    if cfg!(unix) {
        lock(&OPEN).push(Arc::downgrade(scheduler));
        at_exit(stop_all);
        watch_this_thread();
    }
}

/// Makes an exit wait for these callbacks.
pub fn watch_callbacks(callbacks: &Arc<Callbacks>) {
    if cfg!(unix) {
        let mut all = lock(&CALLBACKS);
        all.retain(|callbacks| callbacks.strong_count() > 0);
        all.push(Arc::downgrade(callbacks));
    }
}

/// Ensures that, if this thread calls `exit`, the queues stop before any other exit handler runs.
pub fn watch_this_thread() {
    thread_local!(static EXIT_HOOK: ExitHook = const { ExitHook });
    _ = EXIT_HOOK.try_with(|_| ());
}

pub fn forget(scheduler: &Arc<Scheduler>) {
    lock(&OPEN).retain(|open| open.as_ptr() != Arc::as_ptr(scheduler));
}

extern "C" fn stop_all() {
    // The gate gives no pass in a forked child, or after this handler has run once.
    let Ok(pass) = gate::enter() else { return };
    pass.close_gate();
    let open: Vec<_> = lock(&OPEN).drain(..).filter_map(|open| open.upgrade()).collect();
    open.iter().for_each(|scheduler| scheduler.close(fork::EXITING));
    wait_until(Instant::now() + DRIVER_CALL_TIMEOUT, || pass.is_alone());

    let deadline = Instant::now() + FRAME_TIMEOUT;
    for scheduler in &open {
        _ = scheduler.drain(deadline.saturating_duration_since(Instant::now()).min(scheduler.timeout));
    }
    wait_until(deadline, || !open.iter().any(|scheduler| scheduler.is_busy()));
    let callbacks: Vec<_> = lock(&CALLBACKS).iter().filter_map(Weak::upgrade).collect();
    wait_until(deadline, || !callbacks.iter().any(|callbacks| callbacks.is_busy()));
    // These may now be the last references, and a device must not be destroyed during an exit.
    std::mem::forget(open);
}

fn wait_until(deadline: Instant, is_done: impl Fn() -> bool) {
    while !is_done() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
}
