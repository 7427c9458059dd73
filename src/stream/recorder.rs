//! Collects the work of a recording stream.

use crate::buffer::{Allocation, Bytes, Home};
use crate::caps::Limit;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::{BLOCK, Span};
use crate::queue::{Batch, Command};
use crate::sync::lock;
use std::collections::HashMap;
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
    /// The other memory that the commands touch.
    pub kept: Vec<Kept>,
    /// For each command, the parts of `kept` that it touches.
    pub uses: Vec<Vec<Use>>,
    /// Positions in `kept`, keyed by the allocation's address.
    positions: HashMap<usize, usize>,
}

/// An allocation that a graph keeps alive.
pub struct Kept {
    pub allocation: Arc<Allocation>,
    /// The ranges of it that commands write, in no order. They may overlap.
    pub written: Vec<Range<u64>>,
}

/// A command's use of a kept allocation.
#[derive(Clone, Copy)]
pub struct Use {
    /// The allocation's position among those kept.
    pub kept: usize,
    pub writes: bool,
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
    pub unsafe fn push<'a>(&self, command: &Command, memory: impl Iterator<Item = (Bytes<'a>, bool)>) -> Result<()> {
        self.with(|recording| {
            let kept =
                memory.filter(|(bytes, _)| bytes.size() > 0 && bytes.allocation.home != Home::Recording(self.number));
            let uses = kept.map(|(bytes, writes)| recording.keep(bytes, writes)).collect();
            recording.uses.push(uses);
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
    fn keep(&mut self, bytes: Bytes, writes: bool) -> Use {
        let owner = bytes.owner.expect("only ring segments and pinned buffers have no owner, and neither is recorded");
        let position = *self.positions.entry(Arc::as_ptr(owner).addr()).or_insert_with(|| {
            self.kept.push(Kept { allocation: owner.clone(), written: Vec::new() });
            self.kept.len() - 1
        });
        let (written, range) = (&mut self.kept[position].written, bytes.offset()..bytes.offset() + bytes.size());
        if writes && written.last() != Some(&range) {
            written.push(range);
        }
        Use { kept: position, writes }
    }
}
