//! Finding the runs of nodes that lapilli has a fused operation for. This goes by the flow of values alone.

#![forbid(unsafe_code)]

use crate::ffi::{flag, kind};
use crate::names::op::{self, Op};
use crate::node::{Graph, Node};
use crate::step::{Fusion, Linear, Normalized, Step};
use std::collections::HashMap;

/// Up to this many tokens, a fused projection reads its weights only once.
const FEW_TOKENS: usize = 8;

pub struct Patterns<'g> {
    graph: Graph<'g>,
    /// For each node's id, the nodes here that it is a source of.
    users: HashMap<usize, Vec<Node<'g>>>,
}

/// Nodes that each use only the one before, of those whose values may go unwritten.
#[derive(Clone)]
struct Chain<'g> {
    absorbed: Vec<Node<'g>>,
    last: Node<'g>,
}

impl<'g> Chain<'g> {
    fn new(last: Node<'g>) -> Self {
        Self { absorbed: Vec::new(), last }
    }

    fn then(&self, last: Node<'g>) -> Self {
        Self { absorbed: [&self.absorbed[..], &[self.last]].concat(), last }
    }

    fn step(&self, fusion: Fusion<'g>) -> Step<'g> {
        Step { fusion, absorbed: self.absorbed.clone(), out: self.last }
    }
}

impl<'g> Patterns<'g> {
    pub fn new(graph: Graph<'g>) -> Self {
        let mut users = HashMap::<_, Vec<_>>::new();
        for node in graph.nodes() {
            node.sources().for_each(|source| users.entry(source.id()).or_default().push(node));
        }
        Self { graph, users }
    }

    /// A node's users, if they are all that needs its value: none is in another part of the graph, and nor is it an
    /// output, or written over a tensor that others may see.
    pub fn private_users(&self, node: Node) -> Option<&[Node<'g>]> {
        let users = self.users.get(&node.id())?;
        let is_own = node.root().0 == node || node.is_view();
        (is_own && !node.has(flag::OUTPUT) && self.graph.uses(node) == Some(users.len())).then_some(users)
    }

    /// The steps that could start at a node, the longest first.
    pub fn steps_from(&self, node: Node<'g>) -> Vec<Step<'g>> {
        match node.op() {
            Some(op::NORM | op::RMS_NORM) => self.norms(node),
            Some(op::MUL_MAT) => [self.projections(node, None), self.products(node)].concat(),
            _ => Vec::new(),
        }
    }

    fn norms(&self, norm: Node<'g>) -> Vec<Step<'g>> {
        let Some((scaled, weight)) = self.with_row(&Chain::new(norm), op::MUL) else { return Vec::new() };
        let step = |chain: &Chain<'g>, bias| chain.step(Fusion::Norm(Normalized { norm, weight: Some(weight), bias }));
        let shifted = self.with_row(&scaled, op::ADD).map(|(shifted, bias)| step(&shifted, Some(bias)));
        shifted.into_iter().chain([step(&scaled, None)]).collect()
    }

    fn products(&self, product: Node<'g>) -> Vec<Step<'g>> {
        let (biased, plain) = (self.linear(product), (Chain::new(product), Linear { product, bias: None }));
        let with_residual = |(chain, linear): &(Chain<'g>, Linear<'g>)| {
            let (sum, residual) = self.with_operand(chain, op::ADD)?;
            Some(sum.step(Fusion::Product { linear: *linear, residual: Some(residual) }))
        };
        // A row of one token may have been taken for a bias, and be a residual that the sum is written over.
        let alone = biased.1.bias.map(|_| biased.0.step(Fusion::Product { linear: biased.1, residual: None }));
        [with_residual(&biased), alone, with_residual(&plain)].into_iter().flatten().collect()
    }

    /// The steps of a few tokens that start at a product, the longest first. With an `input`, there is at least one.
    pub fn projections(&self, product: Node<'g>, input: Option<Normalized<'g>>) -> Vec<Step<'g>> {
        let [1, 1, tokens @ ..=FEW_TOKENS, outputs] = product.shape() else { return Vec::new() };
        let (chain, linear) = self.linear(product);
        let step = |chain: &Chain<'g>, rope, scatters| chain.step(Fusion::Projection { input, linear, rope, scatters });

        let turned = self.user_past_reshapes(&chain, op::ROPE).filter(|turned| turned.last.shape()[..2] == [1, tokens]);
        let rope = turned.as_ref().map(|turned| turned.last);
        let stored = self.user_past_reshapes(turned.as_ref().unwrap_or(&chain), op::SET_ROWS);
        let steps = [
            self.gated(&chain, linear, input),
            stored.filter(|stored| stored.last.shape()[3] == outputs).map(|stored| step(&stored, rope, true)),
            turned.map(|turned| step(&turned, rope, false)),
            input.map(|_| step(&chain, None, false)),
        ];
        steps.into_iter().flatten().collect()
    }

    /// `chain` is the gate's or the other's.
    fn gated(&self, chain: &Chain<'g>, linear: Linear<'g>, input: Option<Normalized<'g>>) -> Option<Step<'g>> {
        let (mut both, other) = self.with_operand(chain, op::GLU)?;
        let product = if other.op() == Some(op::ADD) { other.source(0)? } else { other };
        let (other_chain, other_linear) = self.linear(product);
        let is_twin = product.op() == Some(op::MUL_MAT) && product.source(1) == linear.product.source(1);
        if !is_twin || other_chain.last != other || self.sole_user(other).is_none() {
            return None;
        }
        both.absorbed.extend(other_chain.then(both.last).absorbed);
        let (gate, up) =
            if both.last.source(0) == Some(other) { (other_linear, linear) } else { (linear, other_linear) };
        Some(both.step(Fusion::Gated { input, gate, up }))
    }

    fn linear(&self, product: Node<'g>) -> (Chain<'g>, Linear<'g>) {
        let plain = Chain::new(product);
        let (chain, bias) = self.with_row(&plain, op::ADD).map_or((plain, None), |(chain, bias)| (chain, Some(bias)));
        (chain, Linear { product, bias })
    }

    /// Fused values stay in `f32`, so one that ggml would round is not fused.
    fn sole_user(&self, node: Node) -> Option<Node<'g>> {
        if let (&[user], kind::F32) = (self.private_users(node)?, node.kind()) { Some(user) } else { None }
    }

    /// The chain with the operation of two sources that comes next, and the other source. The shape stays as it was.
    fn with_operand(&self, chain: &Chain<'g>, op: Op) -> Option<(Chain<'g>, Node<'g>)> {
        let user =
            self.sole_user(chain.last).filter(|user| user.op() == Some(op) && user.shape() == chain.last.shape())?;
        Some((chain.then(user), user.sources().find(|&source| source != chain.last)?))
    }

    fn with_row(&self, chain: &Chain<'g>, op: Op) -> Option<(Chain<'g>, Node<'g>)> {
        self.with_operand(chain, op).filter(|(_, row)| row.shape() == [1, 1, 1, chain.last.shape()[3]])
    }

    /// The chain with the operation that has it for its first source, after any views that only change its shape.
    fn user_past_reshapes(&self, chain: &Chain<'g>, op: Op) -> Option<Chain<'g>> {
        let user = self.sole_user(chain.last).filter(|user| user.source(0) == Some(chain.last))?;
        let is_reshape = user.is_view() && user.is_contiguous() && chain.last.is_contiguous();
        if is_reshape && user.root() == chain.last.root() && user.size() == chain.last.size() {
            self.user_past_reshapes(&chain.then(user), op)
        } else {
            (user.op() == Some(op)).then(|| chain.then(user))
        }
    }
}
