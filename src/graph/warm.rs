//! Compiles the pipelines that some work needs, without running it.

use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::queue::Action;
use crate::stream::Stream;
use std::collections::HashSet;
use std::sync::Arc;

impl Stream {
    /// Compiles every kernel that `work` launches on the stream that it is handed, and returns them in the order of their
    /// first use. Nothing runs and nothing is submitted.
    ///
    /// The work is recorded as for a graph, and then dropped. Buffers made on the recording stream take no memory, so
    /// operands of any size can be made up there. Use it to warm the pipeline cache, to find out whether a device can do some
    /// work, or to read the kernels' [statistics](Kernel::statistics). Only a [tuner](Self::tune) within the work still runs its
    /// trials, if it does not know the winner.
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
