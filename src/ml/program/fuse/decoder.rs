//! The fusions of a decoder's layer. While tokens come one at a time, the number of dependent steps decides its speed.

use super::{BIAS, EXPERT_WEIGHTS, EXPERTS, Flow, RESIDUAL, Source};
use crate::ml::program::node::{Kernel, Node, Operand, Projection, slot};
use crate::ml::program::refusal::Obstacle;
use crate::ml::{Activation, Binary, DType, Gating, Op};
use std::{ops::Range, sync::Arc};

/// Up to this many tokens, a projection is one GEMV with every step fused.
pub const FEW_TOKENS: usize = 8;

/// Converts a linear layer with at most a bias, an activation and experts to a [`Kernel::Projection`], or clones such a
/// kernel.
fn as_projection(node: &Node) -> Option<Node> {
    let options = match &*node.kernel {
        Kernel::Projection(_) => return Some(node.clone()),
        Kernel::Op(Op::Matmul(options)) => options,
        _ => return None,
    };
    let is_plain = options.transpose_b && options.scale == 1.0 && !options.strategy.tune;
    if !is_plain || !node.lacks(&[RESIDUAL, EXPERT_WEIGHTS]) {
        return None;
    }
    let (bias, experts) = (node.input(BIAS), node.input(EXPERTS));
    let (x, weight, out) = (node.input(0).filter(|x| x.place.dtype.is_float())?, node.input(1)?, node.outputs[0]);
    let (x, weight, out) =
        if experts.is_some() { (x, weight, out) } else { (x.as_rows()?, weight.with_rank(2)?, out.as_rows()?) };
    let settings = Projection {
        precision: options.strategy.precision,
        epsilon: 0.0,
        update_epsilon: 0.0,
        activation: options.activation,
        gating: None,
        rope: None,
    };
    Some(Node::new(Kernel::Projection(settings), [Some(x), Some(weight), bias, experts], out))
}

impl Node {
    fn settings(&mut self) -> Option<&mut Projection> {
        if let Kernel::Projection(settings) = Arc::make_mut(&mut self.kernel) { Some(settings) } else { None }
    }

    /// Whether it is a projection whose results another fusion may still change.
    fn has_plain_results(&self) -> bool {
        matches!(*self.kernel, Kernel::Projection(Projection { activation: Activation::Identity, .. }))
            && self.lacks(&[slot::GATE, slot::INDICES])
    }

    fn has_few_tokens(&self) -> bool {
        self.peek(slot::X).is_some_and(|x| x.place.layout.len() <= FEW_TOKENS * x.place.width())
    }

    /// Whether it has none of these inputs.
    fn lacks(&self, slots: &[usize]) -> bool {
        slots.iter().all(|&slot| self.peek(slot).is_none())
    }
}

impl Flow<'_> {
    /// The projection whose result an operand reads in row-major order, with its position.
    fn projection(&self, read: &Operand) -> Option<(usize, Node)> {
        let source = self.producer(read)?;
        let fused = as_projection(source.node).filter(Node::has_plain_results)?;
        read.is_reshape_of(fused.outputs[0]).then_some((source.position, fused))
    }

    /// The RMS norm with a weight and nothing else whose result an operand reads row by row. Gives its position, its
    /// epsilon, its input in the operand's shape, and its weight.
    fn weighted_norm(&self, read: &Operand) -> Option<(usize, f32, [Operand; 2])> {
        let Source { position, node, written } = self.producer(read)?;
        let &Op::RmsNorm { epsilon } = node.op().filter(|_| node.ends_before(2))? else { return None };
        let (shape, width) = (read.place.shape(), read.place.width());
        if written.place.width() != width || !written.is_reshape_of(*read) {
            return None;
        }
        Some((position, epsilon, [node.input(0)?.reshape(shape)?, node.input(1)?.reshape(&[width])?]))
    }
}

