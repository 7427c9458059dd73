//! The operations on tensors.
//!
//! Each runs at once on an ordinary stream. On a recording stream it becomes part of the graph, and the
//! tensor that it returns is a temporary.

use lapilli::{Device, Result, Stream};

use super::expr::Expr;
use super::fusion::Fusion;
use super::product::{Factor, Product};
use super::tensor::{Shape, Tensor};

pub struct Backend {
    fusion: Fusion,
    product: Product,
}

impl Backend {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { fusion: Fusion::default(), product: Product::new(device)? })
    }

    /// Overwrites tensors of one shape, in one kernel. Every formula sees them as they were before the call.
    pub fn assign(&mut self, stream: &Stream, assignments: &[(&Tensor, Expr)]) -> Result<()> {
        self.fusion.assign(stream, assignments)
    }

    /// A new tensor for each formula, from one kernel.
    pub fn evaluate<const N: usize>(
        &mut self,
        stream: &Stream,
        shape: Shape,
        formulas: [Expr; N],
    ) -> Result<[Tensor; N]> {
        // SAFETY: no formula can hold these tensors, and none is returned unless all of it is written.
        let tensors = (0..N).map(|_| unsafe { Tensor::uninit(stream, shape) }).collect::<Result<Vec<_>>>()?;
        self.assign(stream, &tensors.iter().zip(formulas).collect::<Vec<_>>())?;
        Ok(std::array::from_fn(|index| tensors[index].clone()))
    }

    pub fn multiply<'a>(&self, stream: &Stream, a: impl Into<Factor<'a>>, b: impl Into<Factor<'a>>) -> Result<Tensor> {
        self.product.multiply(stream, a.into(), b.into())
    }

    /// One row, with the sum of each column.
    pub fn sum_rows(&mut self, stream: &Stream, tensor: &Tensor) -> Result<Tensor> {
        let [ones] = self.evaluate(stream, [tensor.shape()[0], 1], [1.0.into()])?;
        self.multiply(stream, ones.transposed(), tensor)
    }

    /// How many element-wise kernels have been generated.
    pub fn fused_kernels(&self) -> usize {
        self.fusion.kernels()
    }
}
