//! Compiles the pipelines that some work needs, without running it.

use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::queue::Action;
use crate::stream::Stream;
use std::collections::HashSet;
use std::sync::Arc;

impl Stream {
    /// Compiles every kernel that `work` launches on the stream that it receives, and returns the kernels in order of
    /// first use. Nothing is submitted to the GPU.
    ///
    /// The work is recorded as for a graph, and then discarded. Buffers that are created on the recording stream take
    /// no memory, so they can stand in for operands of any size. Use this to warm the pipeline cache, to find out
    /// whether a device supports some work, or to read the kernels' [statistics](Kernel::statistics).
    ///
    /// The one exception is a [tuner](Self::tune) within `work`, which still runs its trials if it has no stored
    /// result.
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
        let (recording, ()) = self.recording::<_, Error>("compile", work)?;
        let mut seen = HashSet::new();
        let kernels = recording.batch.commands().filter_map(|command| match command.action {
            Action::Dispatch { pipeline, .. } if seen.insert(Arc::as_ptr(pipeline)) => {
                Some(Kernel { pipeline: pipeline.clone(), device: self.device().clone() })
            }
            _ => None,
        });
        Ok(kernels.collect())
    }
}
