//! Finds the tensors that nothing reads after a graph has run. A program may fuse those away.

#![forbid(unsafe_code)]

use crate::ffi::flag;
use crate::node::{Graph, Node};

/// The tensors that a graph computes, and of which no view is an output, the end of a graph, or a source in another
/// split.
pub struct Scratch<'a> {
    graph: Graph<'a>,
    /// Indexed by [`Graph::slot`].
    is_scratch: Vec<bool>,
}

impl<'a> Scratch<'a> {
    pub fn of(graph: Graph<'a>) -> Self {
        let mut local_uses = vec![0u32; graph.slot_count()];
        for slot in graph.nodes().flat_map(Node::sources).filter_map(|source| graph.slot(source)) {
            local_uses[slot] += 1;
        }
        let is_read_only_here = |node: Node| {
            // A cast has itself for a source, and ggml counts that as a use.
            let by_itself = node.sources().filter(|&source| source == node).count() as u32;
            !node.has(flag::OUTPUT)
                && graph.uses(node).is_some_and(|(slot, uses)| uses > by_itself && uses == local_uses[slot])
        };
        // A scheduler with a callback runs a part of a graph, which has no id. The callback may then read the last
        // node's sources, as `llama-imatrix` does.
        let inspected = graph.nodes().last().filter(|_| graph.uid().is_none()).into_iter().flat_map(Node::sources);

        let mut is_scratch = vec![false; graph.slot_count()];
        let owners = graph.nodes().filter(|&node| node.root().0 == node && !node.is_view());
        owners.filter_map(|node| graph.slot(node)).for_each(|slot| is_scratch[slot] = true);
        let needed = graph.nodes().filter(|&node| !is_read_only_here(node)).chain(inspected);
        needed.filter_map(|node| graph.slot(node.root().0)).for_each(|slot| is_scratch[slot] = false);
        Self { graph, is_scratch }
    }

    /// Whether a tensor's memory is scratch. The tensor may be a view.
    pub fn holds(&self, node: Node) -> bool {
        self.graph.slot(node.root().0).is_some_and(|slot| self.is_scratch[slot])
    }
}
