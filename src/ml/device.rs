//! What the kernels need to know about a device beyond its [`Caps`].

#![forbid(unsafe_code)]

use crate::{Caps, Device, DeviceKind, Feature, Limit};

/// Whether its driver runs on the CPU. lavapipe compiles long kernels slowly, and ends their loops early.
pub fn is_software(device: &Device) -> bool {
    device.adapter().kind() == DeviceKind::Software
}

/// Whether one workgroup can hand its results to another within a dispatch, as `arrival.glsl` does. MoltenVK reports the
/// memory model even where Metal, before 3.2, has no fence that reaches other workgroups. It never has full subgroups.
pub fn can_hand_over(caps: &Caps) -> bool {
    caps.has(Feature::MemoryModel) && caps.has(Feature::FullSubgroups)
}

/// The bytes that a view or scratch memory may span wherever it starts. Indices into it stay far from 2^32.
pub fn binding_room(caps: &Caps) -> u64 {
    let largest = caps.limit(Limit::AllocationSize).min(1 << 31);
    caps.max_view_bytes().min(largest - caps.limit(Limit::OffsetAlignment))
}
