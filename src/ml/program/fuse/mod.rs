//! The fusions. Each is a rule that looks at one node and at those that feed it, and offers the [`Flow`] one node in
//! their place.
//!
//! A rule decides only whether the new node computes the same values. The flow decides whether moving its accesses is
//! safe.

#![forbid(unsafe_code)]

mod activation;
mod chain;
mod channels_last;
mod concat;
mod decoder;
mod epilogue;
mod experts;
mod filters;
mod idiom;
mod prologue;
mod router;

pub use decoder::FEW_TOKENS;

use super::flow::Flow;
use super::node::{Node, Operand};
use crate::ml::{Binary, Op, Reduction, Unary};

/// The slots of a matmul's inputs. A convolution has the first two.
const BIAS: usize = 2;
const RESIDUAL: usize = 3;
const EXPERTS: usize = 4;
const EXPERT_WEIGHTS: usize = 5;

/// A fusion rule. It returns `Some` if it changed the node at the position, and the pass then tries all its rules there
/// again.
type Rule = fn(&mut Flow, usize) -> Option<()>;

/// Each pass visits every node once. Earlier rules take precedence, since a later rule sees only the nodes that are
/// left.
const PASSES: [&[Rule]; 5] = [
    // Operations that arrived as their primitive steps.
    &[
        activation::recognize,
        idiom::rms_norm,
        idiom::layer_norm,
        idiom::softmax,
        idiom::gate,
        router::of_scores,
        router::of_logits,
        router::normalization,
        router::scale,
        prologue::softmax,
        prologue::matmul_scale,
        idiom::attention,
        prologue::attention_scale,
        prologue::attention_copy,
        epilogue::norm_weight,
    ],
    // What follows a matmul or a convolution.
    &[
        experts::bias,
        experts::weighted_sum,
        epilogue::reassociate,
        epilogue::matmul,
        epilogue::convolution,
        filters::affine,
        decoder::gate,
        decoder::packed_gate,
        decoder::gated_norm,
        decoder::delta_net_norms,
        decoder::rope,
        decoder::scatter,
        epilogue::copy,
    ],
    // What comes before a projection. All of a norm's readers must have their final form by now.
    &[decoder::norm, decoder::added_norm],
    // What is left around norms and reductions. The last pass may give a norm a second output, after which no epilogue
    // fuses with it.
    &[epilogue::norm_bias, prologue::reduction, epilogue::reduction],
    &[prologue::norm_residual, prologue::widening],
];

pub fn all(flow: &mut Flow) {
    PASSES.into_iter().for_each(|rules| pass(flow, rules));
    // How many nodes a chain can hold depends on its operands' strides, so those are chosen first.
    channels_last::choose(flow);
    filters::arrange(flow);
    pass(flow, &[chain::join]);
    concat::write_in_place(flow);
}

fn pass(flow: &mut Flow, rules: &[Rule]) {
    for position in 0..flow.len() {
        while flow.node(position).is_some() && rules.iter().any(|rule| rule(flow, position).is_some()) {}
    }
}

/// The node that an operand comes from.
#[derive(Clone, Copy)]
struct Source<'a> {
    position: usize,
    node: &'a Node,
    /// The node's output.
    written: Operand,
}

impl Flow<'_> {
    /// The node that wrote an operand, if that node has one output. The operand may be any view of that output.
    fn producer(&self, read: &Operand) -> Option<Source<'_>> {
        let (position, node, written) = self.source(read)?;
        (node.outputs.len() == 1).then_some(Source { position, node, written })
    }

    /// As [`producer`](Self::producer), if the operand is that output itself or a broadcast of it.
    fn direct(&self, read: &Operand) -> Option<Source<'_>> {
        self.producer(read).filter(|Source { written: Operand { place, .. }, .. }| {
            *place == read.place
                || place.layout.broadcasts_to(read.place.shape())
                    && place.with_layout(place.layout.broadcast_to(read.place.shape())) == Ok(read.place)
        })
    }

    /// As [`producer`](Self::producer), if the operand has all of that output in row-major order.
    fn whole(&self, read: &Operand) -> Option<Source<'_>> {
        self.producer(read).filter(|source| read.is_reshape_of(source.written))
    }

    /// The position and the argument of the node that gave an operand by this reduction along the last axis alone.
    fn rows_reduced_to(&self, read: &Operand, wanted: Reduction) -> Option<(usize, Operand)> {
        let Source { position, node, .. } = self.direct(read)?;
        let (Op::Reduce { reduction, axes }, x) = (node.op()?, node.input(0)?) else { return None };
        let is_last = axes[..] == [x.place.shape().len().checked_sub(1)?];
        (*reduction == wanted && is_last && node.has_only_floats()).then_some((position, x))
    }

    /// The function that gave an operand, with its position and its argument.
    fn unary(&self, read: &Operand) -> Option<(Unary, usize, Operand)> {
        let function = self.source(read)?.1.unary()?;
        let Source { position, node, .. } = self.direct(read)?;
        Some((function, position, node.input(0)?))
    }
}

impl Node {
    /// The function of an element-wise node whose arguments and result are floats.
    fn unary(&self) -> Option<Unary> {
        let &Op::Unary(function) = self.op()? else { return None };
        self.has_only_floats().then_some(function)
    }

    /// As [`unary`](Self::unary), with the two arguments.
    fn binary(&self) -> Option<(Binary, [Operand; 2])> {
        let &Op::Binary(function) = self.op()? else { return None };
        if self.has_only_floats() { Some((function, [self.input(0)?, self.input(1)?])) } else { None }
    }

    /// The arguments of a commutative function, in both orders.
    fn arguments_of(&self, wanted: Binary) -> Option<[[Operand; 2]; 2]> {
        self.op().filter(|op| matches!(op, Op::Binary(function) if *function == wanted))?;
        self.binary().map(|(_, [a, b])| [[a, b], [b, a]])
    }

    /// The factor, if the node only multiplies or divides by a number.
    fn factor(&self) -> Option<f32> {
        self.unary()?.factor()
    }

    fn has_only_floats(&self) -> bool {
        self.operands().all(|operand| operand.place.dtype.is_float())
    }
}
