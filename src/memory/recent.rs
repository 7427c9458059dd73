//! A cache of recently freed extents, which are kept unmerged for the next request of their size.
//!
//! Programs request the same sizes repeatedly, and reusing such an extent saves merging it and splitting it off again.
//! The cached extents are merged before a request is refused, so the cache never makes a pool grow where a free extent
//! would have fitted.

#![forbid(unsafe_code)]

use super::bits;
use super::chunks::{self, Chunks};
use super::extents::Extent;
use hibitset::BitSet;

/// The most extents that are cached for each size class.
const DEPTH: usize = 7;

/// A stack that fills one cache line.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bin {
    /// Pairs of a chunk and a first block.
    extents: [(u32, u32); DEPTH],
    count: u32,
    /// The blocks in each extent.
    len: u32,
}

/// [`Chunks`], with a bin for each size class in front.
pub struct RecentFirst {
    chunks: Chunks,
    bins: Vec<Bin>,
    /// The classes whose bin may hold an extent.
    stocked: BitSet,
}

impl RecentFirst {
    pub fn new() -> Self {
        Self { chunks: Chunks::new(), bins: vec![Bin::default(); chunks::CLASSES], stocked: BitSet::new() }
    }

    pub fn add(&mut self, chunk: usize, len: u32) {
        self.chunks.add(chunk, len);
    }

    pub fn remove(&mut self, chunk: usize) {
        for class in 0..chunks::CLASSES as u32 {
            while let Some((chunk, extent)) = self.take(class) {
                self.chunks.free(chunk, extent);
            }
        }
        self.chunks.remove(chunk);
    }

    #[inline]
    pub fn allocate(&mut self, len: u32) -> Option<(usize, u32)> {
        let binned = self.take(chunks::class(len)).map(|(chunk, extent)| (chunk, extent.start));
        binned.or_else(|| self.chunks.allocate(len)).or_else(|| self.make_room(len))
    }

    #[inline]
    fn take(&mut self, class: u32) -> Option<(usize, Extent)> {
        let bin = &mut self.bins[class as usize];
        bin.count = bin.count.checked_sub(1)?;
        let (chunk, start) = bin.extents[bin.count as usize];
        Some((chunk as usize, start..start + bin.len))
    }

    /// Merges binned extents back into their chunks until the request fits. A longer extent goes first, because it is
    /// sure to fit.
    #[cold]
    fn make_room(&mut self, len: u32) -> Option<(usize, u32)> {
        loop {
            let wanted = chunks::class(len);
            let class = bits::next(&self.stocked, wanted).or_else(|| bits::previous(&self.stocked, wanted))?;
            match self.take(class) {
                Some((chunk, extent)) => self.chunks.free(chunk, extent),
                None => _ = self.stocked.remove(class),
            }
            if let Some(found) = self.chunks.allocate(len) {
                return Some(found);
            }
        }
    }

    #[inline]
    pub fn free(&mut self, chunk: usize, extent: Extent) {
        let (len, class) = (extent.end - extent.start, chunks::class(extent.end - extent.start));
        let bin = &mut self.bins[class as usize];
        let Some(place) = bin.extents.get_mut(bin.count as usize) else { return self.chunks.free(chunk, extent) };
        *place = (chunk as u32, extent.start);
        (bin.count, bin.len) = (bin.count + 1, len);
        self.stocked.add(class);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_block_is_given_out_twice_and_a_refusal_means_that_no_extent_fits() {
        for seed in 0..30 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut allocator, mut taken, mut live) = (RecentFirst::new(), vec![false; 1024], Vec::<Extent>::new());
            allocator.add(0, 1024);
            for step in 0..3000 {
                if !live.is_empty() && random.u32(..100) < [30, 65][step / 300 % 2] {
                    let extent = live.swap_remove(random.usize(..live.len()));
                    taken[extent.start as usize..extent.end as usize].fill(false);
                    allocator.free(0, extent);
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
            live.into_iter().for_each(|extent| allocator.free(0, extent));
            assert_eq!(allocator.allocate(1024), Some((0, 0)));
        }
    }
}
