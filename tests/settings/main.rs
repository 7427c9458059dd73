//! Configuration, the cache on disk, device facts and the autotuner.

mod cache;
mod child;
#[path = "../common/mod.rs"]
mod common;
mod config;
#[cfg(feature = "glsl")]
mod facts;
#[allow(dead_code, reason = "the runtime's tests use the rest")]
#[path = "../runtime/fixtures.rs"]
mod fixtures;
mod trace;
mod tuner;
