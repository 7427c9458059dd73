//! The choice of memory types.
//!
//! gpu-allocator's own choice puts staging in the small BAR heap, and insists on coherent memory
//! even where only non-coherent memory is cached.

#![forbid(unsafe_code)]

use crate::caps::Imitation;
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
    /// The size of an atom, if the memory is coherent but must behave as if it were not.
    pub feigned_atom: Option<u64>,
}

impl MemoryType {
    pub fn exhausted(&self, asked: u64, free: Option<u64>) -> Error {
        Error::OutOfMemory { on_device: self.flags.contains(Flags::DEVICE_LOCAL), asked: Some(asked), free }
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
                feigned_atom: None,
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

/// Makes the choice that the imitated device would lead to, and puts the `real` types behind it.
pub fn imitate(
    imitation: Imitation,
    real: (MemoryType, MemoryType),
    unified: bool,
) -> Result<(MemoryType, MemoryType)> {
    let figures = imitation.figures();
    let (device, host) = choose(&properties(figures.heaps, figures.memory_types), !0, unified)?;
    let disguise = |real: MemoryType, feigned: MemoryType| {
        let flags = real.flags & feigned.flags;
        let loses_coherence =
            flags.contains(Flags::HOST_VISIBLE) && (real.flags ^ flags).contains(Flags::HOST_COHERENT);
        let capacity = real.capacity.min(feigned.capacity);
        MemoryType { flags, capacity, feigned_atom: loses_coherence.then_some(figures.atom), ..real }
    };
    Ok((disguise(real.0, device), disguise(real.1, host)))
}

fn properties(heaps: &[u64], types: &[(u32, Flags)]) -> vk::PhysicalDeviceMemoryProperties {
    let heaps: Vec<_> = heaps.iter().map(|&size| vk::MemoryHeap::default().size(size)).collect();
    let types: Vec<_> =
        types.iter().map(|&(heap_index, property_flags)| vk::MemoryType { property_flags, heap_index }).collect();
    vk::PhysicalDeviceMemoryProperties::default().memory_heaps(&heaps).memory_types(&types)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCAL: Flags = Flags::DEVICE_LOCAL;
    const COHERENT: Flags = Flags::from_raw(Flags::HOST_VISIBLE.as_raw() | Flags::HOST_COHERENT.as_raw());
    const CACHED: Flags = Flags::from_raw(Flags::HOST_VISIBLE.as_raw() | Flags::HOST_CACHED.as_raw());

    fn chosen(heaps: &[u64], types: &[(u32, Flags)], allowed: u32, unified: bool) -> (u32, u32) {
        let (device, host) = choose(&properties(heaps, types), allowed, unified).unwrap();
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
    fn an_imitation_takes_properties_from_the_real_memory_and_adds_none() {
        let imitated = |imitation, real: &[(u32, Flags)], unified| {
            let real = choose(&properties(&[1 << 40], real), !0, unified).unwrap();
            let (device, host) = imitate(imitation, real, unified).unwrap();
            (device.flags, host.flags, host.feigned_atom, host.capacity >> 30)
        };
        let all = LOCAL | COHERENT | CACHED;
        assert_eq!(imitated(Imitation::Floor, &[(0, all)], false), (LOCAL, CACHED, Some(256), 2));
        assert_eq!(imitated(Imitation::MoltenVk, &[(0, all)], true), (all, all, None, 8));
        assert_eq!(imitated(Imitation::SmallBar, &[(0, all)], false), (LOCAL, COHERENT | CACHED, None, 8));
        assert_eq!(imitated(Imitation::SmallBar, &[(0, LOCAL), (0, CACHED)], false), (LOCAL, CACHED, None, 8));
    }

    #[test]
    fn memory_for_special_uses_is_passed_over() {
        let types = [(0, LOCAL | Flags::DEVICE_UNCACHED_AMD), (0, LOCAL), (0, COHERENT)];
        assert_eq!(chosen(&[4096], &types, !0, false), (1, 2));
    }
}
