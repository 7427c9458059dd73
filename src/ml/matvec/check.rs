//! The checks on which the kernels' safety rests.

use super::{Fused, Matvec};
use crate::Result;
use crate::ml::{DType, Tensor, call::Call};

impl<'a> Matvec<'a> {
    /// Which operand has a type or a layout that the kernels do not take, and what it must be.
    pub(super) fn misfit(&self) -> Option<(&'static str, &'static str)> {
        let Fused { norm, gate, gate_bias, rope, indices, .. } = self.fused;
        let (out, all) = (self.out.dtype(), self.out.view().layout.dims);

        type Kind = (fn(&Tensor) -> bool, &'static str);
        let floats: Kind = (|t| t.dtype() == DType::F32 && t.layout.has_dense_rows(), "F32, with no gaps in a row");
        let vector: Kind = (
            |t| t.dtype() == DType::F32 && t.is_contiguous() && t.layout.dims[..3] == [1; 3],
            "one row of F32, with no gaps",
        );
        let weights: Kind =
            (|t| t.dtype() != DType::U32 && t.layout.has_dense_rows(), "floats or quantized, with no gaps in a row");
        let integers: Kind = (|t| t.dtype() == DType::U32 && t.layout.dims[..3] == [1; 3], "one row of U32");
        let operands = [
            ("x", Some(self.x), floats),
            ("weight", Some(self.matrix), weights),
            ("gate", gate, weights),
            ("norm", norm.map(|(weight, _)| weight), vector),
            ("bias", self.bias, vector),
            ("gate's bias", gate_bias, vector),
            ("residual", self.residual, (|t| t.dtype() == DType::F32, "F32")),
            ("positions", rope.map(|(_, positions)| positions), integers),
            ("indices", indices, integers),
        ];
        let misfit = operands.into_iter().find(|(_, tensor, (fits, _))| tensor.is_some_and(|tensor| !fits(&tensor)));
        match misfit {
            Some((name, _, (_, kind))) => Some((name, kind)),
            None if gate.is_some() && out != DType::F32 => Some(("out", "F32")),
            None if !out.is_float() => Some(("out", "F32, F16 or Bf16")),
            None if (0..2).any(|axis| ![1, all[axis]].contains(&self.x.layout.dims[axis])) => {
                Some(("x", "in the output's batches, or in one"))
            }
            None if self.bias.is_some_and(|bias| bias.len() != all[3]) => {
                Some(("bias", "as long as the output's rows"))
            }
            None => None,
        }
    }

    /// The same product, if it is valid, with its matrices, vectors and results at rank 4.
    pub(super) fn checked(self, call: Call) -> Result<Self> {
        if let Some((name, kind)) = self.misfit() {
            return Err(call.invalid(format!("`{name}` must be {kind}")));
        }
        self.ensure_shapes(call)?;
        let Fused { norm, gate, gate_bias, rope, indices, .. } = self.fused;
        let (norm, positions) = (norm.map(|(weight, _)| weight), rope.map(|(_, positions)| positions));
        let ([.., vectors, width], [.., rows, _]) = (self.x.layout.dims, self.matrix.layout.dims);
        let inputs = [
            ("x", Some(self.x), None),
            ("weight", Some(self.matrix), None),
            ("gate", gate, None),
            ("norm", norm, Some(width)),
            ("bias", self.bias, Some(rows)),
            ("gate's bias", gate_bias, Some(rows)),
            ("positions", positions, Some(vectors)),
            ("indices", indices, Some(vectors)),
        ];
        for (name, tensor, len) in inputs {
            let Some(tensor) = tensor else { continue };
            let (has, len) = (tensor.len(), len.unwrap_or(tensor.len()));
            call.ensure(has == len, format_args!("`{name}` has {has} elements, and must have {len}"))?;
            call.ensure_disjoint(name, &tensor, &self.out)?;
        }

        let lift = |tensor: Tensor<'a>| tensor.reshape(&tensor.layout.dims);
        let residual = self.residual.map(|residual| lift(call.like_output("residual", residual, &self.out)?));
        Ok(Self {
            x: lift(self.x)?,
            matrix: lift(self.matrix)?,
            out: self.out.reshape(&self.out.view().layout.dims)?,
            residual: residual.transpose()?,
            fused: Fused { gate: gate.map(lift).transpose()?, ..self.fused },
            ..self
        })
    }

    fn ensure_shapes(&self, call: Call) -> Result<()> {
        let (Self { x, matrix, fused, .. }, out) = (self, &self.out.view());
        let ([.., vectors, width], [.., rows, _]) = (x.layout.dims, matrix.layout.dims);
        let (own, all) = (matrix.layout.dims, out.layout.dims);
        call.ensure(
            own[3] == width
                && all[3] == rows
                && (all[2] == vectors || fused.indices.is_some())
                && (0..2).all(|axis| all[axis].is_multiple_of(own[axis])),
            format_args!(
                "`x` of the shape {:?} and a `weight` of {:?} do not give an output of {:?}",
                x.shape(),
                matrix.shape(),
                out.shape()
            ),
        )?;
        if fused.norm.is_some() || fused.gate.is_some() || fused.rope.is_some() || fused.indices.is_some() {
            let shape = out.shape();
            call.ensure(all[..2] == [1, 1], format_args!("the output has the shape {shape:?}, and must be rows"))?;
            call.ensure(self.residual.is_none(), format_args!("a projection takes no residual"))?;
        }
        if let Some(gate) = fused.gate {
            let shapes = (gate.shape(), matrix.shape());
            call.ensure(gate.layout.dims == own, format_args!("`gate` and `up` differ in shape: {shapes:?}"))?;
        }
        if let Some((_, epsilon)) = fused.norm {
            let is_valid = epsilon.is_finite() && epsilon >= 0.0;
            call.ensure(is_valid, format_args!("epsilon is {epsilon}, and must be finite and not negative"))?;
        }
        if let Some(size) = fused.rope.map(|(rope, _)| rope.head_size()) {
            call.ensure(size.is_multiple_of(2), format_args!("the head size is {size}, and must be even"))?;
            call.ensure(rows.is_multiple_of(size), format_args!("{rows} results are not whole heads of {size}"))?;
        }
        Ok(())
    }
}
