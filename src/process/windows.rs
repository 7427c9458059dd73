//! Windows's loader lock, under which the destructors of thread-locals and a library's `DllMain` run.
//!
//! No thread can start or exit while the lock is held. So its holder must not close a device, because that joins
//! lapilli's threads and the driver's, and unloads the driver. On other systems this module does nothing.

use crate::sync::lock;
use std::sync::{Arc, Mutex};
use std::{mem, thread};

type Handle = Arc<dyn Send + Sync>;

/// The handles whose drop is deferred. Whenever the list is not empty, a thread has been spawned to drop them.
static DEFERRED: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

/// Call this before dropping `handle`. If this thread holds the loader lock, a clone of the handle goes to a new
/// thread, which cannot start until the lock is released. So the last reference is never dropped under the lock.
#[inline]
pub fn outlive_loader_lock<T: Send + Sync + 'static>(handle: &Arc<T>) {
    if system::holds_loader_lock() {
        defer(handle.clone());
    }
}

#[cold]
fn defer(handle: Handle) {
    let mut deferred = lock(&DEFERRED);
    if deferred.is_empty() {
        let close = || {
            let handles = mem::take(&mut *lock(&DEFERRED));
            drop(handles);
        };
        if thread::Builder::new().name("lapilli-close".to_owned()).spawn(close).is_err() {
            return mem::forget(handle);
        }
    }
    deferred.push(handle);
}

pub use system::is_exiting;

#[cfg(windows)]
mod system {
    use std::ffi::{c_int, c_void};

    #[cfg_attr(target_arch = "x86", link(name = "ntdll", kind = "raw-dylib", import_name_type = "undecorated"))]
    #[cfg_attr(not(target_arch = "x86"), link(name = "ntdll", kind = "raw-dylib"))]
    unsafe extern "system" {
        safe fn RtlDllShutdownInProgress() -> u8;
        safe fn RtlGetCurrentPeb() -> *const c_void;
        fn RtlIsCriticalSectionLockedByThread(section: *const c_void) -> c_int;
    }

    /// The offset of `LoaderLock` in the process environment block. The SDK's headers mark the field as reserved, but
    /// programs have read it since NT 4, so it cannot move.
    const LOADER_LOCK: usize = if cfg!(target_pointer_width = "64") { 0x110 } else { 0xa0 };

    #[inline]
    pub fn holds_loader_lock() -> bool {
        // SAFETY: the block and the lock that it points to last as long as the process, and the call only reads.
        unsafe { RtlIsCriticalSectionLockedByThread(*RtlGetCurrentPeb().byte_add(LOADER_LOCK).cast()) != 0 }
    }

    /// Whether `ExitProcess` has killed every other thread, and is now running destructors on this one.
    #[inline]
    pub fn is_exiting() -> bool {
        RtlDllShutdownInProgress() != 0
    }
}

#[cfg(not(windows))]
mod system {
    #[inline]
    pub fn holds_loader_lock() -> bool {
        false
    }

    #[inline]
    pub fn is_exiting() -> bool {
        false
    }
}
