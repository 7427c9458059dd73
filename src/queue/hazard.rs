//! Finds where barriers go.
//!
//! Two commands conflict if they touch a common byte and at least one of them writes it. One global
//! barrier settles everything before it, so only the ranges touched since the last one are kept.

#![forbid(unsafe_code)]

#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// Ranges in different spaces never overlap.
    pub space: u64,
    pub start: u64,
    /// Above `start`.
    pub end: u64,
    pub writes: bool,
}

pub struct Hazards {
    read: Ranges,
    written: Ranges,
}

impl Hazards {
    /// Allocates nothing later, while no more than `capacity` accesses come between two barriers.
    pub fn with_capacity(capacity: usize) -> Self {
        Self { read: Ranges(Vec::with_capacity(capacity)), written: Ranges(Vec::with_capacity(capacity)) }
    }

    /// Notes one command, and says whether a barrier must come before it.
    #[inline]
    pub fn admit(&mut self, accesses: impl Iterator<Item = Access> + Clone) -> bool {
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

    /// Notes a barrier.
    pub fn clear(&mut self) {
        self.read.0.clear();
        self.written.0.clear();
    }
}

/// Sorted ranges, of which no two overlap or touch.
struct Ranges(Vec<Access>);

impl Ranges {
    #[inline]
    fn overlaps(&self, new: Access) -> bool {
        let first = self.0.partition_point(|old| (old.space, old.end) <= (new.space, new.start));
        self.0.get(first).is_some_and(|old| old.space == new.space && old.start < new.end)
    }

    #[inline]
    fn insert(&mut self, mut new: Access) {
        let first = self.0.partition_point(|old| (old.space, old.end) < (new.space, new.start));
        let touched = self.0[first..].iter().take_while(|old| old.space == new.space && old.start <= new.end).count();
        if touched == 0 {
            return self.0.insert(first, new);
        }
        new.start = new.start.min(self.0[first].start);
        new.end = new.end.max(self.0[first + touched - 1].end);
        self.0[first] = new;
        self.0.drain(first + 1..first + touched);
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
                assert_eq!(hazards.admit(command.iter().copied()), expected, "seed {seed}");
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
