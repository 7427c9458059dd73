//! Folds the experts' biases, and the weighted sum over a token's experts, into their matmul.

use super::{BIAS, EXPERT_WEIGHTS, EXPERTS, Flow, RESIDUAL, Source};
use crate::ml::program::node::Operand;
use crate::ml::{Binary, DType, Op, Reduction};

impl Flow<'_> {
    /// The matmul with experts whose result an operand is, if that result still has a row for each choice and no
    /// residual.
    fn expert_rows(&self, read: &Operand) -> Option<Source<'_>> {
        self.whole(read).filter(|Source { node, .. }| {
            let has = |slot| node.peek(slot).is_some();
            matches!(node.op(), Some(Op::Matmul(_))) && has(EXPERTS) && !has(RESIDUAL) && !has(EXPERT_WEIGHTS)
        })
    }

    /// The rows and the indices, if an operand is `select(indices ≠ −1, rows, 0)`. The two positions go into `members`.
    fn unless_skipped(&self, read: &Operand, members: &mut Vec<usize>) -> Option<[Operand; 2]> {
        let scalar = |operand: Operand| self.memories[operand.place.memory].scalar(&operand.place);
        let select = self.whole(read).filter(|source| matches!(source.node.op(), Some(Op::Select)))?;
        let test = self.direct(&select.node.input(0)?)?;
        let is_guard = matches!(test.node.op()?, Op::Binary(Binary::NotEqual))
            && test.written.place.width() == 1
            && test.written.place.layout.len() * read.place.width() == read.place.layout.len()
            && test.node.input(0)?.place.dtype == DType::I32
            && [scalar(test.node.input(1)?), scalar(select.node.input(2)?)] == [Some(-1.0), Some(0.0)];
        members.extend([select.position, test.position]);
        is_guard.then_some([select.node.input(1)?, test.node.input(0)?])
    }

    /// The tensor `[tokens, chosen, columns]` that the node at a position sums over its middle axis, and the other
    /// nodes that take part. The sum is one reduction, or else additions of the slices in their order.
    fn summed_choices(&self, position: usize) -> Option<(Operand, Vec<usize>)> {
        let node = self.node(position).filter(|node| {
            matches!(node.op(), Some(Op::Reduce { .. } | Op::Binary(Binary::Add))) && node.has_only_floats()
        })?;
        if let (Op::Reduce { reduction: Reduction::Sum, axes }, terms) = (node.op()?, node.input(0)?) {
            let is_middle = axes[..] == [terms.place.shape().len().checked_sub(2)?];
            return is_middle.then_some((terms.with_rank(3)?, Vec::new()));
        }
        let ([mut rest, mut last], mut members) = (node.arguments_of(Binary::Add)?[0], Vec::new());
        let terms = self.producer(&last)?.written.with_rank(3)?;
        let is_term =
            |read: Operand, index| terms.slice(1, index..index + 1).is_some_and(|term| read.is_reshape_of(term));
        for index in (2..terms.place.shape()[1]).rev() {
            let partial = self.whole(&rest).filter(|_| is_term(last, index))?;
            members.push(partial.position);
            [rest, last] = partial.node.arguments_of(Binary::Add)?[0];
        }
        (is_term(rest, 0) && is_term(last, 1)).then_some((terms, members))
    }
}

/// Rows that are gathered by the matmul's own indices, and added to its result. They may be zero where an index is −1.
pub fn bias(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let (members, fused) = node.arguments_of(Binary::Add)?.into_iter().find_map(|[sums, mut rows]| {
        let matmul = flow.expert_rows(&sums)?;
        let (mut members, mut experts) = (vec![matmul.position], matmul.node.input(EXPERTS)?);
        let same_indices = |experts: Operand, other: Operand| other.reshape(experts.place.shape())?.merge(experts);
        if flow.whole(&rows)?.node.op().is_some_and(|op| matches!(op, Op::Select)) {
            let [chosen, tested] = flow.unless_skipped(&rows, &mut members)?;
            (rows, experts) = (chosen, same_indices(experts, tested)?);
        }
        let gather = flow.whole(&rows)?;
        let (Op::Matmul(options), Op::Gather) = (matmul.node.op()?, gather.node.op()?) else { return None };
        let (table, experts) = (gather.node.input(0)?.with_rank(2)?, same_indices(experts, gather.node.input(1)?)?);
        let is_first = !options.has_activation() && matmul.node.input(BIAS).is_none();
        if !is_first || table.place.width() != matmul.written.place.width() {
            return None;
        }
        members.push(gather.position);
        let fused = matmul.node.clone().with_input(BIAS, table).with_input(EXPERTS, experts);
        Some((members, fused.with_output(node.outputs[0].reshape(matmul.written.place.shape())?)))
    })?;
    flow.fuse(position, &members, fused)
}

/// Each choice's row is multiplied by one weight, and a token's rows are summed.
pub fn weighted_sum(flow: &mut Flow, position: usize) -> Option<()> {
    let (terms, mut members) = flow.summed_choices(position)?;
    let (product, &[tokens, chosen, columns]) = (flow.whole(&terms)?, terms.place.shape()) else { return None };
    let (matmul, weights) = product.node.arguments_of(Binary::Mul)?.into_iter().find_map(|[rows, weights]| {
        let matmul = flow.expert_rows(&rows).filter(|matmul| matmul.written.place.shape() == terms.place.shape())?;
        let weights = weights.reshape(terms.place.shape()).filter(|weights| weights.place.layout.strides()[2] == 0)?;
        Some((matmul, weights.slice(2, 0..1)?.reshape(&[tokens, chosen])?))
    })?;
    members.extend([product.position, matmul.position]);
    let out = flow.node(position)?.outputs[0].reshape(&[tokens, columns])?;
    let fused = matmul.node.clone().with_input(EXPERT_WEIGHTS, weights).with_output(out);
    flow.fuse(position, &members, fused)
}
