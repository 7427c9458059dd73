//! A segment tree with point updates and a search from the right, each in logarithmic time.

#![forbid(unsafe_code)]

use std::ops::Range;

/// An associative summary of a range of cells. The default value summarizes an empty range.
pub trait Summary: Copy + Default {
    /// The summary of this range followed by `next`.
    fn then(self, next: Self) -> Self;
}

/// An array of cells, with a summary of each aligned power-of-two range.
pub struct Summaries<T> {
    /// Node `n` has the children `2n` and `2n + 1`. The second half of the nodes are the cells.
    nodes: Vec<T>,
}

impl<T: Summary> Summaries<T> {
    pub fn new(len: usize) -> Self {
        Self { nodes: vec![T::default(); 2 * len.next_power_of_two()] }
    }

    pub fn update(&mut self, cell: usize, change: impl FnOnce(T) -> T) {
        let mut node = self.nodes.len() / 2 + cell;
        self.nodes[node] = change(self.nodes[node]);
        while node > 1 {
            node /= 2;
            self.nodes[node] = self.nodes[2 * node].then(self.nodes[2 * node + 1]);
        }
    }

    /// Finds the last matching cell before `end`. `has_match` receives the summary of all cells before a range and the
    /// summary of the range itself, and returns whether any cell in the range matches.
    pub fn last_match(&self, end: usize, has_match: impl Fn(T, T) -> bool) -> Option<usize> {
        self.search(1, 0..self.nodes.len() / 2, T::default(), end, &has_match)
    }

    fn search(
        &self,
        node: usize,
        cells: Range<usize>,
        before: T,
        end: usize,
        has_match: &impl Fn(T, T) -> bool,
    ) -> Option<usize> {
        if cells.start >= end || !has_match(before, self.nodes[node]) {
            return None;
        } else if cells.len() == 1 {
            return Some(cells.start);
        }
        let middle = cells.start.midpoint(cells.end);
        self.search(2 * node + 1, middle..cells.end, before.then(self.nodes[2 * node]), end, has_match)
            .or_else(|| self.search(2 * node, cells.start..middle, before, end, has_match))
    }
}
