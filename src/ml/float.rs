//! The number types of matrices, tables and caches.

use half::{bf16, f16};

/// A type in which weights and caches are stored: `f32`, [`f16`](struct@f16) or [`bf16`].
///
/// Kernels widen it to `f32` as they read, and round to the nearest even as they write. The 16-bit types need no
/// optional feature of the device.
pub trait Float: super::Element + sealed::Format {}

mod sealed {
    pub trait Format {
        /// The `FORMAT` constant of `packet.glsl`.
        const FORMAT: u32;
    }
}

macro_rules! floats {
    ($($float:ty = $format:literal),*) => {$(
        impl Float for $float {}
        impl sealed::Format for $float {
            const FORMAT: u32 = $format;
        }
    )*};
}

floats!(f32 = 0, f16 = 1, bf16 = 2);
