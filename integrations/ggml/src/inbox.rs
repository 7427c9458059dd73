//! Copies to one device from another.
//!
//! Two Vulkan devices share neither memory nor semaphores, so the data passes through the host. The source's read is
//! queued at once, and the host waits for it only when the destination is next given work.

#![forbid(unsafe_code)]

use crate::sync::lock;
use lapilli::{Buffer, PendingRead, Result, Stream};
use std::sync::Mutex;

#[derive(Default)]
pub struct Inbox(Mutex<Vec<Incoming>>);

pub struct Incoming {
    /// The download from the other device.
    pub read: PendingRead<u8>,
    pub target: Buffer<u8>,
    pub offset: usize,
}

impl Inbox {
    pub fn push(&self, copy: Incoming) {
        lock(&self.0).push(copy);
    }

    /// Waits for the reads, and queues their writes. Returns whether there were any.
    pub fn receive(&self, stream: &Stream) -> Result<bool> {
        // The lock is held throughout, so that no other thread's work overtakes these writes.
        let copies = &mut *lock(&self.0);
        let has_any = !copies.is_empty();
        for Incoming { read, mut target, offset } in copies.drain(..) {
            let data = read.wait()?;
            stream.write(&data, target.slice_mut(offset..)?.slice(..data.len())?)?;
        }
        Ok(has_any)
    }
}
