//! The bitset allocator, which finds a free *extent* (a range of consecutive blocks) in any chunk, in constant time.
//!
//! Extent lengths fall into size classes, sixteen for each power of two. A chunk is divided into zones of 64 blocks.
//! Each class has a bitset of the zones, over all chunks, in which a free extent of that class starts. A request takes
//! the lowest extent of the smallest class that holds it, which keeps large extents whole and lets the last chunks
//! become empty.

#![forbid(unsafe_code)]

use super::bits;
use super::extents::{Extent, Extents};
use hibitset::BitSet;

/// The most blocks in a chunk.
pub const MAX_BLOCKS: u32 = 1 << 20;
pub const CLASSES: usize = class(MAX_BLOCKS) as usize + 1;

const ZONE: u32 = 64;
const ZONES_PER_CHUNK: u32 = MAX_BLOCKS / ZONE;
const MAX_CHUNKS: usize = (bits::CAPACITY / ZONES_PER_CHUNK) as usize;
/// The number of bits after a length's leading one that determine its class.
const CLASS_BITS: u32 = 4;

/// The low bits of a length that its class ignores.
#[inline]
const fn dropped_bits(len: u32) -> u32 {
    len.ilog2().saturating_sub(CLASS_BITS)
}

#[inline]
pub const fn class(len: u32) -> u32 {
    (dropped_bits(len) << CLASS_BITS) + (len >> dropped_bits(len))
}

/// Rounds `len` up to the first length of a size class. Every extent of that class then holds the request, so the hole
/// that a buffer leaves fits the next buffer of the same size.
#[inline]
pub fn rounded(len: u32) -> u32 {
    len.next_multiple_of(1 << dropped_bits(len))
}

pub struct Chunks {
    chunks: Vec<Option<Extents>>,
    index: Index,
}

struct Index {
    /// For each class, the zones in which a free extent of that class starts.
    zones: Vec<BitSet>,
    /// The classes that have a free extent.
    classes: BitSet,
}

impl Chunks {
    pub fn new() -> Self {
        let zones = vec![BitSet::new(); CLASSES];
        Self { chunks: Vec::new(), index: Index { zones, classes: BitSet::new() } }
    }

    /// Whether a chunk can be added under this number.
    pub fn can_hold(chunk: usize) -> bool {
        chunk < MAX_CHUNKS
    }

    /// Adds `len` free blocks, under a number that is not in use.
    pub fn add(&mut self, chunk: usize, len: u32) {
        if self.chunks.len() <= chunk {
            self.chunks.resize_with(chunk + 1, || None);
        }
        self.chunks[chunk] = Some(Extents::new(len));
        self.index.insert(chunk, &(0..len));
    }

    /// Removes a chunk whose blocks are all free.
    pub fn remove(&mut self, chunk: usize) {
        if let Some(mut extents) = self.chunks[chunk].take() {
            let whole = extents.whole();
            extents.take(&whole, whole.end);
            self.index.remove(chunk, &extents, &whole);
        }
    }

    /// Takes `len` blocks, which must be a [`rounded`] length, and returns their chunk and first block.
    #[inline]
    pub fn allocate(&mut self, len: u32) -> Option<(usize, u32)> {
        let class = bits::next(&self.index.classes, class(len))?;
        let zone = bits::next(&self.index.zones[class as usize], 0)?;
        let chunk = (zone / ZONES_PER_CHUNK) as usize;
        let extents = self.chunks[chunk].as_mut()?;
        let extent = find(extents, zone % ZONES_PER_CHUNK, class)?;
        let rest = extents.take(&extent, len);
        self.index.remove(chunk, extents, &extent);
        if let Some(rest) = rest {
            self.index.insert(chunk, &rest);
        }
        Some((chunk, extent.start))
    }

    /// Frees blocks that `allocate` returned.
    #[inline]
    pub fn free(&mut self, chunk: usize, extent: Extent) {
        let extents = self.chunks[chunk].as_mut().expect("a chunk outlives its allocations");
        let merged = extents.give_back(extent);
        for absorbed in merged.absorbed.iter().flatten() {
            self.index.remove(chunk, extents, absorbed);
        }
        self.index.insert(chunk, &merged.extent);
    }
}

