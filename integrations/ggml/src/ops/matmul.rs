//! Matmuls, with experts and without.

use super::{Lowering, ROW};
use crate::ffi::{hint, precision};
use lapilli::Result;
use lapilli::ml::{Binary, Matmul, Op, Precision};

/// Whether a node's least precision for its sums is one that `f32`, which lapilli sums in, meets.
pub fn f32_sums_suffice(least: i32) -> bool {
    matches!(least, precision::F32 | precision::BF16 | precision::F16)
}

impl Lowering<'_> {
    fn linear(self) -> Op {
        self.reader.allow(0, f32_sums_suffice);
        // The node still has the Hadamard matrix as a source, so the hint can be ignored.
        self.reader.allow(1, |hint| hint == hint::SRC0_IS_HADAMARD);
        // The least precision for the activations, which a GEMM otherwise rounds to the type of the weights or to
        // `f16`.
        let precision = match self.reader.int(3) {
            0 | precision::F16 | precision::Q8 | precision::Q4 => Precision::Fast,
            _ => Precision::Exact,
        };
        Op::Matmul(Matmul::linear().precision(precision))
    }

    pub fn mul_mat(self) -> Result<()> {
        self.p.apply_into(self.linear(), [self.source(1)?, self.source(0)?], self.out)
    }

    pub fn mul_mat_id(self) -> Result<()> {
        let (x, weights, experts) = (self.last_axes(1, 3)?, self.last_axes(0, 3)?, self.last_axes(2, 2)?);
        self.p.apply_into(self.linear(), [Some(x), Some(weights), None, None, Some(experts)], self.result(3)?)
    }

    /// Adds each chosen expert's bias, and none for the index −1. A program folds all this into the matmul before it.
    pub fn add_id(self) -> Result<()> {
        let (p, experts, [_, tokens, chosen, _]) = (self.p, self.last_axes(2, 2)?, self.node.shape());
        let is_chosen =
            p.apply(Op::Binary(Binary::NotEqual), [p.reshape(experts, &[tokens, chosen, 1])?, p.scalar(-1)])?;
        let rows = p.apply(Op::Gather, [self.last_axes(1, 2)?, experts])?;
        let biases = p.apply(Op::Select, [is_chosen, rows, p.scalar(0.0f32)])?;
        p.apply_into(Op::Binary(Binary::Add), [self.source(0)?, biases], self.out)
    }

    pub fn out_prod(self) -> Result<()> {
        let inputs = [self.p.transpose(self.source(1)?, 2, ROW)?, self.source(0)?];
        self.p.apply_into(Op::Matmul(Matmul::new()), inputs, self.out)
    }
}
