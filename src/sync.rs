//! Locking that ignores poisoning.
//!
//! User code runs under only one of lapilli's locks, that of a Vulkan queue, which guards just a handle. So only a bug
//! in lapilli can poison a lock that matters. Ignoring the poison then lets `Drop` clean up, whereas a second panic
//! would abort the process.

use std::sync::{LockResult, Mutex, MutexGuard, PoisonError, TryLockError};

pub fn unpoisoned<G>(result: LockResult<G>) -> G {
    result.unwrap_or_else(PoisonError::into_inner)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    unpoisoned(mutex.lock())
}

/// Returns `None` if another thread holds the lock.
pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}
