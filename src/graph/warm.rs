//! Compiles the pipelines that some work needs, without running it.

use super::Graph;
use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::queue::Action;
use crate::stream::{Recorder, Stream};
use crate::ticket::Ticket;
use std::collections::HashSet;
use std::sync::Arc;

impl Stream {
    /// Compiles every kernel that `work` launches on the stream that it receives, and returns each kernel once. Nothing
    /// is submitted to the GPU. Use this to warm the pipeline cache, to find out whether a device supports some work,
    /// or to read the kernels' [statistics](Kernel::statistics).
    ///
    /// The work is recorded as for a graph, and then discarded. Buffers that are created on that stream take no device
    /// memory, so they can stand in for operands of any size, such as a model's weights. The work may record and replay
    /// graphs, but a graph that it records cannot run later. It cannot read a buffer or wait for the stream.
    ///
    /// A [tuner](Self::tune) within `work` still runs its trials if it has no stored result.
    ///
    /// ```
    /// # #[cfg(feature = "ml")] {
    /// use lapilli::{Device, ml};
    ///
    /// let stream = Device::builder().allow_software(true).build()?.stream();
    /// let kernels = stream.compile(|stream| {
    ///     let mut x = stream.zeros::<f32>(1 << 20)?;
    ///     let x = x.view_mut();
    ///     ml::add(stream, x, x, x)
    /// })?;
    /// assert!(kernels.iter().any(|kernel| kernel.name().starts_with("elementwise")));
    /// # }
    /// # Ok::<(), lapilli::Error>(())
    /// ```
    ///
    /// # Errors
    /// The error that `work` returns.
    pub fn compile(&self, work: impl FnOnce(&Self) -> Result<()>) -> Result<Vec<Kernel>> {
        let (recording, ()) = self.recording::<_, Error>("compile", Recorder::new(true), work)?;
        let mut seen = HashSet::new();
        let kernels = recording.batch.commands().filter_map(|command| match command.action {
            Action::Dispatch { pipeline, .. } if seen.insert(Arc::as_ptr(pipeline)) => {
                Some(Kernel { pipeline: pipeline.clone(), device: self.device().clone() })
            }
            _ => None,
        });
        Ok(kernels.collect())
    }

    /// Implements `replay` on a stream that only compiles, by recording the graph's commands. The ticket covers no
    /// work.
    pub(super) fn list_kernels_of(&self, graph: &Graph) -> Result<Ticket> {
        if graph.device != *self.device() {
            return Err(Error::invalid_argument("replay", "the graph belongs to another device"));
        }
        for command in graph.replays().flat_map(|replay| replay.batch().commands()) {
            // SAFETY: this stream's work never runs, so it touches no memory.
            unsafe { self.enqueue(&command, std::iter::empty())? };
        }
        Ok(self.ticket(0))
    }
}
