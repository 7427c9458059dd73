//! A device's queues, one for each stream.
//!
//! Callers append *commands*, which are dispatches and copies, to a queue. The queue batches them into *frames*, and
//! each frame becomes one Vulkan submission.
//!
//! | Part | Holds |
//! | --- | --- |
//! | `scheduling` | The frames, the threads that submit them, and the waits for them |
//! | `health` | The detection of a lost device or dropped work, and the first failure |
//! | `timing` | GPU timestamps, and the captures that a profile reads |
//! | `encoding` | Commands, and their translation into command buffers with barriers |
//! | `threading` | The locks, threads and clock that the other parts use |
//!
//! Each part imports only the parts below it, and the files within a part form no import cycle. `tests/layers.rs`
//! checks both rules.

mod encoding;
mod health;
mod scheduling;
mod threading;
mod timing;

pub use encoding::{Access, Action, Batch, Command, Effort, Groups, MAX_COST, Tag};
pub use scheduling::{Queue, Replay, Scheduler, Threads, Touch, Usage, WaitLimit};
#[cfg(feature = "profile")]
pub use timing::Reader;
