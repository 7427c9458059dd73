//! Products of a matrix and a few vectors, with the steps before and after them that a decoder's layer needs.
//!
//! They are bound by memory or by latency, never by arithmetic: the matrix is read once for up to [`MAX_VECTORS`].

mod check;
mod launch;
mod tiling;

pub use tiling::Tiling;

use super::{Activation, Rope, Tensor, TensorMut, call::Call};
use crate::Result;
use launch::Dispatches;

/// The vectors that share one pass over the matrix.
pub const MAX_VECTORS: usize = 8;

/// `out = activation(scale · x · matrixᵀ + bias) + residual`, for each batch.
///
/// `x` is `[.., vectors, width]`, `matrix` is `[.., rows, width]` and `out` is `[.., vectors, rows]`. Along each of the
/// two axes of batches, `x` has the output's length or 1. The matrix's length divides the output's, and neighbouring
/// batches then share a matrix.
#[derive(Clone, Copy)]
pub struct Matvec<'a> {
    pub x: Tensor<'a>,
    pub matrix: Tensor<'a>,
    pub out: TensorMut<'a>,
    pub scale: f32,
    pub bias: Option<Tensor<'a>>,
    pub activation: Activation,
    /// It broadcasts to the output's shape, and may be the output.
    pub residual: Option<Tensor<'a>>,
    pub fused: Fused<'a>,
}

/// The steps that only a projection has. With any of them there are no batches and no residual.
#[derive(Clone, Copy, Default)]
pub struct Fused<'a> {
    /// The weights and the epsilon of an RMS norm of `x`.
    pub norm: Option<(Tensor<'a>, f32)>,
    /// A second matrix. The activation applies to its product, which then multiplies the first's.
    pub gate: Option<Tensor<'a>>,
    pub gate_bias: Option<Tensor<'a>>,
    /// The position of each vector.
    pub rope: Option<(&'a Rope, Tensor<'a>)>,
    /// The row of the output for each vector.
    pub indices: Option<Tensor<'a>>,
    pub tiling: Option<Tiling>,
}

impl<'a> Matvec<'a> {
    /// The plain product.
    pub fn new(x: Tensor<'a>, matrix: Tensor<'a>, out: TensorMut<'a>) -> Self {
        let (activation, fused) = (Activation::Identity, Fused::default());
        Self { x, matrix, out, scale: 1.0, bias: None, activation, residual: None, fused }
    }

    /// Whether the product is thin, and has types and layouts that [`run`](Self::run) takes.
    pub fn suits(&self) -> bool {
        let [.., vectors, _] = self.x.layout.dims;
        vectors <= MAX_VECTORS && self.misfit().is_none()
    }

    /// Checks every argument, and queues the product.
    pub fn run(self, call: Call) -> Result<()> {
        let product = self.checked(call)?;
        if product.out.is_empty() || product.x.layout.dims[2] == 0 {
            return Ok(());
        }
        let differs = |gate: &Tensor| (gate.dtype(), gate.layout) != (product.matrix.dtype(), product.matrix.layout);
        if let Some(gate) = product.fused.gate.filter(differs) {
            return product.run_gate_apart(call, gate);
        }
        let (own, all) = (product.matrix.layout.dims, product.out.view().layout.dims);
        if (0..2).all(|axis| own[axis] == 1 || own[axis] == all[axis]) {
            return Dispatches::new(call, product.with_batches_as_vectors()?, false)?.queue();
        }
        (0..all[0]).try_for_each(|outer| product.grouped(outer)?.run(call))
    }

    /// One kernel decodes one format, so the gate's activations go through the output.
    fn run_gate_apart(self, call: Call, gate: Tensor<'a>) -> Result<()> {
        let fused = Fused { gate: None, gate_bias: None, ..self.fused };
        let first = Self { matrix: gate, bias: self.fused.gate_bias, fused, ..self };
        let second = Self { activation: Activation::Identity, residual: Some(self.out.into()), fused, ..self };
        let (first, second) = (Dispatches::new(call, first, false)?, Dispatches::new(call, second, true)?);
        first.queue()?;
        second.queue()
    }

    /// One outer batch, with the inner axis split in two: the matrices, and the batches that share each.
    fn grouped(self, outer: usize) -> Result<Self> {
        let ([outers, groups, ..], all) = (self.matrix.layout.dims, self.out.view().layout.dims);
        let shape = |[.., rows, width]: [usize; 4], repeats| [groups, repeats, rows, width];
        let (repeats, own) = (all[1] / groups, outer / (all[0] / outers));
        let part = |tensor: Tensor<'a>| {
            let [.., rows, width] = tensor.layout.dims;
            let part = tensor.broadcast_to(&[all[0], all[1], rows, width])?.slice(0, outer..outer + 1)?;
            part.reshape(&shape(tensor.layout.dims, repeats))
        };
        Ok(Self {
            x: part(self.x)?,
            matrix: self.matrix.slice(0, own..own + 1)?.reshape(&shape(self.matrix.layout.dims, 1))?,
            out: self.out.slice(0, outer..outer + 1)?.reshape(&shape(all, repeats))?,
            residual: self.residual.map(part).transpose()?,
            ..self
        })
    }

    /// Batches of one vector that share a matrix become one batch, which reads it once.
    fn with_batches_as_vectors(self) -> Result<Self> {
        let ([outers, _, vectors, width], [_, inners, ..]) = (self.x.layout.dims, self.out.view().layout.dims);
        if vectors > 1 || inners == 1 || self.matrix.layout.dims[1] > 1 {
            return Ok(self);
        }
        Ok(Self {
            x: self.x.broadcast_to(&[outers, inners, 1, width])?.transpose(1, 2)?,
            out: self.out.transpose(1, 2)?,
            residual: self.residual.map(|residual| residual.transpose(1, 2)).transpose()?,
            ..self
        })
    }
}
