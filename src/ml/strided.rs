//! How a tensor is described to a kernel: the host's side of `strided.glsl`.
//!
//! A *vec4* is four consecutive elements of a row, whatever their type, starting at a column that is a multiple of 4.
//! The last vec4 of a row may be partial.
//!
//! An *access constant* is a specialization constant that gives a tensor's element type, and says whether each vec4 can
//! be moved with one aligned load or store.

#![forbid(unsafe_code)]

use super::{DType, Tensor, layout::KERNEL_RANK, shaders::ALIGNED_VEC4};

/// The elements in a vec4, which an invocation loads or stores at once.
pub const VEC4_LEN: usize = 4;

/// The axis along a row, when every tensor is padded to four axes.
pub const LAST: usize = KERNEL_RANK - 1;

/// The access constant, or the format constant, of an optional tensor that is not given.
pub const ABSENT: u32 = 256;

/// The format constant of an optional tensor.
pub fn format_of(tensor: Option<Tensor>) -> u32 {
    tensor.map_or(ABSENT, |tensor| tensor.dtype().id())
}

/// A tensor's access constant. It allows vector access if every row is contiguous, and starts and ends on a vec4
/// boundary.
pub fn access(tensor: &Tensor) -> u32 {
    element_access(tensor) + if tensor.has_rows_in_multiples_of(VEC4_LEN) { ALIGNED_VEC4 } else { 0 }
}

/// An access constant that moves elements one by one, and so allows access to start at any column.
pub fn element_access(tensor: &Tensor) -> u32 {
    tensor.dtype().id()
}

/// The shape as 32-bit integers. The tensor must be one piece of a split, which fits in a binding and in one dispatch.
pub fn shape(tensor: &Tensor) -> [u32; KERNEL_RANK] {
    tensor.layout.dims().map(|len| len as u32)
}

/// The strides as 32-bit integers, which count blocks if the type is quantized. The tensor must be a piece that fits in
/// a binding.
pub fn strides(tensor: &Tensor) -> [u32; KERNEL_RANK] {
    let block_len = tensor.dtype().block_len().ilog2();
    tensor.layout.steps().map(|step| (step >> block_len) as u32)
}

/// The `FORMAT` of a kernel that includes `strided_packets.glsl`, and the number of elements that the kernel then loads
/// at once.
///
/// The kernel loads eight elements (16 bytes) if `x` has a 16-bit type, and the rows of every 16-bit tensor start and
/// end on multiples of 16 bytes. Otherwise it loads one vec4.
pub fn packet_type<'a>(x: Tensor<'a>, others: impl IntoIterator<Item = Tensor<'a>>) -> (DType, usize) {
    let allows = |tensor: Tensor| tensor.dtype() == DType::F32 || tensor.is_in_packets();
    let is_wide = x.dtype() != DType::F32 && others.into_iter().chain([x]).all(allows);
    if is_wide { (DType::F16, 2 * VEC4_LEN) } else { (DType::F32, VEC4_LEN) }
}

pub fn row_count(tensor: &Tensor) -> usize {
    tensor.shape().iter().rev().skip(1).product()
}

pub fn row_len(tensor: &Tensor) -> usize {
    tensor.layout.dims()[LAST]
}

/// The number of vec4s in a tensor. The last vec4 of each row may be partial.
pub fn vec4_count(tensor: &Tensor) -> usize {
    row_count(tensor) * row_len(tensor).div_ceil(VEC4_LEN)
}

/// The total size in bytes of the tensors' elements, to declare as a dispatch's work. Broadcast elements count once.
pub fn moved<'a>(tensors: impl IntoIterator<Item = Tensor<'a>>) -> u64 {
    let bytes = |tensor: Tensor| tensor.dtype().bytes(tensor.len()).unwrap_or(usize::MAX).min(tensor.bytes().len());
    tensors.into_iter().map(|tensor| bytes(tensor) as u64).sum()
}
