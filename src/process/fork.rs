//! Detects that this process was forked from one that had used Vulkan.
//!
//! Such a child has neither lapilli's threads nor the driver's, and any lock that they held stays locked. So the child
//! must not take a lock or call the driver: its calls fail, and its handles are leaked when they are dropped.
//!
//! Windows has no fork, but an exiting process there is in the same state.

use super::windows;
use crate::error::{Error, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The reason that calls give for failing during an exit.
pub const EXITING: &str = "the process is exiting";

static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// Registers the fork handler. Call this before the first use of Vulkan.
pub fn watch() -> Result<()> {
    check()?;
    #[cfg(unix)]
    {
        type Handler = Option<extern "C" fn()>;
        unsafe extern "C" {
            fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> std::ffi::c_int;
        }
        extern "C" fn mark() {
            IS_CHILD.store(true, Relaxed);
        }
        static REGISTERED: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handler only stores to an atomic, which a forked child may do.
        REGISTERED.call_once(|| _ = unsafe { pthread_atfork(None, None, Some(mark)) });
    }
    Ok(())
}

/// Whether this process is a forked child, or on Windows is exiting.
#[inline]
pub fn threads_are_gone() -> bool {
    if cfg!(unix) { IS_CHILD.load(Relaxed) } else { windows::is_exiting() }
}

#[inline]
pub fn check() -> Result<()> {
    match threads_are_gone() {
        false => Ok(()),
        true if cfg!(unix) => Err(Error::Forked {}),
        true => Err(Error::lost(EXITING)),
    }
}
