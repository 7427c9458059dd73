//! GEMM: splits a problem into pieces, packs the operands that need it, and launches each piece.
//!
//! [`Kernel`](tiling::Kernel) lists the four kernels. They share the tile scheduling, split-K and the epilogue.

mod estimate;
mod job;
mod operand;
mod pack;
mod plan;
mod schedule;
pub(super) mod tiling;

pub use job::{Gather, Job, Windows, plain_push, vec4_constants};
pub use operand::Operand;
pub use pack::{Packed, VEC8_LEN, is_scaled, mover_width, packed_bytes};
pub use plan::Plan;

use super::Hardware;
use super::experts::{Grouping, MAX_CHOICES};
use super::pieces::{Need, fit, product};
use super::problem::{BATCHES, COLUMNS, OUTER, Piece, Problem, ROWS};
use super::shape::{Shape, Size};
use crate::Result;
use crate::ml::call::{Call, pieces};
use crate::ml::shaders::MAX_EXPERTS;
use operand::Form;

/// `problem` is not empty, and the plan's kernel fuses all its steps. Its operands are stored as `shape` says.
pub(super) fn run(call: Call, problem: Problem, shape: &Shape, plan: Plan) -> Result<()> {
    let shape = &Shape { gated: problem.gate.is_some(), ..*shape };
    let ([outer, batches, rows, columns], step) = (problem.dims(), piece_size(call, &problem, shape, plan)?);
    let [a_form, b_form] = forms(&problem, shape, plan, step);
    for index in 0..outer {
        for batches in pieces(batches, step.batches) {
            for rows in pieces(rows, step.rows) {
                let band = problem.part(OUTER, index..index + 1)?.part(BATCHES, batches.clone())?.part(ROWS, rows)?;
                let mut a_scratch = None;
                let mut a = a_form.prepare(call, band.a, &mut a_scratch)?;
                if band.experts.is_some() && band.a.layout.dims()[ROWS] == 1 {
                    a.stride = 0;
                }
                for indexed in pieces(band.indexed_len(), step.indexed) {
                    run_band(call, band.indexed_part(indexed)?, a, b_form, pieces(columns, step.columns), shape, plan)?;
                }
            }
        }
    }
    Ok(())
}

/// Multiplies a prepared A by each range of B's columns.
fn run_band(
    call: Call,
    band: Problem,
    a: Operand,
    b_form: Form,
    ranges: impl Iterator<Item = std::ops::Range<usize>>,
    shape: &Shape,
    plan: Plan,
) -> Result<()> {
    let group =
        |indices| Grouping::new(call, indices, band.indexed_len(), band.epilogue.bias_stride(), plan.tiling.rows);
    let grouping = band.experts.map(group).transpose()?;
    for columns in ranges {
        let (piece, mut b_scratch) = (band.part(COLUMNS, columns)?, None);
        let b = b_form.prepare(call, piece.b, &mut b_scratch)?;
        let gate = piece.gate.map(|gate| gate.bytes());
        let job = Job {
            size: piece.size(),
            a,
            b,
            gate,
            grouping: grouping.as_ref(),
            windows: None,
            epilogue: piece.epilogue,
        };
        // SAFETY: the piece's shapes agree, its operands are prepared, and `piece_size` checked the binding range.
        unsafe { job.run(call, shape, plan) }?;
    }
    Ok(())
}

fn forms(problem: &Problem, shape: &Shape, plan: Plan, step: Piece) -> [Form; 2] {
    let ([a, b], kernel_type) = (plan.tiling.intended(shape), plan.tiling.operand_type(shape));
    [Form::new(a, kernel_type, problem.a, step.rows), Form::new(b, kernel_type, problem.b, step.columns)]
}

fn piece_size(call: Call, problem: &Problem, shape: &Shape, plan: Plan) -> Result<Piece> {
    let (whole, hardware) = (problem.size(), Hardware::of(call.device()));
    let sides = [whole.batches, whole.rows, whole.columns, problem.indexed_len()];
    let step = fit(call, sides, [problem.batch_grain(), VEC8_LEN, VEC8_LEN, 1], |sides| {
        let piece @ Piece { batches, rows, columns, indexed } = sides.into();
        let ([a_form, b_form], [a_count, b_count]) = (forms(problem, shape, plan, piece), problem.matrices(piece));
        let [a, a_panel] = a_form.needs(problem.a, a_count, rows, hardware.class.panel_bytes);
        let [b, b_panel] = b_form.needs(problem.b, b_count, columns, hardware.class.panel_bytes);
        let experts = problem.experts.map(|_| indexed);
        let [partials, flops] = plan.needs(shape, Size { batches, rows, columns, ..whole }, experts, hardware);
        // The tables of a grouping take 16 bytes for each choice at most.
        let choices = experts.map_or(0, |_| product([batches, rows]));
        let tables = [
            Need::Binding(16 * choices),
            Need::Budget(choices, MAX_CHOICES),
            Need::Budget(indexed as u64, MAX_EXPERTS.into()),
        ];
        [a, a_panel, b, b_panel, problem.side_bindings(piece), partials, flops, tables[0], tables[1], tables[2]]
    })?;
    Ok(step.into())
}

impl Plan {
    /// A piece's needs apart from its tensors: its partial tiles must fit a binding, and it should take well under 1 s.
    pub fn needs(&self, shape: &Shape, size: Size, experts: Option<usize>, hardware: Hardware) -> [Need; 2] {
        let partials = self.partition(shape, size, experts, hardware).partial_bytes(self.tiling);
        let max_flops = hardware.caps.entry().max_dispatch_flops(self.tiling.uses_matrices());
        let flops = size.flops().saturating_mul(1 + u64::from(shape.gated));
        [Need::Binding(partials), Need::Budget(flops, max_flops)]
    }
}
