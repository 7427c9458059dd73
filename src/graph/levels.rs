//! Sorts commands into *levels*. Commands on the same level do not conflict, so one barrier between consecutive levels
//! is enough.
//!
//! Placing a command takes logarithmic time for each of its accesses, however many earlier accesses those overlap.

#![forbid(unsafe_code)]

use super::skyline::Skyline;
use crate::lists::Lists;
use crate::queue::Access;
use std::ops::Range;

/// What each command accesses. Memory is divided into *cells* at every address where an access starts or ends.
pub struct Conflicts {
    accesses: Lists<CellAccess>,
    cell_count: usize,
}

struct CellAccess {
    cells: Range<u32>,
    writes: bool,
}

/// Cells and levels are stored in 32 bits, because cache misses dominate the compile time of a large graph. A recording
/// that overflowed them would take a terabyte.
fn narrow(count: usize) -> u32 {
    u32::try_from(count).expect("a recording fits in memory")
}

impl CellAccess {
    fn cells(&self) -> Range<usize> {
        self.cells.start as usize..self.cells.end as usize
    }
}

impl Conflicts {
    pub fn new(commands: impl Iterator<Item = impl Iterator<Item = Access>>) -> Self {
        // Each edge is an address with a code: twice the index of its access, plus one if it is the access's end.
        let (mut accesses, mut edges) = (Lists::default(), Vec::new());
        for command in commands {
            accesses.push(command.map(|Access { space, start, end, writes }| {
                edges.extend([((space, start), edges.len()), ((space, end), edges.len() + 1)]);
                CellAccess { cells: 0..0, writes }
            }));
        }
        edges.sort_unstable_by_key(|&(address, _)| address);
        let mut cell_count = 0;
        for same_address in edges.chunk_by(|a, b| a.0 == b.0) {
            for (_, edge) in same_address {
                let cells = &mut accesses.items_mut()[edge / 2].cells;
                *(if edge % 2 == 0 { &mut cells.start } else { &mut cells.end }) = narrow(cell_count);
            }
            cell_count += 1;
        }
        Self { accesses, cell_count }
    }

    /// Assigns a level to each command, counted from 0, with as few levels as possible. Of two conflicting commands,
    /// the earlier gets the lower level.
    ///
    /// A command goes on the earliest possible level. If `is_deferred` is true for it, it goes on the latest level that
    /// moves no other command.
    pub fn fewest_levels(&self, is_deferred: impl Fn(usize) -> bool) -> Vec<usize> {
        let commands = 0..self.accesses.len();
        let mut forward = self.frontier();
        let mut levels: Vec<_> = commands.clone().map(|command| forward.place(command, 0)).collect();
        drop(forward);
        if commands.clone().any(&is_deferred) {
            // Repeat the placement in reverse order, with levels counted back from the last.
            let mut backward = self.frontier();
            let last = levels.iter().copied().max().unwrap_or(0);
            for command in commands.rev() {
                let least = if is_deferred(command) { 0 } else { last - levels[command] };
                levels[command] = last - backward.place(command, least);
            }
        }
        levels
    }

    /// A frontier with no command placed yet.
    pub fn frontier(&self) -> Frontier<'_> {
        Frontier { conflicts: self, readable: Skyline::new(self.cell_count), writable: Skyline::new(self.cell_count) }
    }
}

/// The first levels at which each cell may be read and written, given the commands placed so far.
pub struct Frontier<'a> {
    conflicts: &'a Conflicts,
    readable: Skyline<u32>,
    writable: Skyline<u32>,
}

impl Frontier<'_> {
    /// Places a command on the first level, not below `least`, that follows every placed command with which it
    /// conflicts.
    pub fn place(&mut self, command: usize, least: usize) -> usize {
        let accesses = &self.conflicts.accesses[command];
        let first_allowed =
            |access: &CellAccess| if access.writes { &self.writable } else { &self.readable }.height(access.cells());
        let level = accesses.iter().map(first_allowed).fold(narrow(least), u32::max);
        for access in accesses {
            self.writable.raise(access.cells(), level + 1);
            if access.writes {
                self.readable.raise(access.cells(), level + 1);
            }
        }
        level as usize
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
            let is_deferred = |index: usize| index.is_multiple_of(4);
            let levels =
                Conflicts::new(commands.iter().map(|command| command.iter().copied())).fewest_levels(is_deferred);

            let conflicting = |index: usize, others: std::ops::Range<usize>| -> Vec<usize> {
                others.filter(|&other| conflict(&commands[index], &commands[other])).collect()
            };
            let mut earliest = Vec::<usize>::new();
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
                assert_eq!(levels[index], if is_deferred(index) { latest } else { earliest[index] }, "seed {seed}");
            }
        }
    }
}
