//! Folds an element-wise node into the operation that feeds it.

use super::{BIAS, EXPERT_WEIGHTS, EXPERTS, Flow, RESIDUAL, Source};
use crate::ml::ids::ResidualUse;
use crate::ml::program::node::{Node, Operand};
use crate::ml::program::refusal::Obstacle;
use crate::ml::{Activation, Binary, Conv, DType, Matmul, Op, Precision, Reduction, Unary};

/// The slots of a norm's inputs.
const NORM_WEIGHT: usize = 1;
const NORM_BIAS: usize = 2;

/// What an element-wise node does to a result.
#[derive(Clone, Copy)]
enum Change {
    Unary(Unary),
    /// The operand has the shape of the result.
    Add(Operand),
    Mul(Operand),
}

/// Tries to fold the node at a position into the producer of either argument.
///
/// `forms` gives the ways in which a producer can make the change itself, the best first, or `None` if it is not that
/// rule's kind of node. Their output is set here.
fn fold<const N: usize>(
    flow: &mut Flow,
    position: usize,
    is_wanted: fn(&Op) -> bool,
    forms: impl Fn(&Node, Change) -> [Option<Node>; N],
) -> Option<()> {
    (0..2).find_map(|slot| {
        let node = flow.node(position).filter(|node| matches!(node.op(), Some(Op::Unary(_) | Op::Binary(_))))?;
        flow.source_op(node, slot).filter(|op| is_wanted(op))?;
        let (function, read) = (node.unary().ok_or(node.binary()), node.input(slot)?);
        let Source { position: producer, node: source, written } = flow.producer(&read)?;
        let aligned = |operand: Operand| operand.reindex(&read, &written);
        let change = match function {
            Ok(function) => Some(Change::Unary(function)),
            Err(Some((Binary::Add, arguments))) => aligned(arguments[1 - slot]).map(Change::Add),
            Err(Some((Binary::Mul, arguments))) => aligned(arguments[1 - slot]).map(Change::Mul),
            Err(_) => return None,
        };
        let Some((change, output)) = change.zip(aligned(node.outputs[0])) else {
            return flow.refuse(position, producer, Obstacle::Layout);
        };
        let mut forms = forms(source, change).into_iter().flatten();
        forms.find_map(|fused| flow.fuse(position, &[producer], fused.with_output(output)))
    })
}

/// `activation(scale · sum + bias) + residual`, with the residual on either side of the activation.
pub fn matmul(flow: &mut Flow, position: usize) -> Option<()> {
    fold(
        flow,
        position,
        |op| matches!(op, Op::Matmul(_)),
        |node, change| {
            let Some(&Op::Matmul(options)) = node.op() else { return [None, None] };
            let has = |slot| node.peek(slot).is_some();
            let with = |options| node.clone().with_op(Op::Matmul(options));
            // The sum over experts comes between the activation and the residual.
            let takes_activation = !options.has_activation() && !has(EXPERT_WEIGHTS);
            let takes_bias = takes_activation && !has(BIAS) && !has(RESIDUAL);
            match change {
                Change::Unary(Unary::Activation(activation)) if takes_activation => [
                    Some(with(Matmul {
                        activation,
                        residual_use: if has(RESIDUAL) {
                            ResidualUse::AddBeforeActivation
                        } else {
                            options.residual_use
                        },
                        ..options
                    })),
                    None,
                ],
                Change::Unary(function) if takes_bias => {
                    let scale = function.factor().map(|factor| options.scale * factor);
                    [scale.filter(|scale| scale.is_normal()).map(|scale| with(Matmul { scale, ..options })), None]
                }
                Change::Add(addend) => {
                    let bias = addend.place.repeated_row().filter(|_| takes_bias && !has(EXPERTS));
                    let residual = (!has(RESIDUAL)).then(|| node.clone().with_input(RESIDUAL, addend));
                    [bias.map(|bias| node.clone().with_input(BIAS, addend.at(bias))), residual]
                }
                _ => [None, None],
            }
        },
    )
}

/// Turns `(a + b) + c` into `a + (b + c)` where `a` and `b` come from matmuls, so that each can take one addition as
/// its residual. A layer with routed and shared experts ends so, and so does one whose attention and MLP are parallel.
pub fn reassociate(flow: &mut Flow, position: usize) -> Option<()> {
    let inner = flow.node(position)?;
    let is_matmul = |addend: &Operand| {
        flow.source(addend).is_some_and(|(_, node, _)| {
            let may_round =
                matches!(node.op(), Some(Op::Matmul(options)) if options.strategy.precision != Precision::Exact);
            may_round && node.peek(RESIDUAL).is_none()
        })
    };
    let ([[a, b], _], sum) = (inner.arguments_of(Binary::Add)?, inner.outputs[0]);
    if !is_matmul(&a) || !is_matmul(&b) {
        return None;
    }
    let &[later] = flow.readers(&sum) else { return None };
    let outer = flow.node(later)?;
    let [read, c] = outer.arguments_of(Binary::Add)?.into_iter().find(|[read, _]| read.merge(sum).is_some())?;
    // Routed experts take their residual last, in a step of its own, and so need not wait for the other matmul.
    let is_routed = |addend| flow.source(addend).is_some_and(|(_, node, _)| node.peek(EXPERT_WEIGHTS).is_some());
    let (a, b) = if is_routed(&b) { (b, a) } else { (a, b) };
    let is_ready = flow.is_unchanged_since(&c, position);
    let is_f32 = inner.operands().chain([&c]).all(|operand| operand.place.dtype == DType::F32);
    if !is_ready || !is_f32 || flow.is_kept(&sum) {
        return None;
    }
    let inner = inner.clone().with_input(0, b).with_input(1, Operand { position, ..c });
    let outer = outer.clone().with_input(0, a).with_input(1, read);
    if a.place.overlaps(&sum.place) || flow.check(position, &[], &inner).and(flow.check(later, &[], &outer)).is_err() {
        return None;
    }
    flow.replace(position, &[], inner);
    flow.replace(later, &[], outer);
    // The rules that follow this one take the new sum. Trying this one again could undo it.
    None
}

