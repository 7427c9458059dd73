//! Chooses a graph's schedule by the memory that the device has, and allocates the arenas that hold its temporaries.

#![forbid(unsafe_code)]

use super::layout::{self, Spot};
use super::schedule::{Commands, Schedule};
use crate::buffer::Allocation;
use crate::caps::Limit;
use crate::error::{Error, Result};
use crate::memory::BLOCK;
use crate::stream::Stream;
use std::sync::Arc;

/// The bytes that any graph may take beyond its eager peak to save barriers. Commands that move this much take far
/// longer than the barrier between them: about 90 µs against 2 on an H100.
const MIN_ALLOWANCE: u64 = 256 << 20;
/// The allowance is at most one part in this many of the memory that the eager peak would leave.
const SPARE_MEMORY_PARTS: u64 = 8;

pub struct Placement {
    /// The level of each command.
    pub levels: Vec<usize>,
    /// The place of each temporary.
    pub spots: Vec<Spot>,
    /// Each arena, with its size.
    pub arenas: Vec<(Arc<Allocation>, u64)>,
}

/// Tries the schedule with the fewest barriers that the budget allows, in the fewest arenas. If the device has no room
/// for that, it falls back to small arenas, and then to a schedule with the eager peak.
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
        for max_arena in [largest_arena, 0] {
            match allocate(&schedule, max_arena, on_device) {
                Err(Error::OutOfMemory { .. }) => {}
                result => return result,
            }
        }
        if schedule.peak() <= eager_peak {
            // Only what does not fit spills to the host, if that is allowed.
            return allocate(&schedule, 0, |size| stream.allocate(size));
        }
        schedule = commands.within(eager_peak);
    }
}

fn allocate(schedule: &Schedule, max_arena: u64, arena: impl Fn(u64) -> Result<Arc<Allocation>>) -> Result<Placement> {
    let layout = layout::plan(&schedule.lives, max_arena);
    let arenas = layout.arenas.into_iter().map(|size| Ok((arena(size)?, size))).collect::<Result<_>>()?;
    Ok(Placement { levels: schedule.levels.clone(), spots: layout.spots, arenas })
}
