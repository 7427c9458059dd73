//! Finds a problem's plan and runs it. Steps that the plan's kernel does not fuse run as separate dispatches.

use super::class::Hardware;
use super::epilogue::{Epilogue, Indices};
use super::pieces::product;
use super::plan::Plan;
use super::problem::{BATCHES, Problem, ROWS};
use super::shape::Shape;
use super::{Precision, experts, gemm, gemv, memo};
use crate::ml::OwnedTensor;
use crate::ml::call::{Call, pieces};
use crate::ml::ids::ResidualUse;
use crate::ml::{DType, Norm, Tensor, TensorMut, add, rms_norm, rope, scatter};
use crate::{Buffer, Result, Stream};
use std::hash::Hash;

/// The autotuner times this many of the plans with the lowest estimates.
const TUNED_PLANS: usize = 16;

/// The most scratch memory for the results of a step that the kernel does not fuse.
pub const MAX_STEP_BYTES: u64 = 256 << 20;

/// The settings that decide how a matmul or a convolution runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Strategy {
    pub precision: Precision,
    /// Whether the error bound for decoding holds at any number of rows.
    pub keeps_decoding_bound: bool,
    pub tune: bool,
    pub plan: Option<Plan>,
}

impl Strategy {
    pub fn run(self, call: Call, problem: Problem) -> Result<()> {
        if problem.epilogue.out.is_empty() {
            return Ok(());
        } else if problem.expert_weights.is_some() {
            return match self.mixing_gemv(call, &problem)? {
                Some((shape, tiling)) => gemv::run(call, problem, &shape, gemv::Method::LaneGroups(tiling)),
                None => experts::weighted_sum(call, problem, |unsummed| self.run(call, unsummed)),
            };
        } else if problem.dims().contains(&0) {
            return Ok(());
        }
        if let Some((axis, step)) = bands(&problem) {
            return pieces(problem.dims()[axis], step).try_for_each(|band| self.run(call, problem.part(axis, band)?));
        }
        // The GEMV loads an update with A's type and strides, so both must match and be readable in place.
        let is_fusable = |rows: Tensor| {
            (rows.dtype(), rows.layout.steps()) == (problem.a.dtype(), problem.a.layout.steps())
                && rows.layout.has_dense_rows()
        };
        if problem.update.is_some_and(|update| !is_fusable(update.rows)) {
            return with_norms_apart(call, problem, |rest| self.run(call, rest));
        }
        // A kernel has one format and one set of strides for both weights.
        if problem.gate.is_some_and(|gate| (gate.dtype(), gate.layout) != (problem.b.dtype(), problem.b.layout)) {
            return with_gate_apart(call, problem, |half| self.run(call, half));
        }
        let problem = problem.simplified()?;
        let shape = problem.shape(call, self);
        let mut spread = None;
        let tensors = [problem.a, problem.b, problem.epilogue.out.view()];
        let plan = self.plan_for(call, &shape, tensors, (), |call, a, b, out, plan| {
            let experts = problem.experts.map(|experts| spread_evenly(call, experts, &mut spread)).transpose()?;
            let trial = Problem { experts, ..Problem::new(a, b, Epilogue::plain(out)) };
            execute(call, trial, &shape, plan)
        })?;
        execute(call, problem, &shape, plan)
    }

    /// The GEMV that multiplies by each token's experts and sums the results in one dispatch, if that is the best way.
    fn mixing_gemv(self, call: Call, problem: &Problem) -> Result<Option<(Shape, gemv::Tiling)>> {
        if self.tune || problem.dims().contains(&0) || problem.indexed_len() == 0 {
            return Ok(None);
        }
        let (apart, hardware) = (problem.shape(call, self), Hardware::of(call.device()));
        let shape = Shape { mixes_experts: true, ..apart };
        let tiling = match (self.plan, memo::chosen(&apart, hardware)) {
            (Some(Plan::Gemv(tiling)), _) if gemv::suits(&apart) => tiling,
            (None, Some(Plan::Gemv(_))) if gemv::is_worth_mixing(&shape, hardware) => {
                gemv::Tiling::choose(&shape, hardware)
            }
            _ => return Ok(None),
        };
        Ok(gemv::can_mix(call, problem, &shape, tiling)?.then_some((shape, tiling)))
    }

