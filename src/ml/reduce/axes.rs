//! Turns a reduction over any set of axes into one or two reductions along rows.
//!
//! Reduced axes that are contiguous with each other are merged. If several remain, a first pass reduces one of them.
//! Its partial results are laid out so that the other reduced axes form one row, which a second pass reduces.

#![forbid(unsafe_code)]

use super::pass::Pass;
use crate::Result;
use crate::ml::Tensor;
use crate::ml::call::Call;
use crate::ml::layout::MAX_RANK;
use std::{array, cmp::Reverse};

/// A contiguous axis of at least this length is reduced first even if another axis is longer, since it allows vector
/// loads.
const MIN_PREFERRED_ROW: usize = 128;

#[derive(Clone, Copy, Default)]
struct Axis {
    len: usize,
    stride: usize,
}

/// A list of axes, stored inline.
#[derive(Clone, Copy, Default)]
struct Axes {
    all: [Axis; MAX_RANK],
    count: usize,
}

impl Axes {
    fn with(mut self, axis: Axis) -> Self {
        self.all[self.count] = axis;
        Self { count: self.count + 1, ..self }
    }

    fn iter(self) -> impl Iterator<Item = Axis> {
        self.all.into_iter().take(self.count)
    }

    fn lens(self) -> [usize; MAX_RANK] {
        self.all.map(|axis| axis.len)
    }

    /// The tensor that has these axes, and starts at the first element of `x`.
    fn of(self, x: Tensor) -> Result<Tensor> {
        let strides = self.all.map(|axis| axis.stride);
        Tensor::strided(x.bytes(), x.dtype(), &self.lens()[..self.count], &strides[..self.count])
    }

    /// Appends an inner axis, and merges it with the previous axis if the two are contiguous with each other.
    fn merged_with(mut self, inner: Axis) -> Self {
        match self.all[..self.count].last_mut() {
            Some(outer) if inner.stride.checked_mul(inner.len) == Some(outer.stride) => {
                *outer = Axis { len: outer.len * inner.len, ..inner };
                self
            }
            _ => self.with(inner),
        }
    }
}

/// Reduces the pass's `x` over the axes `reduced`, which must be distinct. The pass's outputs must not be empty, and
/// have the shape of `x` with the length 1 along those axes.
pub fn run_over(call: Call, pass: Pass, reduced: &[usize]) -> Result<()> {
    let (x, finds_index) = (pass.x, pass.extras.is_some() && pass.values.is_none());
    let axes_where = |is_reduced: bool| {
        let chosen = (0..x.shape().len()).filter(|axis| reduced.contains(axis) == is_reduced && x.shape()[*axis] != 1);
        chosen.map(|axis| Axis { len: x.shape()[axis], stride: x.strides()[axis] }).fold(Axes::default(), Axes::with)
    };
    let (kept, mut unmerged) = (axes_where(false), axes_where(true));
    if kept.count == MAX_RANK {
        // Every axis is kept, which leaves none to serve as the row. The host therefore loops over the shortest axis.
        let axis = (0..MAX_RANK).min_by_key(|&axis| x.shape()[axis]).unwrap_or(0);
        let part = |at| pass.map(|x| x.slice(axis, at..=at), |out| out.slice(axis, at..=at));
        return (0..x.shape()[axis]).try_for_each(|at| run_over(call, part(at)?, reduced));
    }

    // An argmax or argmin counts elements in row-major order, so its axes must not be reordered.
    if !finds_index {
        unmerged.all[..unmerged.count].sort_unstable_by_key(|axis| Reverse(axis.stride));
    }
    let merged = unmerged.iter().fold(Axes::default(), Axes::merged_with);
    let merit = |&at: &usize| {
        let Axis { len, stride } = merged.all[at];
        if finds_index { (true, at) } else { (stride == 1 && len >= MIN_PREFERRED_ROW, len) }
    };
    let first = (0..merged.count).max_by_key(merit);
    let row = first.map_or(Axis { len: 1, stride: 0 }, |at| merged.all[at]);
    let others = (0..merged.count).filter(|&at| Some(at) != first).map(|at| merged.all[at]);
    let rows = others.clone().fold(kept, Axes::with).with(row);

    let shape_of = |len| array::from_fn::<_, MAX_RANK, _>(|at| if at < kept.count { kept.all[at].len } else { len });
    let pass = pass.map(|x| rows.of(x), |out| out.reshape(&shape_of(1)[..=kept.count]))?;
    if merged.count <= 1 {
        return pass.run(call);
    }
    let mut partials = rows.lens();
    partials[rows.count - 1] = 1;
    let joined = shape_of(others.map(|axis| axis.len).product());
    let second = |second: Pass| second.map(|x| x.reshape(&joined[..=kept.count]), Ok)?.run(call);
    pass.through_partials(call, &partials[..rows.count], row.len as u32, |first| first.run(call), second)
}
