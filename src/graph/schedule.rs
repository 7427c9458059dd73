//! Trades barriers against the memory of temporaries. Commands on the same level need no barrier between them, but all
//! their temporaries are live at once.

#![forbid(unsafe_code)]

use super::layout::{self, Lifetime};
use super::levels::Conflicts;
use super::summaries::{Summaries, Summary};
use crate::lists::Lists;

/// Everything about a recording's commands that affects their schedule.
pub struct Commands {
    pub conflicts: Conflicts,
    /// For each command, the temporaries that it touches, without duplicates.
    pub temporaries: Lists<TemporaryUse>,
    /// The size of each temporary. Every temporary is touched by some command.
    pub sizes: Vec<u64>,
}

#[derive(Clone, Copy)]
pub struct TemporaryUse {
    pub temporary: usize,
    pub writes: bool,
}

/// An assignment of levels in which conflicting commands keep their recorded order.
pub struct Schedule {
    /// The level of each command.
    pub levels: Vec<usize>,
    /// The lifetime of each temporary.
    pub lifetimes: Vec<Lifetime>,
}

impl Schedule {
    /// The most bytes of temporaries that are live at once.
    pub fn peak(&self) -> u64 {
        layout::peak(&self.lifetimes)
    }
}

impl Commands {
    /// The recorded order, with each command on its own level. Its peak is at most that of running the calls eagerly.
    pub fn as_recorded(&self) -> Schedule {
        self.schedule((0..self.temporaries.len()).collect())
    }

    /// A schedule with the fewest levels possible.
    pub fn with_fewest_barriers(&self) -> Schedule {
        let recorded = self.as_recorded().lifetimes;
        // If every producer of a temporary ran as early as possible, all temporaries would be live at once, so
        // producers are deferred. A command that only consumes temporaries, or reduces them to something smaller, frees
        // memory by running early.
        let is_deferred = |command: usize| {
            let uses = &self.temporaries[command];
            let bytes =
                |writes| uses.iter().filter(move |used| used.writes == writes).map(|used| self.sizes[used.temporary]);
            let is_first_use = uses.iter().any(|used| recorded[used.temporary].levels.start == command);
            is_first_use || bytes(true).sum::<u64>() >= bytes(false).sum::<u64>().max(1)
        };
        self.schedule(self.conflicts.fewest_levels(is_deferred))
    }

    /// A schedule whose peak is within `budget`, which must be at least the peak of the recorded order.
    ///
    /// Commands are placed in their recorded order, each on the first level from which its new temporaries fit. Until
    /// its last command is placed, a temporary counts as live on all later levels, so every command finds room.
    pub fn within(&self, budget: u64) -> Schedule {
        let recorded = self.as_recorded().lifetimes;
        let mut frontier = self.conflicts.frontier();
        let mut load = Load::new(self.temporaries.len());
        let mut lifetimes = vec![0..0; self.sizes.len()];
        let mut levels = Vec::with_capacity(self.temporaries.len());
        for (command, uses) in self.temporaries.iter().enumerate() {
            let temporaries = uses.iter().map(|used| used.temporary);
            let is_new = |temporary: &usize| recorded[*temporary].levels.start == command;
            let new_bytes: u64 = temporaries.clone().filter(is_new).map(|temporary| self.sizes[temporary]).sum();
            let with_room = if new_bytes == 0 { 0 } else { load.first_level_within(budget - new_bytes) };
            // An existing temporary has memory only from the start of its lifetime.
            let least = temporaries.clone().map(|temporary| lifetimes[temporary].start).fold(with_room, usize::max);
            let level = frontier.place(command, least);
            levels.push(level);
            for temporary in temporaries {
                let (lifetime, size) = (&mut lifetimes[temporary], i128::from(self.sizes[temporary]));
                if is_new(&temporary) {
                    lifetime.start = level;
                    load.add_from(level, size);
                }
                lifetime.end = lifetime.end.max(level + 1);
                if recorded[temporary].levels.end == command + 1 {
                    load.add_from(lifetime.end, -size);
                }
            }
        }
        self.schedule(levels)
    }

    fn schedule(&self, levels: Vec<usize>) -> Schedule {
        let mut lifetimes: Vec<_> = self.sizes.iter().map(|&size| Lifetime { size, levels: 0..0 }).collect();
        for (uses, &level) in self.temporaries.iter().zip(&levels) {
            for used in uses {
                let lifetime = &mut lifetimes[used.temporary].levels;
                *lifetime = if lifetime.end == 0 {
                    level..level + 1
                } else {
                    lifetime.start.min(level)..lifetime.end.max(level + 1)
                };
            }
        }
        Schedule { levels, lifetimes }
    }
}