/// The gate and up projections of a gated MLP, if they have the same input.
pub fn gate(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let &Op::Gated(gating) = node.op().filter(|_| node.has_only_floats())? else { return None };
    let [gate, up] =
        [0, 1].map(|slot| flow.projection(&node.input(slot)?).filter(|(_, node)| node.lacks(&[slot::POSITIONS])));
    let ((gate_position, mut gate), (up_position, mut up)) = (gate?, up?);
    let shared = |slot| match (gate.input(slot), up.input(slot)) {
        (Some(a), Some(b)) => a.merge(b).map(Some),
        (a, b) => a.or(b).is_none().then_some(None),
    };
    let (x, experts, out) =
        (shared(slot::X)?, shared(slot::EXPERTS)?, node.outputs[0].reshape(up.outputs[0].place.shape())?);
    let is_twin = gate.input(slot::WEIGHT)?.place.shape() == up.input(slot::WEIGHT)?.place.shape();
    if !is_twin || gate_position == up_position || gate.settings()?.precision != up.settings()?.precision {
        return None;
    }
    up.settings()?.gating = Some(gating);
    let fused = (up.with_input(slot::X, x).with_input(slot::EXPERTS, experts))
        .with_input(slot::GATE, gate.input(slot::WEIGHT))
        .with_input(slot::GATE_BIAS, gate.input(slot::BIAS));
    flow.fuse(position, &[gate_position, up_position], fused.with_output(out))
}

/// A gated MLP whose gate and up projections are the two halves of one linear layer.
pub fn packed_gate(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let &Op::Gated(gating) = node.op().filter(|_| node.has_only_floats())? else { return None };
    let source = flow.producer(&node.input(0)?)?;
    let mut fused =
        as_projection(source.node).filter(|node| node.has_plain_results() && node.lacks(&[slot::POSITIONS]))?;
    let (sums, weight, bias) = (fused.outputs[0], fused.input(slot::WEIGHT)?, fused.input(slot::BIAS));
    let (width, last) = (sums.place.width(), sums.place.shape().len() - 1);
    // The weight and the bias that give an input.
    let [gate, up] = [0, 1].map(|slot| {
        let (read, halves) = (node.input(slot)?, [0..width / 2, width - width / 2..width]);
        let is_read = |half: &Range<usize>| sums.slice(last, half.clone()).is_some_and(|half| read.is_reshape_of(half));
        let half = halves.into_iter().find(is_read)?;
        let rows = |bias: Operand| bias.reshape(&[bias.place.layout.len() / width, width])?.slice(1, half.clone());
        let bias = bias.map_or(Some(None), |bias| rows(bias).map(Some))?;
        Some((weight.slice(weight.place.shape().len() - 2, half)?, bias))
    });
    let ((gate, gate_bias), (up, bias)) = (gate?, up?);
    let out = node.outputs[0].reshape(sums.slice(last, 0..width / 2)?.place.shape())?;
    fused.settings()?.gating = Some(gating);
    let fused = (fused.with_input(slot::WEIGHT, up).with_input(slot::BIAS, bias))
        .with_input(slot::GATE, gate)
        .with_input(slot::GATE_BIAS, gate_bias);
    flow.fuse(position, &[source.position], fused.with_output(out))
}

/// An RMS norm that a gate multiplies, as after a gated delta net.
pub fn gated_norm(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let &Op::Gated(Gating { activation, clamp: None }) = node.op()? else { return None };
    let (norm, epsilon, [x, weight]) = flow.weighted_norm(node.peek(1).filter(|_| node.has_only_floats())?)?;
    let fused = Node::new(Kernel::GatedNorm { epsilon, activation }, [Some(x)], node.outputs[0]);
    flow.fuse(position, &[norm], fused.with_input(slot::NORM, weight).with_input(slot::GATE, node.input(0)))
}

