//! Locking that ignores poison.
//!
//! No caller's code runs under one of our locks, but for that of a Vulkan queue, which guards only a
//! handle. So only a bug of ours can poison one that matters, and going on
//! then lets `Drop` clean up, where a second panic would abort the process.

use std::sync::{LockResult, Mutex, MutexGuard, PoisonError, TryLockError};

pub fn unpoisoned<G>(result: LockResult<G>) -> G {
    result.unwrap_or_else(PoisonError::into_inner)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    unpoisoned(mutex.lock())
}

/// `None` if another thread holds it.
pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}
