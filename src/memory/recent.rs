//! Recently freed runs, kept whole for the next request of their size.
//!
//! Programs ask for the same sizes again and again, and handing such a run straight back skips both
//! merging it and splitting it off again. The runs are merged before a request is refused, so keeping
//! them never makes a pool grow where a free run would have fitted.

#![forbid(unsafe_code)]

use super::bits;
use super::chunks::{self, Chunks};
use super::runs::Run;
use hibitset::BitSet;

/// The runs kept of each size.
const DEPTH: usize = 7;

/// A stack that fills one cache line.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Shelf {
    /// Pairs of a chunk and a first block.
    runs: [(u32, u32); DEPTH],
    count: u32,
    /// The blocks in each run.
    len: u32,
}

/// [`Chunks`], with a shelf for each size class in front.
pub struct RecentFirst {
    chunks: Chunks,
    shelves: Vec<Shelf>,
    /// The classes whose shelf may hold a run.
    stocked: BitSet,
}

impl RecentFirst {
    pub fn new() -> Self {
        Self { chunks: Chunks::new(), shelves: vec![Shelf::default(); chunks::CLASSES], stocked: BitSet::new() }
    }

    pub fn add(&mut self, chunk: usize, len: u32) {
        self.chunks.add(chunk, len);
    }

    pub fn remove(&mut self, chunk: usize) {
        for class in 0..chunks::CLASSES as u32 {
            while let Some((chunk, run)) = self.take(class) {
                self.chunks.free(chunk, run);
            }
        }
        self.chunks.remove(chunk);
    }

    #[inline]
    pub fn allocate(&mut self, len: u32) -> Option<(usize, u32)> {
        let shelved = self.take(chunks::class(len)).map(|(chunk, run)| (chunk, run.start));
        shelved.or_else(|| self.chunks.allocate(len)).or_else(|| self.make_room(len))
    }

    #[inline]
    fn take(&mut self, class: u32) -> Option<(usize, Run)> {
        let shelf = &mut self.shelves[class as usize];
        shelf.count = shelf.count.checked_sub(1)?;
        let (chunk, start) = shelf.runs[shelf.count as usize];
        Some((chunk as usize, start..start + shelf.len))
    }

    /// Merges shelved runs until the request fits: a longer one if there is any, since that is sure to do.
    #[cold]
    fn make_room(&mut self, len: u32) -> Option<(usize, u32)> {
        loop {
            let wanted = chunks::class(len);
            let class = bits::next(&self.stocked, wanted).or_else(|| bits::previous(&self.stocked, wanted))?;
            match self.take(class) {
                Some((chunk, run)) => self.chunks.free(chunk, run),
                None => _ = self.stocked.remove(class),
            }
            if let Some(found) = self.chunks.allocate(len) {
                return Some(found);
            }
        }
    }

    #[inline]
    pub fn free(&mut self, chunk: usize, run: Run) {
        let (len, class) = (run.end - run.start, chunks::class(run.end - run.start));
        let shelf = &mut self.shelves[class as usize];
        let Some(place) = shelf.runs.get_mut(shelf.count as usize) else { return self.chunks.free(chunk, run) };
        *place = (chunk as u32, run.start);
        (shelf.count, shelf.len) = (shelf.count + 1, len);
        self.stocked.add(class);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_block_is_given_out_twice_and_a_refusal_means_that_no_run_fits() {
        for seed in 0..30 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut allocator, mut taken, mut live) = (RecentFirst::new(), vec![false; 1024], Vec::<Run>::new());
            allocator.add(0, 1024);
            for step in 0..3000 {
                if !live.is_empty() && random.u32(..100) < [30, 65][step / 300 % 2] {
                    let run = live.swap_remove(random.usize(..live.len()));
                    taken[run.start as usize..run.end as usize].fill(false);
                    allocator.free(0, run);
                    continue;
                }
                let len = chunks::rounded(random.u32(1..[4, 90][seed as usize % 2]));
                let Some((_, start)) = allocator.allocate(len) else {
                    assert!(taken.split(|&taken| taken).all(|gap| gap.len() < len as usize), "seed {seed}");
                    continue;
                };
                let blocks = &mut taken[start as usize..][..len as usize];
                assert!(!blocks.contains(&true), "seed {seed}");
                blocks.fill(true);
                live.push(start..start + len);
            }
            live.into_iter().for_each(|run| allocator.free(0, run));
            assert_eq!(allocator.allocate(1024), Some((0, 0)));
        }
    }
}
