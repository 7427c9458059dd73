//! Where the time goes: a summary by kernel and by scope, and a timeline. `docs/profiling.md` is the guide.
//!
//! The queues (`queue/timing.rs`) fill a [`Capture`]. Everything else here reads one, and all of it is plain data.

#![forbid(unsafe_code)]

mod alignment;
mod capture;
mod labels;
mod summary;
mod trace;

pub use alignment::Counter;
pub use capture::{Activity, Capture, Effort, Sample};
pub use summary::{Profile, ProfileRow};
pub use trace::write as write_trace;
