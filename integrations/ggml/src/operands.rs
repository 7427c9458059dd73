//! ggml's tensors as lapilli's.

#![forbid(unsafe_code)]

use crate::boundary::refuse;
use crate::node::Node;
use lapilli::ml::{DType, Tensor, TensorMut};
use lapilli::{Result, ViewMut};

/// Gives the memory from a tensor's first byte on.
#[derive(Clone, Copy)]
pub struct Operands<'a>(pub &'a dyn Fn(Node) -> Result<ViewMut<'a, u8>>);

impl<'a> Operands<'a> {
    pub fn input(self, node: Node) -> Result<Tensor<'a>> {
        let (dtype, strides) = layout(node)?;
        Tensor::strided(self.0(node)?, dtype, &node.shape(), &strides)
    }

    pub fn output(self, node: Node) -> Result<TensorMut<'a>> {
        let (dtype, strides) = layout(node)?;
        TensorMut::strided(self.0(node)?, dtype, &node.shape(), &strides)
    }

    /// A tensor of one row, with one axis.
    pub fn row(self, node: Node) -> Result<Tensor<'a>> {
        self.input(node)?.reshape(&[node.shape()[3]])
    }

    pub fn may_overlap(self, a: Node, b: Node) -> bool {
        !matches!((self.input(a), self.input(b)), (Ok(a), Ok(b)) if !a.bytes().overlaps(b.bytes()))
    }

    pub fn source(self, node: Node, index: usize) -> Result<Tensor<'a>> {
        node.source(index).map_or_else(|| refuse(format!("{node} has no source {index}")), |source| self.input(source))
    }
}

/// A tensor's type, and its strides in elements.
fn layout(node: Node) -> Result<(DType, [usize; 4])> {
    let Some(dtype) = node.dtype() else { return refuse(format!("{node} has the type {}", node.kind())) };
    let (block, strides) = (dtype.block_bytes(), node.strides());
    if strides.iter().zip(node.shape()).any(|(stride, len)| len > 1 && !stride.is_multiple_of(block)) {
        return refuse(format!("{node} has a stride that is no whole number of elements"));
    }
    let mut steps = strides.map(|stride| stride / block * dtype.block_len());
    // Along a row, ggml gives the stride between blocks.
    steps[3] = strides[3] / block;
    Ok((dtype, steps))
}
