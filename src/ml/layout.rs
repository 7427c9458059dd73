//! The arithmetic of shapes and strides. It needs no device.

#![forbid(unsafe_code)]

use std::ops::{Bound, RangeBounds};
use std::{array, fmt};

pub const MAX_RANK: usize = 8;

/// The number of axes that most kernels take. An operation either rejects more, or reduces them to this many with a
/// [`Merger`](super::merger::Merger).
pub const KERNEL_RANK: usize = 4;

/// A layout, or the reason why the requested one is invalid.
pub type Outcome = Result<Layout, String>;

/// A shape with its strides, in elements. Neither the number of elements nor their span overflows a `usize`.
///
/// Both arrays are right-aligned, and padded in front with axes of length 1. An axis of length 1 has the stride 0, and
/// so has every axis of an empty layout. A kernel can therefore treat every tensor as having the kernel's own rank, and
/// two layouts of one shape are equal if they address the same elements.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    rank: usize,
    dims: [usize; MAX_RANK],
    steps: [usize; MAX_RANK],
}

impl Layout {
    const SCALAR: Self = Self { rank: 0, dims: [1; MAX_RANK], steps: [0; MAX_RANK] };

    pub fn new(shape: &[usize], strides: &[usize]) -> Outcome {
        let first = first_axis(shape)?;
        if strides.len() != shape.len() {
            return Err(format!("the shape {shape:?} and the strides {strides:?} differ in rank"));
        }
        let (mut layout, is_empty) = (Self { rank: shape.len(), ..Self::SCALAR }, shape.contains(&0));
        let (mut len, mut span) = (1usize, 1usize);
        for (axis, (&dim, &stride)) in (first..MAX_RANK).zip(shape.iter().zip(strides)) {
            layout.dims[axis] = dim;
            if dim > 1 {
                layout.steps[axis] = if is_empty { 0 } else { stride };
                let reach = layout.steps[axis].checked_mul(dim - 1).and_then(|reach| reach.checked_add(span));
                (len, span) = len.checked_mul(dim).zip(reach).ok_or_else(|| too_large(shape))?;
            }
        }
        Ok(layout)
    }

    /// Row-major, with no gaps.
    pub fn contiguous(shape: &[usize]) -> Outcome {
        let (mut layout, mut len) = (Self { rank: shape.len(), ..Self::SCALAR }, 1usize);
        for (axis, &dim) in (first_axis(shape)?..MAX_RANK).zip(shape).rev() {
            layout.dims[axis] = dim;
            if dim > 1 {
                layout.steps[axis] = len;
                len = len.checked_mul(dim).ok_or_else(|| too_large(shape))?;
            }
        }
        if shape.contains(&0) {
            layout.steps = [0; MAX_RANK];
        }
        Ok(layout)
    }

    pub fn vector(len: usize) -> Self {
        let mut vector = Self { rank: 1, ..Self::SCALAR };
        (vector.dims[MAX_RANK - 1], vector.steps[MAX_RANK - 1]) = (len, usize::from(len > 1));
        vector
    }

    /// The lengths and the strides of the last `N` axes.
    pub fn last_axes<const N: usize>(&self) -> ([usize; N], [usize; N]) {
        let last = |all: &[usize; MAX_RANK]| array::from_fn(|axis| all[MAX_RANK - N + axis]);
        (last(&self.dims), last(&self.steps))
    }

