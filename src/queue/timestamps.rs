//! A pool of GPU timestamps.

use crate::error::{During, Result};
use crate::process::gate;
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;

/// Its owner drops it only when no pending command buffer uses it.
pub struct Timestamps {
    pool: vk::QueryPool,
    gpu: Arc<Gpu>,
}

impl Timestamps {
    /// `count` is above zero.
    pub fn new(gpu: &Arc<Gpu>, count: u32) -> Result<Self> {
        let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(count);
        // SAFETY: the count is not zero.
        let pool = unsafe { gpu.raw.create_query_pool(&info, None) }.during("vkCreateQueryPool")?;
        Ok(Self { pool, gpu: gpu.clone() })
    }

    /// Resets the first `count` timestamps, and writes the first.
    ///
    /// # Safety
    /// `commands` is recording, the pool has that many, and the queue has timestamps.
    pub unsafe fn start(&self, commands: vk::CommandBuffer, count: u32) {
        // SAFETY: by the caller's promise.
        unsafe {
            self.gpu.raw.cmd_reset_query_pool(commands, self.pool, 0, count);
            self.write(commands, 0);
        }
    }

    /// Notes when all earlier commands have ended.
    ///
    /// # Safety
    /// `commands` is recording, and `start` reset this timestamp in it.
    pub unsafe fn write(&self, commands: vk::CommandBuffer, index: u32) {
        // SAFETY: by the caller's promise.
        unsafe { self.gpu.raw.cmd_write_timestamp(commands, vk::PipelineStageFlags::BOTTOM_OF_PIPE, self.pool, index) };
    }

    /// # Safety
    /// A frame that has ended wrote as many timestamps as `stamps` holds, at least one.
    pub unsafe fn read(&self, stamps: &mut [u64]) -> Result<()> {
        let _pass = gate::enter()?;
        // SAFETY: by the caller's promise.
        unsafe { self.gpu.raw.get_query_pool_results(self.pool, 0, stamps, vk::QueryResultFlags::TYPE_64) }
            .during("vkGetQueryPoolResults")
    }

    /// The nanoseconds from each timestamp to the next. A command may end before the one ahead of
    /// it, and then counts for nothing.
    pub fn intervals(&self, stamps: &[u64]) -> impl Iterator<Item = f64> {
        let physical = &self.gpu.physical;
        stamps[1..].iter().scan(stamps[0], |latest, &stamp| {
            let ticks = ticks_between(*latest, stamp, physical.timestamp_bits);
            *latest = latest.wrapping_add(ticks);
            Some(ticks as f64 * f64::from(physical.timestamp_period))
        })
    }
}

impl Drop for Timestamps {
    fn drop(&mut self) {
        let Ok(_pass) = gate::enter() else { return };
        // SAFETY: its owner is a slot of a drained queue, or a replay that no slot holds.
        unsafe { self.gpu.raw.destroy_query_pool(self.pool, None) };
    }
}

/// The device's counter and the host's time just before, if the device can be asked.
#[cfg(feature = "profile")]
pub fn read_counter(gpu: &Gpu) -> Option<(std::time::Instant, u64)> {
    let extension = gpu.calibrated_timestamps.as_ref()?;
    let _pass = gate::enter().ok()?;
    let info = [vk::CalibratedTimestampInfoEXT::default().time_domain(vk::TimeDomainEXT::DEVICE)];
    let read = || {
        let before = std::time::Instant::now();
        // SAFETY: with this feature the device lists the domain.
        let (ticks, _) = unsafe { extension.get_calibrated_timestamps(&info) }.ok()?;
        Some((before.elapsed(), before, ticks[0]))
    };
    // The quicker call is the more exact. The first often finds the driver's code cold.
    read().min(read()).map(|(_, before, ticks)| (before, ticks))
}

/// The ticks from one timestamp to another, on a counter of `bits` bits that may have wrapped, or 0
/// if the second is the earlier.
fn ticks_between(from: u64, to: u64, bits: u32) -> u64 {
    let mask = u64::MAX >> (64 - bits.clamp(1, 64));
    Some(to.wrapping_sub(from) & mask).filter(|&ticks| ticks <= mask / 2).unwrap_or(0)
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
