//! The operands of a GEMM as its kernels take them, and the copies that some need first.

use super::pack::{Packed, VEC8_LEN, is_scaled, packed_bytes};
use super::tiling::Intended;
use crate::ml::matmul::pieces::Need;
use crate::ml::{DType, Tensor, call::Call};
use crate::{Result, View};

/// A batch of matrices. Strides are in elements, or in blocks for a quantized type.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub bytes: View<'a, u8>,
    pub dtype: DType,
    /// Whether it is contiguous along K, rather than along M or N.
    pub along: bool,
    pub stride: usize,
    pub batch_stride: usize,
    /// The number of matrices.
    pub count: usize,
    /// The largest magnitude of each line (a row of A or a column of B), if the lines were scaled into `f16`'s range.
    pub peaks: Option<View<'a, u32>>,
}

impl<'a> Operand<'a> {
    /// `stored` is `[1, matrices, M or N, K]`, with the last two axes swapped unless `along`.
    pub fn new(stored: Tensor<'a>, along: bool) -> Self {
        let ([_, count, _, len], [_, batch_stride, stride, _]) = (stored.layout.dims(), stored.layout.steps());
        let dtype = stored.dtype();
        // A single row of `stored` may have a stride of 0, but the kernels find the operand's end from the stride.
        let stride = if stride == 0 && !dtype.is_quantized() { len } else { stride / dtype.block_len() };
        Self {
            bytes: stored.bytes(),
            dtype,
            along,
            stride,
            batch_stride: batch_stride / dtype.block_len(),
            count,
            peaks: None,
        }
    }
}

/// How the pieces of a tensor of `[.., .., M or N, K]` become operands. Packing keeps the same axis contiguous, unless
/// the operand is scaled or the kernel needs K to be contiguous.
#[derive(Clone, Copy)]
pub struct Form {
    along: bool,
    /// `None` if the pieces are read in place.
    packed_as: Option<DType>,
}

impl Form {
    /// For pieces of `step` lines. `kernel_type` is the type that the kernel requires, or `None` for any float type.
    pub fn new(intended: Intended, kernel_type: Option<DType>, tensor: Tensor, step: usize) -> Self {
        let (Intended { packed_as, along }, [.., lines, k_len]) = (intended, tensor.layout.dims());
        // Splitting the contiguous axis must leave the pieces aligned.
        let is_misaligned = !along && step < lines && !step.is_multiple_of(VEC8_LEN);
        let packed_as = packed_as.or(is_misaligned.then(|| kernel_type.unwrap_or(DType::F32)));
        Self { along, packed_as: packed_as.filter(|_| k_len > 0) }
    }

    /// The needs of a piece with `count` matrices of `lines` lines.
    pub fn needs(self, tensor: Tensor, count: usize, lines: usize, panel_bytes: u64) -> [Need; 2] {
        let [_, own_count, own_lines, k_len] = tensor.layout.dims();
        let (count, lines) = (count.min(own_count), lines.min(own_lines));
        let (bound, copy) = match self.packed_as {
            Some(dtype) if !self.along && is_scaled(tensor.dtype(), dtype) => {
                ([1; 4], packed_bytes([1, count, lines, k_len], DType::F32))
            }
            None => ([1, count, lines, k_len], 0),
            Some(dtype) if self.along => ([1, 1, 1, k_len], packed_bytes([1, count, lines, k_len], dtype)),
            Some(dtype) => ([1, 1, lines, 1], packed_bytes([1, count, k_len, lines], dtype)),
        };
        [Need::Binding(tensor.corner_bytes(bound).max(copy)), Need::Budget(copy, panel_bytes)]
    }

    /// Makes an operand of a piece. If that takes packing, `scratch` owns the copy.
    pub fn prepare<'a>(self, call: Call, piece: Tensor<'a>, scratch: &'a mut Option<Packed>) -> Result<Operand<'a>> {
        let stored = if self.along { piece } else { piece.transpose(2, 3)? };
        let Some(dtype) = self.packed_as else { return Ok(Operand::new(stored, self.along)) };
        if self.along || !is_scaled(piece.dtype(), dtype) {
            return scratch.insert(Packed::new(call, stored, dtype)?).operand(self.along);
        }
        // The scaling kernel reads along K, so K is made contiguous first.
        let lines = Packed::transposed(call, piece)?;
        scratch.insert(Packed::new(call, lines.tensor()?, dtype)?).operand(true)
    }
}
