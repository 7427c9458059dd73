//! Device and host memory, from the driver's allocations down to 256-byte blocks.
//!
//! Nothing here waits for the GPU. Callers say which frame last used a piece of memory and which
//! frames have finished, both as values of the queue's timeline.

mod bits;
mod chunks;
mod pool;
mod recent;
mod ring;
mod runs;
mod slab;
mod staging;
mod types;

pub use pool::{Pool, Span};
pub use ring::Reservation;
pub use slab::{HostPointer, Region};
pub use staging::Staging;

use crate::caps::{Feature, Limit};
use crate::error::Result;
use crate::vulkan::Gpu;
use pool::Reuse;
use slab::{Slab, SlabSource};
use std::sync::Arc;

/// The unit of allocation. Vulkan caps both binding alignments and the non-coherent atom at this size.
pub const BLOCK: u64 = 256;

/// Pinned pages cannot be swapped out, so few are kept for reuse.
const HOST_POOL_LIMIT: u64 = 256 << 20;

/// Which pool some memory came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Buffers on the device.
    Device,
    /// Buffers that did not fit on the device.
    Spill,
    /// Memory that the host reads and writes: the rings and pinned buffers.
    Host,
}

pub struct Memory {
    pools: [Pool; 3],
    placeholder: Slab,
}

impl Memory {
    pub fn new(gpu: &Arc<Gpu>, pool_limit: Option<u64>) -> Result<Self> {
        let (caps, properties) = (gpu.caps(), &gpu.physical.memory);
        let source = Arc::new(SlabSource::new(gpu)?);
        let (device, host) =
            types::choose(properties, source.buffer_memory_types()?, caps.has(Feature::UnifiedMemory))?;
        let heap_size = caps.limit(Limit::HeapSize);
        let limit = pool_limit.unwrap_or((heap_size / 8).min(2 << 30));
        let pool = |kind, reuse, limit| Pool::new(source.clone(), kind, reuse, limit);
        Ok(Self {
            pools: [
                pool(types::MemoryType { capacity: device.capacity.min(heap_size), ..device }, Reuse::AtOnce, limit),
                pool(host, Reuse::AtOnce, limit.min(HOST_POOL_LIMIT)),
                pool(host, Reuse::WhenIdle, limit.min(HOST_POOL_LIMIT)),
            ],
            placeholder: source.allocate(&device, 2 * BLOCK)?,
        })
    }

    /// What is bound in place of an empty view or a buffer left out, since Vulkan wants something.
    /// Readers get a block of their own, and so never wait at a barrier for it.
    pub fn placeholder(&self, written: bool) -> Region {
        self.placeholder.region.part(u64::from(written) * BLOCK, BLOCK)
    }

    #[inline]
    pub fn pool(&self, place: Place) -> &Pool {
        &self.pools[place as usize]
    }

    /// Frees whatever waited for the frames up to `completed`.
    pub fn reclaim(&self, completed: u64) {
        self.pools.iter().for_each(|pool| pool.reclaim(completed));
    }

    /// Gives up every idle slab. If the result is a frame, more can go once it has ended.
    #[must_use]
    pub fn trim(&self, completed: u64) -> Option<u64> {
        self.pools.iter().filter_map(|pool| pool.trim(completed)).max()
    }

    pub fn stats(&self) -> MemoryStats {
        let [device, spill, host] = self.pools.each_ref().map(Pool::totals);
        MemoryStats {
            in_use: device.in_use,
            pooled: device.pooled,
            retiring: device.retiring,
            free: self.pool(Place::Device).free_bytes(),
            spilled: spill.in_use,
            host: spill.held() + host.held(),
            allocations: device.slabs + spill.slabs + host.slabs + 1,
        }
    }
}

/// Where a device's memory is, in bytes. See [`Device::memory`](crate::Device::memory).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Device memory in live buffers. A buffer takes a multiple of 256 bytes, and up to a sixteenth
    /// more than its size.
    pub in_use: u64,
    /// Device memory kept for later buffers.
    pub pooled: u64,
    /// Device memory that goes back to the driver when the work that uses it ends.
    pub retiring: u64,
    /// Device memory that lapilli has not taken. Other programs' use is subtracted only with
    /// [`Feature::MemoryBudget`].
    pub free: u64,
    /// Host memory in live buffers that did not fit on the device.
    pub spilled: u64,
    /// All host memory taken from the driver: staging rings, pinned and spilled buffers, and their pools.
    pub host: u64,
    /// The number of allocations held from the driver.
    pub allocations: usize,
}
