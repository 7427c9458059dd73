//! Splits an operation into dispatches whose tensors fit in their bindings. The entry point is
//! [`Call::split`](super::call::Call::split).
//!
//! An operation describes its work as a box with `N` axes, usually four: for example the output's axes, or a matmul's
//! batches, rows and columns. For each tensor, it says which axis of the box each of the tensor's axes follows. As in a
//! [`Layout`](super::layout::Layout), a tensor with fewer than `N` axes is padded with leading axes of length 1.

#![forbid(unsafe_code)]

use super::{Tensor, TensorMut, layout::KERNEL_RANK};
use crate::Result;
use std::{array, ops::Range};

/// For each axis of a tensor, the axis of the work with which it is split, or `None` if a dispatch needs all of it. The
/// two axes have the same length, or else the tensor's has the length 1 and is never split.
pub type Axes<const N: usize = KERNEL_RANK> = [Option<usize>; N];

/// The axes of a tensor that has the shape of the work.
pub const ELEMENTS: Axes = [Some(0), Some(1), Some(2), Some(3)];

/// The axes of a tensor that has the outer axes of the work, and whose rows are never split.
pub const ROWS: Axes = [Some(0), Some(1), Some(2), None];

/// The axes of a tensor that every dispatch binds whole.
pub const WHOLE: Axes = [None; KERNEL_RANK];

/// The most elements that one dispatch may process. This keeps the dispatch short, and its indices far below 2^32.
const MAX_ELEMENTS: usize = 1 << 28;

/// Work that is split into a grid of pieces. Along an axis that is split, the length of a piece is a power of two, so
/// pieces start on the boundaries of vectors and tiles.
#[derive(Clone, Copy, Debug)]
pub struct Split<const N: usize = KERNEL_RANK> {
    whole: [usize; N],
    piece: [usize; N],
}

impl<const N: usize> Split<N> {
    pub fn uncut(lens: [usize; N]) -> Self {
        Self { whole: lens, piece: lens }
    }

    /// Splits the work until a piece of `tensor` spans at most `room` bytes, or cannot be split further. Returns the
    /// bytes that a piece then spans.
    pub fn fit(&mut self, tensor: &Tensor, axes: Axes<N>, room: u64) -> u64 {
        let (dims, steps) = tensor.layout.last_axes::<N>();
        if tensor.bytes().len() as u64 <= room {
            return tensor.bytes().len() as u64;
        }
        loop {
            let corner: [usize; N] =
                array::from_fn(|axis| axes[axis].map_or(dims[axis], |along| self.piece[along].min(dims[axis])));
            let (bytes, reach) =
                (tensor.corner_bytes(corner), |axis: usize| corner[axis].saturating_sub(1) * steps[axis]);
            let cuts = (0..N).filter_map(|axis| Some((reach(axis), axes[axis]?)));
            match cuts.max() {
                Some((1.., along)) if bytes > room => self.piece[along] = halved(self.piece[along]),
                _ => return bytes,
            }
        }
    }

    /// Splits further, outermost axes first, until a piece has at most [`MAX_ELEMENTS`]. Given a piece's lengths,
    /// `elements` returns the number of elements that the kernel processes for it.
    #[must_use]
    pub fn shortened(mut self, elements: impl Fn([usize; N]) -> usize) -> Self {
        for axis in 0..N {
            while self.piece[axis] > 1 && elements(self.piece) > MAX_ELEMENTS {
                let mut smaller = self.piece;
                smaller[axis] = halved(smaller[axis]);
                // Stop if this axis does not affect the count. A saturated count is no evidence of that, since further
                // splits may still lower it.
                if elements(smaller) == elements(self.piece) && elements(smaller) != usize::MAX {
                    break;
                }
                self.piece = smaller;
            }
        }
        self
    }

    /// The lengths of the largest piece.
    pub fn piece_lens(&self) -> [usize; N] {
        self.piece
    }

    /// All the pieces. There are none if an axis of the work is empty.
    pub fn pieces(self) -> impl Iterator<Item = Piece<N>> {
        let next = move |&last: &Piece<N>| {
            let mut starts = last.starts;
            let axis = (0..N).rfind(|&axis| last.range(axis).end < self.whole[axis])?;
            starts[axis] += self.piece[axis];
            starts[axis + 1..].fill(0);
            Some(Piece { split: self, starts })
        };
        let first = Piece { split: self, starts: [0; N] };
        std::iter::successors((!self.whole.contains(&0)).then_some(first), next)
    }
}

/// The largest power of two below `len`. `len` must be at least 2.
fn halved(len: usize) -> usize {
    1 << (len - 1).ilog2()
}

/// Whether splitting can make a piece of the tensor start at a different offset from the whole tensor.
pub fn can_be_cut<const N: usize>(tensor: &Tensor, axes: Axes<N>) -> bool {
    axes.iter().zip(tensor.layout.last_axes::<N>().1).any(|(along, step)| along.is_some() && step > 0)
}

/// The work of one dispatch.
#[derive(Clone, Copy, Debug)]
pub struct Piece<const N: usize = KERNEL_RANK> {
    split: Split<N>,
    starts: [usize; N],
}

impl<const N: usize> Piece<N> {
    /// The piece's range along an axis of the work.
    pub fn range(&self, axis: usize) -> Range<usize> {
        let start = self.starts[axis];
        start..start + self.split.piece[axis].min(self.split.whole[axis] - start)
    }

    /// The piece's part of a tensor. The part has the same rank as the tensor.
    pub fn of<'a>(&self, tensor: Tensor<'a>, axes: Axes<N>) -> Result<Tensor<'a>> {
        self.cuts(&tensor, axes).try_fold(tensor, |part, (axis, range)| part.slice(axis, range))
    }

    /// As [`of`](Self::of).
    pub fn of_mut<'a>(&self, tensor: TensorMut<'a>, axes: Axes<N>) -> Result<TensorMut<'a>> {
        self.cuts(&tensor.view(), axes).try_fold(tensor, |part, (axis, range)| part.slice(axis, range))
    }

    fn cuts(&self, tensor: &Tensor, axes: Axes<N>) -> impl Iterator<Item = (usize, Range<usize>)> + use<N> {
        let (dims, rank) = (tensor.layout.last_axes::<N>().0, tensor.shape().len());
        let cut = |axis: usize| {
            let along = axes[axis].filter(|&along| self.split.piece[along] < self.split.whole[along])?;
            (dims[axis] > 1).then(|| (axis + rank - N, self.range(along)))
        };
        array::from_fn::<_, N, _>(cut).into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fastrand::Rng;

    #[test]
    fn the_pieces_are_short_and_hold_each_element_once() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..500 {
            let (lens, most) = (array::from_fn(|_| rng.usize(..7)), rng.usize(1..100));
            let split = Split::<KERNEL_RANK>::uncut(lens)
                .shortened(|lens| lens.iter().product::<usize>() * (MAX_ELEMENTS / most));
            let mut counts = vec![0; lens.iter().product()];
            for piece in split.pieces() {
                let along = |all: Vec<usize>, axis: usize| {
                    all.iter().flat_map(|outer| piece.range(axis).map(move |at| outer * lens[axis] + at)).collect()
                };
                let held = (0..KERNEL_RANK).fold(vec![0], along);
                assert!((1..=most).contains(&held.len()), "{split:?}");
                held.into_iter().for_each(|index| counts[index] += 1);
            }
            assert!(counts.iter().all(|&count| count == 1), "{split:?}");
        }
    }
}
