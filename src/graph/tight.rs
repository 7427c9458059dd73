//! A second way to pack a graph's temporaries, for when the usual layout does not fit the device.
//!
//! It acts as an allocator would, in the order of first use, within one arena of a given size. Each temporary takes the
//! smallest gap that holds it, at the end whose neighbour lives longer. So a chain of temporaries takes turns between the
//! arena's two ends, and needs no more than its peak.

#![forbid(unsafe_code)]

use super::layout::{Layout, Life, Spot, peak};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

/// The arena grows from the peak to twice that in this many steps.
const STEPS: u64 = 16;

/// The smallest such layout that is found, whose arena is a multiple of `unit` as every life's size is.
pub fn plan(lives: &[Life], unit: u64) -> Option<Layout> {
    let peak = peak(lives);
    let mut sizes = (0..=STEPS).map(|step| (peak + peak / STEPS * step).next_multiple_of(unit));
    sizes.find_map(|size| Some(Layout { spots: within(lives, size)?, arenas: vec![size] }))
}

fn within(lives: &[Life], size: u64) -> Option<Vec<Spot>> {
    let mut order: Vec<usize> = (0..lives.len()).collect();
    order.sort_by_key(|&index| (lives[index].levels.start, Reverse(lives[index].size)));
    let mut arena = Arena { size, taken: BTreeMap::new(), gaps: BTreeSet::from([(size, 0)]) };
    let mut endings = BinaryHeap::new();
    let mut spots = vec![Spot::default(); lives.len()];
    for index in order {
        let life = &lives[index];
        while let Some(&Reverse((_, offset))) = endings.peek().filter(|Reverse((end, _))| *end <= life.levels.start) {
            endings.pop();
            arena.free(offset);
        }
        spots[index].offset = arena.take(life)?;
        endings.push(Reverse((life.levels.end, spots[index].offset)));
    }
    Some(spots)
}

struct Arena<'a> {
    size: u64,
    /// The live temporaries, by their offsets.
    taken: BTreeMap<u64, &'a Life>,
    /// The size and the offset of each gap.
    gaps: BTreeSet<(u64, u64)>,
}

impl<'a> Arena<'a> {
    fn take(&mut self, life: &'a Life) -> Option<u64> {
        let gap @ (size, start) = *self.gaps.range((life.size, 0)..).next()?;
        let lasts_until = |neighbour: Option<(_, &&Life)>| neighbour.map_or(usize::MAX, |(_, life)| life.levels.end);
        let goes_low =
            lasts_until(self.taken.range(..start).next_back()) >= lasts_until(self.taken.range(start..).next());
        let (offset, rest) = if goes_low { (start, start + life.size) } else { (start + size - life.size, start) };
        self.gaps.remove(&gap);
        self.gaps.extend((size > life.size).then_some((size - life.size, rest)));
        self.taken.insert(offset, life);
        Some(offset)
    }

    fn free(&mut self, offset: u64) {
        let own_end = offset + self.taken.remove(&offset).map_or(0, |life| life.size);
        let start = self.taken.range(..offset).next_back().map_or(0, |(offset, life)| offset + life.size);
        let end = self.taken.range(offset..).next().map_or(self.size, |(&offset, _)| offset);
        self.gaps.remove(&(offset - start, start));
        self.gaps.remove(&(end - own_end, own_end));
        self.gaps.insert((end - start, start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::layout::tests::{assert_apart, random_lives};
    use fastrand::Rng;

    #[test]
    fn no_two_live_temporaries_share_a_byte() {
        for seed in 0..300 {
            let lives = random_lives(&mut Rng::with_seed(seed));
            assert_apart(&lives, &plan(&lives, 1).unwrap());
        }
    }

    #[test]
    fn a_chain_of_any_sizes_takes_its_peak() {
        let mut random = Rng::with_seed(1);
        let lives: Vec<_> =
            (0..1000).map(|start| Life { size: random.u64(1..100), levels: start..start + 2 }).collect();
        assert_eq!(plan(&lives, 1).unwrap().arenas, [peak(&lives)]);
    }
}
