//! What a SPIR-V module declares. The build script compiles this too, so it uses nothing else of the crate.

pub mod constant;
pub mod interface;
pub mod outline;
pub mod spirv;
pub mod values;
