//! Work that is recorded once and replayed many times.
//!
//! `compile` turns a recording into segments. On the way, `levels` finds the commands that may run side by side,
//! `schedule` weighs their barriers against memory, `layout` packs the temporaries, and `temporaries` fits all that to
//! the device. The first three work on plain numbers, with the segment trees of `skyline` and `summaries`.

mod compile;
mod layout;
mod levels;
mod measure;
mod schedule;
mod skyline;
mod summaries;
mod temporaries;
mod tight;
mod warm;

use crate::device::Device;
use crate::error::{Error, Result};
use crate::process::fork;
use crate::queue::{Queue, Replay, Touch, WaitLimit};
use crate::stream::{Kept, Recorder, Recording, Stream, Use};
use crate::sync::{lock, try_lock};
use crate::ticket::Ticket;
use compile::{Compiled, Segment};
use std::sync::{Arc, Mutex};
use std::{fmt, time::Duration};

/// Dispatches and copies that were recorded once, with their buffers bound. From [`Stream::record`].
///
/// A replay gives the result that the recorded calls would give at that point in the stream. What
/// should change between replays goes in a buffer: write it, then replay, with no wait in between.
///
/// ```
/// # let stream = lapilli::Device::builder().allow_software(true).build()?.stream();
/// let (mut input, mut output) = (stream.zeros::<u32>(2)?, stream.zeros::<u32>(2)?);
/// let graph = stream.record(|stream| stream.copy(&input, &mut output))?;
/// for step in 0..3 {
///     stream.write(&[step, step + 1], &mut input)?;
///     stream.replay(&graph)?;
///     assert_eq!(stream.to_vec(&output)?, [step, step + 1]);
/// }
/// # Ok::<(), lapilli::Error>(())
/// ```
///
/// A graph keeps its buffers and kernels alive, and may be dropped while replays are in flight.
pub struct Graph {
    segments: Vec<Segment>,
    kept: Vec<Kept>,
    temporary_bytes: u64,
    /// Held while a replay is queued. All replays use the same temporaries, so two must not interleave.
    queuing: Mutex<()>,
    device: Device,
}

impl Stream {
    /// Makes a graph of the work that `record` gives to the stream that it is passed. None of it runs yet.
    ///
    /// Work given to any other handle, `self` too, runs at once and is no part of the graph. Give the closure's
    /// argument the outer stream's name, as in `stream.record(|stream| …)`, and the two cannot be mixed up.
    ///
    /// Dispatches, copies, fills and writes can be recorded; a write records the data as it is now.
    /// Reads, pinned transfers and waits cannot. Commands are regrouped to need the fewest barriers, unless
    /// their temporaries would then take much more memory than the same calls do outside a graph.
    ///
    /// A buffer made on the recording stream is a *temporary*. It exists only within the graph, does
    /// not keep its contents between replays, and shares memory with temporaries that are not in use at the same time.
    pub fn record(&self, record: impl FnOnce(&Self) -> Result<()>) -> Result<Graph> {
        self.record_with(record).map(|(graph, ())| graph)
    }

    /// Like [`record`](Self::record), for a closure that returns a value or has an error type of its own.
    ///
    /// ```
    /// use std::error::Error;
    ///
    /// # let stream = lapilli::Device::builder().allow_software(true).build()?.stream();
    /// let mut buffer = stream.zeros::<u32>(2)?;
    /// let (graph, value) = stream.record_with(|stream| {
    ///     let value = "7".parse()?;
    ///     stream.fill(&mut buffer, value)?;
    ///     Ok::<_, Box<dyn Error>>(value)
    /// })?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.to_vec(&buffer)?, [value; 2]);
    /// # Ok::<(), Box<dyn Error>>(())
    /// ```
    ///
    /// # Errors
    /// The error that `record` returns, or lapilli's own converted to that type.
    pub fn record_with<T, E: From<Error>>(&self, record: impl FnOnce(&Self) -> Result<T, E>) -> Result<(Graph, T), E> {
        let (recording, value) = self.recording("record", record)?;
        let Compiled { segments, kept, temporary_bytes } = compile::compile(self, recording)?;
        Ok((Graph { segments, kept, temporary_bytes, queuing: Mutex::new(()), device: self.device().clone() }, value))
    }