/// A bias for each filter and an activation. [`Op::Conv`] also takes a residual, on either side of the activation.
pub fn convolution(flow: &mut Flow, position: usize) -> Option<()> {
    let is_wanted = |op: &Op| matches!(op, Op::Conv(_) | Op::ShortConv(Activation::Identity));
    fold(flow, position, is_wanted, |node, change| {
        let options = if let Some(&Op::Conv(options)) = node.op() { Some(options) } else { None };
        let takes_activation = options.is_none_or(|options| options.activation == Activation::Identity);
        let has_residual = node.input(RESIDUAL).is_some();
        match change {
            Change::Unary(function) => {
                let op = activation_of(function).filter(|_| takes_activation).map(|activation| match options {
                    Some(options) if has_residual => {
                        Op::Conv(Conv { activation, residual_use: ResidualUse::AddBeforeActivation, ..options })
                    }
                    Some(options) => Op::Conv(options.activation(activation)),
                    None => Op::ShortConv(activation),
                });
                [op.map(|op| node.clone().with_op(op)), None]
            }
            Change::Add(addend) => {
                let channels = if options.is_some() { 1 } else { 2 };
                let bias = addend.place.along(channels).filter(|_| takes_activation && node.ends_before(BIAS));
                // A residual that is broadcast would first be copied to the output's size.
                let residual = options.filter(|_| !has_residual && addend.place.is_dense()).map(|options| {
                    let op = Op::Conv(Conv { residual_use: ResidualUse::AddAfterActivation, ..options });
                    node.clone().with_op(op).with_input(RESIDUAL, addend)
                });
                [bias.map(|bias| node.clone().with_input(BIAS, addend.at(bias))), residual]
            }
            Change::Mul(_) => [None, None],
        }
    })
}

fn activation_of(function: Unary) -> Option<Activation> {
    match function {
        Unary::Activation(activation) => Some(activation),
        Unary::Clamp { min: 0.0, max: 6.0 } => Some(Activation::Relu6),
        Unary::HardSwish => Some(Activation::HardSwish),
        _ => None,
    }
}

fn is_norm(op: &Op) -> bool {
    matches!(op, Op::RmsNorm { .. } | Op::LayerNorm { .. })
}

fn with_row(node: &Node, slot: usize, operand: Operand) -> Option<Node> {
    Some(node.clone().with_input(slot, operand.at(operand.place.repeated_row()?)))
}

pub fn norm_weight(flow: &mut Flow, position: usize) -> Option<()> {
    fold(flow, position, is_norm, |node, change| match change {
        Change::Mul(weight) if node.input(NORM_WEIGHT).or(node.input(NORM_BIAS)).is_none() => {
            [with_row(node, NORM_WEIGHT, weight)]
        }
        _ => [None],
    })
}

pub fn norm_bias(flow: &mut Flow, position: usize) -> Option<()> {
    fold(flow, position, is_norm, |node, change| match change {
        Change::Add(bias) if node.input(NORM_BIAS).is_none() => [with_row(node, NORM_BIAS, bias)],
        _ => [None],
    })
}

/// Turns the square root of a sum of squares into an L2 reduction.
pub fn reduction(flow: &mut Flow, position: usize) -> Option<()> {
    let is_wanted = |op: &Op| matches!(op, Op::Reduce { reduction: Reduction::SumOfSquares, .. });
    fold(flow, position, is_wanted, |node, change| match (node.op(), change) {
        (Some(Op::Reduce { axes, .. }), Change::Unary(Unary::Sqrt)) => {
            [Some(node.clone().with_op(Op::Reduce { reduction: Reduction::L2, axes: axes.clone() }))]
        }
        _ => [None],
    })
}

/// Removes a copy, by making the copied value's producer write to the copy's destination, in the copy's type.
pub fn copy(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let &Op::Cast(dtype) = node.op()? else { return None };
    let read = node.input(0)?;
    let (producer, source, written) = flow.source(&read)?;
    let is_exact = dtype == written.place.dtype;
    // A cast must round as it was asked to. An operation that updates its first input would have to copy all of that.
    let is_rounding =
        dtype.is_float() && written.place.dtype == DType::F32 && !matches!(source.op(), Some(Op::Cast(_)));
    // A row that is only moved may as well be converted on its way, unless it already is.
    let is_moved = matches!(source.op(), Some(Op::Gather | Op::GatherSlices { .. }))
        && source.input(0)?.place.dtype == written.place.dtype;
    let is_exact = is_exact || is_moved && dtype.is_float();
    if source.updates_input() || !(is_exact || is_rounding) {
        return None;
    }
    // The copy kernel transposes through shared memory, and other kernels would scatter their stores.
    let output = node.outputs[0].reindex(&read, &written).filter(|output| output.place.layout.has_dense_rows());
    let Some(output) = output else { return flow.refuse(position, producer, Obstacle::Layout) };
    let mut fused = source.clone();
    *fused.outputs.iter_mut().find(|own| own.write == written.write)? = output;
    flow.fuse(position, &[producer], fused)
}
