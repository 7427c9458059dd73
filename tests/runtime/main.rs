//! The runtime through its public API.

#[path = "../common/mod.rs"]
mod common;
mod devices;
mod dispatch;
mod fixtures;
mod memory;
#[cfg(feature = "profile")]
mod profile;
mod queue;
mod shaders;
mod transfers;
