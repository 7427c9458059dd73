//! The hazard tracker, which decides where barriers go.
//!
//! Two commands conflict if they access a common byte and at least one of them writes it. A global barrier resolves
//! every earlier access, so the tracker keeps only the ranges that were accessed since the last barrier.

#![forbid(unsafe_code)]

use std::ops::Range;

/// A read or a write of a byte range.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// Identifies the `VkBuffer`. Ranges in different spaces never overlap.
    pub space: u64,
    pub start: u64,
    /// Exclusive, and greater than `start`.
    pub end: u64,
    pub writes: bool,
}

pub struct Hazards {
    read: Ranges,
    written: Ranges,
}

impl Hazards {
    /// A tracker that never reallocates while there are at most `capacity` accesses between two barriers.
    pub fn with_capacity(capacity: usize) -> Self {
        Self { read: Ranges::with_capacity(capacity), written: Ranges::with_capacity(capacity) }
    }

    /// Tracks one command's accesses, and returns whether a barrier must precede the command.
    #[inline]
    pub fn track(&mut self, accesses: impl Iterator<Item = Access> + Clone) -> bool {
        let conflicts =
            accesses.clone().any(|access| self.written.overlaps(access) || access.writes && self.read.overlaps(access));
        if conflicts {
            self.clear();
        }
        for access in accesses {
            if access.writes { self.written.insert(access) } else { self.read.insert(access) }
        }
        conflicts
    }

    /// Forgets all accesses, as after a barrier.
    pub fn clear(&mut self) {
        self.read.clear();
        self.written.clear();
    }
}

/// The most ranges in the open list, which bounds the cost of an insertion. Tests use a small value, so that they merge
/// many lists.
const MAX_OPEN: usize = if cfg!(test) { 3 } else { 512 };

/// A set of ranges. A search or an insertion takes O(log² n) amortized time, whatever the order of the addresses.
///
/// The set is a concatenation of sorted lists, and within a list no two ranges overlap or are adjacent. New ranges go
/// into the last list, which is called *open*. A full open list is closed and merged with the lists before it, until
/// each list is at least twice as long as the next.
struct Ranges {
    ranges: Vec<Access>,
    /// Where each closed list lies in `ranges`.
    closed: Vec<Range<usize>>,
    /// Where the open list starts.
    open: usize,
}

impl Ranges {
    fn with_capacity(capacity: usize) -> Self {
        Self { ranges: Vec::with_capacity(capacity), closed: Vec::with_capacity(usize::BITS as usize), open: 0 }
    }

    #[inline]
    fn clear(&mut self) {
        self.ranges.clear();
        self.closed.clear();
        self.open = 0;
    }

    #[inline]
    fn overlaps(&self, new: Access) -> bool {
        let overlaps_in = |list: &[Access]| {
            let first = list.partition_point(|old| (old.space, old.end) <= (new.space, new.start));
            list.get(first).is_some_and(|old| old.space == new.space && old.start < new.end)
        };
        overlaps_in(&self.ranges[self.open..]) || self.closed.iter().any(|list| overlaps_in(&self.ranges[list.clone()]))
    }

    #[inline]
    fn insert(&mut self, mut new: Access) {
        if self.ranges.len() - self.open == MAX_OPEN {
            self.close();
        }
        let Self { ranges, open, .. } = self;
        let first = *open + ranges[*open..].partition_point(|old| (old.space, old.end) < (new.space, new.start));
        let touched = ranges[first..].iter().take_while(|old| old.space == new.space && old.start <= new.end).count();
        if touched == 0 {
            return ranges.insert(first, new);
        }
        new.start = new.start.min(ranges[first].start);
        new.end = new.end.max(ranges[first + touched - 1].end);
        ranges[first] = new;
        ranges.drain(first + 1..first + touched);
    }

    #[cold]
    fn close(&mut self) {
        let Self { ranges, closed, open } = self;
        let mut start = *open;
        while let Some(list) = closed.pop_if(|list| list.len() < 2 * (ranges.len() - start)) {
            start = list.start;
        }
        // Unlike the stable sort, this one allocates nothing.
        ranges[start..].sort_unstable_by_key(|range| (range.space, range.start));
        let mut last = start;
        for index in start + 1..ranges.len() {
            let next = ranges[index];
            if next.space == ranges[last].space && next.start <= ranges[last].end {
                ranges[last].end = ranges[last].end.max(next.end);
            } else {
                last += 1;
                ranges[last] = next;
            }
        }
        *open = last + 1;
        ranges.truncate(*open);
        closed.push(start..*open);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conflict(a: &Access, b: &Access) -> bool {
        (a.writes || b.writes) && a.space == b.space && (a.start..a.end).any(|byte| (b.start..b.end).contains(&byte))
    }

    #[test]
    fn a_barrier_comes_exactly_where_a_byte_is_in_conflict() {
        let (mut barriers, mut commands) = (0, 0);
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (size, write_percent) = (random.u64(8..2000), random.u32(..100));
            let (mut hazards, mut since_barrier) = (Hazards::with_capacity(0), Vec::new());
            for _ in 0..200 {
                let count = random.usize(..5);
                let mut access = || {
                    let (space, start) = (random.u64(..3), random.u64(..size));
                    Access { space, start, end: start + random.u64(1..16), writes: random.u32(..100) < write_percent }
                };
                let command: Vec<_> = (0..count).map(|_| access()).collect();
                let expected = command.iter().any(|new| since_barrier.iter().any(|old| conflict(old, new)));
                assert_eq!(hazards.track(command.iter().copied()), expected, "seed {seed}");
                if expected {
                    since_barrier.clear();
                }
                since_barrier.extend(command);
                (barriers, commands) = (barriers + u32::from(expected), commands + 1);
            }
        }
        assert!((commands / 20..commands / 2).contains(&barriers), "both outcomes must be common: {barriers}");
    }
}
