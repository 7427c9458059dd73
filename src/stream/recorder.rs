//! Collects the work of a recording stream.

use crate::buffer::{Allocation, Bytes, Home};
use crate::caps::Limit;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::lists::Lists;
use crate::memory::{BLOCK, Span};
use crate::queue::{Batch, Command};
use crate::sync::lock;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

pub struct Recorder {
    /// Distinguishes this recording's temporaries from those of other recordings.
    pub number: u64,
    /// Whether the work will never run, because only its pipelines are wanted.
    pub only_compiles: bool,
    /// `None` once the recording has ended.
    recording: Mutex<Option<Recording>>,
}

#[derive(Default)]
pub struct Recording {
    /// The commands. They are valid, except that a temporary has a null buffer and a placeholder offset.
    pub batch: Batch,
    /// The placeholder range of each temporary, in ascending order.
    pub temporaries: Vec<Range<u64>>,
    /// The allocations that the commands touch, other than temporaries.
    pub retained: Vec<Arc<Allocation>>,
    /// For each command, the entries of `retained` that it touches.
    pub uses: Lists<Use>,
    /// What the commands write in `retained`. The ranges are unordered, and may overlap.
    pub writes: Vec<Write>,
    /// Indices into `retained`, keyed by the allocation's address.
    positions: HashMap<usize, usize>,
}

/// Bytes of a retained allocation that a command writes.
#[derive(Clone, PartialEq, Eq)]
pub struct Write {
    /// An index into the retained allocations.
    pub retained: usize,
    pub bytes: Range<u64>,
}

/// A command's use of a retained allocation.
#[derive(Clone, Copy)]
pub struct Use {
    /// An index into the retained allocations.
    pub retained: usize,
    pub writes: bool,
}

impl Recorder {
    pub fn new(only_compiles: bool) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self {
            number: COUNT.fetch_add(1, Ordering::Relaxed),
            only_compiles,
            recording: Mutex::new(Some(Recording::default())),
        }
    }

    /// Ends the recording. Any later work on a surviving recording handle fails.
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
    pub unsafe fn push<'a>(&self, command: &Command, memory: impl Iterator<Item = (Bytes<'a>, bool)>) -> Result<()> {
        self.with(|recording| {
            let is_retained = |bytes: &Bytes| bytes.size() > 0 && bytes.allocation.home != Home::Recording(self.number);
            recording.retain(memory.filter(|(bytes, _)| is_retained(bytes)));
            recording.batch.push(command);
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

impl Recording {
    /// Adds the next command's uses. The flag of each says whether the command writes those bytes.
    fn retain<'a>(&mut self, memory: impl Iterator<Item = (Bytes<'a>, bool)>) {
        self.uses.push(memory.map(|(bytes, writes)| {
            let owner =
                bytes.owner.expect("only ring segments and pinned buffers have no owner, and neither is recorded");
            let retained = *self.positions.entry(Arc::as_ptr(owner).addr()).or_insert_with(|| {
                self.retained.push(owner.clone());
                self.retained.len() - 1
            });
            let write = Write { retained, bytes: bytes.offset()..bytes.offset() + bytes.size() };
            if writes && self.writes.last() != Some(&write) {
                self.writes.push(write);
            }
            Use { retained, writes }
        }));
    }
}
