//! Checks of types and shapes, which need neither tensors nor a stream.

#![forbid(unsafe_code)]

use crate::ml::{DType, Tensor, TensorMut};
use crate::{Error, Result};
use std::fmt;

/// What the checks know of a tensor.
#[derive(Clone, Copy, Debug)]
pub(in crate::ml) struct Operand<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
}

impl<'a> Operand<'a> {
    pub fn of(tensor: &'a Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape() }
    }

    pub fn of_mut(tensor: &'a TensorMut) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape() }
    }
}

/// Checks the operands of the operation that has this name.
#[derive(Clone, Copy)]
pub(super) struct Checker(pub &'static str);

impl Checker {
    pub fn ensure(self, holds: bool, reason: fmt::Arguments) -> Result<()> {
        if holds { Ok(()) } else { Err(Error::invalid_argument(self.0, reason.to_string())) }
    }

    /// The shape of a float operand at rank `N`. Leading axes that it lacks have the length 1.
    pub fn float_dims<const N: usize>(self, name: &str, operand: Operand) -> Result<[usize; N]> {
        let Operand { dtype, shape } = operand;
        self.ensure(dtype.is_float(), format_args!("`{name}` is {dtype:?}, and must be F32, F16 or Bf16"))?;
        self.ensure(shape.len() <= N, format_args!("`{name}` has the shape {shape:?}: more than {N} axes"))?;
        let mut dims = [1; N];
        dims[N - shape.len()..].copy_from_slice(shape);
        Ok(dims)
    }

    pub fn ensure_indices(self, name: &str, Operand { dtype, shape }: Operand, len: usize) -> Result<()> {
        let is_index = matches!(dtype, DType::U32 | DType::I32);
        self.ensure(is_index, format_args!("`{name}` is {dtype:?}, and must be U32 or I32"))?;
        let fits = shape == [len] || shape.is_empty() && len == 1;
        self.ensure(fits, format_args!("`{name}` has the shape {shape:?}, and must have [{len}]"))
    }

    pub fn ensure_floats<const N: usize>(self, name: &str, operand: Operand, dims: [usize; N]) -> Result<()> {
        let fits = self.float_dims(name, operand)? == dims;
        self.ensure(fits, format_args!("`{name}` has the shape {:?}, and must have {dims:?}", operand.shape))
    }
}
