//! One chunk's blocks, as extents that are each taken or free.
//!
//! Only an extent's first block is marked in the bitsets, so no operation's cost depends on an extent's length. Two
//! free extents are never adjacent.

#![forbid(unsafe_code)]

use super::bits;
use hibitset::BitSet;
use std::ops::Range;

pub type Extent = Range<u32>;

pub struct Extents {
    /// The first block of every extent.
    starts: BitSet,
    /// The first block of every free extent.
    free: BitSet,
    len: u32,
}

/// The result of freeing an extent and merging it with its free neighbours.
pub struct Merged {
    pub extent: Extent,
    /// The free neighbours that were merged into it.
    pub absorbed: [Option<Extent>; 2],
}

impl Extents {
    /// One free extent of `len` blocks.
    pub fn new(len: u32) -> Self {
        let mut extents = Self { starts: BitSet::with_capacity(len), free: BitSet::with_capacity(len), len };
        extents.starts.add(0);
        extents.free.add(0);
        extents
    }

    pub fn whole(&self) -> Extent {
        0..self.len
    }

    #[inline]
    fn extent_at(&self, start: u32) -> Extent {
        start..bits::next(&self.starts, start + 1).unwrap_or(self.len)
    }

    /// The first free extent that starts at `from` or later.
    #[inline]
    pub fn next_free(&self, from: u32) -> Option<Extent> {
        bits::next(&self.free, from).map(|start| self.extent_at(start))
    }

    /// Takes `len` blocks from the front of a free extent, and returns the rest of it.
    #[inline]
    pub fn take(&mut self, extent: &Extent, len: u32) -> Option<Extent> {
        self.free.remove(extent.start);
        let rest = extent.start + len..extent.end;
        (!rest.is_empty()).then(|| {
            self.starts.add(rest.start);
            self.free.add(rest.start);
            rest
        })
    }

    /// Frees an extent that `take` allocated.
    #[inline]
    pub fn give_back(&mut self, extent: Extent) -> Merged {
        let before = bits::previous(&self.starts, extent.start).filter(|&start| self.free.contains(start));
        let after = self.free.contains(extent.end).then(|| self.extent_at(extent.end));
        if after.is_some() {
            self.starts.remove(extent.end);
            self.free.remove(extent.end);
        }
        match before {
            Some(_) => self.starts.remove(extent.start),
            None => self.free.add(extent.start),
        };
        Merged {
            extent: before.unwrap_or(extent.start)..after.as_ref().map_or(extent.end, |after| after.end),
            absorbed: [before.map(|start| start..extent.start), after],
        }
    }
}