    /// The axes in order from the largest stride to the smallest. A tensor with no gaps is contiguous when permuted to
    /// that order.
    pub fn memory_order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.shape().len());
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides()[axis]));
        order
    }

    /// The lengths of the last [`KERNEL_RANK`] axes.
    pub fn dims(&self) -> [usize; KERNEL_RANK] {
        self.last_axes().0
    }

    /// The strides of the last [`KERNEL_RANK`] axes.
    pub fn steps(&self) -> [usize; KERNEL_RANK] {
        self.last_axes().1
    }

    pub fn shape(&self) -> &[usize] {
        &self.dims[MAX_RANK - self.rank..]
    }

    pub fn strides(&self) -> &[usize] {
        &self.steps[MAX_RANK - self.rank..]
    }

    pub fn len(&self) -> usize {
        self.dims.iter().product()
    }

    /// The number of elements from the first to the last, including any gaps.
    pub fn span(&self) -> usize {
        if self.len() == 0 {
            0
        } else {
            1 + self.dims.iter().zip(&self.steps).map(|(len, step)| (len - 1) * step).sum::<usize>()
        }
    }

    pub fn is_contiguous(&self) -> bool {
        let follows = |inner: usize, (len, step)| (step == inner).then(|| inner * len);
        self.axes().rev().try_fold(1, follows).is_some() || self.len() == 0
    }

    /// Whether the elements of a row are adjacent in memory.
    pub fn has_dense_rows(&self) -> bool {
        self.steps[MAX_RANK - 1] == 1 || self.dims[MAX_RANK - 1] == 1 || self.len() == 0
    }

    /// The length of a row, and the strides of all the other axes. A number that divides all of these also divides the
    /// offsets at which each row starts and ends.
    pub fn row_multiples(&self) -> impl Iterator<Item = usize> {
        self.steps[..MAX_RANK - 1].iter().copied().chain([self.dims[MAX_RANK - 1]])
    }

    /// Whether each row consists of whole, adjacent blocks of `len` elements.
    pub fn has_whole_blocks(&self, len: usize) -> bool {
        self.has_dense_rows() && self.row_multiples().all(|multiple| multiple.is_multiple_of(len))
    }

    /// Whether each axis's stride is at least the span of the axes with smaller strides, so that no two elements have
    /// the same address.
    pub fn is_nested(&self) -> bool {
        if self.is_contiguous() {
            return true;
        }
        let mut axes: [_; MAX_RANK] = array::from_fn(|axis| (self.steps[axis], self.dims[axis]));
        axes.sort_unstable();
        let encloses = |span: usize, (step, len): (usize, usize)| (step >= span).then(|| span + (len - 1) * step);
        axes.into_iter().filter(|&(_, len)| len > 1).try_fold(1, encloses).is_some()
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Outcome {
        if self.has_shape_but_for_rank(shape) {
            return Ok(Self { rank: shape.len(), ..*self });
        }
        let packed = Self::contiguous(shape)?;
        if packed.len() != self.len() {
            return Err(format!("the shapes {:?} and {shape:?} differ in their number of elements", self.shape()));
        }
        if self.is_contiguous() {
            return Ok(packed);
        }
        // The new axes are assigned from the innermost outwards. Each takes its length from a sequence of `count`
        // elements with the stride `step`. If the length does not divide `count`, the sequence is extended by the next
        // old axis, which must be contiguous with it.
        let (mut axes, mut strides) = (self.axes().rev(), [0; MAX_RANK]);
        let (mut count, mut step) = (1usize, 0usize);
        for (axis, &len) in shape.iter().enumerate().rev() {
            while !count.is_multiple_of(len) {
                match axes.next() {
                    Some(next) if count == 1 => (count, step) = next,
                    Some((more, next)) if step.checked_mul(count) == Some(next) => count *= more,
                    _ => return Err(format!("{self:?} cannot take the shape {shape:?} without a copy")),
                }
            }
            (strides[axis], count, step) = (step, count / len, step.saturating_mul(len));
        }
        Self::new(shape, &strides[..shape.len()])
    }

    /// Whether `shape` differs from this layout's shape only in leading axes of length 1. Most reshapes merely bring a
    /// tensor to a kernel's rank.
    #[inline]
    fn has_shape_but_for_rank(&self, shape: &[usize]) -> bool {
        let is_same = |(own, other): (&usize, &usize)| own == other;
        shape.len() <= MAX_RANK
            && self.dims.iter().rev().zip(shape.iter().rev()).all(is_same)
            && self.shape().iter().rev().skip(shape.len()).all(|&len| len == 1)
    }

    pub fn permute(&self, axes: &[usize]) -> Outcome {
        if axes.len() != self.rank || !(0..self.rank).all(|axis| axes.contains(&axis)) {
            return Err(format!("{axes:?} does not name each of {} axes once", self.rank));
        }
        let pick = |from: &[usize]| array::from_fn::<_, MAX_RANK, _>(|at| axes.get(at).map_or(0, |&axis| from[axis]));
        Self::new(&pick(self.shape())[..self.rank], &pick(self.strides())[..self.rank])
    }

    pub fn transpose(&self, a: usize, b: usize) -> Outcome {
        self.axis_len(a).and(self.axis_len(b))?;
        let (mut swapped, first) = (*self, MAX_RANK - self.rank);
        swapped.dims.swap(first + a, first + b);
        swapped.steps.swap(first + a, first + b);
        Ok(swapped)
    }

    pub fn axis_len(&self, axis: usize) -> Result<usize, String> {
        self.shape().get(axis).copied().ok_or_else(|| format!("the shape {:?} has no axis {axis}", self.shape()))
    }

    /// The layout of a range along an axis, and the offset of its first element.
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<(Self, usize), String> {
        // Wider than `usize`, so that no bound overflows.
        let (len, bound) = (self.axis_len(axis)? as u128, |bound: Bound<&usize>| bound.map(|&index| index as u128));
        let start = match bound(range.start_bound()) {
            Bound::Included(first) => first,
            Bound::Excluded(before) => before + 1,
            Bound::Unbounded => 0,
        };
        let end = match bound(range.end_bound()) {
            Bound::Included(last) => last + 1,
            Bound::Excluded(end) => end,
            Bound::Unbounded => len,
        };
        if start > end || end > len {
            return Err(format!("{start}..{end} is not a range within axis {axis} of the shape {:?}", self.shape()));
        }
        let range = start as usize..end as usize;
        let mut part = *self;
        part.dims[MAX_RANK - self.rank + axis] = range.len();
        let first = if range.is_empty() { 0 } else { range.start * self.strides()[axis] };
        Ok((Self::new(part.shape(), part.strides())?, first))
    }

    /// Whether this layout broadcasts to `shape` under NumPy's rules.
    pub fn broadcasts_to(&self, shape: &[usize]) -> bool {
        let mut pairs = self.shape().iter().rev().zip(shape.iter().rev());
        shape.len() >= self.rank && pairs.all(|(&from, &to)| from == to || from == 1)
    }

    pub fn broadcast_to(&self, shape: &[usize]) -> Outcome {
        let first = first_axis(shape)?;
        if !self.broadcasts_to(shape) {
            return Err(format!("the shape {:?} does not broadcast to {shape:?}", self.shape()));
        }
        Self::new(shape, &self.steps[first..])
    }

    /// The length and stride of each axis that has several elements, outermost first.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + Clone {
        self.shape().iter().copied().zip(self.strides().iter().copied()).filter(|&(len, _)| len > 1)
    }
}

