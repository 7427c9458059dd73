//! lapilli together with plain Vulkan.

mod addresses;
mod application;
#[path = "../common/mod.rs"]
mod common;
mod existing;
#[path = "../common/fixtures.rs"]
mod fixtures;
mod submissions;
#[cfg(feature = "profile")]
mod tools;
