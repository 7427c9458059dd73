//! A segment tree with range maximum queries and range `max` updates, each in logarithmic time.

#![forbid(unsafe_code)]

use std::iter::successors;
use std::ops::Range;

/// An array of heights that start at zero and never decrease. The ranges passed to its methods must not be empty.
pub struct Skyline<T> {
    /// Node `n` has the children `2n` and `2n + 1`. The second half of the nodes are the leaves.
    nodes: Vec<Node<T>>,
    /// No node before this one has a `floor`, so a walk towards the root can stop here. While all the ranges are short,
    /// that keeps a query among the leaves.
    first_floor: usize,
}

#[derive(Clone, Copy, Default)]
struct Node<T> {
    /// A height to which all the node's cells have been raised.
    floor: T,
    /// The greatest `floor` of the node and its descendants.
    peak: T,
}

impl<T: Copy + Default + Ord> Skyline<T> {
    pub fn new(len: usize) -> Self {
        Self { nodes: vec![Node::default(); 2 * len], first_floor: len }
    }

    /// The greatest height in a range.
    pub fn height(&self, cells: Range<usize>) -> T {
        let leaves = self.leaves(cells);
        let mut height = T::default();
        for_each_covering(leaves.clone(), |node| height = height.max(self.nodes[node].peak));
        let with_floors = ends(leaves).flat_map(|leaf| ancestors(leaf).take_while(|&node| node >= self.first_floor));
        with_floors.fold(height, |height, node| height.max(self.nodes[node].floor))
    }

    /// Raises every cell of a range to at least `height`.
    pub fn raise(&mut self, cells: Range<usize>, height: T) {
        let leaves = self.leaves(cells);
        for_each_covering(leaves.clone(), |node| {
            let Node { floor, peak } = self.nodes[node];
            self.nodes[node] = Node { floor: floor.max(height), peak: peak.max(height) };
            self.first_floor = self.first_floor.min(node);
        });
        for leaf in ends(leaves) {
            ancestors(leaf).for_each(|node| self.nodes[node].peak = self.nodes[node].peak.max(height));
        }
    }

    fn leaves(&self, cells: Range<usize>) -> Range<usize> {
        let first_leaf = self.nodes.len() / 2;
        first_leaf + cells.start..first_leaf + cells.end
    }
}

/// Visits the fewest nodes that together cover exactly these leaves.
fn for_each_covering(Range { mut start, mut end }: Range<usize>, mut visit: impl FnMut(usize)) {
    while start < end {
        if start % 2 == 1 {
            visit(start);
        }
        if end % 2 == 1 {
            visit(end - 1);
        }
        (start, end) = (start.div_ceil(2), end / 2);
    }
}

/// The first and the last leaf. Their ancestors include every node that the range covers only in part.
fn ends(leaves: Range<usize>) -> impl Iterator<Item = usize> {
    [leaves.start, leaves.end - 1].into_iter().take(leaves.len())
}

fn ancestors(leaf: usize) -> impl Iterator<Item = usize> {
    successors(Some(leaf), |&node| (node > 1).then_some(node / 2)).skip(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heights_are_those_of_a_plain_row_of_any_length() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in 1..70 {
            let (mut skyline, mut row) = (Skyline::new(len), vec![0; len]);
            for step in 0..300 {
                let start = random.usize(..len);
                let cells = start..random.usize(start..len.min(start + [2, 9, len][step % 3])) + 1;
                assert_eq!(Some(&skyline.height(cells.clone())), row[cells.clone()].iter().max());
                let height = step + random.usize(..40);
                skyline.raise(cells.clone(), height);
                row[cells].iter_mut().for_each(|cell| *cell = height.max(*cell));
            }
        }
    }
}
