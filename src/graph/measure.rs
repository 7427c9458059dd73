//! Times a graph without changing its buffers.

use super::Graph;
use crate::buffer::{Allocation, Bytes};
use crate::caps::Feature;
use crate::error::Result;
use crate::queue::{Replay, WaitLimit};
use crate::stream::{Stream, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

impl Stream {
    /// Runs a graph `runs` times in sequence, and returns the GPU time of each run. If the device lacks
    /// [`Feature::Timestamps`] or its timestamps are invalid, the time is measured on the host, from submission to the
    /// end of the wait.
    ///
    /// The views that the graph writes are saved first, and restored after each run. So every run sees the same data
    /// and the buffers are left unchanged, provided that nothing else writes those views meanwhile.
    pub fn measure(&self, graph: &Graph, runs: usize) -> Result<Vec<Duration>> {
        let queue = graph.queue_of(self, "measure")?;
        let timed = self.device().caps().has(Feature::Timestamps);
        let replays = graph.replays().map(|replay| {
            // SAFETY: the batch comes from an existing replay, and each run completes before the next is queued.
            unsafe { Replay::new(&self.device().shared.gpu, replay.batch().clone(), timed) }.map(Arc::new)
        });
        let replays = replays.collect::<Result<Vec<_>>>()?;
        let mut writes = graph.writes.clone();
        writes.sort_unstable_by_key(|write| (write.retained, write.bytes.start));
        let save = |writes: &[Write]| Backup::save(self, &graph.retained[writes[0].retained], writes);
        let backups = writes.chunk_by(|a, b| a.retained == b.retained).map(save).collect::<Result<Vec<_>>>()?;

        let run = || {
            queue.finish()?;
            let start = Instant::now();
            let last_frame = graph.enqueue_replays(queue, replays.iter(), WaitLimit::UntilStalled)?;
            queue.wait(last_frame, WaitLimit::UntilStalled)?;
            let on_host = start.elapsed();
            // SAFETY: each replay has just completed, and no other thread has it.
            let on_device: Option<Duration> =
                replays.iter().map(|replay| unsafe { replay.elapsed() }).sum::<Result<_>>()?;
            Ok(on_device.filter(|time| !time.is_zero()).unwrap_or(on_host))
        };
        let run_and_restore = |_| {
            let time = run();
            backups.iter().try_for_each(|backup| backup.restore(self)).and(time)
        };
        (0..runs).map(run_and_restore).collect()
    }
}

/// A copy of the bytes that a graph writes in one allocation.
struct Backup<'a> {
    original: &'a Allocation,
    /// In ascending order. No two overlap or are adjacent.
    ranges: Vec<Range<u64>>,
    /// The contents of those ranges, concatenated.
    copy: Arc<Allocation>,
}

impl<'a> Backup<'a> {
    /// `writes` are sorted by their starts.
    fn save(stream: &Stream, original: &'a Allocation, writes: &[Write]) -> Result<Self> {
        let mut ranges: Vec<_> = writes.iter().map(|write| write.bytes.clone()).collect();
        ranges.dedup_by(|next, merged| {
            let touches = next.start <= merged.end;
            if touches {
                merged.end = merged.end.max(next.end);
            }
            touches
        });
        let copy = stream.allocate(ranges.iter().map(|range| range.end - range.start).sum())?;
        let backup = Self { original, ranges, copy };
        backup.pairs().try_for_each(|(original, copy)| stream.copy_bytes(original, copy, "copy"))?;
        Ok(backup)
    }

    fn restore(&self, stream: &Stream) -> Result<()> {
        self.pairs().try_for_each(|(original, copy)| stream.copy_bytes(copy, original, "copy"))
    }

    /// Each range of the original, paired with its range in the copy.
    fn pairs(&self) -> impl Iterator<Item = (Bytes<'_>, Bytes<'_>)> {
        self.ranges.iter().scan(0, |copied, range| {
            let size = range.end - range.start;
            *copied += size;
            Some((
                self.original.bytes(range.end).part(range.start, size),
                self.copy.bytes(*copied).part(*copied - size, size),
            ))
        })
    }
}
