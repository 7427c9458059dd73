//! GEMV: a matrix times a few vectors, fused with the steps before and after it.
//!
//! It is bound by memory or by latency, and reads B once for up to [`MAX_VECTORS`] rows of A.

pub mod matrices;
mod tiling;

pub use tiling::{Tiling, is_worth_mixing};

use super::class::Hardware;
use super::pieces::{Need, fit, product};
use super::problem::{BATCHES, COLUMNS, OUTER, Piece, Problem, ROWS};
use super::shape::Shape;
use super::strategy::with_norms_apart;
use crate::Result;
use crate::ml::OwnedTensor;
use crate::ml::call::{Call, pieces};
use crate::ml::copy::copy_alike;
use crate::ml::shaders::{gemv::Push, gemv_float, gemv_matrix, gemv_quant, matmul};
use crate::ml::strided::{format_of, moved, strides};
use crate::ml::{Activation, DType, Tensor};
use tiling::Setup;

/// The vectors that share one pass over the matrix.
pub const MAX_VECTORS: usize = 8;

/// The most weights that one dispatch may multiply, which keeps it short.
const MAX_WEIGHTS: u64 = 1 << 28;

pub fn suits(shape: &Shape) -> bool {
    shape.a.dtype.is_float() && shape.b.is_dense && !shape.is_convolution
}

/// The number of vectors that a workgroup multiplies together. With experts it is 1, as each has its own matrix.
fn vectors(shape: &Shape) -> usize {
    if shape.experts.is_some() { 1 } else { shape.size.rows.min(MAX_VECTORS).next_power_of_two() }
}

/// In nanoseconds.
pub fn estimate(shape: &Shape, tiling: Tiling, hardware: Hardware) -> f32 {
    let (costs, dtype, vectors) = (&hardware.class.costs, shape.b.dtype, vectors(shape));
    let vectors = vectors.min(hardware.class.gemv.limits.vectors(dtype) as usize);
    let passes = shape.size.batches as f32 * shape.size.rows.div_ceil(vectors) as f32;
    let (vectors, k_len) = (vectors as f32, shape.size.k_len as f32);
    // Even with fewer workgroups than compute units, a busy unit runs a whole workgroup.
    let least = if dtype.is_quantized() { shape.weight_lines().min(tiling.workgroup_rows() as usize) } else { 0 };
    let rows = (passes * shape.weight_lines() as f32 / hardware.units as f32).max(least as f32);
    let for_each_weight = if dtype.is_quantized() {
        let is_costly = dtype.format().has_costly_decoder || dtype.format().has_large_codebook();
        costs.gemv.decoding[usize::from(is_costly)] + vectors / costs.gemv.quantized_rate
    } else {
        vectors / costs.gemv.float_rate
    };
    let summing = rows * (k_len * for_each_weight + vectors * costs.gemv.output);
    costs.kernel(vectors * k_len * costs.gemv.staging + summing, costs.moving(dtype, rows * k_len))
}

/// The two ways in which a GEMV multiplies.
#[derive(Clone, Copy, Debug)]
pub enum Method {
    LaneGroups(Tiling),
    /// Cooperative matrices must [suit](matrices::suits) the problem, and it must have no update.
    Matrices,
}

enum Kernel {
    Floats(gemv_float::Kernel),
    Quantized(gemv_quant::Kernel),
    Matrices(gemv_matrix::Kernel),
}

/// `problem` is not empty, and its gate is laid out like B. Any update is laid out like A, with dense rows.
pub fn run(call: Call, problem: Problem, shape: &Shape, method: Method) -> Result<()> {
    if !problem.a.layout.has_dense_rows() {
        // SAFETY: the copy writes every element.
        let mut dense = unsafe { OwnedTensor::uninit(call.stream, problem.a.dtype(), &problem.a.layout.dims()) }?;
        copy_alike(call, problem.a, dense.view_mut())?;
        return run(call, Problem { a: dense.view(), ..problem }, shape, method);
    }
    let ([outer, batches, rows, columns], step) = (problem.dims(), piece_size(call, &problem, shape)?);
    let norm = problem.norm.map(|(weight, _)| weight).filter(|_| problem.k_len() > 0);
    let b_in_packets = problem.weights().all(|weights| weights.is_in_packets());
    let update = problem.update.into_iter().flat_map(|update| [update.rows, update.weight]);
    let aligned = [problem.a].into_iter().chain(norm).chain(update).all(|floats| floats.has_rows_in_multiples_of(4))
        && (b_in_packets || shape.b.dtype.is_quantized());
    let setup = match method {
        Method::LaneGroups(tiling) => Setup::new(call, tiling, shape, step, aligned, b_in_packets)?,
        Method::Matrices => Setup::for_matrices(shape, step, Hardware::of(call.device()), b_in_packets),
    };
    if norm.is_some() && !setup.can_fuse_norm(call, problem.k_len()) {
        return with_norms_apart(call, problem, |rest| run(call, rest, shape, method));
    }
    if problem.update.is_some() {
        setup.check_update(call, problem.k_len())?;
    }
    let kernel = kernel(call, &problem, shape, &setup, norm, aligned)?;

    for index in 0..outer {
        for batches in pieces(batches, step.batches) {
            for rows in pieces(rows, step.rows) {
                let band = problem.part(OUTER, index..index + 1)?.part(BATCHES, batches.clone())?.part(ROWS, rows)?;
                for columns in pieces(columns, step.columns) {
                    for indexed in pieces(problem.indexed_len(), step.indexed) {
                        let piece = band.part(COLUMNS, columns.clone())?.indexed_part(indexed)?;
                        // SAFETY: `piece_size` checked the binding range, and the kernel was made for this problem.
                        unsafe { launch(call, &piece, &kernel, &setup) }?;
                    }
                }
            }
        }
    }
    Ok(())
}

