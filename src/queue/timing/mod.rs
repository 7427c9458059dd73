//! GPU timestamps, and the captures that a profile reads.

#[cfg_attr(not(feature = "profile"), path = "profiling_off.rs")]
mod profiling;
mod timestamps;

#[cfg(feature = "profile")]
pub use profiling::Reader;
pub use profiling::{Activity, Profiling, Timer};
pub use timestamps::Timestamps;
