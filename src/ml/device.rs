//! What the kernels need to know about a device beyond its [`Caps`].

#![forbid(unsafe_code)]

use crate::{Caps, Device, DeviceKind, Limit};

/// Whether its driver runs on the CPU. lavapipe compiles long kernels slowly, and ends their loops early.
pub fn is_software(device: &Device) -> bool {
    device.adapter().kind() == DeviceKind::Software
}

/// The bytes that a view or scratch memory may span wherever it starts. Indices into it stay far from 2^32.
pub fn binding_room(caps: &Caps) -> u64 {
    let largest = caps.limit(Limit::AllocationSize).min(1 << 31);
    caps.max_view_bytes().min(largest - caps.limit(Limit::OffsetAlignment))
}
