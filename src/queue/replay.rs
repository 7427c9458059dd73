//! A batch that is recorded once and submitted many times.

use super::commands::{Commands, Observer};
use super::packet::Batch;
use super::timestamps::Timestamps;
use crate::error::Result;
use crate::process::gate;
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;
use std::time::Duration;

/// A frame holds an `Arc` of its replay, so none is destroyed while in flight.
pub struct Replay {
    commands: Commands,
    ends: Ends,
    batch: Arc<Batch>,
}

/// Counts a replay's barriers, and if it is timed marks its start and its end.
struct Ends {
    timestamps: Option<Timestamps>,
    packets_left: usize,
    barriers: usize,
}

impl Replay {
    /// # Safety
    /// The batch is not empty, and its commands are valid. A timed replay needs a queue with
    /// timestamps, and is never in flight twice at once.
    pub unsafe fn new(gpu: &Arc<Gpu>, batch: Arc<Batch>, timed: bool) -> Result<Self> {
        let _pass = gate::enter()?;
        let packets = batch.packets().len();
        let mut commands = Commands::new(gpu, packets, batch.region_count())?;
        let timestamps = timed.then(|| Timestamps::new(gpu, 2)).transpose()?;
        let mut ends = Ends { timestamps, packets_left: packets, barriers: 0 };
        // SAFETY: the command buffer is new and was made for this batch, which the caller vouches for.
        unsafe { commands.record(&batch, vk::CommandBufferUsageFlags::SIMULTANEOUS_USE, &mut ends, None)? };
        Ok(Self { commands, ends, batch })
    }

    pub(super) fn raw(&self) -> vk::CommandBuffer {
        self.commands.raw
    }

    pub fn batch(&self) -> &Arc<Batch> {
        &self.batch
    }

    /// The barriers between its commands.
    pub fn barriers(&self) -> usize {
        self.ends.barriers
    }

    /// How long its last run took, if it is timed and the driver gave valid timestamps.
    ///
    /// # Safety
    /// It has run, and is not in flight.
    pub unsafe fn elapsed(&self) -> Result<Option<Duration>> {
        let Some(timestamps) = &self.ends.timestamps else { return Ok(None) };
        let mut stamps = [0; 2];
        // SAFETY: that run wrote both timestamps.
        unsafe { timestamps.read(&mut stamps)? };
        let nanoseconds = timestamps.intervals(&stamps).map(Iterator::sum::<f64>);
        Ok(nanoseconds.map(|nanoseconds| Duration::from_nanos(nanoseconds as u64)))
    }
}

impl Observer for Ends {
    unsafe fn before_all(&mut self, commands: vk::CommandBuffer, _: &Batch) -> Result<()> {
        if let Some(timestamps) = &self.timestamps {
            // SAFETY: `commands` is recording, and the pool has two timestamps.
            unsafe { timestamps.start(commands, 2) };
        }
        Ok(())
    }

    unsafe fn after_each(&mut self, commands: vk::CommandBuffer, waited: bool) {
        self.barriers += usize::from(waited);
        self.packets_left -= 1;
        if let (Some(timestamps), 0) = (&self.timestamps, self.packets_left) {
            // SAFETY: `commands` is recording, and `before_all` reset this timestamp.
            unsafe { timestamps.write(commands, 1) };
        }
    }
}
