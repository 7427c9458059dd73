//! A pool of GPU timestamps.

use crate::error::{During, Result};
use crate::process::gate;
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;

/// What some drivers give for a timestamp that they could not take. A running counter hardly ever reads exactly this.
const UNWRITTEN: u64 = 0;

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

    /// The nanoseconds from each timestamp to the next, if the timestamps are valid.
    pub fn intervals(&self, stamps: &[u64]) -> Option<impl Iterator<Item = f64>> {
        let physical = &self.gpu.physical;
        let ticks = tick_intervals(stamps, physical.timestamp_bits)?;
        Some(ticks.map(|ticks| ticks as f64 * f64::from(physical.timestamp_period)))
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
    read().min(read()).map(|(_, before, ticks)| (before, ticks)).filter(|&(_, ticks)| ticks != UNWRITTEN)
}

/// The ticks from each timestamp to the next, on a counter of `bits` bits that may wrap. A command that ends before
/// the one ahead of it counts for nothing.
///
/// The result is `None` if a timestamp is unwritten, or if the last precedes the first, as after a reset of the counter.
fn tick_intervals(stamps: &[u64], bits: u32) -> Option<impl Iterator<Item = u64>> {
    let mask = u64::MAX >> (64 - bits.clamp(1, 64));
    let forward = move |from: u64, to: u64| Some(to.wrapping_sub(from) & mask).filter(|&ticks| ticks <= mask / 2);
    let (&first, ends) = stamps.split_first()?;
    let is_valid = !stamps.contains(&UNWRITTEN) && forward(first, *ends.last()?).is_some();
    is_valid.then(|| {
        ends.iter().scan(first, move |latest, &end| {
            let ticks = forward(*latest, end).unwrap_or(0);
            *latest = latest.wrapping_add(ticks);
            Some(ticks)
        })
    })
}

#[cfg(test)]
mod tests {
    fn intervals(stamps: &[u64], bits: u32) -> Option<Vec<u64>> {
        super::tick_intervals(stamps, bits).map(Iterator::collect)
    }

    #[test]
    fn a_counter_may_wrap_and_a_command_may_end_early() {
        assert_eq!(intervals(&[(1 << 36) - 5, 7], 36), Some(vec![12]));
        assert_eq!(intervals(&[u64::MAX, 2], 64), Some(vec![3]));
        assert_eq!(intervals(&[90, 100, 99, 105], 36), Some(vec![10, 0, 5]));
    }

    #[test]
    fn times_are_not_available_if_a_timestamp_reads_zero_or_the_counter_restarts() {
        for bits in [36, 64] {
            let large = 3 << 34;
            for stamps in [&[large, 0][..], &[0, 1 << 34], &[0, 0], &[large, 0, large + 9], &[1 << 34, 5]] {
                assert_eq!(intervals(stamps, bits), None, "{stamps:?} of {bits} bits");
            }
        }
    }
}
