//! Transfers from the device to the host.

use super::{check_lengths, mapped, parallel};
use crate::buffer::{Allocation, Bytes, Direction, View};
use crate::error::{Error, Result};
use crate::process::gate;
use crate::stream::Stream;
use crate::ticket::Ticket;
use bytemuck::Pod;
use std::task::{Context, Poll};
use std::{fmt, marker::PhantomData, ops::Deref, pin::Pin, slice};

impl Stream {
    /// Waits for the work that writes a view, and returns its elements.
    pub fn to_vec<'a, T: Pod>(&self, source: impl Into<View<'a, T>>) -> Result<Vec<T>> {
        let source = source.into();
        let from = self.check_usable(source.bytes, "to_vec")?;
        let exhausted = |()| Error::OutOfMemory { on_device: false, asked: Some(source.bytes.size()), free: None };
        let mut elements = bytemuck::try_zeroed_vec(source.len()).map_err(exhausted)?;
        self.read_bytes(from, bytemuck::cast_slice_mut(&mut elements), "to_vec")?;
        Ok(elements)
    }

    /// Waits for the work that writes a view, and copies it into a slice of the same length.
    ///
    /// The data moves through the readback ring in pieces, so a transfer of any size needs no host memory beyond the
    /// ring. Transfers of 4 MiB or more are copied by several threads.
    pub fn read_into<'a, T: Pod>(&self, source: impl Into<View<'a, T>>, target: &mut [T]) -> Result<()> {
        let source = source.into();
        check_lengths("read_into", source.len(), target.len())?;
        self.read_bytes(self.check_usable(source.bytes, "read_into")?, bytemuck::cast_slice_mut(target), "read_into")
    }

    /// Queues a copy of a view to mapped host memory, and returns without waiting. Waiting for the result, or awaiting
    /// it, gives a guard that exposes that memory with no further copy.
    ///
    /// The result is a snapshot: work that is queued after this call does not change it. It is stored in the readback
    /// ring if there is room, and in separate host memory otherwise.
    pub fn read<'a, T: Pod>(&self, source: impl Into<View<'a, T>>) -> Result<PendingRead<T>> {
        let snapshot = self.snapshot(self.check_usable(source.into().bytes, "read")?)?;
        Ok(PendingRead { snapshot, ticket: self.flush()?, element: PhantomData })
    }

    fn read_bytes(&self, from: Bytes, target: &mut [u8], operation: &str) -> Result<()> {
        let (queue, piece) = (self.queue(operation)?, self.piece_size());
        let _pass = gate::enter()?;
        if from.is_readable_in_place() {
            from.allocation.wait()?;
            if let Some(_loan) = self.device().shared.scheduler.lend(&from.allocation.usage)? {
                // SAFETY: the bytes are mapped, and under the loan neither the GPU nor another thread touches them.
                return parallel::copy(target, unsafe { from.as_slice() }, piece);
            }
        }
        let is_long = target.len() > piece;
        parallel::run(target.len(), target.chunks_mut(piece).enumerate(), |pieces| {
            let started = pieces.map(|(index, target)| {
                let snapshot = self.snapshot(from.part((index * piece) as u64, target.len() as u64))?;
                // A single piece needs no flush: the wait for it submits it, which avoids waking the queue thread.
                if is_long {
                    queue.flush()?;
                }
                Ok((snapshot, target))
            });
            parallel::pipelined(started, |(snapshot, target)| {
                snapshot.wait().map(|arrived| target.copy_from_slice(arrived.as_slice()))
            })
        })
    }

    pub(super) fn snapshot(&self, from: Bytes) -> Result<Snapshot> {
        let segment = Allocation::staged(self.device(), self.queue("read")?.index(), Direction::Readback, from.size())?;
        let to = segment.bytes(from.size());
        // An earlier owner's writes may still be in the host's cache, and must not overwrite the GPU's later.
        to.flush()?;
        self.copy_bytes(from, to, "download")?;
        Ok(Snapshot { segment, size: from.size() })
    }
}

/// Host memory that is the target of one queued copy. Nothing else has a reference to it.
pub(super) struct Snapshot {
    segment: Allocation,
    size: u64,
}

/// A snapshot whose copy has completed.
pub(super) struct Arrived(Snapshot);

impl Snapshot {
    pub fn wait(self) -> Result<Arrived> {
        self.segment.wait()?;
        // SAFETY: the segment was flushed before its copy, and the host has not written it since.
        unsafe { self.segment.bytes(self.size).invalidate()? };
        Ok(Arrived(self))
    }
}

impl Arrived {
    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: the segment is mapped, its only copy has completed, and nothing else has a reference to it.
        unsafe { self.0.segment.bytes(self.0.size).as_slice() }
    }
}

/// A read in progress, returned by [`Stream::read`]. [`wait`](Self::wait) for it, or await it on any executor.
///
/// ```
/// # let stream = lapilli::Device::builder().allow_software(true).build()?.stream();
/// let mut buffer = stream.upload(&[1, 2, 3])?;
/// let pending = stream.read(&buffer)?;
/// stream.fill(&mut buffer, 0)?;
/// assert_eq!(*pending.wait()?, [1, 2, 3]);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[must_use = "the data is reached by waiting for it"]
pub struct PendingRead<T> {
    snapshot: Snapshot,
    ticket: Ticket,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> PendingRead<T> {
    /// The ticket of the copy, for polling or for waiting with a timeout.
    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    /// Blocks until the data has arrived.
    pub fn wait(self) -> Result<ReadGuard<T>> {
        Ok(ReadGuard { arrived: self.snapshot.wait()?, element: PhantomData })
    }
}

impl<T> fmt::Debug for PendingRead<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingRead").field("ticket", &self.ticket).finish_non_exhaustive()
    }
}

impl<T: Pod> IntoFuture for PendingRead<T> {
    type Output = Result<ReadGuard<T>>;
    type IntoFuture = ReadFuture<T>;

    fn into_future(self) -> ReadFuture<T> {
        ReadFuture(Box::pin(async move {
            self.ticket.clone().await?;
            self.wait()
        }))
    }
}

/// The future of a [`PendingRead`].
#[must_use = "a future does nothing until it is awaited"]
pub struct ReadFuture<T>(Pin<Box<dyn Future<Output = Result<ReadGuard<T>>> + Send + Sync>>);

impl<T> Future for ReadFuture<T> {
    type Output = Result<ReadGuard<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(context)
    }
}

impl<T> fmt::Debug for ReadFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadFuture").finish_non_exhaustive()
    }
}

/// Elements that were read from the device, in mapped host memory. Any number of guards may be held, for any length of
/// time.
pub struct ReadGuard<T> {
    arrived: Arrived,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Deref for ReadGuard<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        mapped::elements(self.arrived.as_slice())
    }
}

impl<T: Pod> AsRef<[T]> for ReadGuard<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<'a, T: Pod> IntoIterator for &'a ReadGuard<T> {
    type Item = &'a T;
    type IntoIter = slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for ReadGuard<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
