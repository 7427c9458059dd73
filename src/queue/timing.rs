//! Timestamps: one at the start of a timed frame, and one after each of its commands.
//!
//! A command's time runs from the end of the one before it to its own end. So it includes the
//! barrier that it waited at, and the times of commands that overlap add up to the time they took together.

use super::packet::{Batch, Command, MAX_PACKETS};
use crate::error::{During, Result};
use crate::vulkan::Gpu;
use ash::vk;
use std::collections::BTreeMap;
use std::sync::Arc;

/// What a command counts as in a profile.
#[derive(Clone, Debug, Default)]
pub struct Tag {
    scope: Option<Arc<str>>,
    /// Stands in for the name of the kernel, where one carries out a transfer.
    name: Option<&'static str>,
}

impl Tag {
    pub fn within(&self, scope: &str) -> Self {
        let scope = self.scope.as_ref().map_or_else(|| scope.into(), |outer| format!("{outer}/{scope}").into());
        Self { scope: Some(scope), name: self.name }
    }

    pub fn named(&self, name: &'static str) -> Self {
        Self { scope: self.scope.clone(), name: Some(name) }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub calls: u64,
    pub invocations: u64,
    pub nanoseconds: f64,
}

#[derive(Default)]
pub struct Tally {
    pub kernels: BTreeMap<String, Total>,
    pub scopes: BTreeMap<String, Total>,
}

fn add(totals: &mut BTreeMap<String, Total>, name: &str, invocations: u64, nanoseconds: f64) {
    let total = match totals.get_mut(name) {
        Some(total) => total,
        None => totals.entry(name.to_owned()).or_default(),
    };
    total.calls += 1;
    total.invocations = total.invocations.saturating_add(invocations);
    total.nanoseconds += nanoseconds;
}

/// The ticks from one timestamp to a later one, on a counter of `bits` bits that may have wrapped.
/// A command may end before the one ahead of it, and then counts for nothing.
fn ticks_between(from: u64, to: u64, bits: u32) -> u64 {
    let mask = u64::MAX >> (64 - bits.clamp(1, 64));
    Some(to.wrapping_sub(from) & mask).filter(|&ticks| ticks <= mask / 2).unwrap_or(0)
}

pub struct Timer {
    /// Null until a frame is first timed.
    pool: vk::QueryPool,
    /// The timestamps written in the slot's last frame and not yet collected.
    written: u32,
    gpu: Arc<Gpu>,
}

impl Timer {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self { pool: vk::QueryPool::null(), written: 0, gpu: gpu.clone() }
    }

    /// # Safety
    /// `commands` is recording, the timer's last frame has ended, and the queue has timestamps.
    pub unsafe fn start(&mut self, commands: vk::CommandBuffer, batch: &Batch) -> Result<()> {
        if self.pool == vk::QueryPool::null() {
            let info = vk::QueryPoolCreateInfo::default()
                .query_type(vk::QueryType::TIMESTAMP)
                .query_count(MAX_PACKETS as u32 + 1);
            // SAFETY: the count is not zero.
            self.pool = unsafe { self.gpu.raw.create_query_pool(&info, None) }.during("vkCreateQueryPool")?;
        }
        // SAFETY: by the caller's promise, and the pool has a query for each packet and one more.
        unsafe {
            self.gpu.raw.cmd_reset_query_pool(commands, self.pool, 0, batch.commands().len() as u32 + 1);
            self.write(commands);
        }
        Ok(())
    }

    /// Marks the end of a command, if the frame is timed.
    ///
    /// # Safety
    /// `commands` is recording, and this is called once for each of the batch's packets.
    #[inline]
    pub unsafe fn mark(&mut self, commands: vk::CommandBuffer) {
        if self.written > 0 {
            // SAFETY: `start` reset a query for this packet.
            unsafe { self.write(commands) };
        }
    }

    /// # Safety
    /// `commands` is recording, and the next query was reset in it.
    unsafe fn write(&mut self, commands: vk::CommandBuffer) {
        // SAFETY: by the caller's promise.
        unsafe {
            self.gpu.raw.cmd_write_timestamp(commands, vk::PipelineStageFlags::BOTTOM_OF_PIPE, self.pool, self.written)
        };
        self.written += 1;
    }

    /// Adds the times of the slot's last frame to a tally, or drops them.
    ///
    /// # Safety
    /// With a tally, that frame has ended.
    pub unsafe fn collect(&mut self, batch: &Batch, tally: Option<&mut Tally>) -> Result<()> {
        let (written @ 1.., Some(tally)) = (std::mem::take(&mut self.written), tally) else { return Ok(()) };
        let mut stamps = [0u64; MAX_PACKETS + 1];
        let stamps = &mut stamps[..written as usize];
        // SAFETY: the frame wrote these queries, and has ended.
        unsafe { self.gpu.raw.get_query_pool_results(self.pool, 0, stamps, vk::QueryResultFlags::TYPE_64) }
            .during("vkGetQueryPoolResults")?;

        let mut latest = stamps[0];
        for ((command, tag), &stamp) in batch.commands().zip(&stamps[1..]) {
            let ticks = ticks_between(latest, stamp, self.gpu.physical.timestamp_bits);
            latest = latest.wrapping_add(ticks);
            let nanoseconds = ticks as f64 * f64::from(self.gpu.physical.timestamp_period);
            let (name, invocations) = match command {
                Command::Dispatch { pipeline, groups, .. } => {
                    let invocations = groups
                        .iter()
                        .fold(pipeline.invocations().into(), |all: u64, &side| all.saturating_mul(side.into()));
                    (pipeline.name.as_str(), invocations)
                }
                Command::Copy { .. } => ("copy", 0),
            };
            add(&mut tally.kernels, tag.name.unwrap_or(name), invocations, nanoseconds);
            if let Some(scope) = &tag.scope {
                add(&mut tally.scopes, scope, invocations, nanoseconds);
            }
        }
        Ok(())
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: a queue is dropped only when it has drained. The pool may be null.
        unsafe { self.gpu.raw.destroy_query_pool(self.pool, None) };
    }
}

#[cfg(test)]
mod tests {
    use super::ticks_between;

    #[test]
    fn a_counter_may_wrap_and_a_command_may_end_early() {
        assert_eq!(ticks_between((1 << 36) - 5, 7, 36), 12);
        assert_eq!(ticks_between(u64::MAX, 2, 64), 3);
        assert_eq!(ticks_between(100, 99, 36), 0);
    }
}
