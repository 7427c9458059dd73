//! The GEMV on cooperative matrices: the host side of `gemv_matrix.comp`.

#![forbid(unsafe_code)]

use super::MAX_VECTORS;
use super::tiling::Setup;
use crate::ml::DType;
use crate::ml::matmul::gemm::tiling::MMA_SHAPE;
use crate::ml::matmul::problem::Piece;
use crate::ml::matmul::shape::Shape;
use crate::ml::matmul::{Hardware, Precision};
use crate::{Feature, Limit, MatrixShape, NumberType};

/// The subgroup size, the *slice* of K that a subgroup takes in one sweep, and the most subgroups in a workgroup.
const SUBGROUP: u32 = 32;
const SLICE_K: usize = 128;
const MAX_SLICES: usize = 16;

/// The weight rows in a fragment.
const GROUP_ROWS: usize = 16;

/// The totals are not compensated, so the number of sweeps is limited.
const MAX_SWEEPS: usize = 32;

/// A format with more bits per weight leaves no registers to prefetch a second group of rows.
const MAX_TWICE_STAGED_BITS: usize = 5;

const SHARED_BYTES: usize = 48 << 10;

pub fn suits(shape: &Shape, Hardware { class, caps, .. }: Hardware) -> bool {
    use NumberType::{F16, F32};
    let is_mma = |&MatrixShape { m, n, k, a, b, c, result, .. }: &MatrixShape| {
        [m, n, k] == MMA_SHAPE && [a, b, c, result] == [F16, F16, F32, F32]
    };
    let features = [Feature::Float16, Feature::Storage16, Feature::FullSubgroups, Feature::SubgroupShuffle];
    super::suits(shape)
        && shape.b.dtype.is_quantized()
        && shape.experts.is_none()
        && shape.precision != Precision::Exact
        && shape.size.k_len <= MAX_SWEEPS * MAX_SLICES * SLICE_K
        && class.has_mma_layout
        && caps.subgroup_size() == SUBGROUP
        && caps.limit(Limit::SharedMemorySize) >= SHARED_BYTES as u64
        && caps.max_workgroup_size()[0] >= SUBGROUP * MAX_SLICES as u32
        && features.into_iter().all(|feature| caps.has(feature))
        && caps.matrix_shapes().iter().any(is_mma)
}

/// Whether each value is split into a high and a low `f16`.
pub fn is_high_low(shape: &Shape) -> bool {
    shape.is_decoding || shape.narrow_type() != Some(DType::F16)
}

/// How a problem is divided among workgroups.
#[derive(Clone, Copy, Debug)]
pub struct Division {
    /// The subgroups of a workgroup, and their passes along K.
    pub slices: usize,
    pub sweeps: usize,
    pub stages: usize,
    /// The most groups of weight rows that a workgroup takes.
    pub groups: usize,
}

impl Division {
    pub fn new(shape: &Shape, piece: Piece, Hardware { class, units, .. }: Hardware) -> Self {
        let (dtype, all_slices) = (shape.b.dtype, shape.size.k_len.div_ceil(SLICE_K));
        let sweeps = all_slices.div_ceil(MAX_SLICES);
        let slices = all_slices.div_ceil(sweeps);
        let is_small = 8 * dtype.block_bytes() <= MAX_TWICE_STAGED_BITS * dtype.block_len();
        let has_registers = is_small && !dtype.format().has_large_codebook() && !is_high_low(shape);
        let stages = 1 + usize::from(has_registers);

        // The arrays of `gemv_matrix.comp`.
        let group_bytes = 4 * GROUP_ROWS * MAX_VECTORS;
        let taken = dtype.codebook_bytes() as usize + slices * (2 * stages * group_bytes + 4 * MAX_VECTORS);
        let most_groups = (SHARED_BYTES - taken) / group_bytes;

        // The Q, K and V projections follow a norm and run concurrently. All three are resident at once only if each
        // leaves room for the others, so a GEMV with a norm uses fewer workgroups.
        let passes = piece.batches * piece.rows.div_ceil(MAX_VECTORS);
        let resident = (units * (MAX_SLICES / slices)).div_ceil(passes);
        let all_groups = (piece.columns << u32::from(shape.gated)).div_ceil(GROUP_ROWS);
        let least = if shape.has_norm { class.gemv.least_matrix_groups } else { 1 };
        let waves = all_groups.div_ceil(resident * most_groups);
        let groups = all_groups.div_ceil(waves * resident).max(least.min(most_groups)).min(all_groups);
        Self { slices, sweeps, stages: stages.min(groups), groups }
    }

    /// The number of workgroups for a piece with `weight_rows` rows.
    pub fn across(&self, weight_rows: usize) -> usize {
        weight_rows.div_ceil(GROUP_ROWS).div_ceil(self.groups)
    }
}

/// In nanoseconds.
pub fn estimate(shape: &Shape, hardware: Hardware) -> f32 {
    let (costs, size, dtype) = (&hardware.class.costs, shape.size, shape.b.dtype);
    let piece = Piece { batches: size.batches, rows: size.rows, columns: size.columns, indexed: 1 };
    let division = Division::new(shape, piece, hardware);
    let workgroups = size.batches * size.rows.div_ceil(MAX_VECTORS) * division.across(shape.weight_lines());
    let k_len = (workgroups.div_ceil(hardware.units) * division.sweeps * division.slices * SLICE_K) as f32;
    let weights = k_len * (division.groups * GROUP_ROWS) as f32;
    let is_costly = dtype.format().has_costly_decoder || dtype.format().has_large_codebook();
    let decoding = costs.gemv.decoding[usize::from(is_costly)];
    let for_each_weight = decoding + costs.gemv.matrix_weight[usize::from(is_high_low(shape))];
    let summing = weights * for_each_weight + k_len * size.rows.min(MAX_VECTORS) as f32 * costs.gemv.matrix_staging;
    costs.kernel(costs.workgroup + summing, costs.moving(dtype, weights))
}

impl Setup {
    pub fn for_matrices(shape: &Shape, piece: Piece, hardware: Hardware, b_in_packets: bool) -> Self {
        let division = Division::new(shape, piece, hardware);
        let workgroup = SUBGROUP * division.slices as u32;
        Self {
            workgroup,
            subgroup: SUBGROUP,
            lanes: workgroup,
            rows: 2,
            vectors: MAX_VECTORS as u32,
            wide: hardware.class.gemv.widely_loaded.contains(&shape.b.dtype) && b_in_packets,
            once: division.sweeps == 1,
            matrices: Some(division),
            ..Self::PLAIN
        }
    }
}
