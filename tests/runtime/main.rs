//! The runtime through its public API.

mod callbacks;
#[path = "../common/mod.rs"]
mod common;
mod devices;
mod dispatch;
#[path = "../common/fixtures.rs"]
mod fixtures;
mod fragmentation;
mod graphs;
mod growth;
mod handles;
mod imitation;
mod lifetimes;
mod memory;
mod patterns;
mod pipelines;
#[cfg(feature = "profile")]
mod profile;
mod programs;
mod queue;
mod random_calls;
mod shaders;
mod streams;
#[cfg(feature = "profile")]
mod trace;
mod transfers;
