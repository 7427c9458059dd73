//! Compiles a recording into segments that are ready to replay, in O(n log n) time.

use super::levels::Conflicts;
use super::schedule::{Commands, TemporaryUse};
use super::temporaries::{self, Placement};
use crate::buffer::Allocation;
use crate::error::Result;
use crate::lists::Lists;
use crate::memory::Region;
use crate::queue::{Batch, MAX_COST, Replay};
use crate::stream::{Recording, Stream, Use, Write};
use ash::vk::Handle;
use std::ops::Range;
use std::sync::Arc;

/// The most commands in a segment. Even with a 10 µs barrier before each, their fixed cost is only 0.1 s.
const MAX_SEGMENT: usize = 10_000;

#[derive(Default)]
pub struct Compiled {
    /// The commands sorted by level, and split wherever one frame would run for too long.
    pub segments: Vec<Segment>,
    /// The allocations that the recording uses, followed by the arenas of its temporaries.
    pub retained: Vec<Arc<Allocation>>,
    pub writes: Vec<Write>,
    pub temporary_bytes: u64,
}

/// The part of a graph that is submitted as one frame. It has at least one command.
pub struct Segment {
    pub replay: Arc<Replay>,
    /// The allocations that the segment's commands touch, without duplicates.
    pub uses: Vec<Use>,
    /// The allocations that each command touches.
    pub uses_by_command: Lists<Use>,
}

pub fn compile(stream: &Stream, recording: Recording) -> Result<Compiled> {
    let Recording { mut batch, temporaries, mut retained, uses, writes, .. } = recording;
    let mut addresses = Addresses { numbers: vec![None; temporaries.len()], ranges: temporaries };
    let commands = addresses.describe(&batch);
    let Placement { levels, locations, arenas } = temporaries::place(stream, &commands)?;

    batch.relocate(|region: Region| {
        if !region.buffer.is_null() {
            return region;
        }
        let (temporary, within) = addresses.resolve(region.offset);
        let (arena, size) = &arenas[locations[temporary].arena];
        arena.bytes(*size).region.part(locations[temporary].offset + within, region.size)
    });
    let first_arena = retained.len();
    // Other temporaries reuse the same bytes later, so even a read must be ordered as a write to the arena.
    let arena_use = |used: &TemporaryUse| Use { retained: first_arena + locations[used.temporary].arena, writes: true };
    let temporary_bytes = arenas.iter().map(|(_, size)| size).sum();
    retained.extend(arenas.into_iter().map(|(allocation, _)| allocation));

    let mut order: Vec<usize> = (0..levels.len()).collect();
    order.sort_by_key(|&command| levels[command]);
    let mut order = order.into_iter().peekable();
    let mut segments = Vec::new();
    while order.peek().is_some() {
        let (mut part, mut uses_by_command) = (Batch::default(), Lists::default());
        while let Some(command) = order.next_if(|&command| has_room(&part, batch.command(command).cost)) {
            part.push(&batch.command(command));
            uses_by_command
                .push(uses[command].iter().copied().chain(commands.temporaries[command].iter().map(arena_use)));
        }
        let mut uses = uses_by_command.items().to_vec();
        // A write sorts before a read of the same allocation, so `dedup` keeps the write.
        uses.sort_unstable_by_key(|used| (used.retained, !used.writes));
        uses.dedup_by_key(|used| used.retained);
        uses.shrink_to_fit();
        // SAFETY: the batch is not empty. Its commands were valid when they were recorded, and their temporaries now
        // have memory.
        let replay = unsafe { Replay::new(&stream.device().shared.gpu, Arc::new(part), false)? };
        segments.push(Segment { replay: Arc::new(replay), uses, uses_by_command });
    }
    Ok(Compiled { segments, retained, writes, temporary_bytes })
}

/// Whether a command of this cost fits in the segment. An empty segment accepts any command.
fn has_room(segment: &Batch, cost: u64) -> bool {
    segment.is_empty() || segment.commands().len() < MAX_SEGMENT && segment.cost().saturating_add(cost) <= MAX_COST
}

/// Maps the placeholder addresses of a recording's temporaries to their numbers.
struct Addresses {
    /// In ascending order.
    ranges: Vec<Range<u64>>,
    /// The number of each range's temporary. Only temporaries that some command touches get one.
    numbers: Vec<Option<usize>>,
}

impl Addresses {
    /// Lists what each command touches, and numbers the temporaries in the order of their first use.
    fn describe(&mut self, batch: &Batch) -> Commands {
        let accesses = || batch.commands().map(|command| command.action.accesses());
        let (mut temporaries, mut sizes) = (Lists::default(), Vec::new());
        let mut uses = Vec::<TemporaryUse>::new();
        for command in accesses() {
            // A temporary's buffer is null.
            for access in command.filter(|access| access.space == 0) {
                let index = self.range_at(access.start);
                let temporary = *self.numbers[index].get_or_insert_with(|| {
                    sizes.push(self.ranges[index].end - self.ranges[index].start);
                    sizes.len() - 1
                });
                match uses.iter_mut().find(|used| used.temporary == temporary) {
                    Some(used) => used.writes |= access.writes,
                    None => uses.push(TemporaryUse { temporary, writes: access.writes }),
                }
            }
            temporaries.push(uses.drain(..));
        }
        Commands { conflicts: Conflicts::new(accesses()), temporaries, sizes }
    }

    /// For an address that some command touches, the temporary's number and the offset within the temporary.
    fn resolve(&self, address: u64) -> (usize, u64) {
        let index = self.range_at(address);
        (self.numbers[index].expect("`describe` numbered every temporary in use"), address - self.ranges[index].start)
    }

    fn range_at(&self, address: u64) -> usize {
        self.ranges.partition_point(|range| range.end <= address)
    }
}
