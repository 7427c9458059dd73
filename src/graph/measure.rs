//! Times a graph, and leaves its buffers as they were.

use super::Graph;
use crate::buffer::Bytes;
use crate::caps::Feature;
use crate::error::Result;
use crate::queue::{Patience, Replay};
use crate::stream::Stream;
use std::sync::Arc;
use std::time::{Duration, Instant};

impl Stream {
    /// Runs a graph `runs` times, one after another, and returns the time that each took on the GPU.
    /// Without [`Feature::Timestamps`] that is the time from submission to the end of the wait.
    ///
    /// What the graph writes is copied aside first, and put back after each run. So every run sees the
    /// same data, and the caller's buffers end as they began, provided that nothing else writes them meanwhile.
    pub fn measure(&self, graph: &Graph, runs: usize) -> Result<Vec<Duration>> {
        let queue = graph.queue_of(self, "measure")?;
        let timed = self.device().caps().has(Feature::Timestamps);
        let segments = graph.segments.iter().map(|segment| {
            // SAFETY: the batch is that of a replay already, and each run is waited for before the next.
            unsafe { Replay::new(&self.device().shared.gpu, segment.batch().clone(), timed) }.map(Arc::new)
        });
        let segments = segments.collect::<Result<Vec<_>>>()?;

        let written = graph.kept.iter().filter_map(|kept| {
            let range = kept.written.clone()?;
            Some(kept.allocation.bytes(range.end).part(range.start, range.end - range.start))
        });
        let save = |bytes: Bytes| {
            let copy = self.allocate(bytes.size())?;
            self.copy_bytes(bytes, copy.bytes(bytes.size()), "copy").map(|()| copy)
        };
        let copies = written.clone().map(save).collect::<Result<Vec<_>>>()?;
        let restore = || {
            written
                .clone()
                .zip(&copies)
                .try_for_each(|(bytes, copy)| self.copy_bytes(copy.bytes(bytes.size()), bytes, "copy"))
        };

        let run = || {
            queue.finish()?;
            let start = Instant::now();
            queue.wait(
                graph.enqueue_segments(queue, &segments, Patience::WhileProgressing)?,
                Patience::WhileProgressing,
            )?;
            let on_host = start.elapsed();
            // SAFETY: each segment has just run, and nobody else has it.
            let on_device: Duration = segments.iter().map(|segment| unsafe { segment.elapsed() }).sum::<Result<_>>()?;
            // Some drivers' timestamps always read zero.
            Ok(if on_device.is_zero() { on_host } else { on_device })
        };
        let run_and_restore = |_| {
            let time = run();
            restore().and(time)
        };
        (0..runs).map(run_and_restore).collect()
    }
}
