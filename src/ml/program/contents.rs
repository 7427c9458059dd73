//! Tracks which write produced each byte, while a [`Flow`](super::flow::Flow) is built.

#![forbid(unsafe_code)]

use super::memory::Memory;
use super::place::Place;
use std::collections::BTreeMap;
use std::ops::Range;

/// The last write to each byte so far.
pub struct Contents {
    /// For each memory that is not reused, its only write.
    sole: Vec<Option<usize>>,
    /// Disjoint ranges, by their memory and their start, with their end and their write.
    ranges: BTreeMap<(usize, usize), (usize, usize)>,
}

impl Contents {
    pub fn new(memories: usize) -> Self {
        Self { sole: vec![None; memories], ranges: BTreeMap::new() }
    }

    /// The ranges that overlap a place, each with its write, in descending order.
    fn overlapping(&self, place: &Place) -> impl Iterator<Item = (Range<usize>, usize)> + use<'_> {
        let (memory, bytes) = (place.memory, place.bytes());
        let ranges = self.ranges.range((memory, 0)..(memory, bytes.end)).rev();
        ranges
            .map(|(&(_, start), &(end, write))| (start..end, write))
            .take_while(move |(range, _)| range.end > bytes.start)
    }

    pub fn within(&self, place: &Place) -> impl Iterator<Item = usize> + use<'_> {
        self.overlapping(place).map(|(_, write)| write)
    }

    /// The write that covers all of a place, if one does.
    pub fn source(&self, place: &Place, memories: &[Memory]) -> Option<usize> {
        if !memories[place.memory].is_reused() {
            return self.sole[place.memory];
        }
        let ((range, write), bytes) = (self.overlapping(place).next()?, place.bytes());
        (range.start <= bytes.start && bytes.end <= range.end).then_some(write)
    }

    pub fn overwrite(&mut self, place: &Place, write: usize, memories: &[Memory]) {
        let (memory, bytes) = (place.memory, place.bytes());
        if !memories[memory].is_reused() {
            self.sole[memory] = Some(write);
            return;
        } else if bytes.is_empty() {
            return;
        }
        while let Some((range, old)) = { self.overlapping(place).next() } {
            self.ranges.remove(&(memory, range.start));
            for rest in [range.start..bytes.start, bytes.end..range.end].into_iter().filter(|rest| !rest.is_empty()) {
                self.ranges.insert((memory, rest.start), (rest.end, old));
            }
        }
        self.ranges.insert((memory, bytes.start), (bytes.end, write));
    }
}
