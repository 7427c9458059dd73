//! How far a matmul may round its operands.

#![forbid(unsafe_code)]

use crate::ml::DType;

/// How far the operands of a matmul may be rounded in order to use cooperative matrices (tensor cores) or integer dot
/// products. Accumulation is always in `f32`. A device that gains nothing from rounding does not round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// No operand is rounded, and long sums are compensated.
    Exact,
    /// An `f32` or quantized operand may be rounded to the other operand's 16-bit type. If one operand is quantized and
    /// neither has 16 bits, both may be rounded to `f16`. Two `f32` operands are not rounded. Each row that is rounded
    /// to `f16` is first scaled by a power of two, so results keep the range of `f32`.
    #[default]
    Mixed,
    /// As `Mixed`, and a linear layer with 2 to 8 rows may also round its operands, instead of keeping the tighter
    /// error bound for decoding. Without cooperative matrices, a GEMM with quantized weights may also round its
    /// activations to 8-bit integers, with one scale for every 16 values, as llama.cpp does.
    Fast,
    /// Both operands may be rounded to `f16`.
    F16,
    /// Both operands may be rounded to `bf16`.
    Bf16,
}

impl Precision {
    /// The 16-bit type in which operands of two types may be multiplied.
    pub(in crate::ml) fn narrow_type(self, a: DType, b: DType) -> Option<DType> {
        use DType::{Bf16, F16, F32};
        match (self, a, b) {
            (_, F16, F16) => Some(F16),
            (_, Bf16, Bf16) => Some(Bf16),
            (Self::F16, ..) => Some(F16),
            (Self::Bf16, ..) => Some(Bf16),
            (Self::Exact, ..) | (_, F32, F32) | (_, F16, Bf16) | (_, Bf16, F16) => None,
            (_, Bf16, _) | (_, _, Bf16) => Some(Bf16),
            _ => Some(F16),
        }
    }
}
