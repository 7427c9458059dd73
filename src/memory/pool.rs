//! A pool of device or host memory: small and medium requests share chunks, and large ones get a slab each.

#![forbid(unsafe_code)]

use super::BLOCK;
use super::chunks;
use super::inventory::{Inventory, Span, Tier, Totals, close_fit};
use super::slab::SlabSource;
use super::types::MemoryType;
use crate::caps::Limit;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::sync::lock;
use ash::vk::MemoryPropertyFlags as Flags;
use std::sync::{Arc, Mutex};

const MIN_CHUNK: u64 = 16 << 20;
const MAX_CHUNK: u64 = chunks::MAX_BLOCKS as u64 * BLOCK;

/// A buffer is large if it exceeds the heap's size divided by this. In shared chunks, the gaps between such buffers
/// would waste much of the heap. The value also keeps the number of slabs far below a driver's limit of 4,096.
const HEAP_PARTS: u64 = 512;
/// On a small heap, buffers up to this size still share chunks.
const MIN_LARGE: u64 = 4 << 20;
/// Kernels allocate scratch buffers of up to this size at every call, so their slabs must be easy to reuse.
const MAX_SCRATCH: u64 = 64 << 20;
/// With this many idle bytes, or half the pool limit, a scratch-sized buffer takes an idle slab of up to
/// [`LOOSE_FIT`] times its size. Otherwise a loop over many sizes would evict the slabs that it needs next.
const AMPLE_IDLE: u64 = 256 << 20;
const LOOSE_FIT: u64 = 4;
/// Scratch buffers soon return an oversized slab, but long-lived buffers do not. So oversized slabs are no longer
/// handed out while they waste more than the heap's size divided by this.
const SLACK_PARTS: u64 = 128;

pub struct Pool {
    /// Taken before the slab source's lock.
    inventory: Mutex<Inventory>,
    source: Arc<SlabSource>,
    /// One type for each heap that the pool draws on, in order of preference.
    kinds: Vec<MemoryType>,
    /// The bytes in those heaps.
    capacity: u64,
    /// The queue whose work may reuse freed memory immediately, because its barriers are placed by physical address.
    /// Every other queue must have finished with the memory first. The host's pool has no such queue.
    queue: Option<usize>,
    max_chunk: u64,
    /// The size of the largest buffer that shares a chunk.
    max_shared: u64,
}

impl Pool {
    /// The pool keeps no idle slab until `set_limit` is called.
    pub(super) fn new(source: Arc<SlabSource>, kinds: &[MemoryType], queue: Option<usize>) -> Self {
        let (kinds, capacity) = (kinds.to_vec(), kinds.iter().map(|kind| kind.capacity).sum::<u64>());
        let max_shared = (capacity / HEAP_PARTS).clamp(MIN_LARGE, MAX_SCRATCH);
        let allowed = MAX_CHUNK.min(source.gpu.caps().limit(Limit::AllocationSize)).min(capacity / 8);
        let max_chunk = 1 << (8 * max_shared).min(allowed).max(BLOCK).ilog2();
        let max_shared = max_shared.min(max_chunk / 4);
        Self { inventory: Mutex::new(Inventory::new()), source, kinds, capacity, queue, max_chunk, max_shared }
    }

    /// Whether the host writes this pool's memory with no flush.
    pub fn is_coherent(&self) -> bool {
        self.kinds.iter().all(|kind| kind.flags.contains(Flags::HOST_COHERENT))
    }

    /// Whether the host reads this pool's memory at full speed.
    pub fn is_cached(&self) -> bool {
        self.kinds.iter().all(|kind| kind.flags.contains(Flags::HOST_CACHED))
    }

    /// The fast path: allocates from a chunk that already has room. `size` is a multiple of [`BLOCK`].
    #[inline]
    pub fn allocate_quickly(&self, size: u64) -> Option<Span> {
        let blocks = blocks_within(size, self.max_shared)?;
        lock(&self.inventory).take_blocks(Tier::of(blocks), blocks)
    }

    /// `size` is a multiple of [`BLOCK`], above zero and within [`Limit::AllocationSize`].
    pub fn allocate(&self, size: u64) -> Result<Span> {
        let inventory = &mut *lock(&self.inventory);
        let Some(blocks) = blocks_within(size, self.max_shared) else { return self.allocate_large(inventory, size) };
        inventory.take_blocks(Tier::of(blocks), blocks).map_or_else(|| self.grow(inventory, blocks), Ok)
    }

    /// Like `allocate`, but never from a chunk or from a much larger slab. It is for long-lived memory, which would pin
    /// those.
    pub fn allocate_whole(&self, size: u64) -> Result<Span> {
        self.allocate_dedicated(&mut lock(&self.inventory), size)
    }

    /// Allocates from any chunk that has room, whatever its tier. This is the last resort when the driver is out of
    /// memory.
    pub fn scavenge(&self, size: u64) -> Option<Span> {
        let blocks = blocks_within(size, self.max_chunk)?;
        let inventory = &mut *lock(&self.inventory);
        Tier::ALL.into_iter().find_map(|tier| inventory.take_blocks(tier, blocks))
    }

