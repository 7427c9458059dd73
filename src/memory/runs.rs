//! One chunk's blocks, as runs that are each taken or free.
//!
//! Only a run's first block has bits, so no operation's cost depends on a run's length. Two free
//! runs are never adjacent.

#![forbid(unsafe_code)]

use super::bits;
use hibitset::BitSet;
use std::ops::Range;

pub type Run = Range<u32>;

pub struct Runs {
    /// The first block of every run.
    starts: BitSet,
    /// The first block of every free run.
    free: BitSet,
    len: u32,
}

/// What giving back a run made of it and its neighbours.
pub struct Merged {
    pub run: Run,
    /// The free runs that it took in.
    pub absorbed: [Option<Run>; 2],
}

impl Runs {
    /// One free run of `len` blocks.
    pub fn new(len: u32) -> Self {
        let mut runs = Self { starts: BitSet::with_capacity(len), free: BitSet::with_capacity(len), len };
        runs.starts.add(0);
        runs.free.add(0);
        runs
    }

    pub fn whole(&self) -> Run {
        0..self.len
    }

    #[inline]
    fn run_at(&self, start: u32) -> Run {
        start..bits::next(&self.starts, start + 1).unwrap_or(self.len)
    }

    /// The first free run that starts at `from` or later.
    #[inline]
    pub fn next_free(&self, from: u32) -> Option<Run> {
        bits::next(&self.free, from).map(|start| self.run_at(start))
    }

    /// Takes `len` blocks from the front of a free run, and returns the rest of it.
    #[inline]
    pub fn take(&mut self, run: &Run, len: u32) -> Option<Run> {
        self.free.remove(run.start);
        let rest = run.start + len..run.end;
        (!rest.is_empty()).then(|| {
            self.starts.add(rest.start);
            self.free.add(rest.start);
            rest
        })
    }

    /// Frees a run that `take` gave.
    #[inline]
    pub fn give_back(&mut self, run: Run) -> Merged {
        let before = bits::previous(&self.starts, run.start).filter(|&start| self.free.contains(start));
        let after = self.free.contains(run.end).then(|| self.run_at(run.end));
        if after.is_some() {
            self.starts.remove(run.end);
            self.free.remove(run.end);
        }
        match before {
            Some(_) => self.starts.remove(run.start),
            None => self.free.add(run.start),
        };
        Merged {
            run: before.unwrap_or(run.start)..after.as_ref().map_or(run.end, |after| after.end),
            absorbed: [before.map(|start| start..run.start), after],
        }
    }
}
