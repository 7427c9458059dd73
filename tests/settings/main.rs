//! Configuration, the cache on disk, device facts and the autotuner.

mod cache;
mod child;
#[path = "../common/mod.rs"]
mod common;
mod config;
#[cfg(feature = "glsl")]
mod facts;
#[path = "../common/fixtures.rs"]
mod fixtures;
mod released;
mod setbacks;
mod trace;
mod tuner;