/// The first free extent of a class that starts in a zone of this chunk.
#[inline]
fn find(extents: &Extents, zone: u32, wanted: u32) -> Option<Extent> {
    let mut extent = extents.next_free(zone * ZONE)?;
    while extent.start / ZONE == zone {
        if class(extent.end - extent.start) == wanted {
            return Some(extent);
        }
        extent = extents.next_free(extent.end)?;
    }
    None
}

impl Index {
    #[inline]
    fn key(chunk: usize, extent: &Extent) -> (u32, u32) {
        (class(extent.end - extent.start), chunk as u32 * ZONES_PER_CHUNK + extent.start / ZONE)
    }

    #[inline]
    fn insert(&mut self, chunk: usize, extent: &Extent) {
        let (class, zone) = Self::key(chunk, extent);
        self.zones[class as usize].add(zone);
        self.classes.add(class);
    }

    /// Removes from the index an extent that is no longer free in `extents`.
    #[inline]
    fn remove(&mut self, chunk: usize, extents: &Extents, extent: &Extent) {
        let (class, zone) = Self::key(chunk, extent);
        // Only short extents can share both a zone and a class.
        if extent.end - extent.start < ZONE && find(extents, extent.start / ZONE, class).is_some() {
            return;
        }
        let zones = &mut self.zones[class as usize];
        zones.remove(zone);
        if hibitset::BitSetLike::is_empty(zones) {
            self.classes.remove(class);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A reference allocator, which keeps one flag for each block and searches them all.
    struct Model(Vec<Vec<bool>>);

    impl Model {
        fn allocate(&mut self, len: u32) -> Option<(usize, u32)> {
            let mut fits = Vec::new();
            for (chunk, blocks) in self.0.iter().enumerate() {
                let mut start = 0;
                for extent in blocks.chunk_by(|a, b| a == b) {
                    if !extent[0] && extent.len() >= len as usize {
                        fits.push((class(extent.len() as u32), chunk, start));
                    }
                    start += extent.len() as u32;
                }
            }
            let (_, chunk, start) = fits.into_iter().min()?;
            self.mark(chunk, start..start + len, true);
            Some((chunk, start))
        }

        fn mark(&mut self, chunk: usize, extent: Extent, taken: bool) {
            self.0[chunk][extent.start as usize..extent.end as usize].fill(taken);
        }
    }

    #[test]
    fn every_choice_and_every_refusal_is_the_one_that_a_full_search_makes() {
        for seed in 0..24 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut chunks, mut model, mut live) = (Chunks::new(), Model(vec![Vec::new(); 3]), Vec::new());
            let longest = [3, 40, 900][seed as usize % 3];
            for _ in 0..1500 {
                let chunk = random.usize(..3);
                match random.u32(..20) {
                    0 if model.0[chunk].is_empty() => {
                        let len = random.u32(1..longest * 30).min(6000);
                        chunks.add(chunk, len);
                        model.0[chunk] = vec![false; len as usize];
                    }
                    0 if !model.0[chunk].contains(&true) => {
                        chunks.remove(chunk);
                        model.0[chunk].clear();
                    }
                    1..10 if !live.is_empty() => {
                        let (chunk, extent): (usize, Extent) = live.swap_remove(random.usize(..live.len()));
                        chunks.free(chunk, extent.clone());
                        model.mark(chunk, extent, false);
                    }
                    _ => {
                        let len = rounded(random.u32(1..=longest));
                        let found = chunks.allocate(len);
                        assert_eq!(found, model.allocate(len), "seed {seed}, {len} blocks");
                        live.extend(found.map(|(chunk, start)| (chunk, start..start + len)));
                    }
                }
            }
        }
    }

    #[test]
    fn rounding_adds_at_most_a_sixteenth_and_lands_on_the_start_of_a_class() {
        for len in 2..=MAX_BLOCKS {
            let taken = rounded(len);
            assert!((len..=len + len / 16).contains(&taken) && class(taken - 1) + 1 == class(taken), "{len}");
        }
    }

    #[test]
    fn the_last_block_of_the_last_chunk_can_be_taken() {
        let (mut chunks, last) = (Chunks::new(), MAX_CHUNKS - 1);
        chunks.add(last, MAX_BLOCKS);
        for shift in 1..=MAX_BLOCKS.ilog2() {
            chunks.allocate(MAX_BLOCKS >> shift).unwrap();
        }
        assert_eq!(chunks.allocate(1), Some((last, MAX_BLOCKS - 1)));
        assert_eq!(chunks.allocate(1), None);
    }
}
