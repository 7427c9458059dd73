//! The *gate*, which every thread passes to reach the driver, and which closes permanently when the process exits.
//!
//! On Unix, `exit` runs the driver's destructors while other threads keep running, and a thread that is inside the
//! driver then crashes. So every Vulkan call, and every copy that lapilli makes to or from mapped memory, happens while
//! the thread holds a [`Pass`]. If the gate gives no pass, a call fails and a destructor leaks its objects.
//!
//! The exit waits for all passes to be dropped. So a pass must not be held across a wait, unless closing the scheduler
//! ends that wait.

#![forbid(unsafe_code)]

use super::fork::{self, EXITING};
use crate::error::{Error, Result};
use crossbeam_utils::CachePadded;
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// Threads are spread over this many counters, so that polling threads do not contend for one cache line.
const COUNTS: usize = 32;

static IS_CLOSED: AtomicBool = AtomicBool::new(false);
/// The number of threads that hold a pass, summed over the counters.
static INSIDE: [CachePadded<AtomicUsize>; COUNTS] = [const { CachePadded::new(AtomicUsize::new(0)) }; COUNTS];

// Neither local has a destructor, so both stay usable while a thread or the process exits.
thread_local! {
    static PASSES: Cell<usize> = const { Cell::new(0) };
    static OWN_COUNT: &'static AtomicUsize = {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        &INSIDE[THREADS.fetch_add(1, Ordering::Relaxed) % COUNTS]
    };
}

/// Delays the process's exit while it exists. It cannot be sent to another thread.
#[must_use]
pub struct Pass(PhantomData<*const ()>);

/// Takes a pass. A thread that already holds one always gets another, so that it can finish what it began.
#[inline]
pub fn enter() -> Result<Pass> {
    fork::check()?;
    let is_first = PASSES.replace(PASSES.get() + 1) == 0;
    let pass = Pass(PhantomData);
    if is_first {
        // With `SeqCst`, either this thread sees that the gate is closed, or the closing thread sees this increment.
        OWN_COUNT.with(|count| count.fetch_add(1, Ordering::SeqCst));
        if IS_CLOSED.load(Ordering::SeqCst) {
            return Err(Error::lost(EXITING));
        }
    }
    Ok(pass)
}

impl Drop for Pass {
    #[inline]
    fn drop(&mut self) {
        if PASSES.replace(PASSES.get() - 1) == 1 {
            OWN_COUNT.with(|count| count.fetch_sub(1, Ordering::Release));
        }
    }
}

impl Pass {
    /// Closes the gate. From now on, only a thread that already holds a pass can get another.
    pub fn close_gate(&self) {
        IS_CLOSED.store(true, Ordering::SeqCst);
    }

    /// Whether no other thread holds a pass.
    pub fn is_alone(&self) -> bool {
        INSIDE.iter().map(|count| count.load(Ordering::SeqCst)).sum::<usize>() == 1
    }
}

/// Whether the driver is unreachable because of an exit or a fork. The answer may be stale.
#[inline]
pub fn is_closed() -> bool {
    fork::threads_are_gone() || IS_CLOSED.load(Ordering::Relaxed)
}
