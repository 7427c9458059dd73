//! Every lock, thread, channel and clock that the scheduler uses. `tests/interleave` replaces this file with shuttle's
//! equivalents, so `scheduling` and `health` must import them only from here.

pub use crossbeam_utils::Backoff;
pub use crossbeam_utils::sync::{Parker, Unparker};
pub use smol::channel;
pub use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, atomic};
pub use std::time::Instant;
pub use std::{thread, thread_local};
