//! Detects a lost device or dropped work, and keeps the first failure for every later call to return.

mod canary;
mod status;
mod watchdog;

pub use status::Health;
pub use watchdog::{FIRST_PROBE_DELAY, Watchdog};
