//! The host's side of `tensor.glsl`, the header with which users' own kernels read and write tensors.

#![forbid(unsafe_code)]

use super::layout::KERNEL_RANK;
use super::{Tensor, strided};
use crate::{Error, Result};

/// A GLSL header that loads and stores float tensors with any strides, and loads quantized ones. Give it to a compiler
/// with `.include("tensor.glsl", ml::TENSOR_GLSL)`. `docs/kernels.md` describes it.
pub const TENSOR_GLSL: &str = include_str!(concat!(env!("OUT_DIR"), "/tensor.glsl"));

/// The description of a tensor for a kernel that includes [`TENSOR_GLSL`]. A tensor with fewer than four axes gets
/// leading axes of length 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GlslLayout {
    /// The element type, and whether the rows allow aligned loads of four elements. Pass it as a specialization
    /// constant.
    pub element: u32,
    /// The length of each axis.
    pub shape: [u32; 4],
    /// The stride of each axis, which is 0 if the axis is broadcast.
    pub strides: [u32; 4],
}

impl Tensor<'_> {
    /// Describes the tensor to a kernel that binds its [`bytes`](Self::bytes).
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the tensor holds integers, has more than four axes, or has more than `u32::MAX`
    /// elements.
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
