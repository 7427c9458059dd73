//! What the kernels derive from a device's [`Caps`] and its entry in the device table.

#![forbid(unsafe_code)]

use crate::{Caps, Feature, Limit, Workaround};

/// Whether the driver silently ends an invocation's loops after 65,535 iterations in total.
pub fn has_short_loops(caps: &Caps) -> bool {
    caps.entry().needs(Workaround::ShortLoops)
}

/// Whether unrolled code takes the driver seconds to compile, and runs no faster.
pub fn wants_compact_code(caps: &Caps) -> bool {
    caps.entry().needs(Workaround::CompactCode)
}

/// Whether a specialization constant may size an array, such as a tile in shared memory.
pub fn can_size_arrays(caps: &Caps) -> bool {
    !caps.entry().needs(Workaround::FixedArraySizes)
}

/// The most multiply-adds that one dispatch may do without cooperative matrices.
pub fn max_terms(caps: &Caps) -> u64 {
    caps.entry().max_dispatch_flops(false) / 2
}

/// Whether one workgroup can pass its results to another within a dispatch, as `arrival.glsl` does.
pub fn can_hand_over(caps: &Caps) -> bool {
    caps.has(Feature::MemoryModel) && !caps.entry().needs(Workaround::NoWorkgroupHandover)
}

/// The most bytes that a view or scratch memory may span and still fit in a binding at any offset. The bound also keeps
/// indices far below 2^32.
pub fn binding_room(caps: &Caps) -> u64 {
    crate::kit::binding_room(caps, caps.limit(Limit::AllocationSize).min(1 << 31))
}
