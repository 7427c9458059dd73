//! Slabs: allocations from the driver, each with one `VkBuffer` over the whole of it.

use super::mapping::{Coherence, HostPointer};
use super::types::{Account, MemoryType};
use super::{BLOCK, Region, shadow::Shadow};
use crate::caps::{Feature, Limit};
use crate::error::{During, Error, Result};
use crate::process::gate;
use crate::sync::lock;
use crate::vulkan::Gpu;
use ash::vk;
use gpu_allocator::vulkan::{Allocation, AllocationCreateDesc, AllocationScheme, Allocator, AllocatorCreateDesc};
use gpu_allocator::{AllocationError, MemoryLocation};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

/// Allocates slabs. It enforces the device's memory budget and its limit on the number of allocations, which
/// gpu-allocator does not.
pub struct SlabSource {
    /// Declared first, to drop before the device.
    ledger: Mutex<Ledger>,
    pub gpu: Arc<Gpu>,
}

struct Ledger {
    allocator: Allocator,
    slabs: u64,
    /// The bytes held on each account.
    held: BTreeMap<Account, u64>,
}

impl SlabSource {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let allocator = Allocator::new(&AllocatorCreateDesc {
            instance: gpu.instance.raw.clone(),
            device: gpu.raw.clone(),
            physical_device: gpu.physical.raw,
            debug_settings: Default::default(),
            buffer_device_address: gpu.caps().has(Feature::BufferAddresses),
            allocation_sizes: Default::default(),
        });
        let allocator = allocator.map_err(|error| Error::vulkan("gpu-allocator", error))?;
        Ok(Self { ledger: Mutex::new(Ledger { allocator, slabs: 0, held: BTreeMap::new() }), gpu: gpu.clone() })
    }

    /// One bit for each memory type that a slab can have. Vulkan guarantees the same bits for every buffer size.
    pub fn buffer_memory_types(self: &Arc<Self>) -> Result<u32> {
        Ok(self.unbound(BLOCK)?.requirements().memory_type_bits)
    }

    /// Allocates a slab of `size` bytes, a multiple of [`BLOCK`], from the first of `kinds` that has room. `kinds` must
    /// not be empty.
    pub fn allocate(self: &Arc<Self>, kinds: &[MemoryType], size: u64) -> Result<Slab> {
        let (last, earlier) = kinds.split_last().expect("a pool has a memory type");
        let mut attempts = earlier.iter().map(|kind| self.allocate_of(kind, size));
        let settled = attempts.find(|result| !matches!(result, Err(Error::OutOfMemory { .. })));
        settled.unwrap_or_else(|| self.allocate_of(last, size))
    }

    fn allocate_of(self: &Arc<Self>, kind: &MemoryType, size: u64) -> Result<Slab> {
        let _pass = gate::enter()?;
        let mut slab = self.unbound(size)?;
        let request = AllocationCreateDesc {
            name: "lapilli slab",
            requirements: slab.requirements().memory_type_bits(1 << kind.index),
            location: MemoryLocation::Unknown,
            linear: true,
            allocation_scheme: AllocationScheme::DedicatedBuffer(slab.region.buffer),
        };
        let mut ledger = lock(&self.ledger);
        self.gpu.caps().check(Limit::AllocationCount, ledger.slabs + 1, "a new allocation")?;
        // Past its budget, a driver may page memory out silently rather than fail, so we refuse first.
        let free = self.free_given(&ledger, kind);
        if size > free {
            return Err(kind.exhausted(size, Some(free)));
        }
        let on_host = Error::OutOfMemory { on_device: false, asked: Some(size), free: None };
        let allocation = ledger.allocator.allocate(&request).map_err(|error| match error {
            // The driver ran out of memory, so `free` was wrong and is not reported.
            AllocationError::OutOfMemory => kind.exhausted(size, None),
            AllocationError::FailedToMap(_) => on_host,
            // gpu-allocator reports these codes only as text.
            AllocationError::Internal(text) if text.contains("OUT_OF_HOST_MEMORY") => on_host,
            AllocationError::Internal(text) if text.contains("DEVICE_LOST") => {
                Error::DeviceLost { work: None, details: None }
            }
            error => Error::vulkan("vkAllocateMemory", error),
        })?;
        ledger.slabs += 1;
        *ledger.held.entry(kind.account).or_default() += size;
        drop(ledger);

        // SAFETY: the handle is used only to bind and to flush, while the slab owns the allocation.
        let memory = unsafe { allocation.memory() };
        let is_coherent = kind.flags.contains(vk::MemoryPropertyFlags::HOST_COHERENT);
        let coherence = if is_coherent { Coherence::Coherent } else { Coherence::Incoherent(memory) };
        let mapped = allocation.mapped_ptr().filter(|_| kind.flags.contains(vk::MemoryPropertyFlags::HOST_VISIBLE));
        slab.host = mapped.map(|base| HostPointer { base: base.cast(), coherence });
        slab.allocation = Some((allocation, kind.account));
        if let Some((host, atom)) = slab.host.as_mut().zip(kind.simulated_atom) {
            let shadow =
                Shadow::new(host.base, size as usize, atom as usize).ok_or_else(|| kind.exhausted(size, None))?;
            let shadow = &**slab.shadow.insert(Arc::new(shadow));
            *host = HostPointer { base: shadow.base(), coherence: Coherence::Simulated(shadow.into()) };
        }
        // SAFETY: the memory was allocated for this buffer alone, from its requirements.
        unsafe { self.gpu.raw.bind_buffer_memory(slab.region.buffer, memory, 0) }.during("vkBindBufferMemory")?;
        tracing::debug!(size, memory_type = kind.index, "allocated a slab");
        Ok(slab)
    }

    /// The bytes of this type that could still be allocated.
    pub fn free(&self, kind: &MemoryType) -> u64 {
        self.free_given(&lock(&self.ledger), kind)
    }

    fn free_given(&self, ledger: &Ledger, kind: &MemoryType) -> u64 {
        let own = kind.capacity.saturating_sub(ledger.held.get(&kind.account).copied().unwrap_or(0));
        self.gpu.budget(kind.heap).map_or(own, |budget| budget.min(own))
    }

    fn unbound(self: &Arc<Self>, size: u64) -> Result<Slab> {
        use vk::BufferUsageFlags as Usage;
        let mut usage = Usage::STORAGE_BUFFER
            | Usage::UNIFORM_BUFFER
            | Usage::INDIRECT_BUFFER
            | Usage::TRANSFER_SRC
            | Usage::TRANSFER_DST;
        if self.gpu.caps().has(Feature::BufferAddresses) {
            usage |= Usage::SHADER_DEVICE_ADDRESS;
        }
        let mut info = vk::BufferCreateInfo::default().size(size).usage(usage);
        let own = self.gpu.physical.family;
        let families = [own, self.gpu.copy_engine.as_ref().map_or(own, |engine| engine.family)];
        if families[0] != families[1] {
            info = info.sharing_mode(vk::SharingMode::CONCURRENT).queue_family_indices(&families);
        }
        // SAFETY: pools ask for sizes above zero and within the device's limit.
        let buffer = unsafe { self.gpu.raw.create_buffer(&info, None) }.during("vkCreateBuffer")?;
        Ok(Slab {
            region: Region { buffer, offset: 0, size },
            host: None,
            shadow: None,
            allocation: None,
            source: self.clone(),
        })
    }
}

