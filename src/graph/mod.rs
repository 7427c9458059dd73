//! Graphs: work that is recorded once and replayed many times.
//!
//! `compile` turns a recording into segments, with the help of these modules:
//!
//! - `levels` finds the commands that may run concurrently.
//! - `schedule` trades barriers against the memory of temporaries.
//! - `layout`, and its fallback `tight`, pack the temporaries into arenas.
//! - `temporaries` chooses a schedule and a layout that fit the device.
//!
//! All but the last work on plain numbers. `skyline` and `summaries` are their segment trees.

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

use crate::buffer::Allocation;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::process::fork;
use crate::queue::{Queue, Replay, Touch, WaitLimit};
use crate::stream::{Recorder, Recording, Stream, Use, Write};
use crate::sync::{lock, try_lock};
use crate::ticket::Ticket;
use compile::{Compiled, Segment};
use std::sync::{Arc, Mutex};
use std::{fmt, time::Duration};

/// A recorded sequence of dispatches and copies, with their buffers bound. Created by [`Stream::record`].
///
/// A replay has the same effect as making the recorded calls at that point in the stream. To vary a value between
/// replays, keep it in a buffer: write the buffer and then replay, with no wait in between.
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
    retained: Vec<Arc<Allocation>>,
    writes: Vec<Write>,
    temporary_bytes: u64,
    /// Whether the graph was recorded within [`Stream::compile`], and so holds no commands and cannot run.
    is_hollow: bool,
    /// Held while a replay is being queued. All replays use the same temporaries, so their segments must not
    /// interleave.
    queuing: Mutex<()>,
    device: Device,
}

impl Stream {
    /// Builds a graph from the work that the closure queues on the stream that it receives. None of that work runs yet.
    ///
    /// Work that is queued on any other handle, including `self`, runs immediately and is not part of the graph. To
    /// avoid mixing up the two, shadow the outer name, as in `stream.record(|stream| …)`.
    ///
    /// Dispatches, copies, fills and writes can be recorded, and a write captures its data at the time of recording.
    /// Reads, pinned transfers and waits cannot be recorded. Commands are reordered to minimize barriers, unless their
    /// temporaries would then need much more memory than the same calls do outside a graph.
    ///
    /// A buffer that is created on the recording stream is a *temporary*. It exists only within the graph, does not
    /// keep its contents between replays, and shares memory with temporaries that are not live at the same time.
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
    /// The error that `record` returns, or lapilli's own error converted to `E`.
    pub fn record_with<T, E: From<Error>>(&self, record: impl FnOnce(&Self) -> Result<T, E>) -> Result<(Graph, T), E> {
        let (device, queuing) = (self.device().clone(), Mutex::new(()));
        let is_hollow = self.is_compiling();
        let (Compiled { segments, retained, writes, temporary_bytes }, value) = if is_hollow {
            (Compiled::default(), record(self)?)
        } else {
            let (recording, value) = self.recording("record", Recorder::new(false), record)?;
            (compile::compile(self, recording)?, value)
        };
        Ok((Graph { segments, retained, writes, temporary_bytes, is_hollow, queuing, device }, value))
    }

    /// Calls `record` with a recording handle on this stream, and returns the commands that it queued.
    fn recording<T, E: From<Error>>(
        &self,
        operation: &str,
        recorder: Recorder,
        record: impl FnOnce(&Self) -> Result<T, E>,
    ) -> Result<(Recording, T), E> {
        self.queue(operation)?;
        fork::check()?;
        let (recorder, mut stream) = (Arc::new(recorder), self.clone());
        stream.recorder = Some(recorder.clone());
        let result = record(&stream);
        let recording = recorder.end();
        Ok((recording, result?))
    }

    /// Queues a graph and submits it immediately, with no encoding and no heap allocation. Like any other call, it
    /// blocks only if the GPU is several submissions behind on this stream.
    pub fn replay(&self, graph: &Graph) -> Result<Ticket> {
        if self.is_compiling() {
            return self.list_kernels_of(graph);
        }
        let queue = graph.queue_of(self, "replay")?;
        Ok(self.ticket(graph.enqueue(queue, WaitLimit::UntilStalled)?))
    }

