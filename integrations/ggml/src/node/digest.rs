//! Short keys for nodes and graphs.

#![forbid(unsafe_code)]

use super::Node;
use std::hash::Hasher;
use twox_hash::XxHash64;

/// A 128-bit hash of all that decides which commands compute some nodes. A model's graph has 300 kB of such data, which
/// would be slow to compare and large to keep for each program.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest([u64; 2]);

/// Builds a [`Digest`] from two hashes with different seeds.
pub struct Digester([XxHash64; 2]);

impl Digester {
    pub fn new() -> Self {
        Self([0, 1].map(XxHash64::with_seed))
    }

    /// Adds a node's operation, its parameters, and the layouts of its tensors. `locate` says where a tensor is.
    pub fn add(&mut self, node: Node, locate: impl Fn(Node) -> [usize; 2]) {
        self.write(&node.0.op_params);
        let sources = (0..node.0.src.len()).filter_map(|slot| Some((1 + slot, node.source(slot)?)));
        // The node itself comes last, which marks the end of its sources.
        for (slot, tensor) in sources.chain([(0, node)]) {
            let ([a, b, c, d], [e, f, g, h], [buffer, offset]) = (tensor.shape(), tensor.strides(), locate(tensor));
            let tag = slot | (tensor.kind() as usize) << 16;
            let op = if slot == 0 { node.0.op as usize } else { 0 };
            self.write(&[tag, op, a, b, c, d, e, f, g, h, buffer, offset]);
        }
    }

    fn write<T: lapilli::bytemuck::Pod>(&mut self, words: &[T]) {
        self.0.iter_mut().for_each(|hasher| hasher.write(lapilli::bytemuck::cast_slice(words)));
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.map(|hasher| hasher.finish()))
    }
}
