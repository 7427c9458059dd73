//! What users' own kernels need to read and write tensors: the host's side of `tensor.glsl`.

#![forbid(unsafe_code)]

use super::layout::KERNEL_RANK;
use super::{Tensor, strided};
use crate::{Error, Result};

/// A GLSL header that loads and stores tensors of any strides and float type, and loads quantized ones. Give it to a compiler as
/// `.include("tensor.glsl", ml::TENSOR_GLSL)`. `docs/kernels.md` describes it.
pub const TENSOR_GLSL: &str = include_str!(concat!(env!("OUT_DIR"), "/tensor.glsl"));

/// What a kernel that includes [`TENSOR_GLSL`] must be told about a tensor. Leading axes that it lacks have the length 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GlslLayout {
    /// The type, and whether quads are aligned. Pass it as a specialization constant.
    pub element: u32,
    /// Its lengths.
    pub shape: [u32; 4],
    /// Its strides, which are 0 along an axis that is broadcast.
    pub strides: [u32; 4],
}

impl Tensor<'_> {
    /// Describes the tensor to a kernel that binds its [`bytes`](Self::bytes).
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for integers, for more than four axes, or for more than `u32::MAX` elements.
    pub fn glsl_layout(&self) -> Result<GlslLayout> {
        let counts = self.layout.dims().into_iter().chain([self.len()]);
        if self.dtype().is_integer() || self.shape().len() > KERNEL_RANK || counts.max() > Some(u32::MAX as usize) {
            let reason = format!(
                "it is {:?}{:?}, and must have no integers, up to four axes and fewer than 2³² elements",
                self.dtype(),
                self.shape()
            );
            return Err(Error::invalid_argument("Tensor::glsl_layout", reason));
        }
        let element = if self.dtype().is_quantized() { strided::element_access(self) } else { strided::access(self) };
        Ok(GlslLayout { element, shape: strided::shape(self), strides: strided::strides(self) })
    }
}