/// Whether the GEMV can also compute the weighted sum of each token's experts. `shape.mixes_experts` must be set.
pub fn can_mix(call: Call, problem: &Problem, shape: &Shape, tiling: Tiling) -> Result<bool> {
    let [_, _, chosen, _] = problem.dims();
    let has_plain_weights = problem
        .expert_weights
        .is_some_and(|weights| weights.dtype() == DType::F32 && (chosen == 1 || weights.layout.steps()[ROWS] == 1));
    let is_linear = problem.epilogue.activation == Activation::Identity;
    if !(has_plain_weights && is_linear && shape.b.dtype.is_quantized() && (1..=MAX_VECTORS).contains(&chosen)) {
        return Ok(false);
    }
    let step = piece_size(call, problem, shape)?;
    let is_whole = [step.rows, step.indexed] == [chosen, problem.indexed_len()];
    Ok(is_whole && !Setup::new(call, tiling, shape, step, true, true)?.restage)
}

fn piece_size(call: Call, problem: &Problem, shape: &Shape) -> Result<Piece> {
    let ([_, batches, rows, columns], k_len) = (problem.dims(), problem.k_len());
    let head = problem.epilogue.rope.map_or(1, |(rope, _)| rope.head_size());
    let flops_each = 2 * vectors(shape) as u64 * (1 + u64::from(shape.gated));
    let max_weights = MAX_WEIGHTS.min(call.device().caps().entry().max_dispatch_flops(false) / flops_each);
    let sides = [batches, rows, columns, problem.indexed_len()];
    let step: Piece = fit(call, sides, [problem.batch_grain(), 1, head, 1], |sides| {
        let piece @ Piece { batches, rows, columns, .. } = sides.into();
        let [a_matrices, b_matrices] = problem.matrices(piece);
        [
            Need::Binding(problem.a.corner_bytes([1, a_matrices, rows, k_len])),
            Need::Binding(problem.b.corner_bytes([1, b_matrices, columns, k_len])),
            problem.side_bindings(piece),
            Need::Budget(product([batches, rows.div_ceil(vectors(shape)), columns, k_len.max(1)]), max_weights),
        ]
    })?
    .into();
    let has_whole_heads = step.columns.is_multiple_of(head);
    call.ensure(has_whole_heads, format_args!("the {head} rows of a head are too large for one dispatch"))?;
    Ok(step)
}

fn kernel(
    call: Call,
    problem: &Problem,
    shape: &Shape,
    setup: &Setup,
    norm: Option<Tensor>,
    aligned: bool,
) -> Result<Kernel> {
    let (dtype, rope) = (shape.b.dtype, problem.epilogue.rope.map(|(rope, _)| rope));
    let constants = matmul::Constants {
        workgroup_size_x: setup.workgroup,
        subgroup: setup.subgroup,
        lanes: setup.lanes,
        rows: setup.rows,
        vectors: setup.vectors,
        steps: setup.steps,
        chunk: setup.chunk,
        restage: setup.restage,
        loads_late: setup.loads_late,
        prefetches_past_end: setup.prefetches_past_end,
        wide: setup.wide,
        once: setup.once,
        interleaved: setup.interleaved,
        mixes: shape.mixes_experts,
        one_tile: setup.one_tile,
        compensated: setup.compensated,
        format: dtype.id(),
        a_format: if problem.k_len() == 0 { DType::F32 } else { problem.a.dtype() }.id(),
        b_format: dtype.id(),
        norm_format: format_of(norm),
        update_norm_format: format_of(problem.update.map(|update| update.weight)),
        update_epsilon: problem.update.map_or(0.0, |update| update.epsilon),
        update_steps: setup.update_steps,
        aligned,
        batched: problem.dims()[BATCHES] > 1,
        gated: problem.gate.is_some(),
        experts: problem.experts.is_some(),
        scatters: problem.epilogue.scatter.is_some(),
        rotated: rope.map_or(0, |rope| rope.rotated() as u32),
        head_size: rope.map_or(2, |rope| rope.head_size() as u32),
        adjacent: rope.is_some_and(|rope| rope.is_adjacent()),
        magnitude: rope.map_or(1.0, |rope| rope.magnitude()),
        ..problem.epilogue.constants()
    };
    if let Some(division) = setup.matrices {
        use gemv_matrix::Codebook;
        let [slices, stages, groups] = [division.slices, division.stages, division.groups].map(|count| count as u32);
        let constants =
            matmul::Constants { slices, stages, groups, high_low: matrices::is_high_low(shape), ..constants };
        let codebook = dtype.codebook_variant(Codebook::Small, Codebook::Large);
        gemv_matrix::Kernel::new(call.device(), codebook, constants).map(Kernel::Matrices)
    } else if dtype.is_quantized() {
        use gemv_quant::{Codebook, Dot};
        let dot = match setup.subgroup {
            1 => Dot::Float,
            _ if setup.uses_integers => Dot::Integer,
            _ => Dot::SubgroupFloat,
        };
        let codebook = dtype.codebook_variant(Codebook::Small, Codebook::Large);
        gemv_quant::Kernel::new(call.device(), dot, codebook, constants).map(Kernel::Quantized)
    } else {
        let reduce = if setup.subgroup > 1 { gemv_float::Reduce::Subgroup } else { gemv_float::Reduce::Shared };
        gemv_float::Kernel::new(call.device(), reduce, constants).map(Kernel::Floats)
    }
}