    /// The plan for two operands and an output. The autotuner calls `run` on dummy tensors, since the real ones may be
    /// the temporaries of a graph that is being recorded. `key` is whatever else the fastest plan depends on.
    pub fn plan_for(
        self,
        call: Call,
        shape: &Shape,
        tensors: [Tensor; 3],
        key: impl Hash,
        mut run: impl FnMut(Call, Tensor, Tensor, TensorMut, Plan) -> Result<()>,
    ) -> Result<Plan> {
        let hardware = Hardware::of(call.device());
        let untuned = || {
            let plan = memo::chosen(shape, hardware);
            plan.ok_or_else(|| call.invalid("no kernel suits the operands and the device's limits".to_owned()))
        };
        if let Some(plan) = self.plan {
            return call
                .ensure(plan.suits(shape, hardware), format_args!("the plan `{plan}` does not suit"))
                .map(|()| plan);
        } else if !self.tune || tensors.iter().any(Tensor::is_empty) {
            return untuned();
        }
        // Shapes that round up to the same powers of two form a class. Those with the same candidates share a result.
        let mut class = *shape;
        let size = &mut class.size;
        for side in [&mut size.batches, &mut size.rows, &mut size.columns, &mut size.k_len] {
            *side = side.next_power_of_two();
        }
        // A plan for the class may be too inaccurate for this shape, which has fewer tiles.
        let ranked = Plan::ranked(&class, hardware).into_iter().map(|(plan, _)| plan);
        let candidates: Vec<_> = ranked.filter(|plan| plan.suits(shape, hardware)).take(TUNED_PLANS).collect();
        if candidates.is_empty() {
            return untuned();
        }
        let tuner = call.stream.tune(call.name).key((env!("CARGO_PKG_VERSION"), class, tensors[2].dtype(), key));

        let mut stand_ins: Option<[Buffer<u8>; 3]> = None;
        let time = |trial: &Stream, &plan: &Plan| {
            let zeros = |index: usize| trial.device().stream().zeros(tensors[index].bytes().len());
            let [a, b, out] = match &mut stand_ins {
                Some(buffers) => buffers,
                None => stand_ins.insert([zeros(0)?, zeros(1)?, zeros(2)?]),
            };
            let like =
                |buffer, tensor: Tensor| Tensor::strided(buffer, tensor.dtype(), tensor.shape(), tensor.strides());
            let out = TensorMut::strided(out, tensors[2].dtype(), tensors[2].shape(), tensors[2].strides())?;
            run(Call::new(trial, call.name), like(&*a, tensors[0])?, like(&*b, tensors[1])?, out, plan)
        };
        Ok(*tuner.choose(&candidates, time)?.candidate)
    }
}

/// The axis and the band length by which to split a problem whose unfused steps could take too much scratch memory.
fn bands(problem: &Problem) -> Option<(usize, usize)> {
    let Problem { a, update, norm, gate, epilogue: Epilogue { rope, scatter, .. }, experts, .. } = problem;
    let has_steps = update.is_some()
        || norm.is_some()
        || gate.is_some()
        || rope.is_some()
        || scatter.is_some()
        || !a.layout.has_dense_rows();
    let (dims @ [outer, batches, rows, columns], axis) =
        (problem.dims(), if experts.is_some() { BATCHES } else { ROWS });
    let bytes = product([4, outer, batches, rows, columns.max(problem.k_len())]);
    let count = usize::try_from(bytes.div_ceil(MAX_STEP_BYTES)).unwrap_or(usize::MAX);
    (has_steps && count > 1 && dims[axis] > 1).then(|| (axis, dims[axis].div_ceil(count)))
}

/// Dummy indices for tuning, which choose all experts equally often.
fn spread_evenly<'a>(call: Call, real: Indices, memory: &'a mut Option<Buffer<u32>>) -> Result<Indices<'a>> {
    let indices: Vec<_> = (0..real.tensor.len()).map(|choice| (choice % real.all) as u32).collect();
    let tensor = Tensor::new(&*memory.insert(call.device().stream().upload(&indices)?), real.tensor.shape())?;
    Ok(Indices { tensor, first: 0, all: real.all })
}

