//! SPIR-V reflection. The build script includes this module too, so it may import nothing else from the crate.

pub mod constant;
pub mod interface;
pub mod outline;
pub mod spirv;
pub mod values;
