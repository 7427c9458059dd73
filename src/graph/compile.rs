//! From a recording to batches that are ready to replay.

#![forbid(unsafe_code)]

use super::layout::{self, Life};
use super::levels;
use crate::buffer::Allocation;
use crate::caps::Limit;
use crate::error::Result;
use crate::memory::{BLOCK, Region};
use crate::queue::{Access, Batch, MAX_COST};
use crate::stream::{Recording, Stream};
use ash::vk::Handle;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The commands in a segment. With a barrier of 10 µs before each, they take 0.1 s.
const MAX_SEGMENT: usize = 10_000;

pub struct Compiled {
    /// The commands by level, cut where a frame would run too long. None is empty.
    pub segments: Vec<Batch>,
    /// The memory of the temporaries, each part with its size.
    pub arenas: Vec<(Arc<Allocation>, u64)>,
}

pub fn compile(stream: &Stream, recording: &mut Recording) -> Result<Compiled> {
    let Recording { batch, temporaries, .. } = recording;
    let temporary_at = |offset: u64| temporaries.partition_point(|range| range.end <= offset);
    let commands: Vec<Vec<Access>> = batch.packets().map(|packet| packet.command.accesses().collect()).collect();
    let uses = || {
        let accesses = commands
            .iter()
            .enumerate()
            .flat_map(|(index, accesses)| accesses.iter().map(move |access| (index, access)));
        accesses.filter(|(_, access)| access.space == 0).map(|(index, access)| (index, temporary_at(access.start)))
    };

    // Left to go early, the commands that first touch the temporaries would make them all live at once.
    let mut opens_temporary = vec![false; commands.len()];
    let mut is_open = vec![false; temporaries.len()];
    uses().for_each(|(index, temporary)| opens_temporary[index] |= !std::mem::replace(&mut is_open[temporary], true));
    let levels = levels::assign(&commands, |index| opens_temporary[index]);

    let mut lives = BTreeMap::<usize, Life>::new();
    for (index, temporary) in uses() {
        let (level, range) = (levels[index], &temporaries[temporary]);
        let life = lives.entry(temporary).or_insert(Life { size: range.end - range.start, first: level, last: level });
        (life.first, life.last) = (life.first.min(level), life.last.max(level));
    }
    let max_arena = stream.device().caps().limit(Limit::AllocationSize) / BLOCK * BLOCK;
    let layout = layout::plan(&lives.values().copied().collect::<Vec<_>>(), max_arena);
    let spots: BTreeMap<_, _> = lives.into_keys().zip(layout.spots).collect();
    let arenas =
        layout.arenas.into_iter().map(|size| Ok((stream.allocate(size)?, size))).collect::<Result<Vec<_>>>()?;
    batch.relocate(|region: Region| {
        if !region.buffer.is_null() {
            return region;
        }
        let temporary = temporary_at(region.offset);
        let (spot, within) = (spots[&temporary], region.offset - temporaries[temporary].start);
        let (arena, size) = &arenas[spot.arena];
        arena.bytes(*size).region.part(spot.offset + within, region.size)
    });

    let mut order: Vec<usize> = (0..commands.len()).collect();
    order.sort_by_key(|&index| levels[index]);
    let mut segments = Vec::<Batch>::new();
    for packet in order.into_iter().map(|index| batch.packet(index)) {
        let has_room = |last: &&mut Batch| {
            last.packets().len() < MAX_SEGMENT && last.cost().saturating_add(packet.cost) <= MAX_COST
        };
        match segments.last_mut().filter(has_room) {
            Some(last) => last.push(&packet),
            None => {
                let mut next = Batch::default();
                next.push(&packet);
                segments.push(next);
            }
        }
    }
    Ok(Compiled { segments, arenas })
}
