//! The location and the layout of a value, before any device memory is allocated.

#![forbid(unsafe_code)]

use crate::ml::layout::{Layout, Outcome, inverse};
use crate::ml::overlap::Footprint;
use crate::ml::{DType, TensorType};
use std::ops::{Range, RangeBounds};

/// A tensor within one of a program's [memories](super::memory::Memory).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub memory: usize,
    /// In bytes.
    pub offset: usize,
    pub dtype: DType,
    pub layout: Layout,
}

impl Place {
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    pub fn tensor_type(&self) -> TensorType {
        TensorType::of(self.dtype, &self.layout)
    }

    /// The length of the last axis.
    pub fn width(&self) -> usize {
        self.shape().last().copied().unwrap_or(1)
    }

    /// The bytes from the first element to the last. The end saturates on overflow, so it then lies past the end of
    /// every memory.
    pub fn bytes(&self) -> Range<usize> {
        self.offset..self.offset.saturating_add(self.dtype.bytes(self.layout.span()).unwrap_or(usize::MAX))
    }

    /// Whether its elements cover each of its bytes once, in any order.
    pub fn is_dense(&self) -> bool {
        self.layout.span() == self.layout.len() && self.layout.is_nested()
    }

    /// Whether the two may have a byte in common, by the rule of the operations themselves.
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.memory != other.memory {
            return false;
        }
        let (own, others) = (self.bytes(), other.bytes());
        let footprint = |place: &Self| Footprint::new(place.offset as u64, place.dtype, place.layout);
        own.start.max(others.start) < own.end.min(others.end) && !footprint(self).interleaves_with(&footprint(other))
    }

    /// A place that starts at the same element and has another layout. It fails if the layout would split a quantized
    /// block.
    pub fn with_layout(self, layout: Outcome) -> Result<Self, String> {
        let (layout, len) = (layout?, self.dtype.block_len());
        if len > 1 && !layout.has_whole_blocks(len) {
            return Err(format!("{layout:?} does not keep {:?} in rows of whole blocks of {len}", self.dtype));
        }
        Ok(Self { layout, ..self })
    }

    pub fn reshape(self, shape: &[usize]) -> Option<Self> {
        self.with_layout(self.layout.reshape(shape)).ok()
    }

    /// Whether it has the elements of another place in their row-major order, under any shape.
    pub fn is_reshape_of(&self, other: &Self) -> bool {
        let (own, others) = (&self.layout, &other.layout);
        (self.memory, self.offset, self.dtype, own.len()) == (other.memory, other.offset, other.dtype, others.len())
            && (own.is_contiguous() && others.is_contiguous() || own.reshape(other.shape()).as_ref() == Ok(others))
    }

    pub fn slice(self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self, String> {
        let ((layout, first), dtype) = (self.layout.slice(axis, range)?, self.dtype);
        let skipped = dtype.bytes(first).filter(|_| first.is_multiple_of(dtype.block_len()));
        let skipped = skipped.ok_or_else(|| format!("element {first} is inside a block of {dtype:?}"))?;
        Self { offset: self.offset + skipped, ..self }.with_layout(Ok(layout))
    }

    /// `from` and `to` are two views of the same elements, and this has the shape of `from`. Gives it the shape of
    /// `to`, so that the element that lay beside one of `from` lies beside that element in `to`. Strides cannot always
    /// express that.
    pub fn reindex(self, from: &Self, to: &Self) -> Option<Self> {
        if self.shape() != from.shape() || (from.memory, from.offset, from.dtype) != (to.memory, to.offset, to.dtype) {
            return None;
        } else if from.layout == to.layout {
            return Some(self);
        } else if !(from.is_dense() && to.is_dense()) {
            return None;
        }
        let order = to.layout.memory_order();
        let sorted = self.layout.permute(&from.layout.memory_order()).ok()?;
        let reshaped = sorted.reshape(to.layout.permute(&order).ok()?.shape()).ok()?;
        self.with_layout(reshaped.permute(&inverse(&order))).ok()
    }

    /// The elements along one axis as a vector, if the place is a broadcast along all other axes.
    pub fn along(self, axis: usize) -> Option<Self> {
        let (len, step) = (*self.shape().get(axis)?, self.layout.strides()[axis]);
        let is_alone = self.layout.strides().iter().enumerate().all(|(other, &step)| other == axis || step == 0);
        self.with_layout(Layout::new(&[len], &[step])).ok().filter(|_| is_alone)
    }

    /// The single row, if the place is that row broadcast.
    pub fn repeated_row(self) -> Option<Self> {
        self.along(self.shape().len().checked_sub(1)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ml::layout::tests::{indices, random_layout};
    use fastrand::Rng;
    use std::collections::BTreeSet;

    fn place(layout: Layout) -> Place {
        Place { memory: 0, offset: 0, dtype: DType::F32, layout }
    }

    #[test]
    fn reindexing_keeps_the_pairs_of_elements() {
        let (mut rng, mut successes) = (Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let other = random_layout(&mut rng);
            let shuffled = |shape: &[usize], rng: &mut Rng| {
                let mut axes: Vec<_> = (0..shape.len()).collect();
                rng.shuffle(&mut axes);
                let inverse: Vec<_> =
                    (0..axes.len()).map(|axis| axes.iter().position(|&at| at == axis).unwrap()).collect();
                let stored: Vec<_> = axes.iter().map(|&axis| shape[axis]).collect();
                Layout::contiguous(&stored).unwrap().permute(&inverse).unwrap()
            };
            let mut shape = other.shape().to_vec();
            if shape.len() > 1 && rng.bool() {
                shape[0] *= shape.pop().unwrap();
            }
            rng.shuffle(&mut shape);
            let (from, to) = (shuffled(other.shape(), &mut rng), shuffled(&shape, &mut rng));
            let Some(moved) = place(other).reindex(&place(from), &place(to)) else { continue };
            let pairs = |a, b| BTreeSet::from_iter(indices(a).into_iter().zip(indices(b)));
            assert_eq!(pairs(&from, &other), pairs(&to, &moved.layout), "{from:?} to {to:?}");
            successes += 1;
        }
        assert!(successes > 5000, "{successes}");
    }
}
