//! A fallback packing of a graph's temporaries, for when the layout from `layout` does not fit the device.
//!
//! It simulates a best-fit allocator within one arena of a given size, in the order of first use. Each temporary takes
//! the smallest gap that holds it, at the end of the gap whose neighbour lives longer. So a chain of temporaries
//! alternates between the two ends of the arena, and needs no more than its peak.

#![forbid(unsafe_code)]

use super::layout::{Layout, Lifetime, Location, peak};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

/// The number of steps in which the arena's size is raised from the peak to twice the peak.
const STEPS: u64 = 16;

/// The layout for the first arena size that works. That size is a multiple of `unit`, as every temporary's size must
/// be.
pub fn plan(lifetimes: &[Lifetime], unit: u64) -> Option<Layout> {
    let peak = peak(lifetimes);
    let mut sizes = (0..=STEPS).map(|step| (peak + peak / STEPS * step).next_multiple_of(unit));
    sizes.find_map(|size| Some(Layout { locations: within(lifetimes, size)?, arenas: vec![size] }))
}

fn within(lifetimes: &[Lifetime], size: u64) -> Option<Vec<Location>> {
    let mut order: Vec<usize> = (0..lifetimes.len()).collect();
    order.sort_by_key(|&index| (lifetimes[index].levels.start, Reverse(lifetimes[index].size)));
    let mut arena = Arena { size, taken: BTreeMap::new(), gaps: BTreeSet::from([(size, 0)]) };
    let mut endings = BinaryHeap::new();
    let mut locations = vec![Location::default(); lifetimes.len()];
    for index in order {
        let lifetime = &lifetimes[index];
        while let Some(&Reverse((_, offset))) = endings.peek().filter(|Reverse((end, _))| *end <= lifetime.levels.start)
        {
            endings.pop();
            arena.free(offset);
        }
        locations[index].offset = arena.take(lifetime)?;
        endings.push(Reverse((lifetime.levels.end, locations[index].offset)));
    }
    Some(locations)
}

struct Arena<'a> {
    size: u64,
    /// The live temporaries, keyed by offset.
    taken: BTreeMap<u64, &'a Lifetime>,
    /// The size and the offset of each gap.
    gaps: BTreeSet<(u64, u64)>,
}

impl<'a> Arena<'a> {
    fn take(&mut self, lifetime: &'a Lifetime) -> Option<u64> {
        let gap @ (size, start) = *self.gaps.range((lifetime.size, 0)..).next()?;
        let lasts_until =
            |neighbour: Option<(_, &&Lifetime)>| neighbour.map_or(usize::MAX, |(_, lifetime)| lifetime.levels.end);
        let goes_low =
            lasts_until(self.taken.range(..start).next_back()) >= lasts_until(self.taken.range(start..).next());
        let (offset, rest) =
            if goes_low { (start, start + lifetime.size) } else { (start + size - lifetime.size, start) };
        self.gaps.remove(&gap);
        self.gaps.extend((size > lifetime.size).then_some((size - lifetime.size, rest)));
        self.taken.insert(offset, lifetime);
        Some(offset)
    }

    fn free(&mut self, offset: u64) {
        let own_end = offset + self.taken.remove(&offset).map_or(0, |lifetime| lifetime.size);
        let start = self.taken.range(..offset).next_back().map_or(0, |(offset, lifetime)| offset + lifetime.size);
        let end = self.taken.range(offset..).next().map_or(self.size, |(&offset, _)| offset);
        self.gaps.remove(&(offset - start, start));
        self.gaps.remove(&(end - own_end, own_end));
        self.gaps.insert((end - start, start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::layout::tests::{assert_apart, random_lifetimes};
    use fastrand::Rng;

    #[test]
    fn no_two_live_temporaries_share_a_byte() {
        for seed in 0..300 {
            let lifetimes = random_lifetimes(&mut Rng::with_seed(seed));
            assert_apart(&lifetimes, &plan(&lifetimes, 1).unwrap());
        }
    }

    #[test]
    fn a_chain_of_any_sizes_takes_its_peak() {
        let mut random = Rng::with_seed(1);
        let lifetimes: Vec<_> =
            (0..1000).map(|start| Lifetime { size: random.u64(1..100), levels: start..start + 2 }).collect();
        assert_eq!(plan(&lifetimes, 1).unwrap().arenas, [peak(&lifetimes)]);
    }
}
