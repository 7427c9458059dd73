//! Recognizes norms, softmax, gates and attention that arrive as their primitive steps.

use super::{Flow, Source};
use crate::ml::program::node::{Kernel, Node, Operand};
use crate::ml::{Attention, Binary, DType, Op, Precision, Reduction, Unary};

impl Flow<'_> {
    /// The position and the argument of the node that gave an operand by this function.
    fn argument_of(&self, read: &Operand, wanted: Unary) -> Option<(usize, Operand)> {
        self.unary(read).filter(|&(function, ..)| function == wanted).map(|(_, position, x)| (position, x))
    }

    /// `x`, if an operand is `x` less a statistic of each row of `x`. The two positions go into `members`.
    fn centered(&self, read: &Operand, reduction: Reduction, members: &mut Vec<usize>) -> Option<Operand> {
        let Source { position, node, written } = self.direct(read)?;
        let (Binary::Sub, [x, center]) = node.binary()? else { return None };
        let (reducer, reduced) = self.rows_reduced_to(&center, reduction)?;
        members.extend([position, reducer]);
        x.merge(reduced).filter(|_| written.place == read.place)
    }
}

/// `x / √(mean(x²) + epsilon)`, with a division, a reciprocal or a reciprocal root.
pub fn rms_norm(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let (function, [a, b]) = node.binary()?;
    let recognize = |x: Operand, scale: Operand| {
        let (first, mut members) = (flow.unary(&scale)?, Vec::new());
        let (root, variance) = match (function, first) {
            (Binary::Div, (Unary::Sqrt, root, variance)) | (Binary::Mul, (Unary::Rsqrt, root, variance)) => {
                (root, variance)
            }
            (Binary::Mul, (Unary::Reciprocal, reciprocal, root)) => {
                members.push(reciprocal);
                flow.argument_of(&root, Unary::Sqrt)?
            }
            _ => return None,
        };
        let (Unary::Scale { factor: 1.0, bias: epsilon }, shift, mean) = flow.unary(&variance)? else { return None };
        let (reducer, squares) = flow.rows_reduced_to(&mean, Reduction::Mean)?;
        let Source { position: square, node, written } = flow.direct(&squares)?;
        let squared = match (node.unary(), node.binary()) {
            (Some(Unary::Square), _) => node.input(0)?,
            (_, Some((Binary::Mul, [a, b]))) => a.merge(b)?,
            _ => return None,
        };
        members.extend([root, shift, reducer, square]);
        Some((x.merge(squared).filter(|_| written.place == squares.place)?, epsilon, members))
    };
    let (x, epsilon, members) = recognize(a, b).or_else(|| recognize(b, a).filter(|_| function == Binary::Mul))?;
    let fused = Node::new(Kernel::Op(Op::RmsNorm { epsilon }), [Some(x)], node.outputs[0]);
    flow.fuse(position, &members, fused)
}

/// The RMS norm of `x − mean(x)`.
pub fn layer_norm(flow: &mut Flow, position: usize) -> Option<()> {
    let (node, mut members) = (flow.node(position)?, Vec::new());
    let &Op::RmsNorm { epsilon } = node.op().filter(|_| node.ends_before(3))? else { return None };
    let x = flow.centered(&node.input(0)?, Reduction::Mean, &mut members)?;
    let fused = node.clone().with_op(Op::LayerNorm { epsilon }).with_input(0, x);
    flow.fuse(position, &members, fused)
}

/// `e / sum(e)`, where `e = exp(x − max(x))`.
pub fn softmax(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let (Binary::Div, [powers, total]) = node.binary()? else { return None };
    let (reducer, summed) = flow.rows_reduced_to(&total, Reduction::Sum)?;
    let (exponential, centered) = flow.argument_of(&powers.merge(summed)?, Unary::Exp)?;
    let mut members = vec![reducer, exponential];
    let x = flow.centered(&centered, Reduction::Max, &mut members)?;
    let fused = Node::new(Kernel::Op(Op::Softmax { scale: 1.0 }), [Some(x)], node.outputs[0]);
    flow.fuse(position, &members, fused)
}

/// `activation(gate) · up`, where both come from matmuls. The gate's epilogue must not take the activation first.
pub fn gate(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let (activator, fused) = node.arguments_of(Binary::Mul)?.into_iter().find_map(|[activated, up]| {
        let (Unary::Activation(activation), activator, gate) = flow.unary(&activated)? else { return None };
        let fused = Node::new(Kernel::Op(Op::Gated(activation.into())), [Some(gate), Some(up)], node.outputs[0]);
        (gate.place.shape() == up.place.shape()).then_some((activator, fused))
    })?;
    flow.fuse(position, &[activator], fused)
}

/// `softmax(scale · query × keysᵀ + mask) × values`. The softmax has taken the scale and the mask by now.
pub fn attention(flow: &mut Flow, position: usize) -> Option<()> {
    let same = |read: &Operand| flow.producer(read).filter(|source| source.written.place == read.place);
    // A matmul's scale, its first operand, and its second with K along this axis from the end.
    let operands = |node: &Node, k_is_last: bool| {
        let Op::Matmul(options) = node.op().filter(|_| node.ends_before(2))? else { return None };
        let (a, b) = (node.input(0)?, node.input(1)?);
        let last = b.place.shape().len() - 1;
        let b = b.at(b
            .place
            .with_layout(b.place.layout.transpose(last - usize::from(options.transpose_b != k_is_last), last))
            .ok()?);
        // Attention may round the query and the weights to the type of a 16-bit cache.
        let may_round = options.strategy.precision != Precision::Exact || b.place.dtype == DType::F32;
        (!options.has_activation() && may_round && b.place.dtype.is_float()).then_some((options.scale, a, b))
    };
    let node = flow.node(position).filter(|node| matches!(flow.source_op(node, 0), Some(Op::Softmax { .. })))?;
    let softmax = same(&node.input(0)?)?;
    let (&Op::Softmax { scale }, (1.0, _, values)) = (softmax.node.op()?, operands(node, false)?) else { return None };
    let scores = same(&softmax.node.input(0)?)?;
    let (factor, query, keys) = operands(scores.node, true)?;
    let op = Op::Attention(Attention::new().scale(scale * factor));
    let fused =
        Node::new(Kernel::Op(op), [Some(query), Some(keys), Some(values), softmax.node.input(1)], node.outputs[0]);
    flow.fuse(position, &[softmax.position, scores.position], fused)
}
