//! Views with a type, a shape and strides.

#![forbid(unsafe_code)]

use super::layout::{Layout, Outcome};
use super::overlap::Footprint;
use super::{DType, Element};
use crate::{Buffer, Error, Result, View, ViewMut};
use std::{fmt, ops::RangeBounds};

/// A [`View`] with a [`DType`], a shape of up to eight axes, and strides. It owns no memory, and is cheap to copy.
///
/// Axes are in NumPy's order, so a row lies along the last axis. Strides count elements. A buffer or a view converts to
/// a tensor of one axis. Each row of a quantized tensor consists of whole, adjacent blocks.
///
/// ```
/// use lapilli::{Device, ml::Tensor};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let buffer = stream.zeros::<f32>(5 * 3 * 64)?;
/// // The second of three projections of five tokens, as two heads.
/// let keys = Tensor::new(&buffer, &[5, 3 * 64])?.slice(1, 64..128)?.reshape(&[5, 2, 32])?.transpose(0, 1)?;
/// assert_eq!((keys.shape(), keys.strides()), (&[2, 5, 32][..], &[32, 192, 1][..]));
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tensor<'a> {
    /// The bytes from the first element to the last and no more, so that hazard tracking adds no needless barriers.
    bytes: View<'a, u8>,
    dtype: DType,
    pub(super) layout: Layout,
}

/// A [`Tensor`] that may be written. No two of its elements share memory.
///
/// Like a [`ViewMut`], it comes from a mutable borrow and can then be copied, so one tensor can be both an input and
/// the output of an in-place operation.
///
/// ```
/// use lapilli::{Device, ml::{self, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let mut buffer = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// // Squares all but the first column.
/// let columns = TensorMut::new(&mut buffer, &[2, 3])?.slice(1, 1..)?;
/// ml::mul(&stream, columns, columns, columns)?;
/// assert_eq!(stream.to_vec(&buffer)?, [1.0, 4.0, 9.0, 4.0, 25.0, 36.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct TensorMut<'a> {
    tensor: Tensor<'a>,
    /// The same bytes as `tensor` has, as a mutable view.
    bytes: ViewMut<'a, u8>,
}

impl<'a> Tensor<'a> {
    /// Views the elements in row-major order. Fails unless the shape has exactly as many elements as the view.
    pub fn new<T: Element>(view: impl Into<View<'a, T>>, shape: &[usize]) -> Result<Self> {
        Self::from_bytes(bytes_of(view.into()), T::DTYPE, shape)
    }

    /// As [`new`](Self::new), for a type that is quantized or known only at run time.
    pub fn from_bytes(bytes: impl Into<View<'a, u8>>, dtype: DType, shape: &[usize]) -> Result<Self> {
        let bytes = bytes.into();
        let tensor = Self::place("Tensor::new", bytes, dtype, Layout::contiguous(shape))?;
        if tensor.bytes.len() != bytes.len() {
            return Err(Error::invalid_argument("Tensor::new", tensor.misfit(tensor.bytes.len(), bytes.len())));
        }
        Ok(tensor)
    }

    /// A tensor with any strides, whose first element is at the start of `bytes`. Fails if its last element is past the
    /// end.
    pub fn strided(bytes: impl Into<View<'a, u8>>, dtype: DType, shape: &[usize], strides: &[usize]) -> Result<Self> {
        Self::place("Tensor::strided", bytes.into(), dtype, Layout::new(shape, strides))
    }

    /// As [`strided`](Self::strided).
    pub(super) fn with_layout(bytes: View<'a, u8>, dtype: DType, layout: Layout) -> Result<Self> {
        Self::place("Tensor::strided", bytes, dtype, Ok(layout))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The stride of each axis, in elements. It is 0 for an axis of length 1, and for every axis of an empty tensor.
    pub fn strides(&self) -> &[usize] {
        self.layout.strides()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether an axis has the length 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the elements are in row-major order, with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.layout.is_contiguous()
    }

    /// The memory from the first element to the last, including any gaps.
    pub fn bytes(&self) -> View<'a, u8> {
        self.bytes
    }

