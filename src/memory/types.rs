//! The choice of memory types.
//!
//! gpu-allocator's own choice puts staging in the small BAR heap, and insists on coherent memory
//! even where only non-coherent memory is cached.

#![forbid(unsafe_code)]

use crate::error::{Error, Result};
use ash::vk::{self, MemoryPropertyFlags as Flags};
use std::cmp::Reverse;

#[derive(Clone, Copy, Debug)]
pub enum Account {
    Device,
    Host,
    Placeholder,
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryType {
    pub index: u32,
    pub flags: Flags,
    pub heap: usize,
    /// The bytes that may be taken from it.
    pub capacity: u64,
    /// What those bytes count towards. Unified memory has one type for both accounts.
    pub account: Account,
}

impl MemoryType {
    pub fn exhausted(&self, asked: u64, free: u64) -> Error {
        Error::OutOfMemory { on_device: self.flags.contains(Flags::DEVICE_LOCAL), asked, free }
    }
}

/// The types for device buffers and for host memory, among those whose bit is set in `allowed`.
pub fn choose(
    properties: &vk::PhysicalDeviceMemoryProperties,
    allowed: u32,
    unified: bool,
) -> Result<(MemoryType, MemoryType)> {
    let mapped = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
    // Any other flag marks memory for special uses: protected, lazily allocated, uncached on the device.
    let ordinary = Flags::DEVICE_LOCAL | mapped | Flags::HOST_CACHED;
    let with = |required: Flags, account| {
        let types = (0..).zip(properties.memory_types_as_slice()).map(move |(index, kind)| {
            let heap = kind.heap_index as usize;
            MemoryType {
                index,
                flags: kind.property_flags,
                heap,
                capacity: properties.memory_heaps[heap].size,
                account,
            }
        });
        types.filter(move |kind| {
            allowed >> kind.index & 1 == 1 && kind.flags.contains(required) && ordinary.contains(kind.flags)
        })
    };
    // Of equals, `min_by_key` takes the first, and drivers list the faster first.
    let device = with(Flags::DEVICE_LOCAL, Account::Device).min_by_key(|kind| {
        let reach = if unified { kind.flags.contains(mapped) } else { !kind.flags.contains(Flags::HOST_VISIBLE) };
        Reverse((kind.capacity, reach, unified && kind.flags.contains(Flags::HOST_CACHED)))
    });
    let host = with(Flags::HOST_VISIBLE, Account::Host).min_by_key(|kind| {
        let has = |flag| kind.flags.contains(flag);
        Reverse((has(Flags::HOST_CACHED), !has(Flags::DEVICE_LOCAL), has(Flags::HOST_COHERENT)))
    });
    device
        .zip(host)
        .ok_or_else(|| Error::NoDevice { reason: "the driver offers no memory for storage buffers".to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCAL: Flags = Flags::DEVICE_LOCAL;
    const COHERENT: Flags = Flags::from_raw(Flags::HOST_VISIBLE.as_raw() | Flags::HOST_COHERENT.as_raw());
    const CACHED: Flags = Flags::from_raw(Flags::HOST_VISIBLE.as_raw() | Flags::HOST_CACHED.as_raw());

    fn chosen(heaps: &[u64], types: &[(u32, Flags)], allowed: u32, unified: bool) -> (u32, u32) {
        let heaps: Vec<_> = heaps.iter().map(|&mib| vk::MemoryHeap::default().size(mib << 20)).collect();
        let types: Vec<_> =
            types.iter().map(|&(heap_index, property_flags)| vk::MemoryType { property_flags, heap_index }).collect();
        let properties = vk::PhysicalDeviceMemoryProperties::default().memory_heaps(&heaps).memory_types(&types);
        let (device, host) = choose(&properties, allowed, unified).unwrap();
        (device.index, host.index)
    }

    #[test]
    fn nothing_goes_in_a_small_bar_and_host_memory_is_cached() {
        let types = [(2, LOCAL | COHERENT), (1, COHERENT), (0, LOCAL), (1, COHERENT | CACHED)];
        assert_eq!(chosen(&[8192, 16384, 256], &types, !0, false), (2, 3));
        assert_eq!(chosen(&[8192, 16384, 256], &types, 0b0111, false), (2, 1));
    }

    #[test]
    fn unified_buffers_are_mapped_and_cached_host_memory_beats_coherent() {
        let types = [(0, LOCAL), (0, LOCAL | COHERENT), (0, LOCAL | CACHED)];
        assert_eq!(chosen(&[4096], &types, !0, true), (1, 2));
        assert_eq!(chosen(&[4096], &types, !0, false), (0, 2));
    }

    #[test]
    fn memory_for_special_uses_is_passed_over() {
        let types = [(0, LOCAL | Flags::DEVICE_UNCACHED_AMD), (0, LOCAL), (0, COHERENT)];
        assert_eq!(chosen(&[4096], &types, !0, false), (1, 2));
    }
}
