//! Constant folding: computes the nodes that depend only on constants, once.

#![forbid(unsafe_code)]

use super::memory::{Home, Memory};
use super::node::{Node, Operand};
use super::plan::Plan;
use super::text::Origins;
use super::warm;
use crate::ml::Op;
use crate::{Result, Stream};
use std::cell::Cell;

/// A result may be larger than its inputs by this many bytes. Beyond that, as for a weight that is decoded or
/// broadcast, keeping it would take memory that the caller saved on purpose.
const MAX_GROWTH: usize = 1 << 20;

/// The folded nodes, as a plan that runs once. Their results have memory from the start, but they are queued as late as
/// possible, so that their pipelines compile beside those of the program's steps, and not before them.
pub struct Folds<'a> {
    stream: &'a Stream,
    origins: &'a Origins,
    plan: Plan,
    is_queued: Cell<bool>,
}

impl<'a> Folds<'a> {
    /// Takes the foldable nodes out of `nodes`, and makes constants of the results that the other nodes read.
    pub fn extract(
        stream: &'a Stream,
        origins: &'a Origins,
        memories: &mut [Memory],
        nodes: &mut Vec<(Node, bool)>,
    ) -> Result<Self> {
        let folded = nodes.extract_if(.., |(node, _)| {
            let is_folded = is_foldable(node, memories);
            if is_folded {
                node.outputs.iter().for_each(|output| memories[output.place.memory].is_folded = true);
            }
            is_folded
        });
        let steps: Vec<_> = folded.map(|(node, _)| node).collect();
        let mut shared = Vec::new();
        if !steps.is_empty() {
            for read in nodes.iter().flat_map(|(node, _)| node.reads()) {
                let memory = &mut memories[read.place.memory];
                if memory.is_folded && !memory.is_constant() {
                    memory.home = Home::Constant(stream.zeros(memory.bytes)?);
                }
            }
            shared.extend(memories.iter().map(Memory::share));
        }
        Ok(Self { stream, origins, plan: Plan::new(stream, shared, steps, origins)?, is_queued: false.into() })
    }

    /// The plan, unless it has been queued.
    pub fn pending(&self) -> Option<&Plan> {
        (!self.is_queued.get()).then_some(&self.plan)
    }

    /// Queues the nodes, unless that has been done. It must come before any other work that reads their results.
    pub fn enqueue(&self) -> Result<()> {
        self.pending().map_or(Ok(()), |plan| plan.enqueue(self.stream, self.origins, &[], &[]))?;
        self.is_queued.set(true);
        Ok(())
    }

    /// As [`enqueue`](Self::enqueue), for when the pipelines may not have been compiled yet.
    pub fn enqueue_early(&self) -> Result<()> {
        warm::prepare(self.stream, self.origins, self.pending(), &[])?;
        self.enqueue()
    }
}

fn is_foldable(node: &Node, memories: &[Memory]) -> bool {
    let mut results = node.outputs.iter().map(|output| &memories[output.place.memory]);
    let bytes = |operands: &mut dyn Iterator<Item = &Operand>| {
        operands.fold(0usize, |sum, operand| sum.saturating_add(operand.place.bytes().len()))
    };
    node.reads().map(|read| &memories[read.place.memory]).all(|memory| memory.is_constant() || memory.is_folded)
        && results.all(|memory| matches!(memory.home, Home::Temporary) && !memory.is_reused())
        && !matches!(node.op(), Some(Op::Custom(_)))
        && bytes(&mut node.outputs.iter()) <= bytes(&mut node.reads()).saturating_add(MAX_GROWTH)
}
