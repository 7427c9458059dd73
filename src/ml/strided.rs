//! What a kernel is told about a tensor: the host's side of `strided.glsl`.

#![forbid(unsafe_code)]

use super::{Tensor, layout::KERNEL_RANK, shaders::WHOLE_QUADS};

/// The elements that an invocation loads or stores at once.
pub const QUAD: usize = 4;

/// The axis of a row, where every tensor counts as one of rank 4.
pub const LAST: usize = KERNEL_RANK - 1;

/// The access or the format of an optional tensor that is left out.
pub const ABSENT: u32 = 256;

/// The format constant of an optional tensor.
pub fn format_of(tensor: Option<Tensor>) -> u32 {
    tensor.map_or(ABSENT, |tensor| tensor.dtype().id())
}

/// A tensor's access constant.
pub fn access(tensor: &Tensor) -> u32 {
    element_access(tensor) + if tensor.is_in_runs_of(QUAD) { WHOLE_QUADS } else { 0 }
}

/// An access constant that takes elements one by one, and so suits any column.
pub fn element_access(tensor: &Tensor) -> u32 {
    tensor.dtype().id()
}

/// The shape of a piece that binds, and is short.
pub fn shape(tensor: &Tensor) -> [u32; KERNEL_RANK] {
    tensor.layout.dims().map(|len| len as u32)
}

/// The strides of a piece that binds. They count blocks if it is quantized.
pub fn strides(tensor: &Tensor) -> [u32; KERNEL_RANK] {
    let block_len = tensor.dtype().block_len().ilog2();
    tensor.layout.steps().map(|step| (step >> block_len) as u32)
}

pub fn row_count(tensor: &Tensor) -> usize {
    tensor.shape().iter().rev().skip(1).product()
}

pub fn row_len(tensor: &Tensor) -> usize {
    tensor.layout.dims()[LAST]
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
