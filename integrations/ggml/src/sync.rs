//! Locking that ignores poison.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic leaves what our locks guard in a usable state.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
