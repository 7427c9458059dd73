//! The properties of element types, and the Rust types that correspond to them.

#![forbid(unsafe_code)]

use super::ids::{DType, Format};
use bytemuck::Pod;
use half::{bf16, f16};

impl DType {
    /// The number of elements that are stored together: 1 unless the type is quantized.
    pub const fn block_len(self) -> usize {
        self.format().block_len
    }

    /// The size in bytes of a block, or of an element if the type is not quantized.
    pub const fn block_bytes(self) -> usize {
        self.format().block_bytes
    }

    /// Whether it is `F32`, `F16` or `Bf16`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    /// Whether it is `Bool` or an integer type.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !self.is_quantized()
    }

    /// Whether its elements are stored in blocks.
    pub const fn is_quantized(self) -> bool {
        self.block_len() > 1
    }

    /// The alignment of a tensor's start, in bytes: the largest power of two that divides the size of a block.
    pub const fn alignment(self) -> usize {
        1 << self.block_bytes().trailing_zeros()
    }

    /// The size in bytes of `len` elements, or `None` if that overflows. `len` must be a whole number of blocks.
    pub(super) const fn bytes(self, len: usize) -> Option<usize> {
        // Creating any view calls this, so the slow division is skipped where possible.
        let blocks = if self.is_quantized() { len / self.block_len() } else { len };
        blocks.checked_mul(self.block_bytes())
    }

    /// The value of this type's constant in `<ids.glsl>`.
    pub(super) const fn id(self) -> u32 {
        self as u32
    }

    pub(super) const fn format(self) -> &'static Format {
        &Self::FORMATS[self as usize]
    }

    /// Picks whichever of a kernel's two `CODEBOOK` variants dequantizes this type.
    pub(super) fn codebook_variant<T>(self, small: T, large: T) -> T {
        if self.format().has_large_codebook() { large } else { small }
    }

    /// The bytes of shared memory in which that variant keeps the codebook.
    pub(super) fn codebook_bytes(self) -> u32 {
        4 * self.codebook_variant(Format::SMALL_CODEBOOK, Format::LARGE_CODEBOOK)
    }
}

/// A Rust type that has a [`DType`]: `f32`, [`f16`](struct@f16), [`bf16`], `u8`, `i8`, `u32`, `i32` or `i64`.
///
/// Not every byte is a valid `bool`, so a tensor of [`DType::Bool`] is made from `u8`, with
/// [`Tensor::from_bytes`](super::Tensor::from_bytes).
pub trait Element: Pod + Send + Sync + sealed::Sealed {
    /// The element type of a tensor that views a buffer of this type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {
        /// The nearest `f64`.
        fn to_f64(self) -> f64;
    }
}

macro_rules! elements {
    ($($element:ty = $dtype:ident by $widen:expr),*) => {$(
        impl sealed::Sealed for $element {
            fn to_f64(self) -> f64 {
                $widen(self)
            }
        }
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(
    f32 = F32 by f64::from, f16 = F16 by f64::from, bf16 = Bf16 by f64::from, u8 = U8 by f64::from, i8 = I8 by f64::from,
    u32 = U32 by f64::from, i32 = I32 by f64::from, i64 = I64 by |value| value as f64
);
