//! A batch that is encoded once and submitted many times.

use crate::error::Result;
use crate::process::gate;
use crate::queue::encoding::{Batch, CommandBuffer, Observer};
use crate::queue::timing::Timestamps;
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;
use std::time::Duration;

/// A frame holds an `Arc` of its replay, so a replay is never destroyed while it is in flight.
pub struct Replay {
    command_buffer: CommandBuffer,
    bookends: Bookends,
    batch: Arc<Batch>,
}

/// Counts a replay's barriers. For a timed replay it also writes a timestamp at the start and one at the end.
struct Bookends {
    timestamps: Option<Timestamps>,
    commands_left: usize,
    barriers: usize,
}

impl Replay {
    /// # Safety
    /// The batch is not empty, and its commands are valid. If `timed` is set, the queue supports timestamps, and the
    /// replay is never in flight twice at once.
    pub unsafe fn new(gpu: &Arc<Gpu>, batch: Arc<Batch>, timed: bool) -> Result<Self> {
        let _pass = gate::enter()?;
        let commands = batch.commands().len();
        let mut command_buffer = CommandBuffer::new(gpu, commands, batch.region_count())?;
        let timestamps = timed.then(|| Timestamps::new(gpu, 2)).transpose()?;
        let mut bookends = Bookends { timestamps, commands_left: commands, barriers: 0 };
        // SAFETY: the command buffer is new and sized for this batch, which the caller guarantees to be valid.
        unsafe { command_buffer.encode(&batch, vk::CommandBufferUsageFlags::SIMULTANEOUS_USE, &mut bookends, None)? };
        Ok(Self { command_buffer, bookends, batch })
    }

    pub(super) fn raw(&self) -> vk::CommandBuffer {
        self.command_buffer.raw
    }

    pub fn batch(&self) -> &Arc<Batch> {
        &self.batch
    }

    /// The number of barriers between its commands.
    pub fn barriers(&self) -> usize {
        self.bookends.barriers
    }

    /// The GPU time of its last execution, if the replay is timed and the driver gave valid timestamps.
    ///
    /// # Safety
    /// The replay has completed at least once, and is not in flight.
    pub unsafe fn elapsed(&self) -> Result<Option<Duration>> {
        let Some(timestamps) = &self.bookends.timestamps else { return Ok(None) };
        let mut stamps = [0; 2];
        // SAFETY: the completed execution wrote both timestamps.
        unsafe { timestamps.read(&mut stamps)? };
        let nanoseconds = timestamps.intervals(&stamps).map(Iterator::sum::<f64>);
        Ok(nanoseconds.map(|nanoseconds| Duration::from_nanos(nanoseconds as u64)))
    }
}

impl Observer for Bookends {
    unsafe fn before_all(&mut self, command_buffer: vk::CommandBuffer, _: &Batch) -> Result<()> {
        if let Some(timestamps) = &self.timestamps {
            // SAFETY: the command buffer is in the recording state, and the pool has two timestamps.
            unsafe { timestamps.start(command_buffer, 2) };
        }
        Ok(())
    }

    unsafe fn after_each(&mut self, command_buffer: vk::CommandBuffer, after_barrier: bool) {
        self.barriers += usize::from(after_barrier);
        self.commands_left -= 1;
        if let (Some(timestamps), 0) = (&self.timestamps, self.commands_left) {
            // SAFETY: the command buffer is in the recording state, and `before_all` reset this timestamp.
            unsafe { timestamps.write(command_buffer, 1) };
        }
    }
}
