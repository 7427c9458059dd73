//! Configuration, the cache on disk, device facts and the autotuner.

mod cache;
mod child;
#[path = "../common/mod.rs"]
mod common;
mod config;
#[allow(dead_code, reason = "the runtime's tests use the rest")]
#[path = "../runtime/fixtures.rs"]
mod fixtures;
