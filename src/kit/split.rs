//! The arithmetic of splitting work into *pieces*, each of which is one dispatch whose views fit their bindings.

use crate::{Caps, Limit};
use std::ops::Range;

/// Every Vulkan device allows a workgroup of this size.
pub const PORTABLE_WORKGROUP: u32 = 128;

/// Splits `0..len` into consecutive ranges of at most `step`, which must not be zero.
pub fn pieces(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..start + step.min(len - start))
}

/// The number of workgroups that cover `len` items at `each` items per workgroup. `len` is the size of one piece, so
/// the result fits 32 bits.
pub fn groups(len: usize, each: u32) -> u32 {
    len.div_ceil(each as usize) as u32
}

/// The distance in bytes from the start of a binding, which must be aligned, to the start of its view. If `view_offset`
/// is `None`, the view may start anywhere, and the result is an upper bound.
pub fn binding_lead(caps: &Caps, view_offset: Option<u64>) -> u64 {
    let alignment = caps.limit(Limit::OffsetAlignment);
    view_offset.map_or(alignment, |offset| offset % alignment)
}

/// The size in bytes of the largest view that fits in a binding at any offset, if no binding may exceed `max_binding`
/// bytes. A library chooses that bound to keep its kernels' indices from overflowing.
pub fn binding_room(caps: &Caps, max_binding: u64) -> u64 {
    caps.max_view_bytes().min(max_binding - binding_lead(caps, None))
}
