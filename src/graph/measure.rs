//! Times a graph, and leaves its buffers as they were.

use super::Graph;
use crate::buffer::{Allocation, Bytes};
use crate::caps::Feature;
use crate::error::Result;
use crate::queue::{Replay, WaitLimit};
use crate::stream::{Kept, Stream};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

impl Stream {
    /// Runs a graph `runs` times, one after another, and returns the time that each took on the GPU. Without
    /// [`Feature::Timestamps`], or if the driver gives no valid ones, that is the time from submission to the end of the wait.
    ///
    /// The views that the graph writes are copied aside first, and put back after each run. So every run sees the
    /// same data, and the caller's buffers end as they began, provided that nothing else writes those views meanwhile.
    pub fn measure(&self, graph: &Graph, runs: usize) -> Result<Vec<Duration>> {
        let queue = graph.queue_of(self, "measure")?;
        let timed = self.device().caps().has(Feature::Timestamps);
        let replays = graph.replays().map(|replay| {
            // SAFETY: the batch is that of a replay already, and each run is waited for before the next.
            unsafe { Replay::new(&self.device().shared.gpu, replay.batch().clone(), timed) }.map(Arc::new)
        });
        let replays = replays.collect::<Result<Vec<_>>>()?;
        let written = graph.kept.iter().filter(|kept| !kept.written.is_empty());
        let backups = written.map(|kept| Backup::save(self, kept)).collect::<Result<Vec<_>>>()?;

        let run = || {
            queue.finish()?;
            let start = Instant::now();
            let last_frame = graph.enqueue_replays(queue, replays.iter(), WaitLimit::UntilStalled)?;
            queue.wait(last_frame, WaitLimit::UntilStalled)?;
            let on_host = start.elapsed();
            // SAFETY: each replay has just run, and nobody else has it.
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
    /// In rising order, and no two touch.
    ranges: Vec<Range<u64>>,
    /// Those ranges, end to end.
    copy: Arc<Allocation>,
}

impl<'a> Backup<'a> {
    fn save(stream: &Stream, kept: &'a Kept) -> Result<Self> {
        let mut ranges = kept.written.clone();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, merged| {
            let touches = next.start <= merged.end;
            if touches {
                merged.end = merged.end.max(next.end);
            }
            touches
        });
        let copy = stream.allocate(ranges.iter().map(|range| range.end - range.start).sum())?;
        let backup = Self { original: &kept.allocation, ranges, copy };
        backup.pairs().try_for_each(|(original, copy)| stream.copy_bytes(original, copy, "copy"))?;
        Ok(backup)
    }

    fn restore(&self, stream: &Stream) -> Result<()> {
        self.pairs().try_for_each(|(original, copy)| stream.copy_bytes(copy, original, "copy"))
    }

    /// Each range of the original, with its place in the copy.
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
