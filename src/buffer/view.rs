//! Borrowed ranges of a buffer.

use super::allocation::{Bytes, size_of_elements};
use crate::error::{Error, Result};
use bytemuck::Pod;
use std::ops::{Bound, RangeBounds};
use std::{fmt, marker::PhantomData};

/// A read-only range of a [`Buffer`](crate::Buffer). It can start at any element.
///
/// ```
/// # let stream = lapilli::Device::builder().allow_software(true).build()?.stream();
/// let buffer = stream.upload(&[1u16, 2, 3, 4, 5, 6])?;
/// let pairs = buffer.slice(1..5)?.cast::<[u16; 2]>()?;
/// assert_eq!(stream.to_vec(pairs)?, [[2, 3], [4, 5]]);
/// # Ok::<(), lapilli::Error>(())
/// ```
///
/// Two views are equal if they are the same range of the same memory. A view cannot outlive its buffer:
///
/// ```compile_fail,E0505
/// fn dangle(stream: &lapilli::Stream, buffer: lapilli::Buffer<f32>) {
///     let view = buffer.view();
///     drop(buffer);
///     stream.to_vec(view);
/// }
/// ```
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    pub(crate) bytes: Bytes<'a>,
    element: PhantomData<fn() -> T>,
}

/// A writable range of a [`Buffer`](crate::Buffer).
///
/// Like `&[Cell<T>]`, it is created from a mutable borrow and can then be copied freely, so one range can be both the
/// input and the output of an operation. This is sound because the host never holds a reference to device memory.
///
/// ```
/// # let stream = lapilli::Device::builder().allow_software(true).build()?.stream();
/// let mut buffer = stream.upload(&[1, 2, 0, 0])?;
/// let (front, back) = buffer.view_mut().split_at(2)?;
/// stream.copy(front, back)?;
/// assert_eq!(stream.to_vec(&buffer)?, [1, 2, 1, 2]);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ViewMut<'a, T>(View<'a, T>);

impl<'a, T: Pod> View<'a, T> {
    /// `bytes` must hold a whole number of elements, and `T` must not be zero-sized.
    #[inline]
    pub(crate) fn new(bytes: Bytes<'a>) -> Self {
        Self { bytes, element: PhantomData }
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        self.bytes.size() as usize / size_of::<T>()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.bytes.size() == 0
    }

    /// A range of elements. Fails if the range is out of bounds.
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        // Wider than `usize`, so that no bound overflows.
        let start = match range.start_bound() {
            Bound::Included(&start) => start as u128,
            Bound::Excluded(&start) => start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => self.len() as u128,
        };
        if start > end || end > self.len() as u128 {
            return Err(Error::invalid_argument(
                "slice",
                format!("{start}..{end} is not a range within {} elements", self.len()),
            ));
        }
        let size = size_of::<T>() as u64;
        Ok(Self::new(self.bytes.part(start as u64 * size, (end - start) as u64 * size)))
    }

    /// Splits the view into the elements before `middle` and the rest. Fails if `middle` exceeds the length.
    pub fn split_at(self, middle: usize) -> Result<(Self, Self)> {
        Ok((self.slice(..middle)?, self.slice(middle..)?))
    }

    /// Reinterprets the bytes as elements of another type. Fails unless the view holds a whole number of them and
    /// starts at a multiple of their alignment.
    pub fn cast<U: Pod>(self) -> Result<View<'a, U>> {
        let (offset, size) = (self.byte_offset(), self.bytes.size());
        if !size.is_multiple_of(size_of_elements::<U>(1, "cast")?) || !offset.is_multiple_of(align_of::<U>() as u64) {
            let reason =
                format!("{size} bytes at offset {offset} are not an aligned array of {}", std::any::type_name::<U>());
            return Err(Error::invalid_argument("cast", reason));
        }
        Ok(View::new(self.bytes))
    }

    /// The view's offset in bytes from the start of its buffer. A buffer is aligned to 256 bytes.
    #[inline]
    pub fn byte_offset(self) -> u64 {
        self.bytes.offset()
    }

    /// An identifier that is the same for all views of a buffer and of its [shared handles](crate::Buffer::share). It
    /// is never reused for another buffer, so a cache can use it as a key without keeping the buffer alive.
    pub fn buffer_id(self) -> u64 {
        self.bytes.allocation.id()
    }

    /// Whether the two views have a byte in common.
    #[inline]
    pub fn overlaps<U: Pod>(self, other: View<'_, U>) -> bool {
        std::ptr::eq(self.bytes.allocation, other.bytes.allocation) && self.bytes.region.overlaps(other.bytes.region)
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    #[inline]
    pub(crate) fn new(view: View<'a, T>) -> Self {
        Self(view)
    }

    /// A read-only view of the same range.
    #[inline]
    pub fn view(self) -> View<'a, T> {
        self.0
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        self.0.len()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// As [`View::slice`].
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(Self)
    }

    /// As [`View::split_at`].
    pub fn split_at(self, middle: usize) -> Result<(Self, Self)> {
        self.0.split_at(middle).map(|(front, back)| (Self(front), Self(back)))
    }

    /// As [`View::cast`].
    pub fn cast<U: Pod>(self) -> Result<ViewMut<'a, U>> {
        self.0.cast().map(ViewMut)
    }

    /// As [`View::byte_offset`].
    #[inline]
    pub fn byte_offset(self) -> u64 {
        self.0.byte_offset()
    }

    /// As [`View::overlaps`].
    #[inline]
    pub fn overlaps<U: Pod>(self, other: View<'_, U>) -> bool {
        self.0.overlaps(other)
    }
}

impl<'a, T> From<ViewMut<'a, T>> for View<'a, T> {
    #[inline]
    fn from(view: ViewMut<'a, T>) -> Self {
        view.0
    }
}

impl<T> PartialEq for View<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.bytes.allocation, other.bytes.allocation) && self.bytes.region == other.bytes.region
    }
}

impl<T> Eq for View<'_, T> {}

impl<T> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View<{}>[{} bytes at {}]", std::any::type_name::<T>(), self.bytes.size(), self.bytes.offset())
    }
}
