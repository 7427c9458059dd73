//! Checks of types and shapes, which need no tensor and no stream. Eager calls and [`Op::check`](super::Op::check)
//! share them.
//!
//! Their errors name no operation; the caller adds the name.

#![forbid(unsafe_code)]

use super::{DType, TensorType};
use crate::{Error, Result};
use std::fmt;

pub fn invalid<T>(reason: String) -> Result<T> {
    Err(Error::invalid_argument("", reason))
}

pub fn ensure(holds: bool, reason: fmt::Arguments) -> Result<()> {
    if holds { Ok(()) } else { invalid(reason.to_string()) }
}

pub fn ensure_epsilon(epsilon: f32) -> Result<()> {
    let is_valid = epsilon.is_finite() && epsilon >= 0.0;
    ensure(is_valid, format_args!("`epsilon` is {epsilon}, and must be finite and not negative"))
}

pub fn ensure_float(name: &str, dtype: DType) -> Result<()> {
    ensure(dtype.is_float(), format_args!("`{name}` is {dtype:?}, and must be F32, F16 or Bf16"))
}

pub fn ensure_dtype(name: &str, dtype: DType, wanted: DType) -> Result<()> {
    ensure(dtype == wanted, format_args!("`{name}` is {dtype:?}, and must be {wanted:?}"))
}

pub fn ensure_indices(name: &str, dtype: DType) -> Result<()> {
    ensure(matches!(dtype, DType::U32 | DType::I32), format_args!("`{name}` is {dtype:?}, and must be U32 or I32"))
}

/// Checks that a tensor is a vector of `len` indices. If `len` is 1, it may be a scalar.
pub fn ensure_index_list(name: &str, list: TensorType, len: usize) -> Result<()> {
    ensure_indices(name, list.dtype())?;
    let fits = list.shape().len() <= 1 && list.dims() == [len];
    ensure(fits, format_args!("`{name}` has the shape {:?}, and must have [{len}]", list.shape()))
}

/// Checks that a tensor holds floats, and returns its shape padded to `N` axes with leading axes of length 1.
pub fn float_dims<const N: usize>(name: &str, tensor: TensorType) -> Result<[usize; N]> {
    ensure_float(name, tensor.dtype())?;
    let shape = tensor.shape();
    ensure(shape.len() <= N, format_args!("`{name}` has the shape {shape:?}: more than {N} axes"))?;
    Ok(tensor.dims())
}

/// Checks that a tensor holds floats, and that its [`float_dims`] are `dims`.
pub fn ensure_floats<const N: usize>(name: &str, tensor: TensorType, dims: [usize; N]) -> Result<()> {
    let fits = float_dims(name, tensor)? == dims;
    ensure(fits, format_args!("`{name}` has the shape {:?}, and must have {dims:?}", tensor.shape()))
}
