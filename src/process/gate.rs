//! The gate through which every thread reaches the driver, and which closes for good when the process exits.
//!
//! On Unix, `exit` runs the driver's destructors while other threads go on, and a thread that is in the driver
//! then crashes. So each call to Vulkan, and each copy that we make to or from the driver's mappings, is made
//! under a [`Pass`]. Where none is to be had, a call fails and a drop leaks.
//!
//! The exit waits for all passes, so none is held across a wait that a closed scheduler does not end.

#![forbid(unsafe_code)]

use super::fork::{self, EXITING};
use crate::error::{Error, Result};
use crossbeam_utils::CachePadded;
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// Threads are spread over this many counts, so that those which poll do not fight over a cache line.
const COUNTS: usize = 32;

static IS_CLOSED: AtomicBool = AtomicBool::new(false);
/// The threads that hold a pass.
static INSIDE: [CachePadded<AtomicUsize>; COUNTS] = [const { CachePadded::new(AtomicUsize::new(0)) }; COUNTS];

// Neither has a destructor, so both can be used while a thread or the process exits.
thread_local! {
    static PASSES: Cell<usize> = const { Cell::new(0) };
    static OWN_COUNT: &'static AtomicUsize = {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        &INSIDE[THREADS.fetch_add(1, Ordering::Relaxed) % COUNTS]
    };
}

/// Holds back the process's exit. It stays on its thread.
#[must_use]
pub struct Pass(PhantomData<*const ()>);

/// A thread that holds a pass always gets another, so that it can finish what it began.
#[inline]
pub fn enter() -> Result<Pass> {
    fork::check()?;
    let is_first = PASSES.replace(PASSES.get() + 1) == 0;
    let pass = Pass(PhantomData);
    if is_first {
        // Either this thread sees the gate closed, or the one that closed it sees this count.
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
    /// From now on, only threads that hold a pass get one.
    pub fn close_gate(&self) {
        IS_CLOSED.store(true, Ordering::SeqCst);
    }

    /// Whether no other thread holds one.
    pub fn is_alone(&self) -> bool {
        INSIDE.iter().map(|count| count.load(Ordering::SeqCst)).sum::<usize>() == 1
    }
}

/// Whether the driver is out of reach, because of an exit or a fork. It may lag.
#[inline]
pub fn is_closed() -> bool {
    fork::threads_are_gone() || IS_CLOSED.load(Ordering::Relaxed)
}
