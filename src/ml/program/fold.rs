//! Constant folding: computes the nodes that depend only on constants, once.

#![forbid(unsafe_code)]

use super::memory::{Home, Memory};
use super::node::{Node, Operand};
use super::plan::Plan;
use super::text::Origins;
use super::warm;
use crate::ml::Op;
use crate::{Result, Stream};
use std::cell::OnceCell;
use std::collections::HashSet;

/// A result may be larger than its inputs by this many bytes. Beyond that, as for a weight that is decoded or
/// broadcast, keeping it would take memory that the caller saved on purpose.
const MAX_GROWTH: usize = 1 << 20;

/// The folded nodes, as a plan that runs once. Their results have memory from the start, but they are queued as late as
/// possible, so that their pipelines compile beside those of the program's steps, and not before them.
pub struct Folds<'a> {
    stream: &'a Stream,
    origins: &'a Origins,
    plan: Plan,
    /// The outcome of queueing the plan, once that has been tried.
    outcome: OnceCell<Result<()>>,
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
        let reads = nodes.iter().flat_map(|(node, _)| node.reads()).map(|read| read.place.memory);
        let kept: HashSet<_> = reads.filter(|&memory| memories[memory].is_folded).collect();
        for step in &steps {
            for memory in step.outputs.iter().map(|output| output.place.memory).filter(|memory| kept.contains(memory)) {
                let buffer = stream.zeros(memories[memory].bytes);
                memories[memory].home =
                    Home::Constant(buffer.map_err(|error| error.in_call(&origins.title(step.origin())))?);
            }
        }
        let shared = if steps.is_empty() { Vec::new() } else { memories.iter().map(Memory::share).collect() };
        Ok(Self { stream, origins, plan: Plan::new(stream, shared, steps, origins)?, outcome: OnceCell::new() })
    }

    /// The plan, unless it has been queued.
    pub fn pending(&self) -> Option<&Plan> {
        self.outcome.get().is_none().then_some(&self.plan)
    }

    /// Queues the nodes, whose pipelines should have been compiled. A later call only repeats the outcome.
    pub fn enqueue(&self) -> Result<()> {
        self.outcome.get_or_init(|| self.plan.enqueue(self.stream, self.origins, &[], &[])).clone()
    }

    /// Makes a memory ready for work that is queued from now on, by queueing the nodes early if they compute it.
    pub fn provide(&self, memory: usize) -> Result<()> {
        if !self.plan.memories.get(memory).is_some_and(|memory| memory.is_folded) {
            return Ok(());
        }
        // A pipeline that fails to compile here fails again below.
        _ = warm::prepare(self.stream, self.origins, self.pending(), &[]);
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
