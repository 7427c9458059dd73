//! Collects the work of a recording stream.

use crate::buffer::{Allocation, Bytes, Home};
use crate::caps::Limit;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::{BLOCK, Span};
use crate::queue::{Batch, Packet};
use crate::sync::lock;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

pub struct Recorder {
    /// Tells this recording's temporaries from those of any other.
    pub number: u64,
    /// `None` once the recording has ended.
    recording: Mutex<Option<Recording>>,
}

#[derive(Default)]
pub struct Recording {
    /// Valid commands, but for their temporaries, which have a null buffer and made-up offsets.
    pub batch: Batch,
    /// Those offsets, in order.
    pub temporaries: Vec<Range<u64>>,
    /// The other memory that the commands touch, keyed by the allocation's address.
    pub kept: BTreeMap<usize, Kept>,
}

/// An allocation that a graph keeps alive.
pub struct Kept {
    pub allocation: Arc<Allocation>,
    /// From the first byte that is written to the last.
    pub written: Option<Range<u64>>,
}

impl Recorder {
    pub fn new() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self { number: COUNT.fetch_add(1, Ordering::Relaxed), recording: Mutex::new(Some(Recording::default())) }
    }

    /// Ends the recording. Handles on its stream that live on get errors.
    pub fn end(&self) -> Recording {
        lock(&self.recording).take().unwrap_or_default()
    }

    pub fn temporary(&self, device: &Device, size: u64) -> Result<Allocation> {
        let size = size.next_multiple_of(BLOCK);
        device.caps().check(Limit::AllocationSize, size, "a buffer")?;
        self.with(|recording| {
            let start = recording.temporaries.last().map_or(0, |last| last.end);
            let end = start
                .checked_add(size)
                .ok_or_else(|| Error::invalid_argument("record", "the size of the temporaries overflows"))?;
            recording.temporaries.push(start..end);
            Ok(Allocation::temporary(device, self.number, Span::unplaced(start, size)))
        })
    }

    /// # Safety
    /// As for `Stream::enqueue`.
    pub unsafe fn push<'a>(&self, packet: &Packet, memory: impl Iterator<Item = (Bytes<'a>, bool)>) -> Result<()> {
        self.with(|recording| {
            for (bytes, writes) in
                memory.filter(|(bytes, _)| bytes.size() > 0 && bytes.allocation.home != Home::Recording(self.number))
            {
                let owner =
                    bytes.owner.expect("only ring segments and pinned buffers have no owner, and neither is recorded");
                let kept = recording
                    .kept
                    .entry(Arc::as_ptr(owner).addr())
                    .or_insert_with(|| Kept { allocation: owner.clone(), written: None });
                if writes {
                    let (start, end) = (bytes.offset(), bytes.offset() + bytes.size());
                    kept.written =
                        Some(kept.written.take().map_or(start..end, |old| old.start.min(start)..old.end.max(end)));
                }
            }
            recording.batch.push(packet);
            Ok(())
        })
    }

    fn with<T>(&self, change: impl FnOnce(&mut Recording) -> Result<T>) -> Result<T> {
        change(
            lock(&self.recording)
                .as_mut()
                .ok_or_else(|| Error::invalid_argument("record", "this stream's recording has ended"))?,
        )
    }
}
