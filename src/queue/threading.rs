//! All through which the scheduler's threads meet, or tell the time. `tests/interleave` has a file in this
//! one's place, so the scheduler must take these from nowhere else.

pub use crossbeam_utils::Backoff;
pub use crossbeam_utils::sync::{Parker, Unparker};
pub use smol::channel;
pub use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, atomic};
pub use std::time::Instant;
pub use std::{thread, thread_local};
