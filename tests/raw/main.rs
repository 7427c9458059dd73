//! lapilli together with plain Vulkan.

mod addresses;
mod application;
#[path = "../common/mod.rs"]
mod common;
mod existing;
#[path = "../runtime/fixtures.rs"]
#[allow(dead_code, reason = "the runtime's tests use the rest")]
mod fixtures;
mod submissions;
#[cfg(feature = "profile")]
mod tools;
