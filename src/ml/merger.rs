//! Reduces tensors with many axes to the few axes that a kernel takes.

#![forbid(unsafe_code)]

use super::layout::{KERNEL_RANK, Layout, MAX_RANK};
use super::{Tensor, TensorMut};
use crate::Result;
use std::{array, cmp::Reverse};

/// A reordering of the outer axes that some tensors share, chosen so that neighbouring invocations access neighbouring
/// memory. Axes that are contiguous with each other in every tensor are merged, so contiguous data becomes one row.
#[derive(Clone, Copy, Debug)]
pub struct Merger {
    /// The new outer axes, innermost first.
    axes: [MergedAxis; MAX_RANK],
    count: usize,
    /// The number of trailing axes that stay as they are. Their lengths may differ among the tensors.
    kept: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct MergedAxis {
    /// The original axis whose stride this axis takes, as an index among [`MAX_RANK`] axes.
    source: usize,
    len: usize,
}

impl Merger {
    /// Orders all but the last `kept` axes by the strides of the first tensor. The tensors must have the same lengths
    /// along those outer axes.
    pub fn new(tensors: &[&Tensor], kept: usize) -> Self {
        Self::of_layouts(tensors.iter().map(|tensor| &tensor.layout), &tensors[0].layout, kept)
    }

    /// As [`new`](Self::new), ordered by the strides of `leader`.
    pub fn of_layouts<'a>(layouts: impl Iterator<Item = &'a Layout> + Clone, leader: &Layout, kept: usize) -> Self {
        let (dims, leading) = leader.last_axes::<MAX_RANK>();
        let mut inner_first: [_; MAX_RANK] = array::from_fn(|axis| axis);
        let inner_first = &mut inner_first[MAX_RANK - leader.shape().len().max(kept)..MAX_RANK - kept];
        inner_first.sort_unstable_by_key(|&axis| (leading[axis], Reverse(axis)));

        let mut merger = Self { axes: Default::default(), count: 0, kept };
        for &axis in inner_first.iter().filter(|&&axis| dims[axis] != 1) {
            let continues = |inner: &MergedAxis| {
                let mut steps = layouts.clone().map(|layout| layout.last_axes::<MAX_RANK>().1);
                steps.all(|steps| steps[inner.source].checked_mul(inner.len) == Some(steps[axis]))
            };
            match merger.axes[..merger.count].last_mut() {
                Some(inner) if continues(inner) => inner.len *= dims[axis],
                _ => {
                    merger.axes[merger.count] = MergedAxis { source: axis, len: dims[axis] };
                    merger.count += 1;
                }
            }
        }
        merger
    }

    /// The number of axes after merging.
    pub fn rank(&self) -> usize {
        self.count + self.kept
    }

    /// Splits the work into blocks of at most `max_rank` axes. There is one block unless too many axes remain after
    /// merging. In that case the host loops over the shortest axes, though never over the innermost.
    pub fn blocks(self, max_rank: usize) -> impl Iterator<Item = Block> {
        let mut is_looped = [false; MAX_RANK];
        for _ in max_rank..self.rank() {
            let candidates = (1..self.count).rev().filter(|&axis| !is_looped[axis]);
            if let Some(shortest) = candidates.min_by_key(|&axis| self.axes[axis].len) {
                is_looped[shortest] = true;
            }
        }
        let count = (0..self.count).filter(|&axis| is_looped[axis]).map(|axis| self.axes[axis].len).product();
        (0..count).map(move |index| Block { merger: self, is_looped, index })
    }
}

/// One iteration of the host's loop: a fixed index along each axis that exceeds the kernel's rank.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    merger: Merger,
    is_looped: [bool; MAX_RANK],
    index: usize,
}

impl Block {
    /// This block's part of one of the tensors. The part has at least four axes.
    pub fn of<'a>(&self, tensor: Tensor<'a>) -> Result<Tensor<'a>> {
        let part = self.part(&tensor.layout);
        Tensor::strided(tensor.bytes().slice(part.first_byte(&tensor)..)?, tensor.dtype(), part.shape(), part.strides())
    }

    /// As [`of`](Self::of).
    pub fn of_mut<'a>(&self, tensor: TensorMut<'a>) -> Result<TensorMut<'a>> {
        let part = self.part(&tensor.view().layout);
        let bytes = tensor.bytes().slice(part.first_byte(&tensor.view())..)?;
        TensorMut::strided(bytes, tensor.dtype(), part.shape(), part.strides())
    }

    fn part(&self, layout: &Layout) -> Part {
        let (Merger { axes, count, kept }, (dims, steps)) = (self.merger, layout.last_axes::<MAX_RANK>());
        let mut part = Part { dims, steps, first_axis: MAX_RANK - kept, first_element: 0 };
        part.dims[..MAX_RANK - kept].fill(1);
        let mut rest = self.index;
        for (MergedAxis { source, len }, is_looped) in axes.into_iter().zip(self.is_looped).take(count) {
            if is_looped {
                part.first_element += rest % len * steps[source];
                rest /= len;
            } else {
                part.first_axis -= 1;
                (part.dims[part.first_axis], part.steps[part.first_axis]) = (len, steps[source]);
            }
        }
        Part { first_axis: part.first_axis.min(MAX_RANK - KERNEL_RANK), ..part }
    }
}

struct Part {
    dims: [usize; MAX_RANK],
    steps: [usize; MAX_RANK],
    first_axis: usize,
    first_element: usize,
}

impl Part {
    fn shape(&self) -> &[usize] {
        &self.dims[self.first_axis..]
    }

    fn strides(&self) -> &[usize] {
        &self.steps[self.first_axis..]
    }

    fn first_byte(&self, whole: &Tensor) -> usize {
        self.first_element / whole.dtype().block_len() * whole.dtype().block_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ml::layout::tests::{indices, random_layout};
    use fastrand::Rng;

    #[test]
    fn the_blocks_pair_the_same_elements_as_the_whole_tensors() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..3000 {
            let (layout, kept, max_rank) = (random_layout(&mut rng), rng.usize(..3), rng.usize(4..6));
            let layouts = [Layout::contiguous(layout.shape()).unwrap(), layout];
            let mut pairs = Vec::new();
            for block in Merger::of_layouts(layouts.iter(), &layouts[rng.usize(..2)], kept).blocks(max_rank) {
                let [first, second] = layouts.map(|layout| {
                    let part = block.part(&layout);
                    assert!(
                        part.shape().len() <= max_rank && part.dims[MAX_RANK - kept..] == layout.dims()[4 - kept..]
                    );
                    let within = indices(&Layout::new(part.shape(), part.strides()).unwrap());
                    within.into_iter().map(move |index| part.first_element + index)
                });
                pairs.extend(first.zip(second));
            }
            pairs.sort_unstable();
            assert!(pairs.into_iter().eq(indices(&layout).into_iter().enumerate()), "{layout:?}");
        }
    }

    #[test]
    fn contiguous_tensors_become_one_row() {
        let layout = Layout::contiguous(&[2, 3, 1, 4, 5, 2, 2, 3]).unwrap().permute(&[7, 0, 3, 1, 2, 6, 5, 4]).unwrap();
        let blocks: Vec<_> = Merger::of_layouts([layout].iter(), &layout, 0).blocks(KERNEL_RANK).collect();
        assert_eq!((blocks.len(), blocks[0].part(&layout).shape()), (1, &[1, 1, 1, 1440][..]));
    }
}
