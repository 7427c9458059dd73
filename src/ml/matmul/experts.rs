//! The kernels around a matmul with experts: one groups the rows by expert for a GEMM, and one takes the weighted sum.

use super::epilogue::{Epilogue, Indices};
use super::gemm::{mover_width, plain_push, vec4_constants};
use super::pieces::{Need, fit, product};
use super::problem::{BATCHES, COLUMNS, Piece, Problem};
use crate::ml::OwnedTensor;
use crate::ml::call::{Call, groups, pieces};
use crate::ml::lane_group::widest_workgroup;
use crate::ml::shaders::{experts_group, experts_sum, matmul};
use crate::ml::strided::{VEC4_LEN, moved};
use crate::ml::{DType, Tensor};
use crate::{Buffer, Result};

/// The most choices that one workgroup groups, and the most scratch memory for results that are yet to be summed.
pub const MAX_CHOICES: u64 = 1 << 16;
const MAX_UNSUMMED_BYTES: u64 = 256 << 20;

/// What `experts_group.comp` writes.
pub struct Grouping {
    pub tiles: Buffer<[u32; 4]>,
    pub rows: Buffer<[u32; 2]>,
}

impl Grouping {
    /// The most tiles that any routing needs. Each expert has at most one partial tile, and so do two more groups: the
    /// index −1, and all other indices out of range.
    pub fn max_tiles(choices: usize, experts: usize, tile_rows: u32) -> usize {
        let groups = choices.min(experts + 2);
        groups + (choices - groups) / tile_rows as usize
    }

    /// Groups the rows of a piece with at most [`MAX_CHOICES`] choices. `experts` are bound, at most `MAX_EXPERTS`.
    pub fn new(call: Call, indices: Indices, experts: usize, bias_stride: u32, tile_rows: u32) -> Result<Self> {
        use experts_group::{Buffers, Constants, Kernel, Push};
        let ([_, tokens, chosen, _], [_, token_stride, choice_stride, _]) =
            (indices.tensor.layout.dims(), indices.tensor.layout.steps());
        let workgroup_size_x = widest_workgroup(call.device().caps()).min(1024);
        let kernel = Kernel::new(call.device(), Constants { workgroup_size_x })?;
        let max_tiles = Self::max_tiles(tokens * chosen, experts, tile_rows);
        // SAFETY: the kernel writes every tile, and every row that a tile names.
        let mut grouping =
            unsafe { Self { tiles: call.stream.uninit(max_tiles)?, rows: call.stream.uninit(tokens * chosen)? } };
        let push = Push {
            tokens: tokens as u32,
            chosen: chosen as u32,
            index_strides: [token_stride as u32, choice_stride as u32],
            first_expert: indices.first as u32,
            bound_experts: experts as u32,
            all_experts: indices.all as u32,
            bias_stride,
            tile_rows,
            max_tiles: max_tiles as u32,
        };
        let buffers = Buffers {
            indices: indices.tensor.bytes(),
            tiles: grouping.tiles.view_mut(),
            rows: grouping.rows.view_mut(),
        };
        // SAFETY: the kernel checks each index against the bound experts before using it. It writes at most one row for
        // each index, and `max_tiles` tiles.
        unsafe { kernel.launch(call.stream, buffers, push).dispatch(1) }?;
        Ok(grouping)
    }
}

/// Calls `run` to write each choice's results to scratch memory, and sums them with the experts' weights.
pub fn weighted_sum(call: Call, whole: Problem, run: impl Fn(Problem) -> Result<()>) -> Result<()> {
    let [_, tokens, chosen, columns] = whole.dims();
    let [token_step, column_step] = fit(call, [tokens, columns], [1, 2 * VEC4_LEN], |[batches, columns]| {
        let unsummed = product([4, batches, chosen, columns.next_multiple_of(VEC4_LEN)]);
        let sides = whole.side_bindings(Piece { batches, rows: chosen, columns, indexed: 1 });
        [sides, Need::Binding(unsummed), Need::Budget(unsummed, MAX_UNSUMMED_BYTES)]
    })?;
    for tokens in pieces(tokens, token_step) {
        for columns in pieces(columns, column_step) {
            let shape = [1, tokens.len(), chosen, columns.len().next_multiple_of(VEC4_LEN)];
            let piece = whole.part(BATCHES, tokens.clone())?.part(COLUMNS, columns.clone())?;
            // SAFETY: `run` writes every element but the padding, whose sums are never stored.
            let mut results = unsafe { OwnedTensor::uninit(call.stream, DType::F32, &shape) }?;
            let out = results.view_mut().slice(COLUMNS, 0..columns.len())?;
            run(Problem {
                expert_weights: None,
                epilogue: Epilogue { out, residual: None, ..piece.epilogue },
                ..piece
            })?;
            let epilogue = Epilogue { residual: piece.epilogue.residual, ..Epilogue::plain(piece.epilogue.out) };
            piece.expert_weights.map_or(Ok(()), |weights| sum(call, results.view(), weights, epilogue))?;
        }
    }
    Ok(())
}

/// `results` is `[1, tokens, chosen, N padded to vec4s]`, `weights` is `[1, tokens, chosen, 1]`, and the output has one
/// row for each token. All of them fit the binding range.
fn sum(call: Call, results: Tensor, weights: Tensor, mut epilogue: Epilogue) -> Result<()> {
    let [_, tokens, chosen, stride] = results.layout.dims();
    epilogue.out = epilogue.out.transpose(1, 2)?;
    epilogue.residual = epilogue.residual.map(|residual| residual.transpose(1, 2)).transpose()?;
    let (workgroup_size_x, columns) = (mover_width(call), epilogue.out.shape()[COLUMNS]);
    let constants =
        matmul::Constants { workgroup_size_x, b_format: weights.dtype().id(), ..vec4_constants(&epilogue, columns) };
    let kernel = experts_sum::Kernel::new(call.device(), constants)?;
    let problem = matmul::Problem {
        rows: tokens as u32,
        k_len: chosen as u32,
        a_stride: stride as u32,
        a_batch_stride: (chosen * stride) as u32,
        b_stride: weights.layout.steps()[2] as u32,
        b_batch_stride: weights.layout.steps()[1] as u32,
        ..epilogue.problem(columns)
    };
    let launch = kernel.launch(call.stream, epilogue.buffers(results.bytes(), weights.bytes()), plain_push(problem));
    let launch = launch.work(moved([results, epilogue.out.view()]), 2 * results.len() as u64);
    // SAFETY: the kernel reads the results and the weights by these strides, and touches the output's elements and the
    // residual's.
    unsafe { launch.dispatch(groups(tokens * stride / VEC4_LEN, workgroup_size_x)) }
}
