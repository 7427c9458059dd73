//! Assigns memory to a graph's temporaries, in O(n log n) time. Temporaries with disjoint lifetimes may share bytes.
//!
//! This is rectangle packing: the width of a rectangle is a range of levels, and its height is a size. It has two
//! steps:
//!
//! 1. In order of decreasing size, each temporary takes a gap that the larger ones left, or else starts a new *track*
//!    of its own size. A track is never larger than one temporary, so tracks fit a fragmented heap about as well as
//!    eagerly allocated buffers do.
//! 2. The tracks are stacked into arenas, and each temporary moves down as far as the temporaries below it allow.

#![forbid(unsafe_code)]

use super::skyline::Skyline;
use super::summaries::{Summaries, Summary};
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Range;

/// A temporary's size, and the levels from its first use through its last. The size is not zero, and the range is not
/// empty.
#[derive(Clone, Debug)]
pub struct Lifetime {
    pub size: u64,
    pub levels: Range<usize>,
}

/// Where a temporary is stored.
#[derive(Clone, Copy, Debug, Default)]
pub struct Location {
    pub arena: usize,
    pub offset: u64,
}

pub struct Layout {
    /// One for each temporary.
    pub locations: Vec<Location>,
    /// The size of each arena.
    pub arenas: Vec<u64>,
}

/// The most bytes that are live at any level, which is a lower bound for every layout.
pub fn peak(lifetimes: &[Lifetime]) -> u64 {
    let mut changes = vec![0i128; level_count(lifetimes) + 1];
    for Lifetime { size, levels } in lifetimes {
        changes[levels.start] += i128::from(*size);
        changes[levels.end] -= i128::from(*size);
    }
    let (_, peak) = changes.iter().fold((0, 0), |(live, peak), change| (live + change, peak.max(live + change)));
    peak as u64
}

/// Packs the temporaries into arenas. An arena exceeds `max_arena` only if it consists of a single track.
pub fn plan(lifetimes: &[Lifetime], max_arena: u64) -> Layout {
    let mut layout = Layout { locations: vec![Location::default(); lifetimes.len()], arenas: Vec::new() };
    // All arenas share one skyline, in which each arena starts where the previous one ends.
    let mut skyline = Skyline::<u64>::new(level_count(lifetimes));
    let mut arena_start = 0;
    for track in tracks(lifetimes) {
        let height = lifetimes[track[0].1].size;
        if layout.arenas.last().is_none_or(|size| size + height > max_arena) {
            arena_start += layout.arenas.last().unwrap_or(&0);
            layout.arenas.push(0);
        }
        let arena = layout.arenas.len() - 1;
        for (_, index) in track {
            let Lifetime { size, levels } = &lifetimes[index];
            let offset = skyline.height(levels.clone()).max(arena_start) - arena_start;
            skyline.raise(levels.clone(), arena_start + offset + size);
            layout.locations[index] = Location { arena, offset };
            layout.arenas[arena] = layout.arenas[arena].max(offset + size);
        }
    }
    layout
}

fn level_count(lifetimes: &[Lifetime]) -> usize {
    lifetimes.iter().map(|lifetime| lifetime.levels.end).max().unwrap_or(0)
}

/// For each track, the offsets and indices of its temporaries, in ascending order of offset. The first temporary is as
/// large as the track.
fn tracks(lifetimes: &[Lifetime]) -> Vec<Vec<(u64, usize)>> {
    let mut order: Vec<usize> = (0..lifetimes.len()).collect();
    // Sorting by start within a size makes equal temporaries take the fewest tracks possible.
    order.sort_by_key(|&index| (Reverse(lifetimes[index].size), lifetimes[index].levels.start));
    let level_count = level_count(lifetimes);
    let mut gaps = Gaps::new(level_count);
    let mut tracks = Vec::<Vec<(u64, usize)>>::new();
    for index in order {
        let lifetime = &lifetimes[index];
        let gap = gaps.take(lifetime).unwrap_or_else(|| {
            tracks.push(Vec::new());
            Gap { start: 0, end: level_count, size: lifetime.size, track: tracks.len() - 1, offset: 0 }
        });
        tracks[gap.track].push((gap.offset, index));
        // No later temporary is larger than this one, so splitting the gap this way leaves them the longest usable
        // gaps.
        gaps.add(Gap { end: lifetime.levels.start, size: lifetime.size, ..gap });
        gaps.add(Gap { start: lifetime.levels.end, size: lifetime.size, ..gap });
        gaps.add(Gap { size: gap.size - lifetime.size, offset: gap.offset + lifetime.size, ..gap });
    }
    tracks.iter_mut().for_each(|track| track.sort_by_key(|&(offset, _)| offset));
    tracks
}

