//! Devices that fail, and processes that fork or exit with one open.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, unused_imports)]
#[path = "../runtime/fixtures.rs"]
mod fixtures;

mod callers;
#[cfg(target_os = "linux")]
mod exiting;
mod kinds;
mod process;
mod sweep;
mod watch;
