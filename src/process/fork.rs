//! Noticing that this process is a fork of one that had used Vulkan.
//!
//! Such a child has none of our threads or the driver's, and has their locks as they stood. So it must
//! neither take a lock nor call the driver: its calls fail, and its handles are leaked when dropped.
//!
//! Windows has no fork, but leaves an exiting process in the same state.

use super::windows;
use crate::error::{Error, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Why calls fail during an exit.
pub const EXITING: &str = "the process is exiting";

static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// Call it before Vulkan is used.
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

/// Whether this is such a child, or such an exiting process.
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