    #[cold]
    fn grow(&self, inventory: &mut Inventory, blocks: u32) -> Result<Span> {
        let (tier, needed) = (Tier::of(blocks), u64::from(blocks) * BLOCK);
        if !inventory.can_add_chunk() {
            return self.allocate_dedicated(inventory, needed);
        }
        // Each new chunk doubles the size of its tier. When memory is nearly full, smaller chunks are tried.
        let mut size = inventory.chunk_bytes(tier).max(MIN_CHUNK).max(needed).next_power_of_two().min(self.max_chunk);
        let slab = loop {
            match self.source.allocate(&self.kinds, size) {
                Err(Error::OutOfMemory { .. }) if size > needed => size = needed.max(size / 2),
                result => break result?,
            }
        };
        inventory.add_chunk(slab, tier);
        Ok(inventory.take_blocks(tier, blocks).expect("the new chunk holds the request"))
    }

    fn allocate_large(&self, inventory: &mut Inventory, size: u64) -> Result<Span> {
        let Some(blocks) = blocks_within(size, MAX_SCRATCH) else { return self.allocate_dedicated(inventory, size) };
        // A slab of the class's size fits every later buffer of that class.
        let rounded =
            (u64::from(blocks) * BLOCK).min(self.source.gpu.caps().limit(Limit::AllocationSize) / BLOCK * BLOCK);
        let is_ample = inventory.idle_bytes() + rounded > AMPLE_IDLE.min(inventory.limit / 2);
        let may_waste = inventory.slack() <= self.capacity / SLACK_PARTS;
        if is_ample
            && may_waste
            && let Some(span) = inventory.take_idle(rounded..=MAX_SCRATCH.min(LOOSE_FIT * rounded))
        {
            return Ok(span);
        }
        match self.allocate_dedicated(inventory, rounded) {
            Err(Error::OutOfMemory { .. }) if size < rounded => self.allocate_dedicated(inventory, size),
            result => result,
        }
    }

    fn allocate_dedicated(&self, inventory: &mut Inventory, size: u64) -> Result<Span> {
        match inventory.take_idle(size..=close_fit(size)) {
            Some(span) => Ok(span),
            None => Ok(inventory.add_dedicated(self.source.allocate(&self.kinds, size)?)),
        }
    }

    /// Frees a span. If this returns a clock, call `reclaim` once the queues have reached it.
    #[inline]
    #[must_use]
    pub fn free(&self, span: &Span, last_use: Clock, completed: impl Fn() -> Clock) -> Option<Clock> {
        let inventory = &mut *lock(&self.inventory);
        if last_use.frames().any(|(queue, frame)| Some(queue) != self.queue && frame > completed().0[queue]) {
            inventory.deferred.push((last_use, *span));
            return Some(last_use);
        }
        inventory.vacate(span, self.own(last_use));
        if inventory.idle_bytes() <= inventory.limit {
            None
        } else {
            self.shrink(inventory, inventory.limit, completed())
        }
    }

    /// Sets how many bytes of idle slabs are kept. The next `reclaim` gives back any excess.
    pub fn set_limit(&self, limit: u64) {
        lock(&self.inventory).limit = limit;
    }

    /// Frees the memory that was waiting for `completed`. If this returns a clock, call it again once the queues have
    /// reached that.
    #[must_use]
    pub fn reclaim(&self, completed: Clock) -> Option<Clock> {
        let inventory = &mut *lock(&self.inventory);
        self.reclaim_down_to(inventory, inventory.limit, completed)
    }

    /// Returns every idle slab to the driver. If this returns a clock, more can be returned once the queues have
    /// reached it.
    #[must_use]
    pub fn trim(&self, completed: Clock) -> Option<Clock> {
        let inventory = &mut *lock(&self.inventory);
        self.reclaim_down_to(inventory, 0, completed);
        let retiring = inventory.retiring.iter().map(|&(frame, _)| self.at(frame));
        inventory.deferred.iter().map(|&(last_use, _)| last_use).chain(retiring).reduce(Clock::join)
    }

    fn reclaim_down_to(&self, inventory: &mut Inventory, limit: u64, completed: Clock) -> Option<Clock> {
        let due: Vec<_> = inventory.deferred.extract_if(.., |(last_use, _)| last_use.is_within(completed)).collect();
        due.into_iter().for_each(|(last_use, span)| inventory.vacate(&span, self.own(last_use)));
        inventory.retiring.retain(|&(last_use, _)| last_use > self.own(completed));
        self.shrink(inventory, limit, completed)
    }

    #[cold]
    fn shrink(&self, inventory: &mut Inventory, limit: u64, completed: Clock) -> Option<Clock> {
        inventory.shrink_to(limit, self.own(completed)).map(|frame| self.at(frame))
    }

    /// The clock's frame on the pool's own queue.
    #[inline]
    fn own(&self, clock: Clock) -> u64 {
        self.queue.map_or(0, |queue| clock.0[queue])
    }

    #[inline]
    fn at(&self, frame: u64) -> Clock {
        self.queue.map_or_else(Clock::default, |queue| Clock::at(queue, frame))
    }

    pub fn totals(&self) -> Totals {
        lock(&self.inventory).totals()
    }

    /// The bytes that the pool could still take from the driver.
    pub fn free_bytes(&self) -> u64 {
        self.kinds.iter().map(|kind| self.source.free(kind)).sum()
    }
}

/// The blocks that a request takes once it is rounded up to its class, if its size is from 1 to `max_size`.
#[inline]
fn blocks_within(size: u64, max_size: u64) -> Option<u32> {
    (1..=max_size).contains(&size).then(|| chunks::rounded((size / BLOCK) as u32))
}
