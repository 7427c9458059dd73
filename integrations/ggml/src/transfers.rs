//! Transfers that ggml does not wait for, and the pinned memory that makes them direct.

use crate::sync::lock;
use lapilli::{PendingRead, PinnedBuffer, Result, Stream, Ticket, View, ViewMut};
use std::collections::BTreeMap;
use std::ptr;
use std::sync::Mutex;

/// From this size on, waiting for the device to read pinned memory is quicker than copying it to a staging ring.
const MIN_DIRECT_WRITE: usize = 512 << 10;

#[derive(Default)]
pub struct Transfers(Mutex<State>);

#[derive(Default)]
struct State {
    /// By address.
    pinned: BTreeMap<usize, PinnedBuffer<u8>>,
    /// The reads that are queued and have not been delivered.
    arrivals: Vec<Arrival>,
    /// The end of the last work that ggml can wait for. Plain writes are not among it: they have read their data when
    /// they return, and later work is in order with them. So the waits between a token's inputs cost nothing, and the
    /// inputs go to the device in one submission with its graph.
    last: Option<Ticket>,
}

enum Arrival {
    /// The device writes the destination itself.
    Pinned(Ticket, Destination),
    Staged(PendingRead<u8>, Destination),
}

/// Host memory that a read must fill. If it is dropped unfilled, it gets bytes that are NaN in every float type.
pub struct Destination(*mut [u8]);

// SAFETY: it is the only user of its memory.
unsafe impl Send for Destination {}

impl Destination {
    /// # Safety
    /// The memory may be written, and nothing else uses it until this is filled or dropped.
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self(ptr::slice_from_raw_parts_mut(start, len))
    }

    pub fn fill(self, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        // SAFETY: by the promise of `new`.
        fill(unsafe { &mut *self.0 }).map(|()| std::mem::forget(self))
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        // SAFETY: by the promise of `new`.
        unsafe { self.0.cast::<u8>().write_bytes(0xff, self.0.len()) };
    }
}

impl Transfers {
    /// `None` where pinned memory cannot be used through a pointer.
    pub fn pin(&self, stream: &Stream, size: usize) -> Result<Option<*mut u8>> {
        let mut buffer = stream.device().pinned::<u8>(size)?;
        let Some(start) = buffer.as_mut_ptr() else { return Ok(None) };
        lock(&self.0).pinned.insert(start.addr(), buffer);
        Ok(Some(start))
    }

    pub fn unpin(&self, start: *mut u8) {
        lock(&self.0).pinned.remove(&start.addr());
    }

    /// Queues work that [`finish`](Self::finish) must wait for.
    pub fn queue(&self, work: impl FnOnce() -> Result<Ticket>) -> Result<Ticket> {
        let state = &mut *lock(&self.0);
        Ok(state.last.insert(work()?).clone())
    }

    /// The data must stay as it is until [`finish`](Self::finish).
    pub fn write(&self, stream: &Stream, target: ViewMut<u8>, data: &[u8]) -> Result<()> {
        let state = &mut *lock(&self.0);
        match holder(&mut state.pinned, data) {
            Some((address, pinned)) => {
                state.last = Some(stream.write_pinned(pinned, data.as_ptr().addr() - address, target)?)
            }
            None => stream.write(data, target)?,
        }
        Ok(())
    }

    /// As [`write`](Self::write), but the data may be changed as soon as this returns.
    pub fn write_now(&self, stream: &Stream, target: ViewMut<u8>, data: &[u8]) -> Result<()> {
        if data.len() < MIN_DIRECT_WRITE {
            return stream.write(data, target);
        }
        let is_pinned = holder(&mut lock(&self.0).pinned, data).is_some();
        self.write(stream, target, data)?;
        if is_pinned { self.finish() } else { Ok(()) }
    }

    pub fn read(&self, stream: &Stream, source: View<u8>, destination: Destination) -> Result<()> {
        let state = &mut *lock(&self.0);
        if let Some((address, pinned)) = holder(&mut state.pinned, destination.0) {
            let ticket = stream.read_pinned(source, pinned, destination.0.addr() - address)?;
            state.last = Some(ticket.clone());
            state.arrivals.push(Arrival::Pinned(ticket, destination));
        } else {
            let read = stream.read(source)?;
            state.last = Some(read.ticket().clone());
            state.arrivals.push(Arrival::Staged(read, destination));
        }
        Ok(())
    }

    /// Waits for all graphs and transfers so far, and delivers the data that was read.
    pub fn finish(&self) -> Result<()> {
        // The long wait is under no lock. If it fails, so do the arrivals, which must still be given up.
        let last = lock(&self.0).last.clone();
        let waited = last.map_or(Ok(()), |ticket| ticket.wait());
        self.deliver(waited)
    }

    /// Completes every queued read. If `waited` is an error, their destinations are filled with NaN instead.
    pub fn deliver(&self, waited: Result<()>) -> Result<()> {
        let state = &mut *lock(&self.0);
        let mut arrivals = state.arrivals.drain(..);
        waited?;
        arrivals.try_for_each(|arrival| match arrival {
            Arrival::Pinned(ticket, destination) => ticket.wait().and_then(|()| destination.fill(|_| Ok(()))),
            Arrival::Staged(read, destination) => {
                destination.fill(|bytes| read.wait().map(|arrived| bytes.copy_from_slice(&arrived)))
            }
        })
    }
}

/// The pinned buffer that some bytes lie in, with its address.
fn holder(
    pinned: &mut BTreeMap<usize, PinnedBuffer<u8>>,
    bytes: *const [u8],
) -> Option<(usize, &mut PinnedBuffer<u8>)> {
    let (&address, buffer) = pinned.range_mut(..=bytes.addr()).next_back()?;
    (bytes.addr() + bytes.len() <= address + buffer.len()).then_some((address, buffer))
}
