//! A tensor with a buffer of its own.

use super::layout::Layout;
use super::{DType, Element, Tensor, TensorMut};
use crate::{Buffer, Error, Result, Stream};
use std::fmt;

/// A contiguous tensor that owns its memory. A reference to one converts to a [`Tensor`] or a [`TensorMut`].
///
/// Like a [`Buffer`], it may be dropped while work on it is queued. If it is allocated on a recording stream, it is a
/// temporary of the graph.
///
/// ```
/// use lapilli::{Device, ml::{self, Binary, DType, OwnedTensor}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let x = OwnedTensor::upload(&stream, &[3i64, -1, 4, 1], &[2, 2])?;
/// let mut is_larger = OwnedTensor::zeros(&stream, DType::Bool, &[2, 2])?;
/// ml::binary(&stream, &x, x.view().transpose(0, 1)?, &mut is_larger, Binary::Greater)?;
/// assert_eq!(is_larger.to_vec::<u8>(&stream)?, [0, 0, 1, 0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub struct OwnedTensor {
    bytes: Buffer<u8>,
    dtype: DType,
    layout: Layout,
}

const WAS_CHECKED: &str = "the buffer was checked against the layout when the tensor was made";

impl OwnedTensor {
    /// A tensor whose bytes are all zero.
    pub fn zeros(stream: &Stream, dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::from_buffer(stream.zeros(size("OwnedTensor::zeros", dtype, shape)?)?, dtype, shape)
    }

    /// A tensor whose elements are uninitialized, for use as an output.
    ///
    /// # Safety
    /// As for [`Stream::uninit`].
    pub unsafe fn uninit(stream: &Stream, dtype: DType, shape: &[usize]) -> Result<Self> {
        // SAFETY: the caller upholds the contract of `Stream::uninit`.
        Self::from_buffer(unsafe { stream.uninit(size("OwnedTensor::uninit", dtype, shape)?) }?, dtype, shape)
    }

    /// A tensor with these values, in row-major order. Fails unless the shape has exactly that many elements.
    pub fn upload<T: Element>(stream: &Stream, values: &[T], shape: &[usize]) -> Result<Self> {
        Self::from_buffer(stream.upload(bytemuck::cast_slice(values))?, T::DTYPE, shape)
    }

    /// Takes ownership of a buffer, with the checks of [`Tensor::from_bytes`]. Use it for quantized types and for
    /// `Bool`.
    pub fn from_buffer(bytes: Buffer<u8>, dtype: DType, shape: &[usize]) -> Result<Self> {
        let layout = Tensor::from_bytes(&bytes, dtype, shape)?.layout;
        Ok(Self { bytes, dtype, layout })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    pub(super) fn buffer(&self) -> &Buffer<u8> {
        &self.bytes
    }

    /// The whole tensor, as a view that can be read, sliced or permuted.
    pub fn view(&self) -> Tensor<'_> {
        Tensor::from_bytes(&self.bytes, self.dtype, self.layout.shape()).expect(WAS_CHECKED)
    }

    /// The whole tensor, as a mutable view.
    pub fn view_mut(&mut self) -> TensorMut<'_> {
        TensorMut::from_bytes(&mut self.bytes, self.dtype, self.layout.shape()).expect(WAS_CHECKED)
    }

    /// Waits for the stream, and returns the elements in row-major order. `T` must be their type, or `u8` for `Bool`.
    pub fn to_vec<T: Element>(&self, stream: &Stream) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype && (T::DTYPE, self.dtype) != (DType::U8, DType::Bool) {
            let reason = format!("the tensor is {:?}, and not {:?}", self.dtype, T::DTYPE);
            return Err(Error::invalid_argument("OwnedTensor::to_vec", reason));
        }
        stream.to_vec(self.bytes.view().cast()?)
    }
}

/// The size in bytes of a contiguous tensor.
fn size(operation: &str, dtype: DType, shape: &[usize]) -> Result<usize> {
    let refuse = |reason| Error::invalid_argument(operation, reason);
    let len = Layout::contiguous(shape).map_err(refuse)?.len();
    dtype.bytes(len).ok_or_else(|| refuse(format!("the shape {shape:?} is too large")))
}

impl<'a> From<&'a OwnedTensor> for Tensor<'a> {
    fn from(tensor: &'a OwnedTensor) -> Self {
        tensor.view()
    }
}

impl<'a> From<&'a mut OwnedTensor> for TensorMut<'a> {
    fn from(tensor: &'a mut OwnedTensor) -> Self {
        tensor.view_mut()
    }
}

impl fmt::Debug for OwnedTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OwnedTensor<{:?}>{:?}", self.dtype, self.shape())
    }
}
