//! Devices that fail, and processes that fork or exit with one open.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/fixtures.rs"]
mod fixtures;

mod callers;
#[cfg(target_os = "linux")]
mod exiting;
mod kinds;
mod process;
mod sweep;
mod watch;
