//! Recognizes the router of a mixture of experts that arrives as its steps: scores, a top-k, a gather and a
//! normalization.

use super::{Flow, Source};
use crate::ml::program::node::{Kernel, Node, Operand};
use crate::ml::program::place::Place;
use crate::ml::{Activation, Binary, DType, Op, Reduction, Routing, SortOrder, Unary};

/// The positions of a router's outputs.
const INDICES: usize = 0;
const WEIGHTS: usize = 1;

/// A top-k, and a gather of each token's values at those indices. Every operand has one row for each token.
struct Choice {
    /// The position of the top-k.
    position: usize,
    /// What the top-k ranks.
    ranked: Operand,
    /// What the gather picks from.
    scores: Operand,
    /// The part of the top-k's result that is read. ggml sorts whole rows, and reads the start of each.
    indices: Operand,
}

impl Choice {
    fn of(flow: &Flow, gather: &Node) -> Option<Self> {
        flow.source_op(gather, 1).filter(|op| matches!(op, Op::ArgTopK { .. }))?;
        let (table, read) = (gather.input(0)?, gather.input(1)?);
        let Source { position, node, written } = flow.producer(&read)?;
        let (&Op::ArgTopK { axis, order: SortOrder::Descending, .. }, ranked) = (node.op()?, node.input(0)?) else {
            return None;
        };
        let is_last = |axis: usize, x: Operand| axis + 1 == x.place.shape().len();
        let (ranked, chosen) = (ranked.as_rows().filter(|_| is_last(axis, ranked))?, read.place.width());
        let &[tokens, experts] = ranked.place.shape() else { return None };
        let picks_in_rows = match *gather.op()? {
            Op::Gather => {
                table.place.layout.dims() == [1, tokens, experts, 1]
                    && read.place.layout.dims() == [1, 1, tokens, chosen]
            }
            Op::GatherElements { axis } => {
                is_last(axis, table) && table.place.shape()[..axis] == read.place.shape()[..axis]
            }
            _ => false,
        };
        let indices =
            written.as_rows()?.slice(1, 0..chosen).filter(|_| picks_in_rows && written.place.dtype != DType::I64)?;
        let mut reads = flow.readers(&written).iter().flat_map(|&reader| flow.node(reader)).flat_map(Node::reads);
        let is_enough = indices.is_reshape_of(written)
            || !flow.is_kept(&written) && reads.all(|read| read.write != written.write || read.is_reshape_of(indices));
        let scores = table.reshape(&[tokens, experts]).filter(|_| is_enough && read.is_reshape_of(indices))?;
        Some(Self { position, ranked, scores, indices })
    }

    fn router(&self, routing: Routing<'static>, inputs: [Option<Operand>; 2], weights: Operand) -> Option<Node> {
        // The indices are small and not negative, so both types of 32 bits hold them alike.
        let indices = self.indices.at(Place { dtype: DType::U32, ..self.indices.place });
        let mut node = Node::new(Kernel::Op(Op::Route { chosen: indices.place.width(), routing }), inputs, indices);
        node.outputs.push(weights.reshape(indices.place.shape()).filter(|weights| weights.place.dtype.is_float())?);
        Some(node)
    }
}

impl Node {
    fn is_plain_softmax(&self) -> bool {
        matches!(self.op(), Some(Op::Softmax { scale: 1.0 })) && self.ends_before(1)
    }
}

