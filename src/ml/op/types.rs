//! The type and the shape of a tensor, with no memory.

#![forbid(unsafe_code)]

use crate::ml::layout::{Layout, MAX_RANK};
use crate::ml::{DType, Tensor};
use crate::{Error, Result};
use std::fmt;

/// The type of a tensor's elements, and its shape. It is displayed in the form `F32[2, 3]`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TensorType {
    dtype: DType,
    rank: u8,
    /// The shape, padded at the end with zeros.
    lens: [usize; MAX_RANK],
}

impl TensorType {
    /// Fails if the shape has more than eight axes, if the size in bytes overflows, or if the type is quantized and the
    /// rows are not whole blocks.
    pub fn new(dtype: DType, shape: &[usize]) -> Result<Self> {
        let refuse = |reason| Error::invalid_argument("TensorType::new", reason);
        let (layout, len) = (Layout::contiguous(shape).map_err(refuse)?, dtype.block_len());
        if len > 1 && !layout.has_whole_blocks(len) {
            return Err(refuse(format!("the rows of {shape:?} are not whole blocks of {len}, as {dtype:?} needs")));
        }
        dtype.bytes(layout.len()).ok_or_else(|| refuse(format!("the shape {shape:?} is too large")))?;
        Ok(Self::of(dtype, &layout))
    }

    pub(in crate::ml) fn of(dtype: DType, layout: &Layout) -> Self {
        let (shape, mut lens) = (layout.shape(), [0; MAX_RANK]);
        lens[..shape.len()].copy_from_slice(shape);
        Self { dtype, rank: shape.len() as u8, lens }
    }

    pub(in crate::ml) fn scalar(dtype: DType) -> Self {
        Self { dtype, rank: 0, lens: [0; MAX_RANK] }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.lens[..self.rank.into()]
    }

    /// The number of elements.
    pub(in crate::ml) fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// The size in bytes of a contiguous tensor. Saturates on overflow, as for a huge broadcast, so the result then
    /// exceeds every limit.
    pub(in crate::ml) fn bytes(&self) -> usize {
        self.dtype.bytes(self.len()).unwrap_or(usize::MAX)
    }

    pub(in crate::ml) fn layout(&self) -> Layout {
        Layout::contiguous(self.shape()).expect("the shape came from a layout")
    }

    /// The lengths of the last `N` axes, padded in front with ones if there are fewer axes.
    pub(in crate::ml) fn dims<const N: usize>(&self) -> [usize; N] {
        std::array::from_fn(|axis| (self.shape().len() + axis).checked_sub(N).map_or(1, |axis| self.lens[axis]))
    }
}

impl From<Tensor<'_>> for TensorType {
    fn from(tensor: Tensor<'_>) -> Self {
        Self::of(tensor.dtype(), &tensor.layout)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{:?}", self.dtype, self.shape())
    }
}

impl fmt::Debug for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