/// One allocation from the driver. Its owner must drop it only when no frame uses it.
pub struct Slab {
    pub region: Region,
    pub host: Option<HostPointer>,
    /// Not in a `Box`, since `host` points to it while the slab moves.
    shadow: Option<Arc<Shadow>>,
    allocation: Option<(Allocation, Account)>,
    source: Arc<SlabSource>,
}

impl Slab {
    fn requirements(&self) -> vk::MemoryRequirements {
        // SAFETY: the buffer is alive.
        unsafe { self.source.gpu.raw.get_buffer_memory_requirements(self.region.buffer) }
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        // The process is exiting. Leak the allocator too, or it would free this slab when it is dropped.
        let Ok(_pass) = gate::enter() else { return std::mem::forget(self.source.clone()) };
        // SAFETY: the pool keeps a slab until the last frame that uses it has ended.
        unsafe { self.source.gpu.raw.destroy_buffer(self.region.buffer, None) };
        if let Some((allocation, account)) = self.allocation.take() {
            let mut ledger = lock(&self.source.ledger);
            ledger.slabs -= 1;
            *ledger.held.entry(account).or_default() -= self.region.size;
            if let Err(error) = ledger.allocator.free(allocation) {
                tracing::error!(%error, "could not free a slab");
            }
        }
    }
}