/// The L2 norms of the queries and the keys of a gated delta net. Every row of the state repeats them, which suits only
/// few tokens.
pub fn delta_net_norms(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let &Op::GatedDeltaNet { snapshots, delta_net } = node.op()? else { return None };
    let [query, key] = [0, 1].map(|slot| {
        let read = node.peek(slot).filter(|read| read.place.layout.dims()[1] <= FEW_TOKENS)?;
        let Source { position, node, written } = flow.producer(read)?;
        let &Op::L2Norm { epsilon, axis } = node.op()? else { return None };
        let is_of_rows = axis + 1 == written.place.shape().len() && written.place.width() == read.place.width();
        let x = node.input(0)?.reshape(read.place.shape()).filter(|_| is_of_rows && written.is_reshape_of(*read))?;
        Some((position, epsilon, x))
    });
    let ((query_norm, epsilon, query), (key_norm, key_epsilon, key)) = (query?, key?);
    if epsilon != key_epsilon || delta_net.norm_epsilon.is_some() {
        return None;
    }
    let op = Op::GatedDeltaNet { snapshots, delta_net: delta_net.l2_norm(epsilon) };
    flow.fuse(position, &[query_norm, key_norm], node.clone().with_op(op).with_input(0, query).with_input(1, key))
}

/// A node that computes RoPE, as [`Kernel::Heads`].
fn as_heads(node: &Node) -> Option<Node> {
    let rope = match *node.kernel {
        Kernel::Heads { .. } => return Some(node.clone()),
        Kernel::Op(Op::Rope(rope)) if rope.has_no_offset() => rope,
        _ => return None,
    };
    let (x, out) = (node.input(0)?.with_rank(3)?, node.outputs[0].with_rank(3)?);
    let heads = Node::new(Kernel::Heads { epsilon: 0.0, rope }, [Some(x)], out);
    let rows = [rope.position_rows(), x.place.shape()[0]];
    let positions = node.input(1)?.reshape(&rows[usize::from(rows[0] == 1)..])?;
    Some(heads.with_input(slot::POSITIONS, positions).with_input(slot::FACTORS, node.input(2)))
}

/// RoPE with the norm of each head before it, or else with the projection before it.
pub fn rope(flow: &mut Flow, position: usize) -> Option<()> {
    let heads = as_heads(flow.node(position).filter(|node| node.op().is_some())?)?;
    let (&Kernel::Heads { rope, .. }, read) = (&*heads.kernel, heads.input(slot::X)?) else { return None };
    if let Some((norm, epsilon, [x, weight])) = flow.weighted_norm(&read) {
        let fused = Node { kernel: Kernel::Heads { epsilon, rope }.into(), ..heads };
        return flow.fuse(position, &[norm], fused.with_input(slot::X, x).with_input(slot::NORM, weight));
    }
    let (producer, mut fused) =
        (read.place.shape()[0] <= FEW_TOKENS && rope.is_fusable()).then(|| flow.projection(&read))??;
    let (rows, &[tokens, _, size]) = (fused.outputs[0].place, read.place.shape()) else { return None };
    if !(fused.has_few_tokens()
        && fused.lacks(&[slot::EXPERTS, slot::POSITIONS])
        && rows.shape()[0] == tokens
        && size % 2 == 0)
    {
        return None;
    }
    fused.settings()?.rope = Some(rope);
    let fused =
        [slot::POSITIONS, slot::FACTORS].iter().fold(fused, |node, &slot| node.with_input(slot, heads.input(slot)));
    flow.fuse(position, &[producer], fused.with_output(heads.outputs[0].reshape(rows.shape())?))
}