    /// Collects the commands that `record` gives to a recording stream.
    fn recording<T, E: From<Error>>(
        &self,
        operation: &str,
        record: impl FnOnce(&Self) -> Result<T, E>,
    ) -> Result<(Recording, T), E> {
        self.queue(operation)?;
        fork::check()?;
        let (recorder, mut stream) = (Arc::new(Recorder::new()), self.clone());
        stream.recorder = Some(recorder.clone());
        let result = record(&stream);
        let recording = recorder.end();
        Ok((recording, result?))
    }

    /// Queues a graph, with no encoding and no heap allocation, and submits it at once. Like any other
    /// call, it blocks only if the stream is several frames behind.
    pub fn replay(&self, graph: &Graph) -> Result<Ticket> {
        let queue = graph.queue_of(self, "replay")?;
        Ok(self.ticket(graph.enqueue(queue, WaitLimit::UntilStalled)?))
    }

    /// Like [`replay`](Self::replay), but returns `None`, with nothing queued, rather than wait for the
    /// GPU. It may still wait within a graph that takes several frames, and while a profile is being taken.
    pub fn try_replay(&self, graph: &Graph) -> Result<Option<Ticket>> {
        match graph.enqueue(graph.queue_of(self, "try_replay")?, WaitLimit::For(Duration::ZERO)) {
            Err(Error::Timeout { waited: Duration::ZERO, .. }) => Ok(None),
            result => Ok(Some(self.ticket(result?))),
        }
    }
}

impl Graph {
    /// The number of commands in it.
    pub fn command_count(&self) -> usize {
        self.replays().map(|replay| replay.batch().commands().len()).sum()
    }

    /// The barriers between its commands. Small work takes about 2 µs for each.
    pub fn barrier_count(&self) -> usize {
        self.replays().map(|replay| replay.barriers() + 1).sum::<usize>().saturating_sub(1)
    }

    /// The bytes of device memory that its temporaries take together.
    pub fn temporary_bytes(&self) -> u64 {
        self.temporary_bytes
    }

    fn queue_of<'a>(&self, stream: &'a Stream, operation: &str) -> Result<Queue<'a>> {
        fork::check()?;
        if self.device != *stream.device() {
            return Err(Error::invalid_argument(operation, "the graph belongs to another device"));
        }
        stream.queue(operation)
    }

    fn replays(&self) -> impl Iterator<Item = &Arc<Replay>> {
        self.segments.iter().map(|segment| &segment.replay)
    }

    fn touches<'a>(&'a self, uses: &'a [Use]) -> impl Iterator<Item = Touch<'a>> + Clone {
        uses.iter().map(|used| Touch { usage: &self.kept[used.kept].allocation.usage, writes: used.writes })
    }

    /// `patience` is for the start alone, since a replay must not stop half way.
    fn enqueue(&self, queue: Queue, limit: WaitLimit) -> Result<u64> {
        if !self.device.shared.scheduler.profiling.is_on() {
            return self.enqueue_replays(queue, self.replays(), limit);
        }
        // A profile needs a timestamp after each command, which only encoding them again can give.
        let _queuing = lock(&self.queuing);
        for segment in &self.segments {
            for (command, uses) in segment.replay.batch().commands().zip(&segment.uses_by_command) {
                // SAFETY: the packet is valid, and its uses cover its memory.
                unsafe { queue.enqueue(&command, self.touches(uses))? };
            }
        }
        queue.flush()
    }

    /// `replays` has one replay of each segment's batch.
    fn enqueue_replays<'a>(
        &self,
        queue: Queue,
        replays: impl Iterator<Item = &'a Arc<Replay>>,
        mut limit: WaitLimit,
    ) -> Result<u64> {
        let _queuing = match limit {
            // Its holder may be waiting for the GPU.
            WaitLimit::For(waited) => try_lock(&self.queuing).ok_or(Error::Timeout { waited, work: None })?,
            WaitLimit::UntilStalled => lock(&self.queuing),
        };
        let mut last = None;
        for (segment, replay) in self.segments.iter().zip(replays) {
            // SAFETY: the replay is this device's, and the segment's uses cover its memory.
            last = Some(unsafe { queue.replay(replay, self.touches(&segment.uses), limit)? });
            limit = WaitLimit::UntilStalled;
        }
        last.map_or_else(|| queue.flush(), Ok)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("commands", &self.command_count())
            .field("barriers", &self.barrier_count())
            .field("temporary_bytes", &self.temporary_bytes())
            .finish()
    }
}
