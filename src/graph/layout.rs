//! Gives a graph's temporaries their places, in O(n log n) time. Those whose lives do not overlap may share bytes.
//!
//! This is the packing of rectangles whose width is a range of levels and whose height is a size. It takes two steps:
//!
//! 1. Largest first, each temporary goes in a gap that the larger ones left, or else starts a *track* of its own size.
//!    A track is never larger than one temporary, so tracks fit in a fragmented heap much as eager buffers do.
//! 2. Tracks are stacked into arenas, and each temporary sinks as low as those beneath it allow.

#![forbid(unsafe_code)]

use super::skyline::Skyline;
use super::summaries::{Summaries, Summary};
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Range;

/// A temporary's size, and the levels from its first use to its last. Neither is empty.
#[derive(Clone, Debug)]
pub struct Life {
    pub size: u64,
    pub levels: Range<usize>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Spot {
    pub arena: usize,
    pub offset: u64,
}

pub struct Layout {
    /// One for each life.
    pub spots: Vec<Spot>,
    /// The size of each arena.
    pub arenas: Vec<u64>,
}

/// The most bytes that are live at one level. No layout takes less.
pub fn peak(lives: &[Life]) -> u64 {
    let mut changes = vec![0i128; level_count(lives) + 1];
    for Life { size, levels } in lives {
        changes[levels.start] += i128::from(*size);
        changes[levels.end] -= i128::from(*size);
    }
    let (_, peak) = changes.iter().fold((0, 0), |(live, peak), change| (live + change, peak.max(live + change)));
    peak as u64
}

/// An arena is larger than `max_arena` only if it is a single track.
pub fn plan(lives: &[Life], max_arena: u64) -> Layout {
    let mut layout = Layout { spots: vec![Spot::default(); lives.len()], arenas: Vec::new() };
    // All arenas share one skyline, in which each starts where the one before it ends.
    let mut skyline = Skyline::<u64>::new(level_count(lives));
    let mut arena_start = 0;
    for track in tracks(lives) {
        let height = lives[track[0].1].size;
        if layout.arenas.last().is_none_or(|size| size + height > max_arena) {
            arena_start += layout.arenas.last().unwrap_or(&0);
            layout.arenas.push(0);
        }
        let arena = layout.arenas.len() - 1;
        for (_, index) in track {
            let Life { size, levels } = &lives[index];
            let offset = skyline.height(levels.clone()).max(arena_start) - arena_start;
            skyline.raise(levels.clone(), arena_start + offset + size);
            layout.spots[index] = Spot { arena, offset };
            layout.arenas[arena] = layout.arenas[arena].max(offset + size);
        }
    }
    layout
}

fn level_count(lives: &[Life]) -> usize {
    lives.iter().map(|life| life.levels.end).max().unwrap_or(0)
}

/// For each track, the offsets and indices of its temporaries, lowest first. The first is as large as the track.
fn tracks(lives: &[Life]) -> Vec<Vec<(u64, usize)>> {
    let mut order: Vec<usize> = (0..lives.len()).collect();
    // Temporaries of one size then take the fewest tracks possible.
    order.sort_by_key(|&index| (Reverse(lives[index].size), lives[index].levels.start));
    let level_count = level_count(lives);
    let mut gaps = Gaps::new(level_count);
    let mut tracks = Vec::<Vec<(u64, usize)>>::new();
    for index in order {
        let life = &lives[index];
        let gap = gaps.take(life).unwrap_or_else(|| {
            tracks.push(Vec::new());
            Gap { start: 0, end: level_count, size: life.size, track: tracks.len() - 1, offset: 0 }
        });
        tracks[gap.track].push((gap.offset, index));
        // No later temporary is larger than this one, so this cut leaves the longest gaps that they fit in.
        gaps.add(Gap { end: life.levels.start, size: life.size, ..gap });
        gaps.add(Gap { start: life.levels.end, size: life.size, ..gap });
        gaps.add(Gap { size: gap.size - life.size, offset: gap.offset + life.size, ..gap });
    }
    tracks.iter_mut().for_each(|track| track.sort_by_key(|&(offset, _)| offset));
    tracks
}

/// Bytes of a track that are free during the levels `start..end`. Gaps sort by those levels first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Gap {
    start: usize,
    end: usize,
    size: u64,
    track: usize,
    offset: u64,
}

/// The free gaps, for requests whose sizes never rise.
struct Gaps {
    /// The gaps that may be too small for the next request, largest first.
    waiting: BinaryHeap<(u64, Gap)>,
    /// The gaps that are large enough for every request from here on.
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

    /// Of the gaps that hold a life, takes the one that starts last, and of those the one that ends first.
    fn take(&mut self, Life { size, levels }: &Life) -> Option<Gap> {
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

    pub fn random_lives(random: &mut fastrand::Rng) -> Vec<Life> {
        let life = |_| {
            let start = random.usize(..20);
            Life { size: random.u64(1..=20), levels: start..start + random.usize(1..7) }
        };
        (0..40).map(life).collect()
    }

    /// No two live temporaries share a byte, and none leaves its arena.
    #[track_caller]
    pub fn assert_apart(lives: &[Life], Layout { spots, arenas }: &Layout) {
        for level in 0..level_count(lives) {
            let mut taken: Vec<_> = arenas.iter().map(|&size| vec![false; size as usize]).collect();
            for (life, spot) in lives.iter().zip(spots).filter(|(life, _)| life.levels.contains(&level)) {
                let bytes = &mut taken[spot.arena][spot.offset as usize..][..life.size as usize];
                assert!(!bytes.contains(&true), "{lives:?}");
                bytes.fill(true);
            }
        }
    }

    #[test]
    fn no_two_live_temporaries_share_a_byte_and_none_leaves_its_arena() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let max_arena = random.u64(..200);
            let lives = random_lives(&mut random);
            let layout = plan(&lives, max_arena);
            assert!(layout.arenas.iter().all(|size| (1..=max_arena.max(20)).contains(size)));
            assert_apart(&lives, &layout);
        }
    }

    #[test]
    fn layouts_take_little_more_than_the_bytes_that_are_live_at_once() {
        let (mut taken, mut least) = (0, 0);
        for seed in 0..300 {
            let lives = random_lives(&mut fastrand::Rng::with_seed(seed));
            taken += plan(&lives, u64::MAX).arenas[0];
            least += peak(&lives);
        }
        assert!((least..least + least / 10).contains(&taken), "{taken} for {least}");
    }

    #[test]
    fn a_chain_of_temporaries_needs_room_for_two() {
        let lives: Vec<_> = (0..100).map(|start| Life { size: 8, levels: start..start + 2 }).collect();
        assert_eq!((plan(&lives, 1000).arenas, plan(&lives, 0).arenas), (vec![16], vec![8, 8]));
    }

    #[test]
    fn temporaries_of_rising_sizes_share_the_place_of_the_largest() {
        let lives: Vec<_> = (1..=100).map(|size| Life { size, levels: size as usize..size as usize + 1 }).collect();
        assert_eq!(plan(&lives, 0).arenas, [100]);
    }
}
