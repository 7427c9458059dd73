//! The handle through which work is queued. Its transfers are in `transfer`, and its dispatches in `launch`.

use crate::buffer::Buffer;
use crate::device::Device;
use crate::error::Result;
use crate::queue::{Patience, Queue, Tag};
use crate::ticket::Ticket;
use bytemuck::Pod;

/// A sequence of transfers and dispatches that behaves as if it ran in order.
///
/// Calls check their arguments, queue their work and return; they block only when the device is
/// several frames behind. Queued work starts within a fraction of a millisecond, with no need for a
/// [`flush`](Self::flush). Clones are handles on the same sequence, and any number of threads may use it at once.
///
/// ```
/// # let device = lapilli::Device::builder().allow_software(true).build()?;
/// let stream = device.stream();
/// let mut buffer = stream.zeros::<f32>(4)?;
/// stream.write(buffer.slice_mut(2..)?, &[1.5, 2.5])?;
/// let values = smol::block_on(async { stream.read(&buffer)?.await })?;
/// assert_eq!(*values, [0.0, 0.0, 1.5, 2.5]);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Stream {
    device: Device,
    pub(crate) tag: Tag,
}

impl Device {
    /// The device's stream. Every call gives a handle on the same one.
    pub fn stream(&self) -> Stream {
        Stream { device: self.clone(), tag: Tag::default() }
    }
}

impl Stream {
    /// The device that runs this stream.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// A buffer that holds a copy of `data`. It returns once `data` has been read, which may be
    /// before the device has it.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        let mut buffer = Buffer::allocate(&self.device, data.len(), "upload")?;
        self.write(&mut buffer, data)?;
        Ok(buffer)
    }

    /// A buffer of `len` elements whose bytes are all zero.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = Buffer::<T>::allocate(&self.device, len, "zeros")?;
        let bytes = buffer.view().bytes;
        // An allocation is made of whole blocks, so the last word is ours too.
        self.fill_words(bytes.allocation.bytes(bytes.size().next_multiple_of(4)), 0)?;
        Ok(buffer)
    }

    /// A buffer of `len` elements that are not initialized. It queues no work.
    ///
    /// # Safety
    /// The buffer holds what earlier buffers, or other programs, left in its memory. Write each
    /// element before anything reads it.
    #[inline]
    pub unsafe fn uninit<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::allocate(&self.device, len, "uninit")
    }

    /// Submits the work queued so far without delay, and returns a ticket for it.
    pub fn flush(&self) -> Result<Ticket> {
        Ok(Ticket::new(&self.device, self.queue().flush()?))
    }

    /// Waits for all the work queued so far.
    pub fn finish(&self) -> Result<()> {
        self.queue().wait(self.queue().last_frame(), Patience::WhileProgressing)
    }

    /// A handle on this stream whose work counts under `label` in a profile. Scopes nest, as
    /// `outer/inner`. Without the `profile` feature this is a plain clone.
    #[must_use]
    pub fn scope(&self, label: &str) -> Self {
        Self { device: self.device.clone(), tag: self.tag.within(label) }
    }

    #[inline]
    pub(crate) fn queue(&self) -> &Queue {
        &self.device.shared.queue
    }
}