#[cold]
fn too_large(shape: &[usize]) -> String {
    format!("the shape {shape:?} is too large")
}

/// The index of a shape's first axis in a right-aligned array of [`MAX_RANK`] axes.
fn first_axis(shape: &[usize]) -> Result<usize, String> {
    MAX_RANK
        .checked_sub(shape.len())
        .ok_or_else(|| format!("a tensor has at most {MAX_RANK} axes, not {}", shape.len()))
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the shape {:?} with the strides {:?}", self.shape(), self.strides())
    }
}

/// The inverse of a permutation.
pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut places = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &axis)| places[axis] = place);
    places
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use fastrand::Rng;
    use std::collections::BTreeSet;

    /// The index of every element, in row-major order.
    pub fn indices(layout: &Layout) -> Vec<usize> {
        let along = |all: Vec<usize>, (&len, &step)| {
            all.into_iter().flat_map(|first| (0..len).map(move |at| first + at * step)).collect()
        };
        layout.shape().iter().zip(layout.strides()).fold(vec![0], along)
    }

    pub fn random_layout(rng: &mut Rng) -> Layout {
        let shape: Vec<_> = (0..rng.usize(..=6)).map(|_| rng.usize(1..=3)).collect();
        let mut strides = Layout::contiguous(&shape).unwrap().strides().to_vec();
        strides.iter_mut().for_each(|stride| *stride = [*stride, 2 * *stride, rng.usize(..9)][rng.usize(..3)]);
        Layout::new(&shape, &strides).unwrap()
    }

    #[test]
    fn span_contiguity_and_nesting_agree_with_a_list_of_the_elements() {
        let mut rng = Rng::with_seed(1);
        for layout in (0..5000).map(|_| random_layout(&mut rng)) {
            let all = indices(&layout);
            assert_eq!((layout.len(), layout.span()), (all.len(), all.iter().max().unwrap() + 1), "{layout:?}");
            assert_eq!(layout.is_contiguous(), all.iter().copied().eq(0..all.len()), "{layout:?}");
            assert!(!layout.is_nested() || BTreeSet::from_iter(&all).len() == all.len(), "{layout:?}");
            assert!(layout.is_nested() || !layout.is_contiguous(), "{layout:?}");
        }
    }

    #[test]
    fn a_reshape_succeeds_exactly_where_strides_can_express_it() {
        let mut rng = Rng::with_seed(2);
        for _ in 0..30_000 {
            let (layout, shape) = (random_layout(&mut rng), random_layout(&mut rng).shape().to_vec());
            let (all, packed) = (indices(&layout), Layout::contiguous(&shape).unwrap());
            let expected = (packed.len() == all.len()).then(|| {
                let strides: Vec<_> = packed.strides().iter().map(|&stride| all[stride]).collect();
                Layout::new(&shape, &strides).unwrap()
            });
            let expected = expected.filter(|expected| indices(expected) == all);
            assert_eq!(layout.reshape(&shape).ok(), expected, "{layout:?} to {shape:?}");
        }
    }

    #[test]
    fn slices_permutations_and_broadcasts_reach_the_right_elements() {
        let matrix = Layout::contiguous(&[2, 3]).unwrap();
        assert_eq!(indices(&matrix.transpose(0, 1).unwrap()), [0, 3, 1, 4, 2, 5]);
        let (columns, first) = matrix.slice(1, 1..3).unwrap();
        assert_eq!((indices(&columns), first), (vec![0, 1, 3, 4], 1));
        assert_eq!(matrix.slice(0, 2..2).unwrap().0.span(), 0);
        assert_eq!(indices(&Layout::vector(2).broadcast_to(&[2, 2]).unwrap()), [0, 1, 0, 1]);
        assert_eq!(Layout::contiguous(&[2, 3, 4]).unwrap().permute(&[2, 0, 1]).unwrap().strides(), [1, 12, 4]);
    }

    #[test]
    fn what_overflows_or_names_no_axis_is_refused() {
        let matrix = Layout::contiguous(&[2, 3]).unwrap();
        let refusals = [
            Layout::contiguous(&[1; 9]),
            Layout::contiguous(&[usize::MAX, 2]),
            Layout::contiguous(&[usize::MAX, 2, 0]),
            Layout::new(&[2], &[usize::MAX]),
            Layout::new(&[2, 2], &[1]),
            matrix.transpose(0, 2),
            matrix.permute(&[1, 1]),
            matrix.slice(1, 2..4).map(|(part, _)| part),
            matrix.broadcast_to(&[3]),
            matrix.broadcast_to(&[4, 3]),
            matrix.broadcast_to(&[usize::MAX, 2, 3]),
        ];
        assert!(refusals.iter().all(Result::is_err), "{refusals:?}");
    }
}