/// The bytes of temporaries that are live at each level, stored as differences between consecutive levels.
struct Load(Summaries<Change>);

#[derive(Clone, Copy, Default)]
struct Change {
    /// The change over a range of levels.
    total: i128,
    /// The greatest cumulative change from the start of the range to any of its levels.
    peak: i128,
}

impl Summary for Change {
    fn then(self, next: Self) -> Self {
        Self { total: self.total + next.total, peak: self.peak.max(self.total + next.peak) }
    }
}

impl Load {
    /// There are at most as many levels as commands, and a lifetime ends one level after its last use.
    fn new(command_count: usize) -> Self {
        Self(Summaries::new(command_count + 1))
    }

    fn add_from(&mut self, level: usize, bytes: i128) {
        self.0.update(level, |change| Change { total: change.total + bytes, peak: change.total + bytes });
    }

    /// The first level from which the load never exceeds `bytes`.
    fn first_level_within(&self, bytes: u64) -> usize {
        let exceeds = |before: Change, range: Change| before.total + range.peak > i128::from(bytes);
        self.0.last_match(usize::MAX, exceeds).map_or(0, |level| level + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::Access;

    /// Space 0 is an ordinary buffer, and space `n` is temporary `n - 1`.
    fn commands(accesses: &[Vec<Access>], sizes: Vec<u64>) -> Commands {
        let uses = |command: &Vec<Access>| {
            let temporaries = command.iter().filter(|access| access.space > 0);
            temporaries
                .map(|access| TemporaryUse { temporary: access.space as usize - 1, writes: access.writes })
                .collect::<Vec<_>>()
        };
        let conflicts = Conflicts::new(accesses.iter().map(|command| command.iter().copied()));
        Commands { conflicts, temporaries: accesses.iter().map(uses).collect(), sizes }
    }

    fn access(space: u64, start: u64, writes: bool) -> Access {
        Access { space, start, end: start + 1, writes }
    }

    fn depth(schedule: &Schedule) -> usize {
        schedule.levels.iter().max().unwrap() + 1
    }

    #[test]
    fn every_budget_from_the_recorded_peak_up_is_kept_and_so_is_every_conflict() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let reach = random.u64(1..10);
            let mut command = |index: u64| {
                let newest = 1 + index / 3;
                let older = newest.saturating_sub(random.u64(1..=reach));
                [newest, older].map(|space| access(space, random.u64(..3), random.bool())).to_vec()
            };
            let accesses: Vec<_> = (0..90).map(&mut command).collect();
            let commands = commands(&accesses, (0..30).map(|_| random.u64(1..50)).collect());
            let least = commands.as_recorded().peak();
            for budget in [least, least + random.u64(..100)] {
                let schedule = commands.within(budget);
                assert!(schedule.peak() <= budget, "seed {seed}");
                for (later, earlier) in (0..90).flat_map(|later| (0..later).map(move |earlier| (later, earlier))) {
                    let clash =
                        |a: &Access, b: &Access| (a.space, a.start) == (b.space, b.start) && (a.writes || b.writes);
                    let conflicts = accesses[earlier].iter().any(|a| accesses[later].iter().any(|b| clash(a, b)));
                    assert!(!conflicts || schedule.levels[earlier] < schedule.levels[later], "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn independent_jobs_run_as_many_at_a_time_as_the_budget_holds() {
        let job = |job| [vec![access(job, 0, true)], vec![access(job, 0, false), access(0, job, true)]];
        let commands = commands(&(1..=40).flat_map(job).collect::<Vec<_>>(), vec![8; 40]);
        let fastest = commands.with_fewest_barriers();
        assert_eq!((depth(&fastest), fastest.peak()), (2, 320));
        assert_eq!([8, 80, 320].map(|budget| depth(&commands.within(budget))), [80, 8, 2]);
    }

    #[test]
    fn a_temporary_that_takes_two_commands_to_produce_is_produced_just_before_its_use() {
        let layer = |layer| {
            [
                vec![access(layer, 0, true)],
                vec![access(layer, 0, true)],
                vec![access(layer, 0, false), access(0, 0, true)],
            ]
        };
        let fastest = commands(&(1..=40).flat_map(layer).collect::<Vec<_>>(), vec![8; 40]).with_fewest_barriers();
        assert_eq!((depth(&fastest), fastest.peak()), (42, 24));
    }
}