/// # Safety
/// Every view of the piece fits the binding range, and `kernel` and `setup` were made for the whole problem.
unsafe fn launch(call: Call, piece: &Problem, kernel: &Kernel, setup: &Setup) -> Result<()> {
    let (Problem { a, b, gate, update, norm, epilogue, .. }, size) = (*piece, piece.size());
    let (indices, positions) = (piece.indices(), epilogue.rope.map(|(_, positions)| positions));
    // The experts' weights use the binding of the positions.
    let (positions, position_axis) = piece.expert_weights.map_or((positions, ROWS), |weights| (Some(weights), BATCHES));
    let [_, index_batch_stride, index_stride, _] = indices.map(|indices| strides(&indices.tensor)).unwrap_or_default();
    let ([_, a_batch_stride, a_stride, _], [_, b_batch_stride, b_stride, _]) = (strides(&a), strides(&b));
    let [a_repeat, b_repeat] = piece.repeats().map(|repeat| repeat as u32);
    let push = Push {
        problem: matmul::Problem {
            rows: size.rows as u32,
            k_len: size.k_len as u32,
            a_stride,
            a_batch_stride,
            b_stride,
            b_batch_stride,
            a_repeat,
            b_repeat,
            ..epilogue.problem(size.columns)
        },
        epsilon: norm.map_or(0.0, |(_, epsilon)| epsilon),
        position_stride: positions.map_or(0, |positions| strides(&positions)[position_axis]),
        index_batch_stride,
        index_stride,
        first_index: indices.map_or(0, |indices| indices.first as u32),
        bound_indices: piece.indexed_len() as u32,
        all_indices: indices.map_or(0, |indices| indices.all as u32),
        bias_stride: epilogue.bias_stride(),
    };
    let buffers = matmul::Buffers {
        gate: gate.map(|gate| gate.bytes()),
        norm: norm.map(|(weight, _)| weight.bytes()),
        update: update.map(|update| update.rows.bytes()),
        update_norm: update.map(|update| update.weight.bytes()),
        indices: indices.map(|indices| indices.tensor.bytes().cast()).transpose()?,
        positions: positions.map(|positions| positions.bytes().cast()).transpose()?,
        frequencies: epilogue.rope.map(|(rope, _)| rope.frequencies()),
        ..epilogue.buffers(a.bytes(), b.bytes())
    };

    let results = (size.batches * size.rows) as u64;
    let weights = moved(piece.weights());
    let weights = piece.experts.map_or(weights, |experts| results * weights / experts.all as u64);
    let others = moved([a].into_iter().chain(norm.map(|(weight, _)| weight)).chain(epilogue.addends()));
    let others = others + update.map_or(0, |update| moved([update.rows, update.weight]));
    let bytes = weights + others + results * (size.columns * epilogue.out.dtype().block_bytes()) as u64;
    let flops = size.flops() << u32::from(gate.is_some());
    let grid = setup.grid(size.batches, size.rows, size.columns, gate.is_some());
    // SAFETY: the kernel touches only elements within these lengths, by the tensors' own strides, and the problem's
    // checks showed that every tensor has them. An update has A's type and strides. Columns are whole heads, so RoPE
    // stays within them and within its frequencies. The kernel checks each index against the bound range. It makes
    // 16-byte loads only from rows aligned to 16 bytes, and `Setup` keeps within the shared arrays.
    unsafe {
        match kernel {
            Kernel::Floats(kernel) => kernel.launch(call.stream, buffers, push).work(bytes, flops).dispatch(grid),
            Kernel::Quantized(kernel) => kernel.launch(call.stream, buffers, push).work(bytes, flops).dispatch(grid),
            Kernel::Matrices(kernel) => kernel.launch(call.stream, buffers, push).work(bytes, flops).dispatch(grid),
        }
    }
}
