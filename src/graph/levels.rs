//! Sorts commands into levels. Those of one level do not conflict, so one barrier between each two
//! levels is enough, and no order of the commands needs fewer.

#![forbid(unsafe_code)]

use crate::queue::Access;
use std::collections::BTreeMap;

/// The level of each command, counted from 0. Where two conflict, the earlier has the lower level.
///
/// A command goes as early as it can, unless it `waits`: then it goes as late as it can without moving any other.
pub fn assign(commands: &[Vec<Access>], waits: impl Fn(usize) -> bool) -> Vec<u32> {
    let mut forward = Frontier::default();
    let mut levels: Vec<u32> = commands.iter().map(|accesses| forward.place(accesses, 0)).collect();

    // The same walk from the other end, with levels counted back from the last.
    let (mut backward, last) = (Frontier::default(), levels.iter().copied().max().unwrap_or(0));
    for (index, accesses) in commands.iter().enumerate().rev() {
        levels[index] = last - backward.place(accesses, if waits(index) { 0 } else { last - levels[index] });
    }
    levels
}

/// The first levels at which some bytes may be read and written.
#[derive(Clone, Copy, Default)]
struct Free {
    to_read: u32,
    to_write: u32,
}

/// Keyed by a space and an offset. An entry holds from its key to the next one.
#[derive(Default)]
struct Frontier(BTreeMap<(u64, u64), Free>);

impl Frontier {
    /// Puts a command on the first level from `least` on that is after all it conflicts with.
    fn place(&mut self, accesses: &[Access], least: u32) -> u32 {
        let range = |access: &Access| (access.space, access.start)..(access.space, access.end);
        let mut level = least;
        for access in accesses {
            self.split(range(access).start);
            self.split(range(access).end);
            let free =
                self.0.range(range(access)).map(|(_, free)| if access.writes { free.to_write } else { free.to_read });
            level = free.fold(level, u32::max);
        }
        for access in accesses {
            for (_, free) in self.0.range_mut(range(access)) {
                free.to_write = free.to_write.max(level + 1);
                if access.writes {
                    free.to_read = level + 1;
                }
            }
        }
        level
    }

    fn split(&mut self, at: (u64, u64)) {
        let free = self.0.range(..=at).next_back().map(|(_, &free)| free);
        self.0.insert(at, free.unwrap_or_default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conflict(a: &[Access], b: &[Access]) -> bool {
        let pair =
            |a: &Access, b: &Access| (a.writes || b.writes) && a.space == b.space && a.start < b.end && b.start < a.end;
        a.iter().any(|a| b.iter().any(|b| pair(a, b)))
    }

    #[test]
    fn levels_keep_every_conflict_in_order_and_are_as_few_as_the_longest_chain() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = random.u64(4..300);
            let mut access = || {
                let start = random.u64(..size);
                Access { space: random.u64(..2), start, end: start + random.u64(1..12), writes: random.bool() }
            };
            let commands: Vec<Vec<_>> = (0..60).map(|index| (0..=index % 3).map(|_| access()).collect()).collect();
            let waits = |index: usize| index.is_multiple_of(4);
            let levels = assign(&commands, waits);

            let conflicting = |index: usize, others: std::ops::Range<usize>| -> Vec<usize> {
                others.filter(|&other| conflict(&commands[index], &commands[other])).collect()
            };
            let mut earliest = Vec::<u32>::new();
            for index in 0..commands.len() {
                earliest
                    .push(conflicting(index, 0..index).iter().map(|&before| earliest[before] + 1).max().unwrap_or(0));
            }
            let last = *earliest.iter().max().unwrap();
            for index in 0..commands.len() {
                let latest = conflicting(index, index + 1..commands.len())
                    .iter()
                    .map(|&after| levels[after] - 1)
                    .min()
                    .unwrap_or(last);
                assert!((earliest[index]..=latest).contains(&levels[index]), "seed {seed}");
                assert_eq!(levels[index], if waits(index) { latest } else { earliest[index] }, "seed {seed}");
            }
        }
    }
}
