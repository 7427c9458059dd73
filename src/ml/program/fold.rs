//! Computes the nodes that depend only on constants, once.

#![forbid(unsafe_code)]

use super::memory::{Home, Memory};
use super::node::{Node, Operand};
use super::plan::{Run, Tables};
use super::text::Origins;
use crate::ml::Op;
use crate::{Result, Stream};

/// A result may be larger than its inputs by this many bytes. Beyond that, as for a weight that is decoded or
/// broadcast, keeping it would take memory that the caller saved on purpose.
const MAX_GROWTH: usize = 1 << 20;

/// Removes the nodes that it computes, and makes their results constants.
pub fn constants(
    stream: &Stream,
    memories: &mut [Memory],
    nodes: &mut Vec<(Node, bool)>,
    origins: &Origins,
) -> Result<()> {
    let mut outcome = Ok(());
    nodes.retain(|(node, _)| {
        let is_foldable = outcome.is_ok() && is_foldable(node, memories);
        if is_foldable {
            outcome = fold(stream, node, memories, origins);
        }
        !is_foldable
    });
    outcome
}

fn is_foldable(node: &Node, memories: &[Memory]) -> bool {
    let mut results = node.outputs.iter().map(|output| &memories[output.place.memory]);
    let bytes = |operands: &mut dyn Iterator<Item = &Operand>| {
        operands.fold(0usize, |sum, operand| sum.saturating_add(operand.place.bytes().len()))
    };
    node.reads().all(|read| memories[read.place.memory].is_constant())
        && results.all(|memory| matches!(memory.home, Home::Temporary) && !memory.is_reused())
        && !matches!(node.op(), Some(Op::Custom(_)))
        && bytes(&mut node.outputs.iter()) <= bytes(&mut node.reads()).saturating_add(MAX_GROWTH)
}

fn fold(stream: &Stream, node: &Node, memories: &mut [Memory], origins: &Origins) -> Result<()> {
    node.reads().try_for_each(|read| memories[read.place.memory].upload_scalar(stream))?;
    let tables = Tables::new();
    let mut run = Run::new(stream, memories, &tables, origins, &[], &[]);
    run.step(node)?;
    for (memory, buffer) in run.into_temporaries() {
        memories[memory].home = Home::Constant(buffer);
        memories[memory].is_folded = true;
    }
    Ok(())
}
