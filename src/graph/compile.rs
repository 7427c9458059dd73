//! From a recording to segments that are ready to replay, in O(n log n) time.

use super::levels::Conflicts;
use super::schedule::{Commands, TemporaryUse};
use super::temporaries::{self, Placement};
use crate::error::Result;
use crate::memory::Region;
use crate::queue::{Batch, MAX_COST, Replay};
use crate::stream::{Kept, Recording, Stream, Use};
use ash::vk::Handle;
use std::ops::Range;
use std::sync::Arc;

/// The commands in a segment. With a barrier of 10 µs before each, they take 0.1 s.
const MAX_SEGMENT: usize = 10_000;

pub struct Compiled {
    /// The commands by level, cut where a frame would run too long.
    pub segments: Vec<Segment>,
    /// The recording's allocations, and then the arenas of its temporaries.
    pub kept: Vec<Kept>,
    pub temporary_bytes: u64,
}

/// The part of a graph that one frame runs. It has at least one command.
pub struct Segment {
    pub replay: Arc<Replay>,
    /// The allocations that its commands touch, each once.
    pub uses: Vec<Use>,
    /// The allocations that each command touches.
    pub uses_by_command: Vec<Vec<Use>>,
}

pub fn compile(stream: &Stream, recording: Recording) -> Result<Compiled> {
    let Recording { mut batch, temporaries, mut kept, mut uses, .. } = recording;
    let mut addresses = Addresses { numbers: vec![None; temporaries.len()], ranges: temporaries };
    let commands = addresses.describe(&batch);
    let Placement { levels, spots, arenas } = temporaries::place(stream, &commands)?;

    batch.relocate(|region: Region| {
        if !region.buffer.is_null() {
            return region;
        }
        let (temporary, within) = addresses.resolve(region.offset);
        let (arena, size) = &arenas[spots[temporary].arena];
        arena.bytes(*size).region.part(spots[temporary].offset + within, region.size)
    });
    for (uses, temporaries) in uses.iter_mut().zip(commands.temporaries) {
        // Other temporaries take the same bytes later, so even a read must order the arena as a write does.
        uses.extend(
            temporaries.iter().map(|used| Use { kept: kept.len() + spots[used.temporary].arena, writes: true }),
        );
    }
    let temporary_bytes = arenas.iter().map(|(_, size)| size).sum();
    kept.extend(arenas.into_iter().map(|(allocation, _)| Kept { allocation, written: Vec::new() }));

    let mut order: Vec<usize> = (0..levels.len()).collect();
    order.sort_by_key(|&command| levels[command]);
    let mut order = order.into_iter().peekable();
    let mut segments = Vec::new();
    while order.peek().is_some() {
        let (mut part, mut uses_by_command) = (Batch::default(), Vec::new());
        while let Some(command) = order.next_if(|&command| has_room(&part, batch.command(command).cost)) {
            part.push(&batch.command(command));
            uses_by_command.push(std::mem::take(&mut uses[command]));
        }
        let mut uses = uses_by_command.concat();
        // Of the uses of one allocation, a write sorts first and so is the one that stays.
        uses.sort_unstable_by_key(|used| (used.kept, !used.writes));
        uses.dedup_by_key(|used| used.kept);
        uses.shrink_to_fit();
        // SAFETY: the batch is not empty, and its commands were valid when recorded and now have their temporaries.
        let replay = unsafe { Replay::new(&stream.device().shared.gpu, Arc::new(part), false)? };
        segments.push(Segment { replay: Arc::new(replay), uses, uses_by_command });
    }
    Ok(Compiled { segments, kept, temporary_bytes })
}

/// An empty segment has room for a command of any cost.
fn has_room(segment: &Batch, cost: u64) -> bool {
    segment.is_empty() || segment.commands().len() < MAX_SEGMENT && segment.cost().saturating_add(cost) <= MAX_COST
}

/// The made-up addresses of a recording's temporaries.
struct Addresses {
    /// In rising order.
    ranges: Vec<Range<u64>>,
    /// For each range, its temporary's number among those that some command touches.
    numbers: Vec<Option<usize>>,
}

impl Addresses {
    /// Lists what each command touches, and numbers the temporaries on the way.
    fn describe(&mut self, batch: &Batch) -> Commands {
        let accesses = || batch.commands().map(|command| command.action.accesses());
        let (mut temporaries, mut sizes) = (Vec::new(), Vec::new());
        for command in accesses() {
            let mut uses = Vec::<TemporaryUse>::new();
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
            temporaries.push(uses);
        }
        Commands { conflicts: Conflicts::new(accesses()), temporaries, sizes }
    }

    /// The number of the temporary at an address that a command touches, and the offset within that temporary.
    fn resolve(&self, address: u64) -> (usize, u64) {
        let index = self.range_at(address);
        (self.numbers[index].expect("`describe` numbered every temporary in use"), address - self.ranges[index].start)
    }

    fn range_at(&self, address: u64) -> usize {
        self.ranges.partition_point(|range| range.end <= address)
    }
}
