//! ggml's tensors as the values of a program.

#![forbid(unsafe_code)]

use crate::boundary::refuse;
use crate::node::Node;
use lapilli::Result;
use lapilli::ml::{ProgramBuilder, Value};

#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub p: &'a ProgramBuilder,
    /// Gives the bytes in which a tensor lies, and its offset in them.
    pub memory: &'a dyn Fn(Node) -> Result<(Value, usize)>,
}

impl Operands<'_> {
    /// A tensor as a value with four axes.
    pub fn value(self, node: Node) -> Result<Value> {
        let Some(dtype) = node.dtype() else { return refuse(format!("{node} has the type {}", node.kind())) };
        let (block, strides, shape) = (dtype.block_bytes(), node.strides(), node.shape());
        if strides.iter().zip(shape).any(|(stride, len)| len > 1 && !stride.is_multiple_of(block)) {
            return refuse(format!("{node} has a stride that is no whole number of elements"));
        }
        let mut steps = strides.map(|stride| stride / block * dtype.block_len());
        // Along a row, ggml gives the stride between blocks.
        steps[3] = strides[3] / block;
        let (memory, offset) = (self.memory)(node)?;
        self.p.strided(memory, offset, dtype, &shape, &steps)
    }

    /// A tensor as a value with only its last `count` axes. ggml gives every tensor four.
    pub fn last_axes(self, node: Node, count: usize) -> Result<Value> {
        self.p.reshape(self.value(node)?, &node.shape()[4 - count..])
    }
}
