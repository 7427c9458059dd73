//! The operands of a GEMM as its kernels take them, and the choice of those that must be packed first.

use super::pack::{OCTET, Packed, is_scaled, packed_bytes};
use super::pieces::Need;
use super::plan::Planner;
use crate::ml::{DType, Tensor, call::Call, device::binding_room};
use crate::{Result, View};

/// A batch of matrices of lines, laid out as `product/tile.glsl` says. Strides are in elements.
#[derive(Clone, Copy)]
pub struct Factor<'a> {
    pub bytes: View<'a, u8>,
    pub dtype: DType,
    /// Whether it is contiguous along its lines, rather than across them.
    pub along: bool,
    pub stride: usize,
    pub batch_stride: usize,
    /// The number of matrices, which divides that of the product's batches.
    pub count: usize,
    /// The peak of each line, if the lines were scaled into the range of `f16`.
    pub peaks: Option<View<'a, u32>>,
}

impl<'a> Factor<'a> {
    /// `runs` is `[1, matrices, lines, depth]`, with the last two axes swapped if it is not `along`.
    pub fn new(runs: Tensor<'a>, along: bool) -> Self {
        let ([_, count, _, len], [_, batch_stride, stride, _]) = (runs.layout.dims, runs.layout.steps);
        Self {
            bytes: runs.bytes(),
            dtype: runs.dtype(),
            along,
            stride: stride.max(len),
            batch_stride,
            count,
            peaks: None,
        }
    }
}

/// How the pieces of a tensor of `[.., .., lines, depth]` become factors. Packing keeps the contiguous axis,
/// unless it scales the lines.
#[derive(Clone, Copy)]
pub struct Form {
    along: bool,
    /// `None` if they are read where they are.
    packed_as: Option<DType>,
}

impl Form {
    /// For pieces of `step` lines.
    pub fn new(planner: &Planner, tensor: Tensor, step: usize) -> Self {
        let ([.., lines, depth], [.., line_step, depth_step]) = (tensor.layout.dims, tensor.layout.steps);
        let (along, wanted) = (depth_step == 1 || line_step != 1, planner.factor_type());
        let has_type = wanted.map_or(tensor.dtype().is_float(), |wanted| tensor.dtype() == wanted);
        let unit = if wanted.is_some() { OCTET } else { 4 };
        let is_ready = if along {
            has_type && tensor.is_in_runs_of(unit) && (lines == 1 || line_step >= depth)
        } else {
            // A cut across the runs must leave them aligned, and hardly shortens what a piece spans.
            has_type
                && tensor.transpose(2, 3).is_ok_and(|runs| runs.is_in_runs_of(unit))
                && (depth == 1 || depth_step >= lines)
                && (step >= lines || step.is_multiple_of(OCTET))
                && tensor.corner_bytes([1, 1, lines, depth]) <= binding_room(planner.caps())
        };
        Self { along, packed_as: (!is_ready && depth > 0).then(|| wanted.unwrap_or(DType::F32)) }
    }

    /// Those of a piece with `count` matrices of `lines`.
    pub fn needs(self, planner: &Planner, tensor: Tensor, count: usize, lines: usize) -> [Need; 2] {
        let (count, depth) = (count.min(tensor.layout.dims[1]), tensor.layout.dims[3]);
        let (bound, copy) = match self.packed_as {
            Some(dtype) if !self.along && is_scaled(tensor.dtype(), dtype) => {
                ([1; 4], packed_bytes([1, count, lines, depth], DType::F32))
            }
            None => ([1, count, lines, depth], 0),
            Some(dtype) if self.along => ([1, 1, 1, depth], packed_bytes([1, count, lines, depth], dtype)),
            Some(dtype) => ([1, 1, lines, 1], packed_bytes([1, count, depth, lines], dtype)),
        };
        [Need::Binding(tensor.corner_bytes(bound).max(copy)), Need::Budget(copy, planner.panel_bytes())]
    }

    /// A piece as a factor. If it is packed, its memory is left in `scratch`.
    pub fn prepare<'a>(self, call: Call, piece: Tensor<'a>, scratch: &'a mut Option<Packed>) -> Result<Factor<'a>> {
        let runs = if self.along { piece } else { piece.transpose(2, 3)? };
        let Some(dtype) = self.packed_as else { return Ok(Factor::new(runs, self.along)) };
        if self.along || !is_scaled(piece.dtype(), dtype) {
            return scratch.insert(Packed::new(call, runs, dtype)?).factor(self.along);
        }
        // A line is scaled by invocations that read along it, so it is made contiguous first.
        let lines = Packed::transposed(call, piece)?;
        scratch.insert(Packed::new(call, lines.tensor()?, dtype)?).factor(true)
    }
}
