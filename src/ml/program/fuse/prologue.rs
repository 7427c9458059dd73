//! Folds element-wise nodes into the operation that reads them.

use super::{Flow, Source};
use crate::ml::program::node::Operand;
use crate::ml::{Binary, DType, Matmul, Op, Reduction, Unary};
use std::ops::RangeInclusive;

/// The slots of a norm's residual and of a softmax's mask.
const RESIDUAL: usize = 3;
const MASK: usize = 1;

/// A scale moves only within this range and between equal types. Otherwise operands would round, or sums overflow,
/// differently.
const USUAL_SCALES: RangeInclusive<f32> = 1e-4..=1e4;

impl Source<'_> {
    /// An input of an element-wise node, as the reader views the node's result.
    fn input_as(&self, slot: usize, read: &Operand) -> Option<Operand> {
        self.node.input(slot)?.reindex(&self.written, read)
    }
}

/// Folds an added mask, and a scale before it, into a softmax.
pub fn softmax(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let &Op::Softmax { scale } = node.op()? else { return None };
    let read = node.input(0)?;
    let source = flow.producer(&read)?;
    let fused = if let Some(factor) = source.node.factor() {
        node.clone().with_op(Op::Softmax { scale: scale * factor }).with_input(0, source.input_as(0, &read)?)
    } else {
        source.node.arguments_of(Binary::Add).filter(|_| scale == 1.0 && node.ends_before(MASK))?;
        let [a, b] = [source.input_as(0, &read)?, source.input_as(1, &read)?];
        // The scores are the larger of the two, or else the one that was computed later.
        let rank =
            |operand: &Operand| (operand.place.layout.span(), flow.source(operand).map(|(position, ..)| position));
        let (scores, mask) = if rank(&a) >= rank(&b) { (a, b) } else { (b, a) };
        node.clone().with_input(0, scores).with_input(MASK, mask)
    };
    flow.fuse(position, &[source.position], fused)
}

/// Folds a scalar factor of either operand into a matmul's scale.
pub fn matmul_scale(flow: &mut Flow, position: usize) -> Option<()> {
    (0..2).find_map(|slot| {
        let node = flow.node(position).filter(|node| matches!(flow.source_op(node, slot), Some(Op::Unary(_))))?;
        let (&Op::Matmul(options), read) = (node.op()?, node.input(slot)?) else { return None };
        let source = flow.producer(&read)?;
        let (scale, x) = (options.scale * source.node.factor()?, source.input_as(0, &read)?);
        if x.place.dtype != read.place.dtype || !USUAL_SCALES.contains(&scale.abs()) {
            return None;
        }
        let fused = node.clone().with_op(Op::Matmul(Matmul { scale, ..options })).with_input(slot, x);
        flow.fuse(position, &[source.position], fused)
    })
}

/// Folds a scalar factor of the query, as Gemma has, into attention's scale.
pub fn attention_scale(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let &Op::Attention(options) = node.op()? else { return None };
    let read = node.input(0)?;
    let source = flow.producer(&read)?;
    let own = options.checked_scale(read.place.width(), true).ok()?;
    let (scale, query) = (own * source.node.factor()?, source.input_as(0, &read)?);
    if query.place.dtype != read.place.dtype || !USUAL_SCALES.contains(&scale) {
        return None;
    }
    flow.fuse(
        position,
        &[source.position],
        node.clone().with_op(Op::Attention(options.scale(scale))).with_input(0, query),
    )
}

/// A copy of attention's query, keys or values, which a reshape made although attention can read the original by its
/// strides.
pub fn attention_copy(flow: &mut Flow, position: usize) -> Option<()> {
    (0..3).find_map(|slot| {
        let node = flow.node(position).filter(|node| matches!(node.op(), Some(Op::Attention(_))))?;
        let read = node.input(slot)?;
        flow.source_op(node, slot).filter(|op| matches!(op, Op::Cast(_)))?;
        let source = flow.producer(&read)?;
        let x = source
            .input_as(0, &read)
            .filter(|x| x.place.dtype == read.place.dtype && x.place.layout.has_dense_rows())?;
        flow.fuse(position, &[source.position], node.clone().with_input(slot, x))
    })
}

/// The addition before a norm. If the sum has other readers, as a residual stream does, the norm stores it too.
pub fn norm_residual(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position).filter(|node| node.ends_before(RESIDUAL))?;
    let (Op::RmsNorm { .. } | Op::LayerNorm { .. }) = node.op()? else { return None };
    let read = node.input(0)?;
    let source = flow.producer(&read).filter(|source| source.node.arguments_of(Binary::Add).is_some())?;
    let mut fused =
        node.clone().with_input(0, source.input_as(0, &read)?).with_input(RESIDUAL, source.input_as(1, &read)?);
    if flow.is_needed_beyond(&source.written, &[position]) {
        fused.outputs.push(source.written.at(read.place));
    }
    flow.fuse(position, &[source.position], fused)
}

/// Folds a square or an absolute value into the sum that follows it.
pub fn reduction(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let Op::Reduce { reduction: Reduction::Sum, axes } = node.op()? else { return None };
    let read = node.input(0)?;
    let source = flow.producer(&read)?;
    let reduction = match source.node.unary()? {
        Unary::Square => Reduction::SumOfSquares,
        Unary::Abs => Reduction::L1,
        _ => return None,
    };
    let fused =
        node.clone().with_op(Op::Reduce { reduction, axes: axes.clone() }).with_input(0, source.input_as(0, &read)?);
    flow.fuse(position, &[source.position], fused)
}

/// A cast of 16-bit floats to `f32`, for an operation that widens its input in the same way.
pub fn widening(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let op = node.op()?;
    let (Op::Reduce { .. } | Op::Softmax { .. } | Op::RmsNorm { .. } | Op::LayerNorm { .. } | Op::Pool2d(_)) = op
    else {
        return None;
    };
    let (slot, cast, x) = (0..node.inputs.len())
        .filter(|&slot| matches!(flow.source_op(node, slot), Some(Op::Cast(DType::F32))))
        .find_map(|slot| {
            let read = node.input(slot)?;
            let source = flow.producer(&read).filter(|source| !flow.is_needed_beyond(&source.written, &[position]))?;
            let is_widening = source.node.has_only_floats();
            // A cast that also transposes gives the operation its fast layout.
            let x = source.input_as(0, &read).filter(|x| is_widening && x.place.layout.has_dense_rows())?;
            Some((slot, source.position, x))
        })?;
    flow.fuse(position, &[cast], node.clone().with_input(slot, x))
}
