//! The handle through which work is queued. `transfer`, `launch` and `graph` add most of its methods.

mod recorder;

pub use recorder::{Recorder, Recording, Use, Write};

use crate::buffer::{Allocation, Buffer, Bytes, Home, size_of_elements};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::queue::{Command, Queue, Tag};
use crate::ticket::Ticket;
use bytemuck::Pod;
use std::{fmt, sync::Arc};

/// A sequence of transfers and dispatches that behaves as if it ran in order.
///
/// A call checks its arguments, queues its work and returns. It blocks only when the device is several submissions
/// behind. Queued work is submitted within a fraction of a millisecond, even without a [`flush`](Self::flush). Clones
/// are handles on the same stream, and any number of threads may use a stream at once.
///
/// A device may have [several streams](Device::streams), which run concurrently. If work on two streams uses the same
/// buffer and either writes it, the GPU runs the later call's work after the earlier call's.
///
/// ```
/// # let device = lapilli::Device::builder().allow_software(true).build()?;
/// let stream = device.stream();
/// let mut buffer = stream.zeros::<f32>(4)?;
/// stream.write(&[1.5, 2.5], buffer.slice_mut(2..)?)?;
/// let values = smol::block_on(async { stream.read(&buffer)?.await })?;
/// assert_eq!(*values, [0.0, 0.0, 1.5, 2.5]);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream {
    device: Device,
    pub(crate) index: usize,
    /// Receives the work instead of the queue. It is set in the handle that [`Stream::record`] passes to its closure.
    pub(crate) recorder: Option<Arc<Recorder>>,
    pub(crate) tag: Tag,
}

impl Device {
    /// The device's first stream. Every call returns a handle on the same stream.
    pub fn stream(&self) -> Stream {
        Stream::new(self, 0)
    }

    /// All the device's streams. [`DeviceBuilder::streams`](crate::DeviceBuilder::streams) sets their number.
    pub fn streams(&self) -> impl ExactSizeIterator<Item = Stream> {
        self.shared.scheduler.queues().map(|queue| Stream::new(self, queue.index()))
    }

    /// The stream whose unfinished work has the lowest total [cost](crate::Launch::cost).
    pub fn least_loaded_stream(&self) -> Stream {
        Stream::new(self, self.shared.scheduler.queues().min_by_key(|queue| queue.load()).map_or(0, Queue::index))
    }
}

impl Stream {
    fn new(device: &Device, index: usize) -> Self {
        Self { device: device.clone(), index, recorder: None, tag: Tag::default() }
    }

    /// The device that runs this stream.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether this handle [records](Self::record) its work instead of running it.
    pub fn is_recording(&self) -> bool {
        self.recorder.is_some()
    }

    /// Whether this handle comes from [`compile`](Self::compile), so that its work never runs. Such a handle also
    /// [records](Self::is_recording).
    pub fn is_compiling(&self) -> bool {
        self.recorder.as_ref().is_some_and(|recorder| recorder.only_compiles)
    }

    /// Allocates a buffer of `len` uninitialized elements. It queues no work.
    ///
    /// # Safety
    /// The buffer holds whatever earlier buffers or other programs left in its memory. Write each element before
    /// anything reads it.
    #[inline]
    pub unsafe fn uninit<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.new_buffer(len, "uninit")
    }

    /// Submits the work queued so far without further delay, and returns a ticket for it.
    pub fn flush(&self) -> Result<Ticket> {
        Ok(self.ticket(self.queue("flush")?.flush()?))
    }

    /// Waits for all the work queued so far.
    pub fn finish(&self) -> Result<()> {
        self.queue("finish")?.finish()
    }

    /// Makes all later work on this stream wait on the GPU for a ticket from another of the device's streams. Work that
    /// shares a buffer is ordered automatically, and does not need this.
    pub fn wait_for(&self, ticket: &Ticket) -> Result<()> {
        if ticket.device != self.device {
            return Err(Error::invalid_argument("wait_for", "the ticket belongs to another device"));
        }
        self.queue("wait_for")?.wait_for(ticket.stream, ticket.frame)
    }

    /// A handle on this stream whose work is counted under `label` in a profile. Scopes nest, as `outer/inner`. Without
    /// the `profile` feature this is a plain clone.
    #[must_use]
    pub fn scope(&self, label: &str) -> Self {
        Self { tag: self.tag.within(label), ..self.clone() }
    }

    /// A handle on the same stream that runs its work, even if this handle records.
    pub(crate) fn outside_recording(&self) -> Self {
        Self { recorder: None, ..self.clone() }
    }

    /// The stream's queue, for an operation that cannot be recorded. Fails on a recording handle.
    #[inline]
    pub(crate) fn queue(&self, operation: &str) -> Result<Queue<'_>> {
        match self.recorder {
            None => Ok(self.device.shared.scheduler.queue(self.index)),
            Some(_) => Err(Error::invalid_argument(operation, "it cannot be recorded in a graph")),
        }
    }

    pub(crate) fn ticket(&self, frame: u64) -> Ticket {
        Ticket::new(&self.device, self.index, frame)
    }

    /// Allocates an uninitialized buffer.
    #[inline]
    pub(crate) fn new_buffer<T: Pod>(&self, len: usize, operation: &str) -> Result<Buffer<T>> {
        Ok(Buffer::new(self.allocate(size_of_elements::<T>(len, operation)?)?, len))
    }

    #[inline]
    pub(crate) fn allocate(&self, size: u64) -> Result<Arc<Allocation>> {
        match &self.recorder {
            None => Allocation::on_device(&self.device, self.index, size),
            Some(recorder) => recorder.temporary(&self.device, size).map(Arc::new),
        }
    }

    /// Fails if the memory belongs to another device or to another recording.
    #[inline]
    pub(crate) fn check_usable<'a>(&self, bytes: Bytes<'a>, operation: &str) -> Result<Bytes<'a>> {
        let reason = match bytes.allocation.home {
            _ if bytes.allocation.device != self.device => "a buffer belongs to another device",
            Home::Recording(number) if self.recorder.as_ref().is_none_or(|recorder| recorder.number != number) => {
                "a buffer was made while a graph was recorded, and exists only within that graph"
            }
            _ => return Ok(bytes),
        };
        Err(Error::invalid_argument(operation, reason))
    }

    /// Queues a command, or records it on a recording handle.
    ///
    /// # Safety
    /// The command is valid for the device. `memory` lists every range that it accesses, with whether the range is
    /// written, and each range has passed [`Self::check_usable`].
    #[inline]
    pub(crate) unsafe fn enqueue<'a>(
        &self,
        command: &Command,
        memory: impl Iterator<Item = (Bytes<'a>, bool)> + Clone,
    ) -> Result<()> {
        let (queue, touches) =
            (self.device.shared.scheduler.queue(self.index), memory.clone().map(|(bytes, writes)| bytes.touch(writes)));
        // SAFETY: the caller meets the requirements of both calls.
        unsafe {
            self.recorder
                .as_ref()
                .map_or_else(|| queue.enqueue(command, touches), |recorder| recorder.push(command, memory))
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("device", &self.device)
            .field("index", &self.index)
            .field("recording", &self.recorder.is_some())
            .finish()
    }
}

/// Two handles are equal if their work goes to the same queue or the same recording. Scopes are ignored.
impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        let place = |stream: &Self| (stream.index, stream.recorder.as_ref().map(|recorder| recorder.number));
        self.device == other.device && place(self) == place(other)
    }
}

impl Eq for Stream {}