/// A range of a track's bytes that is free during the levels `start..end`. Gaps sort by those levels first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Gap {
    start: usize,
    end: usize,
    size: u64,
    track: usize,
    offset: u64,
}

/// The free gaps. The sizes of successive requests must not increase.
struct Gaps {
    /// The gaps that may be too small for the next request, largest first.
    waiting: BinaryHeap<(u64, Gap)>,
    /// The gaps that are large enough for every remaining request.
    usable: BTreeSet<Gap>,
    /// For each level, the latest end of a usable gap that starts there.
    ends: Summaries<LatestEnd>,
}

#[derive(Clone, Copy, Default)]
struct LatestEnd(usize);

impl Summary for LatestEnd {
    fn then(self, next: Self) -> Self {
        Self(self.0.max(next.0))
    }
}

impl Gaps {
    fn new(level_count: usize) -> Self {
        Self { waiting: BinaryHeap::new(), usable: BTreeSet::new(), ends: Summaries::new(level_count) }
    }

    fn add(&mut self, gap: Gap) {
        if gap.size > 0 && gap.start < gap.end {
            self.waiting.push((gap.size, gap));
        }
    }

    /// Removes and returns a gap that holds the temporary. It prefers the latest start, and then the earliest end.
    fn take(&mut self, Lifetime { size, levels }: &Lifetime) -> Option<Gap> {
        while let Some(&(_, gap)) = self.waiting.peek().filter(|(_, gap)| gap.size >= *size) {
            self.waiting.pop();
            self.usable.insert(gap);
            self.ends.update(gap.start, |latest| latest.then(LatestEnd(gap.end)));
        }
        let start = self.ends.last_match(levels.start + 1, |_, latest| latest.0 >= levels.end)?;
        let gap = *self.usable.range(Gap { start, end: levels.end, ..Gap::default() }..).next()?;
        self.usable.remove(&gap);
        let longest = self.usable.range(..Gap { start: start + 1, ..Gap::default() }).next_back();
        self.ends.update(start, |_| LatestEnd(longest.filter(|gap| gap.start == start).map_or(0, |gap| gap.end)));
        Some(gap)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn random_lifetimes(random: &mut fastrand::Rng) -> Vec<Lifetime> {
        let lifetime = |_| {
            let start = random.usize(..20);
            Lifetime { size: random.u64(1..=20), levels: start..start + random.usize(1..7) }
        };
        (0..40).map(lifetime).collect()
    }

    /// Asserts that no two live temporaries share a byte, and that each lies within its arena.
    #[track_caller]
    pub fn assert_apart(lifetimes: &[Lifetime], Layout { locations, arenas }: &Layout) {
        for level in 0..level_count(lifetimes) {
            let mut taken: Vec<_> = arenas.iter().map(|&size| vec![false; size as usize]).collect();
            for (lifetime, location) in
                lifetimes.iter().zip(locations).filter(|(lifetime, _)| lifetime.levels.contains(&level))
            {
                let bytes = &mut taken[location.arena][location.offset as usize..][..lifetime.size as usize];
                assert!(!bytes.contains(&true), "{lifetimes:?}");
                bytes.fill(true);
            }
        }
    }

    #[test]
    fn no_two_live_temporaries_share_a_byte_and_none_leaves_its_arena() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let max_arena = random.u64(..200);
            let lifetimes = random_lifetimes(&mut random);
            let layout = plan(&lifetimes, max_arena);
            assert!(layout.arenas.iter().all(|size| (1..=max_arena.max(20)).contains(size)));
            assert_apart(&lifetimes, &layout);
        }
    }

    #[test]
    fn layouts_take_little_more_than_the_bytes_that_are_live_at_once() {
        let (mut taken, mut least) = (0, 0);
        for seed in 0..300 {
            let lifetimes = random_lifetimes(&mut fastrand::Rng::with_seed(seed));
            taken += plan(&lifetimes, u64::MAX).arenas[0];
            least += peak(&lifetimes);
        }
        assert!((least..least + least / 10).contains(&taken), "{taken} for {least}");
    }

    #[test]
    fn a_chain_of_temporaries_needs_room_for_two() {
        let lifetimes: Vec<_> = (0..100).map(|start| Lifetime { size: 8, levels: start..start + 2 }).collect();
        assert_eq!((plan(&lifetimes, 1000).arenas, plan(&lifetimes, 0).arenas), (vec![16], vec![8, 8]));
    }

    #[test]
    fn temporaries_of_rising_sizes_share_the_place_of_the_largest() {
        let lifetimes: Vec<_> =
            (1..=100).map(|size| Lifetime { size, levels: size as usize..size as usize + 1 }).collect();
        assert_eq!(plan(&lifetimes, 0).arenas, [100]);
    }
}