/// The weights are the chosen ones among a softmax or a sigmoid of the logits. A bias may be added for the choice
/// alone.
pub fn of_scores(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let choice = Choice::of(flow, node)?;
    let of_rows = |read: &Operand| flow.whole(read).filter(|source| source.written.place.width() == read.place.width());
    let scorer = of_rows(&choice.scores)?;
    let routing = match scorer.node.unary() {
        Some(Unary::Activation(Activation::Sigmoid)) => Routing::sigmoid(),
        _ => scorer.node.is_plain_softmax().then(Routing::softmax)?,
    };
    let (mut members, mut bias) = (vec![choice.position, scorer.position], None);
    if choice.ranked.merge(choice.scores).is_none() {
        let sum = of_rows(&choice.ranked)?;
        let [_, row] =
            sum.node.arguments_of(Binary::Add)?.into_iter().find(|[scores, _]| scores.is_reshape_of(choice.scores))?;
        bias = Some(row.at(row.place.repeated_row()?));
        members.push(sum.position);
    }
    let fused = choice.router(routing, [Some(scorer.node.input(0)?.as_rows()?), bias], node.outputs[0])?;
    flow.fuse(position, &members, fused)
}

/// The weights are the softmax of the chosen logits, as in gpt-oss.
pub fn of_logits(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position).filter(|node| node.is_plain_softmax())?;
    let (read, weights) = (node.input(0)?, node.outputs[0]);
    let gather = flow.whole(&read)?;
    let choice = Choice::of(flow, gather.node).filter(|choice| choice.indices.place.width() == read.place.width())?;
    let fused = choice.router(
        Routing::softmax().normalize(true),
        [Some(choice.ranked.merge(choice.scores)?), None],
        weights,
    )?;
    flow.fuse(position, &[choice.position, gather.position], fused)
}

/// The router whose weights an operand is, with its position and its settings.
fn router_of<'a>(flow: &'a Flow, read: &Operand) -> Option<(usize, &'a Node, Routing<'static>)> {
    let (position, node, _) = flow.source(read)?;
    let &Op::Route { routing, .. } = node.op()? else { return None };
    read.is_reshape_of(node.outputs[WEIGHTS]).then_some((position, node, routing))
}

/// A router with other settings, whose weights go elsewhere.
fn changed(router: &Node, routing: Routing<'static>, weights: Operand) -> Option<Node> {
    let indices = router.outputs[INDICES];
    let mut node = router.clone().with_op(Op::Route { chosen: indices.place.width(), routing });
    node.outputs[WEIGHTS] = weights.reshape(indices.place.shape())?;
    Some(node)
}

/// The weights are divided by their sum, which may first be kept away from zero.
pub fn normalization(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let (Binary::Div, [weights, mut sum]) = node.binary()? else { return None };
    let (producer, router, mut routing) = router_of(flow, &weights)?;
    let (mut members, chosen) = (vec![producer], router.outputs[INDICES].place.width());
    if routing.normalize || routing.scale != 1.0 || weights.place.width() != chosen {
        return None;
    }
    if let Some((function, guard, argument)) = flow.unary(&sum) {
        match function {
            Unary::Clamp { min, max: f32::INFINITY } if min > 0.0 && min.is_normal() => routing.least_sum = min,
            Unary::Scale { factor: 1.0, bias } if bias > 0.0 && bias.is_normal() => routing.epsilon = bias,
            _ => return None,
        }
        sum = argument;
        members.push(guard);
    }
    // The k largest values of a softmax sum to k / experts at least. A clamp below that would only cost the kernel
    // time.
    let experts = router.input(0)?.place.width();
    if !routing.sigmoid && router.ends_before(1) && routing.least_sum * experts as f32 <= chosen as f32 {
        routing.least_sum = 0.0;
    }
    let (reducer, summed) = flow.rows_reduced_to(&sum, Reduction::Sum)?;
    members.push(reducer);
    let fused =
        changed(router, routing.normalize(true), node.outputs[0]).filter(|_| summed.merge(weights).is_some())?;
    flow.fuse(position, &members, fused)
}

/// The weights are multiplied by a number.
pub fn scale(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let (factor, (producer, router, routing)) = (node.factor()?, router_of(flow, &node.input(0)?)?);
    let fused = changed(router, routing.scale(routing.scale * factor), node.outputs[0])?;
    flow.fuse(position, &[producer], fused)
}
