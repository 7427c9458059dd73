//! Profiles: GPU time by kernel and by scope, and a timeline. `docs/profiling.md` is the guide.
//!
//! `queue::timing` fills a [`Capture`], and the rest of this module reads it. All of it is plain data.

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
