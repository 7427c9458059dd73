//! Operations that move or generate elements by their position: gathers and scatters, padding, fills and sorts.

mod along;
mod combine;
mod concat;
mod fill;
mod lookup;
mod pad;
mod rows;
mod scalar;
mod sort;
mod triangle;

pub use along::{gather_elements, gather_slices, scatter_elements, scatter_slices};
pub use combine::Combine;
pub use concat::concat;
pub use fill::{arange, fill};
pub use pad::{Padding, flip, pad};
pub use rows::{gather, scatter};
pub use scalar::Scalar;
pub use sort::{SortOrder, argsort, sort, top_k};
pub use triangle::{tril, triu};

pub(super) use fill::Sequence;
pub(super) use rows::{gather_rows, scatter_rows};
pub(super) use scalar::words;
pub(super) use sort::sort_workgroup;

use super::{
    DType, OwnedTensor, Tensor, call::Call, call::groups, lane_group::PORTABLE_WORKGROUP, strided::vec4_count,
};
use crate::Result;

/// The vec4s that each invocation of these kernels handles.
const STEPS: u32 = 2;

/// The workgroups that cover a tensor, if each invocation handles [`STEPS`] vec4s.
fn vec4_groups(tensor: &Tensor) -> u32 {
    groups(vec4_count(tensor), PORTABLE_WORKGROUP * STEPS)
}

/// Checks that the source and the target are both floats, or have the same integer type.
fn ensure_converts(call: Call, source: (&str, &Tensor), target: (&str, &Tensor)) -> Result<()> {
    call.ensure_unquantized(source.0, source.1)?;
    match source.1.dtype() {
        dtype if dtype.is_integer() => call.ensure_dtype(target.0, target.1, dtype),
        _ => call.ensure_float(target.0, target.1),
    }
}

pub(super) fn ensure_index_type(call: Call, name: &str, tensor: &Tensor) -> Result<()> {
    let dtype = tensor.dtype();
    call.ensure(
        matches!(dtype, DType::U32 | DType::I32 | DType::I64),
        format_args!("`{name}` is {dtype:?}, and must be U32, I32 or I64"),
    )
}

/// The length of an axis, or an error if the tensor has no such axis.
fn axis_len(call: Call, name: &str, tensor: &Tensor, axis: usize) -> Result<usize> {
    let shape = tensor.shape();
    let refusal = || call.invalid(format!("`{name}` has the shape {shape:?}, and so no axis {axis}"));
    shape.get(axis).copied().ok_or_else(refusal)
}

/// Whether two shapes are equal, except perhaps along `axis`.
fn agree_off_axis(a: &[usize], b: &[usize], axis: usize) -> bool {
    a.len() == b.len() && (0..a.len()).all(|other| other == axis || a[other] == b[other])
}

/// Reshapes a tensor. If its strides cannot express the new shape, it is first copied to `scratch`.
pub(super) fn reshaped<'a>(
    call: Call,
    tensor: Tensor<'a>,
    shape: &[usize],
    scratch: &'a mut Option<OwnedTensor>,
) -> Result<Tensor<'a>> {
    tensor.reshape(shape).or_else(|_| {
        // SAFETY: the copy writes every element.
        let packed = scratch.insert(unsafe { OwnedTensor::uninit(call.stream, tensor.dtype(), shape) }?);
        super::copy(call.stream, tensor, packed.view_mut())?;
        Ok(packed.view())
    })
}
