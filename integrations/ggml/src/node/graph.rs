//! A safe reader of ggml's graphs.

use super::Node;
use crate::ffi;
use std::{ops::Range, slice};

/// One of ggml's graphs, or a range of its nodes.
#[derive(Clone, Copy)]
pub struct Graph<'a> {
    whole: &'a ffi::Graph,
    nodes: &'a [*mut ffi::Tensor],
}

impl<'a> Graph<'a> {
    /// # Safety
    /// The graph and its tensors are valid, and do not change during `'a`.
    pub unsafe fn new(graph: *const ffi::Graph) -> Self {
        // SAFETY: by the caller's promise.
        let whole = unsafe { &*graph };
        let count = whole.n_nodes as usize;
        // SAFETY: the graph has that many nodes.
        Self { whole, nodes: if count == 0 { &[] } else { unsafe { slice::from_raw_parts(whole.nodes, count) } } }
    }

    /// The number of positions, which includes those of nodes that are not to be computed.
    pub fn len(self) -> usize {
        self.nodes.len()
    }

    pub fn part(self, positions: Range<usize>) -> Self {
        Self { nodes: &self.nodes[positions], ..self }
    }

    /// ggml's number for the graph, which changes whenever the graph is built again. A [`part`](Self::part) has none.
    pub fn uid(self) -> Option<u64> {
        Some(self.whole.uid).filter(|&uid| uid != 0 && self.len() == self.whole.n_nodes as usize)
    }

    /// The nodes to compute, in order. Views are among them.
    pub fn nodes(self) -> impl Iterator<Item = Node<'a>> {
        self.numbered_nodes().map(|(_, node)| node)
    }

    /// As [`nodes`](Self::nodes), with each node's position.
    pub fn numbered_nodes(self) -> impl Iterator<Item = (usize, Node<'a>)> {
        // SAFETY: the promise of `new` covers the nodes.
        let nodes = self.nodes.iter().map(|&node| unsafe { Node::new(node) });
        nodes.enumerate().filter(|(_, node)| node.has(ffi::flag::COMPUTE))
    }

    /// The length of a table that is indexed by [`slot`](Self::slot).
    pub fn slot_count(self) -> usize {
        self.whole.visited_hash_set.size
    }

    /// A tensor's index in the hash set of the whole graph, if it is there and the graph counts uses.
    pub fn slot(self, node: Node) -> Option<usize> {
        let ffi::HashSet { size, used, keys } = self.whole.visited_hash_set;
        // ggml's set is open-addressed, with linear probing from the address less its low bits.
        let first = (node.id() >> 4).checked_rem(size).filter(|_| !self.whole.use_counts.is_null())?;
        // SAFETY: both arrays have `size` entries, and a key is set where its bit is.
        unsafe {
            let is_used = |slot: &usize| *used.add(slot / 32) >> (slot % 32) & 1 != 0;
            (first..size).chain(0..first).take_while(is_used).find(|&slot| (*keys.add(slot)).addr() == node.id())
        }
    }

    /// A tensor's slot, and how often the tensor is a source in the whole graph.
    pub fn uses(self, node: Node) -> Option<(usize, u32)> {
        // SAFETY: there is a count for each key of the set.
        self.slot(node).map(|slot| (slot, unsafe { *self.whole.use_counts.add(slot) } as u32))
    }
}
