//! Pinned host memory, which the GPU accesses directly.

use super::mapped;
use crate::buffer::{Allocation, Bytes, View, ViewMut, size_of_elements};
use crate::device::Device;
use crate::error::Result;
use crate::memory::Place;
use crate::process::gate;
use crate::stream::Stream;
use crate::ticket::Ticket;
use bytemuck::Pod;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, marker::PhantomData};

/// An array in page-locked host memory. Transfers to and from it run at the full speed of the bus, with no copy on the
/// CPU.
///
/// Its accessors wait for the transfers that use it. It may be dropped while transfers are in flight.
///
/// ```
/// # let device = lapilli::Device::builder().allow_software(true).build()?;
/// # let stream = device.stream();
/// let mut pinned = device.pinned::<i32>(4)?;
/// pinned.as_mut_slice()?[..2].copy_from_slice(&[7, 8]);
/// let mut buffer = stream.zeros::<i32>(2)?;
/// stream.write_pinned(&pinned, 0, &mut buffer)?;
/// stream.read_pinned(&buffer, &mut pinned, 2)?;
/// assert_eq!(pinned.as_slice()?, [7, 8, 7, 8]);
/// # Ok::<(), lapilli::Error>(())
/// ```
///
/// The borrow checker prevents the device from writing to it while a slice exists:
///
/// ```compile_fail,E0502
/// fn race(stream: &lapilli::Stream, buffer: &lapilli::Buffer<u8>, pinned: &mut lapilli::PinnedBuffer<u8>) {
///     let bytes = pinned.as_slice().unwrap();
///     stream.read_pinned(buffer, pinned, 0);
///     println!("{}", bytes[0]);
/// }
/// ```
pub struct PinnedBuffer<T> {
    allocation: Allocation,
    len: usize,
    /// Whether the GPU has written it since the last invalidation. This matters only for non-coherent memory.
    stale: AtomicBool,
    element: PhantomData<fn() -> T>,
}

impl Device {
    /// Allocates a pinned buffer of `len` elements whose bytes are all zero.
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        let allocation = Allocation::on_host(self, size_of_elements::<T>(len, "pinned")?)?;
        let mut pinned = PinnedBuffer { allocation, len, stale: AtomicBool::new(false), element: PhantomData };
        let _pass = gate::enter()?;
        bytemuck::fill_zeroes(pinned.as_mut_slice()?);
        Ok(pinned)
    }
}

impl<T: Pod> PinnedBuffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Waits for the queued transfers that use the buffer, and returns its elements.
    pub fn as_slice(&self) -> Result<&[T]> {
        // SAFETY: no transfer is in flight, and queuing one that writes needs a mutable borrow.
        Ok(mapped::elements(unsafe { self.wait_for_transfers()?.as_slice() }))
    }

    /// Waits for the queued transfers that use the buffer, and returns its elements for writing.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        // SAFETY: no transfer is in flight, and none can be queued during this mutable borrow.
        Ok(mapped::elements_mut(unsafe { self.wait_for_transfers()?.as_mut_slice() }))
    }

    /// A pointer to the elements, for a framework that keeps raw pointers. It is stable while the buffer lives. Do not
    /// access the elements that a transfer uses until the transfer's ticket is done.
    ///
    /// Returns `None` if the buffer is empty, or if its memory is not coherent and so must be used through the slice
    /// accessors.
    pub fn as_mut_ptr(&mut self) -> Option<*mut T> {
        let (bytes, memory) = (self.view().bytes, &self.allocation.device.shared.memory);
        let host = bytes.host().filter(|_| memory.pool(Place::Host).is_coherent())?;
        Some(host.bytes(bytes.region).cast())
    }

    fn view(&self) -> View<'_, T> {
        View::new(self.allocation.bytes((self.len * size_of::<T>()) as u64))
    }

    fn wait_for_transfers(&self) -> Result<Bytes<'_>> {
        self.allocation.wait()?;
        let bytes = self.view().bytes;
        if self.stale.load(Ordering::Acquire) {
            // SAFETY: `read_pinned` flushed the whole buffer, and any later write by the host would have passed through
            // here first.
            unsafe { bytes.invalidate()? };
            self.stale.store(false, Ordering::Release);
        }
        Ok(bytes)
    }

    fn range(&self, start: usize, len: usize) -> Result<Bytes<'_>> {
        Ok(self.view().slice(start..start.saturating_add(len))?.bytes)
    }
}

impl Stream {
    /// Fills `target` from the pinned buffer's elements, beginning at index `start`.
    pub fn write_pinned<'a, T: Pod>(
        &self,
        source: &PinnedBuffer<T>,
        start: usize,
        target: impl Into<ViewMut<'a, T>>,
    ) -> Result<Ticket> {
        self.queue("write_pinned")?;
        let (target, on) = (target.into().view(), |bytes| self.check_usable(bytes, "write_pinned"));
        let (from, to) = (on(source.range(start, target.len())?)?, on(target.bytes)?);
        from.flush()?;
        self.copy_bytes(from, to, "upload")?;
        self.flush()
    }

    /// Copies `source` into the pinned buffer's elements, beginning at index `start`.
    pub fn read_pinned<'a, T: Pod>(
        &self,
        source: impl Into<View<'a, T>>,
        target: &mut PinnedBuffer<T>,
        start: usize,
    ) -> Result<Ticket> {
        self.queue("read_pinned")?;
        let (source, on) = (source.into(), |bytes| self.check_usable(bytes, "read_pinned"));
        let (from, to) = (on(source.bytes)?, on(target.range(start, source.len())?)?);
        target.view().bytes.flush()?;
        target.stale.store(true, Ordering::Relaxed);
        self.copy_bytes(from, to, "download")?;
        self.flush()
    }
}

impl<T> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PinnedBuffer<{}>[{}]", std::any::type_name::<T>(), self.len)
    }
}
