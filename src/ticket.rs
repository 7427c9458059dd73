//! A point in a stream that can be polled, waited for or awaited.

#![forbid(unsafe_code)]

use crate::device::Device;
use crate::error::{Error, Result};
use crate::queue::{Queue, WaitLimit};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

/// Represents all the work that was queued on a stream up to some point, like a CUDA event. Returned by
/// [`Stream::flush`](crate::Stream::flush).
///
/// A ticket can be awaited on any executor. Dropping it or its future does not cancel the work. Two tickets of
/// one stream are equal if no work was queued between them.
///
/// ```
/// # let stream = lapilli::Device::builder().allow_software(true).build()?.stream();
/// let buffer = stream.zeros::<u8>(1 << 20)?;
/// let ticket = stream.flush()?;
/// ticket.wait_timeout(std::time::Duration::from_secs(30))?;
/// assert!(ticket.is_done()?);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(crate) device: Device,
    pub(crate) stream: usize,
    pub(crate) frame: u64,
}

impl Ticket {
    pub(crate) fn new(device: &Device, stream: usize, frame: u64) -> Self {
        Self { device: device.clone(), stream, frame }
    }

    /// Whether the work has completed. It does not block.
    pub fn is_done(&self) -> Result<bool> {
        Ok(self.queue().poll()? >= self.frame)
    }

    /// Blocks until the work has completed. The thread polls before it sleeps: for up to 5 ms on most GPUs, for up to
    /// 0.1 ms on an integrated GPU, and not at all on a software device. See
    /// [`DeviceEntry::polling`](crate::DeviceEntry::polling).
    ///
    /// # Errors
    /// [`Error::Timeout`] if the device completes no work for the length of its
    /// [timeout](crate::DeviceBuilder::timeout).
    pub fn wait(&self) -> Result<()> {
        self.queue().wait(self.frame, WaitLimit::UntilStalled)
    }

    /// Blocks until the work has completed, or fails with [`Error::Timeout`] after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.queue().wait(self.frame, WaitLimit::For(timeout))
    }

    /// Calls `callback` once, when the work has completed or the wait for it has failed.
    ///
    /// A stream's callbacks run on a background thread, one at a time, in the order in which their work completes. A
    /// callback may queue work, wait for a ticket or a future, and take locks. A running callback delays only the same
    /// stream's later callbacks, and for no longer than the device's [timeout](crate::DeviceBuilder::timeout). If it
    /// panics, the device and the other callbacks are unaffected.
    ///
    /// Closing the device waits for its callbacks, but stops waiting if one takes more than half a second. The
    /// remaining callbacks then run after the device has closed. So the thread that drops the last handle may hold a
    /// lock that callbacks take.
    pub fn on_complete(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        self.queue().on_completion_blocking(self.frame, callback);
    }

    fn queue(&self) -> Queue<'_> {
        self.device.shared.scheduler.queue(self.stream)
    }
}

impl IntoFuture for Ticket {
    type Output = Result<()>;
    type IntoFuture = TicketFuture;

    fn into_future(self) -> TicketFuture {
        TicketFuture(Box::pin(async move {
            if self.is_done()? {
                return Ok(());
            }
            let (sender, receiver) = smol::channel::bounded(1);
            // Sending runs the executor's waker. A panic there must not fail the device and its other waiters.
            let wake = move |result| _ = catch_unwind(AssertUnwindSafe(|| sender.try_send(result)));
            self.queue().on_completion(self.frame, wake);
            receiver.recv().await.unwrap_or_else(|_| Err(Error::lost("it was closed")))
        }))
    }
}

/// The future of a [`Ticket`].
#[must_use = "a future does nothing until it is awaited"]
pub struct TicketFuture(Pin<Box<dyn Future<Output = Result<()>> + Send + Sync>>);

impl Future for TicketFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(context)
    }
}

impl fmt::Debug for TicketFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TicketFuture").finish_non_exhaustive()
    }
}
