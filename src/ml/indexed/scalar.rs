//! A number that the host passes to an operation.

#![forbid(unsafe_code)]

use crate::ml::{DType, bf16, f16};

/// A number for a tensor of any type. It converts to that type in the same way as an element does in
/// [`copy`](crate::ml::copy()).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// An integer, or `Bool` as 0 or 1.
    Integer(i64),
    /// A float. An `f64` is rounded to `f32`.
    Float(f32),
}

impl Scalar {
    pub(super) fn to_f32(self) -> f32 {
        match self {
            Self::Integer(value) => value as f32,
            Self::Float(value) => value,
        }
    }

    /// The bits of this number as an element of `dtype`, which must not be quantized.
    pub(in crate::ml) fn bits(self, dtype: DType) -> u64 {
        let bits = match (self, dtype) {
            (_, DType::F32) => self.to_f32().to_bits().into(),
            (_, DType::F16) => f16::from_f32(self.to_f32()).to_bits().into(),
            (Self::Integer(value), DType::Bf16) => bf16::from_f32(rounded_to_odd(value)).to_bits().into(),
            (Self::Float(value), DType::Bf16) => bf16::from_f32(value).to_bits().into(),
            (_, DType::Bool) => (self.to_f32() != 0.0).into(),
            (Self::Integer(value), _) => value,
            (Self::Float(value), DType::U8) => (value as u8).into(),
            (Self::Float(value), DType::I8) => (value as i8).into(),
            (Self::Float(value), DType::U32) => (value as u32).into(),
            (Self::Float(value), DType::I32) => (value as i32).into(),
            (Self::Float(value), _) => value as i64,
        };
        bits as u64 & u64::MAX >> (64 - 8 * dtype.block_bytes())
    }
}

/// Converts with round-to-odd: the last bit is set unless the result is exact. Rounding that result to a narrower type
/// is then the same as rounding the integer directly, with no error from rounding twice.
fn rounded_to_odd(value: i64) -> f32 {
    let size = value.unsigned_abs();
    let dropped = (u64::BITS - size.leading_zeros()).saturating_sub(f32::MANTISSA_DIGITS);
    let kept = size >> dropped | u64::from(size.trailing_zeros() < dropped);
    ((kept << dropped) as f32).copysign(value as f32)
}

macro_rules! conversions {
    ($variant:ident: $($number:ty),*) => {$(
        impl From<$number> for Scalar {
            fn from(value: $number) -> Self {
                Self::$variant(value as _)
            }
        }
    )*};
}

conversions!(Integer: bool, u8, i8, u32, i32, i64);
conversions!(Float: f32, f64);

/// Splits a 64-bit number into the two words that a shader takes, with the low word first.
pub(in crate::ml) fn words(bits: u64) -> [u32; 2] {
    [bits as u32, (bits >> 32) as u32]
}
