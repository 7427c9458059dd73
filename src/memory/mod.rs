//! Device and host memory, from the driver's allocations down to 256-byte blocks.
//!
//! Nothing here waits for the GPU. Callers say which frame last used a piece of memory and which
//! frames have finished, as values of the queues' timelines.

mod bits;
mod chunks;
mod extents;
mod inventory;
mod mapping;
mod pool;
mod recent;
mod region;
mod ring;
mod shadow;
mod slab;
mod staging;
mod types;

pub use inventory::Span;
pub use mapping::HostPointer;
pub use pool::Pool;
pub use region::Region;
pub use ring::Reservation;
pub use staging::Staging;

use crate::caps::{Feature, Limit};
use crate::clock::Clock;
use crate::error::Result;
use crate::vulkan::Gpu;
use inventory::Totals;
use slab::{Slab, SlabSource};
use std::sync::Arc;
use types::{Account, MemoryType, Policy, Types};

/// The unit of allocation. Vulkan caps both the offset alignments and `nonCoherentAtomSize` at this size.
pub const BLOCK: u64 = 256;

/// Pinned pages cannot be swapped out, so few are kept for reuse.
const HOST_POOL_LIMIT: u64 = 256 << 20;

/// Which pool some memory came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Buffers that this stream made on the device.
    Device(usize),
    /// This stream's buffers that did not fit on the device, and are in host memory.
    Spill(usize),
    /// Memory that the host reads and writes: the rings and pinned buffers.
    Host,
}

pub struct Memory {
    device: Vec<Pool>,
    spill: Vec<Pool>,
    host: Pool,
    placeholder: Slab,
}

impl Memory {
    pub fn new(gpu: &Arc<Gpu>, pool_limit: Option<u64>, streams: usize) -> Result<Self> {
        let (caps, properties) = (gpu.caps(), &gpu.physical.memory);
        let source = Arc::new(SlabSource::new(gpu)?);
        let policy =
            Policy { is_unified: caps.has(Feature::UnifiedMemory), uses_every_heap: caps.entry().uses_every_heap };
        let mut types = Types::choose(properties, source.buffer_memory_types()?, policy)?;
        if let Some(imitation) = gpu.physical.imitated {
            types = types.imitate(imitation, policy)?;
        }
        let heap_size = caps.limit(Limit::HeapSize);
        types.limit(heap_size);
        let Types { device, host } = types;
        let for_each_stream =
            |kinds: &[_]| (0..streams).map(|queue| Pool::new(source.clone(), kinds, Some(queue))).collect();
        let unaccounted: Vec<_> =
            device.iter().map(|&kind| MemoryType { account: Account::Placeholder, ..kind }).collect();
        let memory = Self {
            device: for_each_stream(&device),
            spill: for_each_stream(&[host]),
            host: Pool::new(source.clone(), &[host], None),
            placeholder: source.allocate(&unaccounted, (1 + streams as u64) * BLOCK)?,
        };
        memory.set_pool_limit(pool_limit.unwrap_or((heap_size / 8).min(2 << 30)));
        Ok(memory)
    }

    /// Divides a limit among the pools. The next [`reclaim`](Self::reclaim) gives back any excess.
    pub fn set_pool_limit(&self, limit: u64) {
        let (streams, host_limit) = (self.device.len() as u64, limit.min(HOST_POOL_LIMIT));
        self.device.iter().for_each(|pool| pool.set_limit(limit / streams));
        self.spill.iter().for_each(|pool| pool.set_limit(host_limit / streams));
        self.host.set_limit(host_limit);
    }

    /// The region that is bound for an empty view or an omitted buffer, because Vulkan requires a valid binding. It has
    /// no bytes, so it causes no hazard. The validation layer does see one byte and would report a race on it, so
    /// readers share one region and each stream's writers have another.
    pub fn placeholder(&self, writer: Option<usize>) -> Region {
        self.placeholder.region.part(writer.map_or(0, |stream| 1 + stream as u64) * BLOCK, 0)
    }

    #[inline]
    pub fn pool(&self, place: Place) -> &Pool {
        match place {
            Place::Device(stream) => &self.device[stream],
            Place::Spill(stream) => &self.spill[stream],
            Place::Host => &self.host,
        }
    }

    fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.device.iter().chain(&self.spill).chain([&self.host])
    }

    /// As [`Pool::reclaim`], for all pools.
    #[must_use]
    pub fn reclaim(&self, completed: Clock) -> Option<Clock> {
        self.pools().filter_map(|pool| pool.reclaim(completed)).reduce(Clock::join)
    }

    /// As [`Pool::trim`], for the pools of device memory or for all.
    #[must_use]
    pub fn trim(&self, completed: Clock, host_too: bool) -> Option<Clock> {
        let pools = self.pools().take(if host_too { usize::MAX } else { self.device.len() });
        pools.filter_map(|pool| pool.trim(completed)).reduce(Clock::join)
    }

    pub fn stats(&self) -> MemoryStats {
        let totals: Vec<_> = self.pools().map(Pool::totals).collect();
        let (device, host) = totals.split_at(self.device.len());
        let sum = |totals: &[Totals], part: fn(&Totals) -> u64| totals.iter().map(part).sum();
        MemoryStats {
            in_use: sum(device, |totals| totals.in_use),
            pooled: sum(device, |totals| totals.pooled),
            retiring: sum(device, |totals| totals.retiring),
            free: self.device[0].free_bytes(),
            spilled: sum(&host[..self.spill.len()], |totals| totals.in_use),
            host: sum(host, |totals| totals.in_use + totals.pooled + totals.retiring),
            allocations: 1 + totals.iter().map(|totals| totals.slabs).sum::<usize>(),
        }
    }
}

/// A device's memory use, in bytes. See [`Device::memory`](crate::Device::memory).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Device memory in live buffers. A buffer takes a multiple of 256 bytes, and up to a sixteenth
    /// more than its size.
    pub in_use: u64,
    /// Device memory kept for later buffers: idle allocations, and the unused parts of those that hold a buffer.
    pub pooled: u64,
    /// Device memory that was freed, and cannot be reused or given back until the work that uses it ends.
    pub retiring: u64,
    /// Device memory that lapilli has not allocated. The memory that other programs use is subtracted only if the
    /// device has [`Feature::MemoryBudget`].
    pub free: u64,
    /// Host memory in live buffers that did not fit on the device.
    pub spilled: u64,
    /// All host memory taken from the driver: staging rings, pinned and spilled buffers, and their pools.
    pub host: u64,
    /// The number of allocations held from the driver.
    pub allocations: usize,
}
