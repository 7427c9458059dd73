//! The bitset allocator: finds a free run of blocks, in any chunk, in constant time.
//!
//! Run lengths fall into size classes, sixteen to each doubling. A chunk is divided into zones of 64
//! blocks, and each class has a bitset of the zones, over all chunks, in which a free run of that
//! class starts. A request takes the lowest run of the smallest class that holds it, which keeps
//! large runs whole and lets the last chunks drain.

#![forbid(unsafe_code)]

use super::bits;
use super::runs::{Run, Runs};
use hibitset::BitSet;

/// The most blocks in a chunk.
pub const MAX_BLOCKS: u32 = 1 << 20;
pub const CLASSES: usize = class(MAX_BLOCKS) as usize + 1;

const ZONE: u32 = 64;
const ZONES_PER_CHUNK: u32 = MAX_BLOCKS / ZONE;
const MAX_CHUNKS: usize = (bits::CAPACITY / ZONES_PER_CHUNK) as usize;
/// The bits of a length, after its leading one, that its class keeps.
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

/// The blocks that a request for `len` takes: the next length that starts a class. Every run of
/// that class then holds it, so the hole that a buffer leaves fits the next buffer of its size.
#[inline]
pub fn rounded(len: u32) -> u32 {
    len.next_multiple_of(1 << dropped_bits(len))
}

pub struct Chunks {
    chunks: Vec<Option<Runs>>,
    index: Index,
}

struct Index {
    /// For each class, the zones in which a free run of it starts.
    zones: Vec<BitSet>,
    /// The classes that have a free run.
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
        self.chunks[chunk] = Some(Runs::new(len));
        self.index.insert(chunk, &(0..len));
    }

    /// Removes a chunk whose blocks are all free.
    pub fn remove(&mut self, chunk: usize) {
        if let Some(mut runs) = self.chunks[chunk].take() {
            let whole = runs.whole();
            runs.take(&whole, whole.end);
            self.index.remove(chunk, &runs, &whole);
        }
    }

    /// Takes `len` blocks, which must be a [`rounded`] length, and returns their chunk and first block.
    #[inline]
    pub fn allocate(&mut self, len: u32) -> Option<(usize, u32)> {
        let class = bits::next(&self.index.classes, class(len))?;
        let zone = bits::next(&self.index.zones[class as usize], 0)?;
        let chunk = (zone / ZONES_PER_CHUNK) as usize;
        let runs = self.chunks[chunk].as_mut()?;
        let run = find(runs, zone % ZONES_PER_CHUNK, class)?;
        let rest = runs.take(&run, len);
        self.index.remove(chunk, runs, &run);
        if let Some(rest) = rest {
            self.index.insert(chunk, &rest);
        }
        Some((chunk, run.start))
    }

    /// Frees blocks that `allocate` gave.
    #[inline]
    pub fn free(&mut self, chunk: usize, run: Run) {
        let runs = self.chunks[chunk].as_mut().expect("a chunk outlives its allocations");
        let merged = runs.give_back(run);
        for absorbed in merged.absorbed.iter().flatten() {
            self.index.remove(chunk, runs, absorbed);
        }
        self.index.insert(chunk, &merged.run);
    }
}

/// The first free run of a class that starts in a zone of this chunk.
#[inline]
fn find(runs: &Runs, zone: u32, wanted: u32) -> Option<Run> {
    let mut run = runs.next_free(zone * ZONE)?;
    while run.start / ZONE == zone {
        if class(run.end - run.start) == wanted {
            return Some(run);
        }
        run = runs.next_free(run.end)?;
    }
    None
}

impl Index {
    #[inline]
    fn key(chunk: usize, run: &Run) -> (u32, u32) {
        (class(run.end - run.start), chunk as u32 * ZONES_PER_CHUNK + run.start / ZONE)
    }

    #[inline]
    fn insert(&mut self, chunk: usize, run: &Run) {
        let (class, zone) = Self::key(chunk, run);
        self.zones[class as usize].add(zone);
        self.classes.add(class);
    }

    /// Forgets a run that is no longer among `runs`.
    #[inline]
    fn remove(&mut self, chunk: usize, runs: &Runs, run: &Run) {
        let (class, zone) = Self::key(chunk, run);
        // Only short runs can share both a zone and a class.
        if run.end - run.start < ZONE && find(runs, run.start / ZONE, class).is_some() {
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

    /// One flag for each block, searched from end to end.
    struct Model(Vec<Vec<bool>>);

    impl Model {
        fn allocate(&mut self, len: u32) -> Option<(usize, u32)> {
            let mut fits = Vec::new();
            for (chunk, blocks) in self.0.iter().enumerate() {
                let mut start = 0;
                for run in blocks.chunk_by(|a, b| a == b) {
                    if !run[0] && run.len() >= len as usize {
                        fits.push((class(run.len() as u32), chunk, start));
                    }
                    start += run.len() as u32;
                }
            }
            let (_, chunk, start) = fits.into_iter().min()?;
            self.mark(chunk, start..start + len, true);
            Some((chunk, start))
        }

        fn mark(&mut self, chunk: usize, run: Run, taken: bool) {
            self.0[chunk][run.start as usize..run.end as usize].fill(taken);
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
                        let (chunk, run): (usize, Run) = live.swap_remove(random.usize(..live.len()));
                        chunks.free(chunk, run.clone());
                        model.mark(chunk, run, false);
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
