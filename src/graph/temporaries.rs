//! Chooses a schedule that fits the device's free memory, and allocates the arenas for a graph's temporaries.

#![forbid(unsafe_code)]

use super::layout::{self, Layout, Location};
use super::schedule::{Commands, Schedule};
use super::tight;
use crate::buffer::Allocation;
use crate::caps::Limit;
use crate::error::{Error, Result};
use crate::memory::BLOCK;
use crate::stream::Stream;
use std::{iter, sync::Arc};

/// To save barriers, a graph may exceed its eager peak by an allowance, which is the larger of this and the peak
/// itself. Commands that move this many bytes take far longer than a barrier: about 90 µs against 2 µs on an H100.
const MIN_ALLOWANCE: u64 = 256 << 20;
/// The allowance is capped at the memory that remains beyond the eager peak, divided by this.
const SPARE_MEMORY_PARTS: u64 = 8;

pub struct Placement {
    /// The level of each command.
    pub levels: Vec<usize>,
    /// The location of each temporary.
    pub locations: Vec<Location>,
    /// Each arena, with its size.
    pub arenas: Vec<(Arc<Allocation>, u64)>,
}

/// First tries the schedule with the fewest barriers that the budget allows, in as few arenas as possible. If the
/// device runs out of memory, it falls back to small arenas, then to the `tight` layout, and then to a schedule with
/// the eager peak.
pub fn place(stream: &Stream, commands: &Commands) -> Result<Placement> {
    let device = stream.device();
    let eager_peak = commands.as_recorded().peak();
    let mut schedule = commands.with_fewest_barriers();
    if schedule.peak() > eager_peak {
        let memory = device.memory();
        let spare = (memory.free + memory.pooled + memory.retiring).saturating_sub(eager_peak);
        let budget = eager_peak + eager_peak.max(MIN_ALLOWANCE).min(spare / SPARE_MEMORY_PARTS);
        if schedule.peak() > budget {
            schedule = commands.within(budget);
        }
    }

    let largest_arena = device.caps().limit(Limit::AllocationSize) / BLOCK * BLOCK;
    let on_device = |size| Allocation::without_spilling(device, stream.index, size).map(Arc::new);
    loop {
        let usual = [largest_arena, 0].into_iter().map(|max_arena| layout::plan(&schedule.lifetimes, max_arena));
        let tight = iter::once_with(|| tight::plan(&schedule.lifetimes, BLOCK)).flatten();
        for layout in usual.chain(tight.filter(|layout| layout.arenas[0] <= largest_arena)) {
            match allocate(&schedule, layout, on_device) {
                Err(Error::OutOfMemory { .. }) => {}
                result => return result,
            }
        }
        if schedule.peak() <= eager_peak {
            // With small arenas, only the part that does not fit spills to host memory, if spilling is allowed.
            return allocate(&schedule, layout::plan(&schedule.lifetimes, 0), |size| stream.allocate(size));
        }
        schedule = commands.within(eager_peak);
    }
}

fn allocate(schedule: &Schedule, layout: Layout, arena: impl Fn(u64) -> Result<Arc<Allocation>>) -> Result<Placement> {
    let arenas = layout.arenas.into_iter().map(|size| Ok((arena(size)?, size))).collect::<Result<_>>()?;
    Ok(Placement { levels: schedule.levels.clone(), locations: layout.locations, arenas })
}