    /// Views the same elements, in the same order, with another shape. Fails if that would need a copy.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        self.rearranged("Tensor::reshape", self.layout.reshape(shape))
    }

    /// Swaps two axes.
    pub fn transpose(self, a: usize, b: usize) -> Result<Self> {
        self.rearranged("Tensor::transpose", self.layout.transpose(a, b))
    }

    /// Reorders the axes: axis `i` of the result is axis `axes[i]` of this tensor.
    pub fn permute(self, axes: &[usize]) -> Result<Self> {
        self.rearranged("Tensor::permute", self.layout.permute(axes))
    }

    /// A range along one axis. Along the last axis of a quantized tensor, the range must be whole blocks.
    pub fn slice(self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        let refuse = |reason| Error::invalid_argument("Tensor::slice", reason);
        let (layout, first) = self.layout.slice(axis, range).map_err(refuse)?;
        let start = self.dtype.bytes(first).filter(|_| first.is_multiple_of(self.dtype.block_len()));
        let start = start.ok_or_else(|| refuse(format!("element {first} is inside a block of {:?}", self.dtype)))?;
        Self::place("Tensor::slice", self.bytes.slice(start..)?, self.dtype, Ok(layout))
    }

    /// Repeats the tensor along new leading axes and along axes of length 1, as NumPy does.
    pub fn broadcast_to(self, shape: &[usize]) -> Result<Self> {
        Self::place("Tensor::broadcast_to", self.bytes, self.dtype, self.layout.broadcast_to(shape))
    }

    /// Whether the two tensors may share a byte. It is false for slices that merely interleave, such as disjoint ranges
    /// of columns.
    pub(super) fn overlaps(&self, other: &Tensor) -> bool {
        let footprint = |tensor: &Tensor| Footprint::new(tensor.bytes.byte_offset(), tensor.dtype, tensor.layout);
        self.bytes.overlaps(other.bytes) && !footprint(self).interleaves_with(&footprint(other))
    }

    /// The bytes that a box of the lengths `corner` spans, if it starts at the first element. Each length is clamped to
    /// the tensor's.
    pub(super) fn corner_bytes<const N: usize>(&self, corner: [usize; N]) -> u64 {
        let (dims, steps) = self.layout.last_axes::<N>();
        let reach = |axis: usize| corner[axis].min(dims[axis]).saturating_sub(1) * steps[axis];
        let span = 1 + (0..N).map(reach).sum::<usize>();
        span.div_ceil(self.dtype.block_len()) as u64 * self.dtype.block_bytes() as u64
    }

    /// Whether each row is contiguous, and starts and ends on a multiple of `len` elements of its buffer.
    pub(super) fn has_rows_in_multiples_of(&self, len: usize) -> bool {
        self.has_rows_aligned_to(len * self.dtype.block_bytes())
    }

    /// Whether each row is contiguous, and starts and ends on a multiple of 16 bytes.
    pub(super) fn is_in_packets(&self) -> bool {
        self.has_rows_aligned_to(16)
    }

    fn has_rows_aligned_to(&self, alignment: usize) -> bool {
        let is_whole = |len| self.dtype.bytes(len).is_some_and(|bytes| bytes.is_multiple_of(alignment));
        self.layout.has_dense_rows()
            && self.bytes.byte_offset().is_multiple_of(alignment as u64)
            && self.layout.row_multiples().all(is_whole)
    }

    /// The same elements with another layout. They span the same bytes, so the only check needed is that a quantized
    /// type's blocks stay whole.
    #[inline]
    fn rearranged(&self, operation: &str, layout: Outcome) -> Result<Self> {
        match layout {
            Ok(layout) if !self.dtype.is_quantized() => Ok(Self { bytes: self.bytes, dtype: self.dtype, layout }),
            layout => Self::place(operation, self.bytes, self.dtype, layout),
        }
    }

    /// Checks a layout against its bytes and its type. Every tensor passes this check or is derived from one that did,
    /// except for the one-axis tensor of a buffer or a view.
    fn place(operation: &str, bytes: View<'a, u8>, dtype: DType, layout: Outcome) -> Result<Self> {
        let refuse = |reason| Error::invalid_argument(operation, reason);
        let mut tensor = Self { bytes, dtype, layout: layout.map_err(refuse)? };
        if dtype.is_quantized() && !tensor.layout.has_whole_blocks(dtype.block_len()) {
            let (layout, len) = (tensor.layout, dtype.block_len());
            return Err(refuse(format!("{layout:?} does not keep {dtype:?} in rows of whole blocks of {len}")));
        }
        let (offset, alignment) = (bytes.byte_offset(), dtype.alignment());
        if !offset.is_multiple_of(alignment as u64) {
            return Err(refuse(format!("{dtype:?} must start at a multiple of {alignment} bytes, not at {offset}")));
        }
        let size = dtype.bytes(tensor.layout.span()).unwrap_or(usize::MAX);
        tensor.bytes = bytes.slice(..size).map_err(|_| refuse(tensor.misfit(size, bytes.len())))?;
        Ok(tensor)
    }

    fn misfit(&self, needed: usize, given: usize) -> String {
        format!("{:?} takes {needed} bytes in {:?}, and the view has {given}", self.layout, self.dtype)
    }
}