/// Runs a plan, and separately the steps that its kernel does not fuse. For a GEMV those are some kinds of RoPE, and on
/// cooperative matrices the update. For a GEMM they are the update, the norm, RoPE, the scatter and sometimes the gate.
fn execute(call: Call, problem: Problem, shape: &Shape, plan: Plan) -> Result<()> {
    let gemm = match plan {
        Plan::Gemv(_) | Plan::MatrixGemv if problem.epilogue.rope.is_some_and(|(rope, _)| !rope.is_fusable()) => {
            return with_rope_and_scatter_apart(call, problem, |sums| execute(call, sums, shape, plan));
        }
        Plan::Gemv(tiling) => return gemv::run(call, problem, shape, gemv::Method::LaneGroups(tiling)),
        Plan::MatrixGemv if problem.update.is_some() => {
            return with_norms_apart(call, problem, |rest| execute(call, rest, shape, plan));
        }
        Plan::MatrixGemv => return gemv::run(call, problem, shape, gemv::Method::Matrices),
        Plan::Gemm(gemm) => gemm,
    };
    if problem.update.is_some() || problem.norm.is_some() {
        with_norms_apart(call, problem, |rest| execute(call, rest, shape, plan))
    } else if problem.epilogue.rope.is_some() || problem.epilogue.scatter.is_some() {
        with_rope_and_scatter_apart(call, problem, |sums| execute(call, sums, shape, plan))
    } else if problem.gate.is_some() && !gemm.tiling.fuses_gate() {
        with_gate_apart(call, problem, |half| execute(call, half, shape, plan))
    } else {
        gemm::run(call, problem, shape, gemm)
    }
}

/// Applies the update, the norm or both to A in scratch memory, and runs the rest of the problem on the result.
pub fn with_norms_apart(call: Call, problem: Problem, run: impl Fn(Problem) -> Result<()>) -> Result<()> {
    // SAFETY: the first norm writes every element.
    let mut scratch = unsafe { OwnedTensor::uninit(call.stream, DType::F32, &problem.a.layout.dims()) }?;
    let rows = scratch.view_mut();
    if let Some(update) = problem.update {
        rms_norm(call.stream, update.rows, rows, Norm::new(update.epsilon).weight(update.weight))?;
    }
    match problem.norm.map(|(weight, epsilon)| Norm::new(epsilon).weight(weight)) {
        Some(norm) if problem.update.is_some() => rms_norm(call.stream, problem.a, rows, norm.residual(rows))?,
        Some(norm) => rms_norm(call.stream, problem.a, rows, norm)?,
        None => add(call.stream, problem.a, rows, rows)?,
    }
    run(Problem { a: rows.view(), update: None, norm: None, ..problem })
}

/// Runs the matmul into scratch memory, and then RoPE and the scatter as separate kernels.
fn with_rope_and_scatter_apart(call: Call, problem: Problem, run: impl Fn(Problem) -> Result<()>) -> Result<()> {
    let Epilogue { out, rope: rotation, scatter: indices, .. } = problem.epilogue;
    let dims @ [.., rows, columns] = problem.dims();
    // SAFETY: the matmul writes every element.
    let mut sums = unsafe { OwnedTensor::uninit(call.stream, DType::F32, &dims) }?;
    let sums = sums.view_mut();
    let epilogue = Epilogue { out: sums, rope: None, scatter: None, ..problem.epilogue };
    run(Problem { epilogue, ..problem })?;
    if let Some((table, positions)) = rotation {
        let heads = [1, rows, columns / table.head_size(), table.head_size()];
        let target = if indices.is_some() { sums } else { out };
        let positions = positions.transpose(2, 3)?.reshape(&[table.position_rows(), rows])?;
        rope(call.stream, sums.reshape(&heads)?, positions, target.reshape(&heads)?, table)?;
    }
    indices.map_or(Ok(()), |indices| scatter(call.stream, sums, indices.tensor.reshape(&[rows])?, out))
}

/// Runs the gate's matmul into scratch memory, and then B's, whose epilogue applies the gate.
fn with_gate_apart(call: Call, problem: Problem, run: impl Fn(Problem) -> Result<()>) -> Result<()> {
    let (b, epilogue) = (problem.gate.unwrap_or(problem.b), Epilogue { gate_bias: None, ..problem.epilogue });
    // SAFETY: the first matmul writes every element.
    let mut gates = unsafe { OwnedTensor::uninit(call.stream, DType::F32, &problem.dims()) }?;
    let first =
        Epilogue { bias: problem.epilogue.gate_bias, scale: epilogue.scale, ..Epilogue::plain(gates.view_mut()) };
    run(Problem { b, gate: None, epilogue: first, ..problem })?;
    let second = Epilogue { residual: Some(gates.view()), residual_use: ResidualUse::Gate, ..epilogue };
    run(Problem { gate: None, epilogue: second, ..problem })
}
