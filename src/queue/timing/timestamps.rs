//! A pool of GPU timestamps.

use crate::error::{During, Result};
use crate::process::gate;
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;

/// The value that some drivers report for a timestamp that they failed to take. A working counter almost never reads
/// exactly this.
const UNWRITTEN: u64 = 0;

/// A query pool of timestamps. The owner must not drop it while a pending command buffer uses it.
pub struct Timestamps {
    pool: vk::QueryPool,
    gpu: Arc<Gpu>,
}

impl Timestamps {
    /// `count` must not be zero.
    pub fn new(gpu: &Arc<Gpu>, count: u32) -> Result<Self> {
        let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(count);
        // SAFETY: the count is not zero.
        let pool = unsafe { gpu.raw.create_query_pool(&info, None) }.during("vkCreateQueryPool")?;
        Ok(Self { pool, gpu: gpu.clone() })
    }

    /// Resets the first `count` timestamps, and writes the first.
    ///
    /// # Safety
    /// `command_buffer` is in the recording state, the pool has at least `count` timestamps, and the queue supports
    /// timestamps.
    pub unsafe fn start(&self, command_buffer: vk::CommandBuffer, count: u32) {
        // SAFETY: by the caller's promise.
        unsafe {
            self.gpu.raw.cmd_reset_query_pool(command_buffer, self.pool, 0, count);
            self.write(command_buffer, 0);
        }
    }

    /// Writes a timestamp once all earlier commands have completed.
    ///
    /// # Safety
    /// `command_buffer` is in the recording state, and an earlier `start` in it reset this timestamp.
    pub unsafe fn write(&self, command_buffer: vk::CommandBuffer, index: u32) {
        // SAFETY: by the caller's promise.
        unsafe {
            self.gpu.raw.cmd_write_timestamp(command_buffer, vk::PipelineStageFlags::BOTTOM_OF_PIPE, self.pool, index)
        };
    }

    /// # Safety
    /// `stamps` is not empty, and a completed frame wrote at least `stamps.len()` timestamps.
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
        // SAFETY: the owner is a slot of a drained queue, or a replay that no slot holds.
        unsafe { self.gpu.raw.destroy_query_pool(self.pool, None) };
    }
}

/// Reads the device's counter, and returns the host's time just before the read with the counter's value. Returns
/// `None` without calibrated timestamps.
#[cfg(feature = "profile")]
pub fn read_counter(gpu: &Gpu) -> Option<(std::time::Instant, u64)> {
    let extension = gpu.calibrated_timestamps.as_ref()?;
    let _pass = gate::enter().ok()?;
    let info = [vk::CalibratedTimestampInfoEXT::default().time_domain(vk::TimeDomainEXT::DEVICE)];
    let read = || {
        let before = std::time::Instant::now();
        // SAFETY: the extension is enabled only if the device lists this time domain.
        let (ticks, _) = unsafe { extension.get_calibrated_timestamps(&info) }.ok()?;
        Some((before.elapsed(), before, ticks[0]))
    };
    // Take the faster of two reads, which is the more accurate. The first often misses the CPU's caches.
    read().min(read()).map(|(_, before, ticks)| (before, ticks)).filter(|&(_, ticks)| ticks != UNWRITTEN)
}

/// The ticks from each timestamp to the next, on a counter of `bits` bits that may wrap. A command that completes
/// before its predecessor gets zero ticks.
///
/// Returns `None` if a timestamp is unwritten, or if the last precedes the first, as happens when the counter is reset.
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