    /// Like [`replay`](Self::replay), but instead of waiting for the GPU it queues nothing and returns `None`. It may
    /// still block between the submissions of a very long graph, and while a profile is being taken.
    pub fn try_replay(&self, graph: &Graph) -> Result<Option<Ticket>> {
        if self.is_compiling() {
            return self.list_kernels_of(graph).map(Some);
        }
        match graph.enqueue(graph.queue_of(self, "try_replay")?, WaitLimit::For(Duration::ZERO)) {
            Err(Error::Timeout { waited: Duration::ZERO, .. }) => Ok(None),
            result => Ok(Some(self.ticket(result?))),
        }
    }
}

impl Graph {
    /// The number of dispatches and copies in the graph.
    pub fn command_count(&self) -> usize {
        self.replays().map(|replay| replay.batch().commands().len()).sum()
    }

    /// The floating-point operations that each command declares, for the tests of the bound on one dispatch.
    #[cfg(all(feature = "unstable", feature = "profile"))]
    #[doc(hidden)]
    pub fn command_flops(&self) -> Vec<u64> {
        self.replays().flat_map(|replay| replay.batch().commands()).map(|command| command.effort.flops).collect()
    }

    /// The number of barriers between the graph's commands. With small kernels, each barrier adds about 2 µs.
    pub fn barrier_count(&self) -> usize {
        self.replays().map(|replay| replay.barriers() + 1).sum::<usize>().saturating_sub(1)
    }

    /// The total bytes of device memory that the graph's temporaries occupy.
    pub fn temporary_bytes(&self) -> u64 {
        self.temporary_bytes
    }

    fn queue_of<'a>(&self, stream: &'a Stream, operation: &str) -> Result<Queue<'a>> {
        fork::check()?;
        if self.device != *stream.device() {
            return Err(Error::invalid_argument(operation, "the graph belongs to another device"));
        } else if self.is_hollow {
            return Err(Error::invalid_argument(operation, "the graph was recorded within `compile`, and cannot run"));
        }
        stream.queue(operation)
    }

    fn replays(&self) -> impl Iterator<Item = &Arc<Replay>> {
        self.segments.iter().map(|segment| &segment.replay)
    }

    fn touches<'a>(&'a self, uses: &'a [Use]) -> impl Iterator<Item = Touch<'a>> + Clone {
        uses.iter().map(|used| Touch { usage: &self.retained[used.retained].usage, writes: used.writes })
    }

    /// Queues one replay, and returns its last frame. `limit` applies only to the first segment, because a replay must
    /// not stop partway.
    fn enqueue(&self, queue: Queue, limit: WaitLimit) -> Result<u64> {
        if !self.device.shared.scheduler.profiling.is_on() {
            return self.enqueue_replays(queue, self.replays(), limit);
        }
        // A profile needs a timestamp after each command, so the commands are encoded again instead of being replayed.
        let _queuing = lock(&self.queuing);
        for segment in &self.segments {
            for (command, uses) in segment.replay.batch().commands().zip(segment.uses_by_command.iter()) {
                // SAFETY: the command is valid, and `uses` covers its memory.
                unsafe { queue.enqueue(&command, self.touches(uses))? };
            }
        }
        queue.flush()
    }

    /// `replays` has one replay for each segment, of that segment's batch.
    fn enqueue_replays<'a>(
        &self,
        queue: Queue,
        replays: impl Iterator<Item = &'a Arc<Replay>>,
        mut limit: WaitLimit,
    ) -> Result<u64> {
        let _queuing = match limit {
            // The lock's holder may be waiting for the GPU.
            WaitLimit::For(waited) => try_lock(&self.queuing).ok_or(Error::Timeout { waited, work: None })?,
            WaitLimit::UntilStalled => lock(&self.queuing),
        };
        let mut last = None;
        for (segment, replay) in self.segments.iter().zip(replays) {
            // SAFETY: the replay belongs to this device, and the segment's uses cover its memory.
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
