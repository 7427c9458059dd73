//! What a kernel is told about a tensor: the host's side of `strided.glsl`.

#![forbid(unsafe_code)]

use super::{Tensor, TensorMut, layout::MAX_RANK};
use crate::Result;
use std::{array, cmp::Reverse};

/// The elements that an invocation loads or stores at once.
pub const QUAD: usize = 4;

/// The axis of a row, where every tensor counts as one of rank 4.
pub const LAST: usize = MAX_RANK - 1;

const WHOLE_QUADS: u32 = 4;

/// The access or the format of an optional tensor that is left out.
pub const ABSENT: u32 = 256;

/// The format constant of an optional tensor.
pub fn format_of(tensor: Option<Tensor>) -> u32 {
    tensor.map_or(ABSENT, |tensor| tensor.dtype().id())
}

/// A tensor's access constant. `U32` travels as `F32`, whose format is 0.
pub fn access(tensor: &Tensor) -> u32 {
    element_access(tensor) + if tensor.is_in_runs_of(QUAD) { WHOLE_QUADS } else { 0 }
}

/// An access constant that takes elements one by one, and so suits any column.
pub fn element_access(tensor: &Tensor) -> u32 {
    if tensor.dtype().is_float() { tensor.dtype().id() } else { 0 }
}

/// The shape of a piece that binds, and is short.
pub fn shape(tensor: &Tensor) -> [u32; MAX_RANK] {
    tensor.layout.dims.map(|len| len as u32)
}

/// The strides of a piece that binds. They count blocks if it is quantized.
pub fn strides(tensor: &Tensor) -> [u32; MAX_RANK] {
    let block_len = tensor.dtype().block_len().ilog2();
    tensor.layout.steps.map(|step| (step >> block_len) as u32)
}

pub fn row_count(tensor: &Tensor) -> usize {
    tensor.layout.dims[..LAST].iter().product()
}

pub fn row_len(tensor: &Tensor) -> usize {
    tensor.layout.dims[LAST]
}

/// The number of quads, of which each row's last may be partial.
pub fn quad_count(tensor: &Tensor) -> usize {
    row_count(tensor) * row_len(tensor).div_ceil(QUAD)
}

/// The bytes of some tensors' elements, to declare as a dispatch's work. What is broadcast counts once.
pub fn moved<'a>(tensors: impl IntoIterator<Item = Tensor<'a>>) -> u64 {
    let bytes = |tensor: Tensor| tensor.dtype().bytes(tensor.len()).unwrap_or(usize::MAX).min(tensor.bytes().len());
    tensors.into_iter().map(|tensor| bytes(tensor) as u64).sum()
}

/// A new order for the axes of tensors that are taken element by element, in which a kernel's neighbouring invocations
/// touch neighbouring memory. Axes that continue one another in every tensor become one, so contiguous data is one row.
#[derive(Clone, Copy)]
pub struct Merger {
    /// For each new axis, the old one whose stride it has, and its length. Other axes stay where they are.
    axes: [(usize, Option<usize>); MAX_RANK],
}

impl Merger {
    /// Orders the first `count` axes, along which the tensors have one shape, by the strides of the first tensor.
    pub fn new(tensors: &[&Tensor], count: usize) -> Self {
        let (dims, leading) = (tensors[0].layout.dims, tensors[0].layout.steps);
        let mut inner_first: [_; MAX_RANK] = array::from_fn(|axis| axis);
        inner_first[..count].sort_unstable_by_key(|&axis| (leading[axis], Reverse(axis)));

        let (mut axes, mut next) = (array::from_fn(|axis| (axis, (axis < count).then_some(1))), count);
        for &axis in inner_first[..count].iter().filter(|&&axis| dims[axis] != 1) {
            let continues = |inner: usize, len: usize| {
                let mut steps = tensors.iter().map(|tensor| tensor.layout.steps);
                steps.all(|steps| steps[inner].checked_mul(len) == Some(steps[axis]))
            };
            match axes[..count].get_mut(next) {
                Some((inner, Some(len))) if continues(*inner, *len) => *len *= dims[axis],
                _ => {
                    next -= 1;
                    axes[next] = (axis, Some(dims[axis]));
                }
            }
        }
        Self { axes }
    }

    /// One of the tensors, at rank 4.
    pub fn apply<'a>(&self, tensor: Tensor<'a>) -> Result<Tensor<'a>> {
        let (dims, steps) = self.layout(&tensor);
        Tensor::strided(tensor.bytes(), tensor.dtype(), &dims, &steps)
    }

    /// As [`apply`](Self::apply).
    pub fn apply_mut<'a>(&self, tensor: TensorMut<'a>) -> Result<TensorMut<'a>> {
        let (dims, steps) = self.layout(&tensor.view());
        TensorMut::strided(tensor.bytes(), tensor.dtype(), &dims, &steps)
    }

    fn layout(&self, tensor: &Tensor) -> ([usize; MAX_RANK], [usize; MAX_RANK]) {
        let (dims, steps) = (tensor.layout.dims, tensor.layout.steps);
        (self.axes.map(|(from, len)| len.unwrap_or(dims[from])), self.axes.map(|(from, _)| steps[from]))
    }
}
