//! Locking that ignores poison.
//!
//! No caller's code runs under one of our locks, so only a bug of ours can poison one. Going on
//! then lets `Drop` clean up, where a second panic would abort the process.

use std::sync::{LockResult, Mutex, MutexGuard, PoisonError};

pub fn unpoisoned<G>(result: LockResult<G>) -> G {
    result.unwrap_or_else(PoisonError::into_inner)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    unpoisoned(mutex.lock())
}