/// The write to a cache, with the projection or the RoPE before it.
pub fn scatter(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position).filter(|node| matches!(node.op(), Some(Op::Scatter)))?;
    let (table, read, out) =
        (node.input(0)?.with_rank(2)?, node.input(1)?.with_rank(2)?, node.outputs[0].with_rank(2)?);
    let (&[tokens, _], &[capacity, _]) = (read.place.shape(), out.place.shape()) else { return None };
    let indices = node.input(2)?.reshape(&[tokens]).filter(|_| table.place == out.place)?;
    let source = flow.producer(&read)?;
    let (fused, shape) = match (tokens <= FEW_TOKENS).then(|| flow.projection(&read)).flatten() {
        Some((_, fused))
            if fused.has_few_tokens()
                && fused.lacks(&[slot::EXPERTS])
                && fused.outputs[0].place == read.place
                && indices.place.dtype != DType::I64 =>
        {
            (fused, out.place.shape().to_vec())
        }
        _ => {
            let fused = as_heads(source.node).filter(|node| node.lacks(&[slot::INDICES]))?;
            let (rotated, &[own_tokens, heads, size]) = (fused.outputs[0], fused.outputs[0].place.shape()) else {
                return None;
            };
            let is_whole = own_tokens == tokens && rotated.is_reshape_of(read);
            is_whole.then_some((fused, vec![capacity, heads, size]))?
        }
    };
    let Some(out) = out.reshape(&shape).filter(|out| out.place.dtype.is_float()) else {
        return flow.refuse(position, source.position, Obstacle::Layout);
    };
    let fused = fused.with_input(slot::INDICES, indices).with_input(slot::TABLE, table.at(out.place));
    flow.fuse(position, &[source.position], fused.with_output(out))
}

/// An RMS norm of a few tokens that only projections read. Each projection recomputes it, which costs less than a step
/// and a barrier.
pub fn norm(flow: &mut Flow, position: usize) -> Option<()> {
    let node =
        flow.node(position).filter(|node| matches!(node.op(), Some(Op::RmsNorm { .. })) && node.has_few_tokens())?;
    let (written, origins) = (node.outputs[0], node.origins.clone());
    let readers = flow.readers(&written).to_vec();
    let mut projections = Vec::new();
    for &reader in &readers {
        let node = flow.node(reader)?;
        let fused = as_projection(node).filter(|fused| fused.lacks(&[slot::NORM])).and_then(|mut fused| {
            let (norm, epsilon, [x, weight]) = flow.weighted_norm(&fused.input(slot::X)?)?;
            fused.settings()?.epsilon = epsilon;
            fused.origins.clone_from(&origins);
            let fused = fused.with_input(slot::X, x).with_input(slot::NORM, weight);
            (norm == position && fused.reads().all(|read| read.write != written.write)).then_some(fused)
        });
        let Some(fused) = fused else {
            let obstacle = Obstacle::ReadBy(node.origin());
            let projection =
                readers.iter().find(|&&other| other != reader && flow.node(other).and_then(as_projection).is_some());
            return flow.refuse(*projection?, position, obstacle);
        };
        if let Err(obstacle) =
            if flow.is_kept(&written) { Err(Obstacle::IsKept) } else { flow.check(reader, &[], &fused) }
        {
            return flow.refuse(reader, position, obstacle);
        }
        projections.push((reader, fused));
    }
    projections.into_iter().for_each(|(reader, fused)| flow.replace(reader, &[], fused));
    flow.remove_if_unused(position);
    None
}

/// A projection of `x + rms_norm(update)`, as in Gemma. It repeats both steps, and they still run for their other
/// readers, but beside it and not before it.
pub fn added_norm(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position).filter(|node| matches!(*node.kernel, Kernel::Projection(_)))?;
    let read = node.input(slot::X).filter(|_| node.has_few_tokens() && node.lacks(&[slot::UPDATE]))?;
    let sum = flow.producer(&read)?;
    let (norm, mut fused) = sum.node.arguments_of(Binary::Add)?.into_iter().find_map(|addends| {
        let [x, normed] = addends.map(|addend| addend.reindex(&sum.written, &read));
        let (norm, epsilon, [update, weight]) = flow.weighted_norm(&normed?)?;
        let mut fused = node.clone().with_input(slot::X, x?);
        fused.settings()?.update_epsilon = epsilon;
        Some((norm, fused.with_input(slot::UPDATE, update).with_input(slot::UPDATE_NORM, weight)))
    })?;
    fused.origins = [&sum.node.origins[..], &flow.node(norm)?.origins].concat();
    let sum = sum.position;
    if let Err(obstacle) = flow.check(position, &[], &fused) {
        return flow.refuse(position, sum, obstacle);
    }
    flow.replace(position, &[], fused);
    [sum, norm].into_iter().for_each(|position| flow.remove_if_unused(position));
    Some(())
}
