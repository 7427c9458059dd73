//! Typed device buffers, views of them, and the untyped allocations that back both.

#![forbid(unsafe_code)]

mod allocation;
mod view;

pub use allocation::{Allocation, Bytes, Direction, Home, size_of_elements};
pub use view::{View, ViewMut};

use crate::device::Device;
use crate::error::Result;
use bytemuck::Pod;
use std::{fmt, marker::PhantomData, ops::RangeBounds, sync::Arc};

/// An array in device memory, created by [`Stream::upload`](crate::Stream::upload) or
/// [`Stream::zeros`](crate::Stream::zeros).
///
/// Dropping a buffer never blocks. Work that is already queued still sees its contents, and later work can reuse its
/// memory immediately.
///
/// ```
/// # let stream = lapilli::Device::builder().allow_software(true).build()?.stream();
/// let mut buffer = stream.upload(&[1u8, 2, 3, 4, 5])?;
/// stream.fill(buffer.slice_mut(1..4)?, 0)?;
/// assert_eq!(stream.to_vec(&buffer)?, [1, 0, 0, 0, 5]);
/// # Ok::<(), lapilli::Error>(())
/// ```
///
/// Writing to a buffer needs a mutable borrow:
///
/// ```compile_fail,E0277
/// fn clear(stream: &lapilli::Stream, buffer: &lapilli::Buffer<f32>) {
///     stream.fill(buffer, 0.0);
/// }
/// ```
pub struct Buffer<T> {
    allocation: Arc<Allocation>,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Buffer<T> {
    /// The allocation must have room for `len` elements.
    #[inline]
    pub(crate) fn new(allocation: Arc<Allocation>, len: usize) -> Self {
        Self { allocation, len, element: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device that holds the buffer.
    pub fn device(&self) -> &Device {
        &self.allocation.device
    }

    /// A read-only view of the whole buffer.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        View::new(self.allocation.shared_bytes((self.len * size_of::<T>()) as u64))
    }

    /// A writable view of the whole buffer.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::new(self.view())
    }

    /// A read-only view of a range of elements. Fails if the range is out of bounds.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        self.view().slice(range)
    }

    /// A writable view of a range of elements. Fails if the range is out of bounds.
    #[inline]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        self.view_mut().slice(range)
    }

    /// Another handle on the same memory, for frameworks whose tensors alias. The memory is freed with the last handle.
    /// Work is ordered as if all the handles were one buffer.
    #[must_use]
    pub fn share(&self) -> Self {
        Self::new(self.allocation.clone(), self.len)
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer<{}>[{}]", std::any::type_name::<T>(), self.len)
    }
}

impl<'a, T: Pod> From<&'a Buffer<T>> for View<'a, T> {
    #[inline]
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.view()
    }
}

impl<'a, T: Pod> From<&'a mut Buffer<T>> for View<'a, T> {
    #[inline]
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        buffer.view()
    }
}

impl<'a, T: Pod> From<&'a mut Buffer<T>> for ViewMut<'a, T> {
    #[inline]
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        buffer.view_mut()
    }
}