impl<'a> TensorMut<'a> {
    /// As [`Tensor::new`].
    pub fn new<T: Element>(view: impl Into<ViewMut<'a, T>>, shape: &[usize]) -> Result<Self> {
        Self::from_bytes(view.into().cast()?, T::DTYPE, shape)
    }

    /// As [`Tensor::from_bytes`].
    pub fn from_bytes(bytes: impl Into<ViewMut<'a, u8>>, dtype: DType, shape: &[usize]) -> Result<Self> {
        let bytes = bytes.into();
        Self::within(bytes, Tensor::from_bytes(bytes, dtype, shape)?)
    }

    /// As [`Tensor::strided`]. So that no two elements overlap, each stride must be at least the span of the axes with
    /// smaller strides.
    pub fn strided(
        bytes: impl Into<ViewMut<'a, u8>>,
        dtype: DType,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        let bytes = bytes.into();
        let tensor = Tensor::strided(bytes, dtype, shape, strides)?;
        if !tensor.layout.is_nested() {
            return Err(Error::invalid_argument(
                "TensorMut::strided",
                format!("{:?} may overlap itself", tensor.layout),
            ));
        }
        Self::within(bytes, tensor)
    }

    /// The same tensor, read-only.
    pub fn view(self) -> Tensor<'a> {
        self.tensor
    }

    /// As [`Tensor::dtype`].
    pub fn dtype(&self) -> DType {
        self.tensor.dtype()
    }

    /// As [`Tensor::shape`].
    pub fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    /// As [`Tensor::strides`].
    pub fn strides(&self) -> &[usize] {
        self.tensor.strides()
    }

    /// As [`Tensor::len`].
    pub fn len(&self) -> usize {
        self.tensor.len()
    }

    /// As [`Tensor::is_empty`].
    pub fn is_empty(&self) -> bool {
        self.tensor.is_empty()
    }

    /// As [`Tensor::is_contiguous`].
    pub fn is_contiguous(&self) -> bool {
        self.tensor.is_contiguous()
    }

    /// As [`Tensor::bytes`].
    pub fn bytes(&self) -> ViewMut<'a, u8> {
        self.bytes
    }

    /// As [`Tensor::reshape`].
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        Ok(Self { tensor: self.tensor.reshape(shape)?, bytes: self.bytes })
    }

    /// As [`Tensor::transpose`].
    pub fn transpose(self, a: usize, b: usize) -> Result<Self> {
        Ok(Self { tensor: self.tensor.transpose(a, b)?, bytes: self.bytes })
    }

    /// As [`Tensor::permute`].
    pub fn permute(self, axes: &[usize]) -> Result<Self> {
        Ok(Self { tensor: self.tensor.permute(axes)?, bytes: self.bytes })
    }

    /// As [`Tensor::slice`].
    pub fn slice(self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        Self::within(self.bytes, self.tensor.slice(axis, range)?)
    }

    /// Makes `tensor` mutable. It must lie within `bytes`.
    fn within(bytes: ViewMut<'a, u8>, tensor: Tensor<'a>) -> Result<Self> {
        let start = (tensor.bytes.byte_offset() - bytes.byte_offset()) as usize;
        Ok(Self { tensor, bytes: bytes.slice(start..start + tensor.bytes.len())? })
    }
}

const ANY_VIEW_IS_BYTES: &str = "bytes have no alignment, and divide every size";

fn bytes_of<T: Element>(view: View<'_, T>) -> View<'_, u8> {
    view.cast().expect(ANY_VIEW_IS_BYTES)
}

impl<'a, T: Element> From<View<'a, T>> for Tensor<'a> {
    fn from(view: View<'a, T>) -> Self {
        Self { bytes: bytes_of(view), dtype: T::DTYPE, layout: Layout::vector(view.len()) }
    }
}

impl<'a, T: Element> From<ViewMut<'a, T>> for Tensor<'a> {
    fn from(view: ViewMut<'a, T>) -> Self {
        view.view().into()
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for Tensor<'a> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.view().into()
    }
}

impl<'a, T: Element> From<&'a mut Buffer<T>> for Tensor<'a> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        Self::from(&*buffer)
    }
}

impl<'a> From<TensorMut<'a>> for Tensor<'a> {
    fn from(tensor: TensorMut<'a>) -> Self {
        tensor.tensor
    }
}

impl<'a, T: Element> From<ViewMut<'a, T>> for TensorMut<'a> {
    fn from(view: ViewMut<'a, T>) -> Self {
        Self { tensor: view.into(), bytes: view.cast().expect(ANY_VIEW_IS_BYTES) }
    }
}

impl<'a, T: Element> From<&'a mut Buffer<T>> for TensorMut<'a> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        buffer.view_mut().into()
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor<{:?}>[{:?} at byte {}]", self.dtype, self.layout, self.bytes.byte_offset())
    }
}
