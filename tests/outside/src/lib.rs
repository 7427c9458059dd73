//! Generated launchers, in a crate whose only dependency is lapilli.

/// The shaders of the guide.
pub mod shaders {
    include!(concat!(env!("OUT_DIR"), "/shaders.rs"));
}

/// Shaders with awkward names and layouts.
pub mod awkward {
    include!(concat!(env!("OUT_DIR"), "/awkward.rs"));
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/kernels.md")]
struct Guide;
