//! The shapes of the matrix multiply-add that a subgroup can do in one instruction.

use crate::names::{Feature, named_enum};
use std::fmt;

named_enum! {
    /// The type of a cooperative matrix's elements.
    NumberType {
        /// IEEE half precision.
        F16 = "f16",
        /// bfloat16: the upper 16 bits of an `f32`.
        Bf16 = "bf16",
        /// Single precision.
        F32 = "f32",
        /// Double precision.
        F64 = "f64",
        /// Signed, 8 bits.
        I8 = "i8",
        /// Signed, 16 bits.
        I16 = "i16",
        /// Signed, 32 bits.
        I32 = "i32",
        /// Signed, 64 bits.
        I64 = "i64",
        /// Unsigned, 8 bits.
        U8 = "u8",
        /// Unsigned, 16 bits.
        U16 = "u16",
        /// Unsigned, 32 bits.
        U32 = "u32",
        /// Unsigned, 64 bits.
        U64 = "u64",
    }
}

impl NumberType {
    /// The feature that a kernel needs to declare a matrix of this type.
    fn feature(self) -> Feature {
        match self {
            Self::F16 => Feature::Float16,
            Self::Bf16 => Feature::CooperativeMatrixBFloat16,
            Self::F64 => Feature::Float64,
            Self::I8 | Self::U8 => Feature::Int8,
            Self::I16 | Self::U16 => Feature::Int16,
            Self::I64 | Self::U64 => Feature::Int64,
            Self::F32 | Self::I32 | Self::U32 => Feature::CooperativeMatrix,
        }
    }
}

/// One form of `result = a × b + c` that a subgroup can compute. See
/// [`Caps::matrix_shapes`](crate::Caps::matrix_shapes).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct MatrixShape {
    /// The rows of `a`, `c` and the result.
    pub m: u32,
    /// The columns of `b`, `c` and the result.
    pub n: u32,
    /// The columns of `a`, and the rows of `b`.
    pub k: u32,
    /// The elements of the left operand.
    pub a: NumberType,
    /// The elements of the right operand.
    pub b: NumberType,
    /// The elements of the accumulator.
    pub c: NumberType,
    /// The elements of the result.
    pub result: NumberType,
    /// Whether integer accumulation saturates instead of wrapping.
    pub saturating: bool,
}

impl MatrixShape {
    pub(crate) fn features(&self) -> impl Iterator<Item = Feature> {
        [self.a, self.b, self.c, self.result].map(NumberType::feature).into_iter().chain([Feature::CooperativeMatrix])
    }
}

impl fmt::Display for MatrixShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { m, n, k, a, b, c, result, saturating } = self;
        write!(f, "{m}x{n}x{k}: {a} * {b} + {c} -> {result}{}", if *saturating { ", saturating" } else { "" })
    }
}
