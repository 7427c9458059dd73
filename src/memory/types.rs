//! The choice of memory types.
//!
//! gpu-allocator's own choice puts staging in the small BAR heap, and insists on coherent memory
//! even where only non-coherent memory is cached.

#![forbid(unsafe_code)]

use crate::caps::Imitation;
use crate::error::{Error, Result};
use crate::vulkan::ORDINARY_MEMORY;
use ash::vk::{self, MemoryPropertyFlags as Flags};
use std::cmp::Reverse;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Account {
    /// Device buffers in this heap. Under an imitation, it is a heap of the imitated device.
    Device(usize),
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
    /// The account that allocations are charged to. With unified memory, one memory type serves both the device's
    /// account and the host's.
    pub account: Account,
    /// The `nonCoherentAtomSize` to simulate, if the memory is coherent but must behave as if it were not.
    pub simulated_atom: Option<u64>,
}

impl MemoryType {
    pub fn exhausted(&self, asked: u64, free: Option<u64>) -> Error {
        let on_device = self.flags.contains(Flags::DEVICE_LOCAL) || matches!(self.account, Account::Device(_));
        Error::OutOfMemory { on_device, asked: Some(asked), free }
    }
}

/// What the choice of memory types depends on, besides the types that the device offers.
#[derive(Clone, Copy)]
pub struct Policy {
    /// Whether the host must be able to map device buffers.
    pub is_unified: bool,
    pub uses_every_heap: bool,
}

pub struct Types {
    /// For device buffers: one type of each heap, in the order in which the heaps are filled. There is at least one.
    pub device: Vec<MemoryType>,
    pub host: MemoryType,
}

impl Types {
    /// Chooses among the types whose bit is set in `allowed`.
    pub fn choose(properties: &vk::PhysicalDeviceMemoryProperties, allowed: u32, policy: Policy) -> Result<Self> {
        let types = (0..).zip(properties.memory_types_as_slice()).map(|(index, kind)| {
            let (flags, heap) = (kind.property_flags, kind.heap_index as usize);
            let capacity = properties.memory_heaps[heap].size;
            MemoryType { index, flags, heap, capacity, account: Account::Device(heap), simulated_atom: None }
        });
        let types = types.filter(|kind| {
            allowed >> kind.index & 1 == 1 && !kind.flags.is_empty() && ORDINARY_MEMORY.contains(kind.flags)
        });

        // Among equals the first wins, because drivers list the faster types first.
        let mut device: Vec<_> = types.clone().collect();
        device.sort_by_key(|kind| {
            let has = |flags| kind.flags.contains(flags);
            let is_local = has(Flags::DEVICE_LOCAL);
            let suits = if policy.is_unified {
                has(Flags::HOST_VISIBLE | Flags::HOST_COHERENT)
            } else {
                !has(Flags::HOST_VISIBLE)
            };
            // An APU reads the host's heap fastest where it need not snoop the CPU's caches.
            let wants_cache = policy.is_unified && is_local;
            Reverse((is_local, kind.capacity, suits, has(Flags::HOST_CACHED) == wants_cache))
        });
        let mut is_taken = [false; vk::MAX_MEMORY_HEAPS];
        device.retain(|kind| !std::mem::replace(&mut is_taken[kind.heap], true));
        if !policy.uses_every_heap {
            device.truncate(1);
        }

        let host = types.filter(|kind| kind.flags.contains(Flags::HOST_VISIBLE)).min_by_key(|kind| {
            let has = |flag| kind.flags.contains(flag);
            Reverse((has(Flags::HOST_CACHED), !has(Flags::DEVICE_LOCAL), has(Flags::HOST_COHERENT)))
        });
        // The host's type is among the candidates for device buffers, so that list is not empty either.
        let host =
            host.ok_or_else(|| Error::NoDevice { reason: "the driver offers no memory for storage buffers".into() })?;
        Ok(Self { device, host: MemoryType { account: Account::Host, ..host } })
    }

    /// Chooses memory types as on the imitated device, and backs them with these real types.
    pub fn imitate(self, imitation: Imitation, policy: Policy) -> Result<Self> {
        let figures = imitation.figures();
        let imitated = Self::choose(&properties(figures.heaps, figures.memory_types), !0, policy)?;
        let disguise = |real: MemoryType, imitated: MemoryType| {
            let flags = real.flags & imitated.flags;
            let loses_coherence =
                flags.contains(Flags::HOST_VISIBLE) && (real.flags ^ flags).contains(Flags::HOST_COHERENT);
            let (capacity, account) = (real.capacity.min(imitated.capacity), imitated.account);
            MemoryType { flags, capacity, account, simulated_atom: loses_coherence.then_some(figures.atom), ..real }
        };
        let device = imitated.device.into_iter().map(|imitated| disguise(self.device[0], imitated)).collect();
        Ok(Self { device, host: disguise(self.host, imitated.host) })
    }

    /// Lowers the capacities of the device's heaps, the last heap first, until they add up to at most `bytes`.
    pub fn limit(&mut self, mut bytes: u64) {
        for kind in &mut self.device {
            kind.capacity = kind.capacity.min(bytes);
            bytes -= kind.capacity;
        }
    }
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

    fn policy(is_unified: bool) -> Policy {
        Policy { is_unified, uses_every_heap: false }
    }

    fn chosen(heaps: &[u64], types: &[(u32, Flags)], allowed: u32, unified: bool) -> (u32, u32) {
        let Types { device, host } = Types::choose(&properties(heaps, types), allowed, policy(unified)).unwrap();
        assert_eq!(device.len(), 1);
        (device[0].index, host.index)
    }

    #[test]
    fn an_apu_fills_its_device_heaps_and_then_the_hosts() {
        let indices = |heaps: &[u64], types: &[(u32, Flags)], is_unified| {
            let policy = Policy { is_unified, uses_every_heap: true };
            let types = Types::choose(&properties(heaps, types), !0, policy).unwrap();
            types.device.iter().map(|kind| kind.index).collect::<Vec<_>>()
        };
        let windows = [(0, LOCAL), (1, COHERENT), (2, LOCAL | COHERENT), (1, COHERENT | CACHED)];
        assert_eq!(indices(&[256, 8192, 256], &windows, false), [0, 2, 1]);
        let radv = [(1, LOCAL), (0, COHERENT), (1, LOCAL | COHERENT), (0, COHERENT | CACHED)];
        assert_eq!(indices(&[1365, 2730], &radv, true), [2, 1]);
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
            let real = Types::choose(&properties(&[1 << 40], real), !0, policy(unified)).unwrap();
            let Types { device, host } = real.imitate(imitation, policy(unified)).unwrap();
            (device[0].flags, host.flags, host.simulated_atom, host.capacity >> 30)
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
