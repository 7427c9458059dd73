//! A pool of one memory type: small requests share chunks, and large ones get a slab each.

#![forbid(unsafe_code)]

use super::BLOCK;
use super::chunks::{self, Chunks};
use super::recent::RecentFirst;
use super::slab::{HostPointer, Region, Slab, SlabSource};
use super::types::MemoryType;
use crate::caps::Limit;
use crate::error::{Error, Result};
use crate::sync::lock;
use ash::vk::MemoryPropertyFlags as Flags;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

const MIN_CHUNK: u64 = 16 << 20;
const MAX_CHUNK: u64 = chunks::MAX_BLOCKS as u64 * BLOCK;

/// When freed memory may be given out again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    /// Its next user goes through the queue too, whose barriers follow physical ranges.
    AtOnce,
    /// Its next user is the host, which the queue does not order.
    WhenIdle,
}

/// Memory that a pool gave out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    /// At least as long as was asked, and made of whole blocks.
    pub region: Region,
    pub host: Option<HostPointer>,
    /// No frame after this one used it under an earlier owner.
    pub last_use: u64,
    slot: usize,
}

impl Span {
    /// Part of this span, which is not to be given back to the pool.
    pub fn part(self, offset: u64, size: u64) -> Self {
        Self { region: self.region.part(offset, size), ..self }
    }
}

pub struct Totals {
    pub in_use: u64,
    pub pooled: u64,
    pub retiring: u64,
    pub slabs: usize,
}

impl Totals {
    pub fn held(&self) -> u64 {
        self.in_use + self.pooled + self.retiring
    }
}

pub struct Pool {
    /// Taken before the slab source's lock.
    state: Mutex<State>,
    source: Arc<SlabSource>,
    kind: MemoryType,
    reuse: Reuse,
    /// Idle slabs go back to the driver while more bytes than this are pooled.
    limit: u64,
    max_chunk: u64,
}

struct State {
    /// A chunk's number in `chunks` is its place here.
    slots: Vec<Option<Slot>>,
    chunks: RecentFirst,
    /// The slots with nothing in use, the longest idle first.
    idle: VecDeque<usize>,
    /// Freed spans that are not yet reusable, each with its last frame.
    deferred: Vec<(u64, Span)>,
    /// Slabs to drop, each after its last frame.
    retiring: Vec<(u64, Slab)>,
    /// The bytes in `slots`.
    reserved: u64,
    in_use: u64,
}

struct Slot {
    slab: Slab,
    is_chunk: bool,
    spans: usize,
    /// The last frame that used any span freed here.
    last_use: u64,
}

impl Pool {
    pub(super) fn new(source: Arc<SlabSource>, kind: MemoryType, reuse: Reuse, limit: u64) -> Self {
        let largest = MAX_CHUNK.min(source.gpu.caps().limit(Limit::AllocationSize)).min(kind.capacity / 8);
        let state = State {
            slots: Vec::new(),
            chunks: RecentFirst::new(),
            idle: VecDeque::new(),
            deferred: Vec::new(),
            retiring: Vec::new(),
            reserved: 0,
            in_use: 0,
        };
        Self { state: Mutex::new(state), source, kind, reuse, limit, max_chunk: 1 << largest.max(BLOCK).ilog2() }
    }

    /// Whether the host writes this pool's memory with no flush.
    pub fn is_coherent(&self) -> bool {
        self.kind.flags.contains(Flags::HOST_COHERENT)
    }

    /// Whether the host reads this pool's memory at full speed.
    pub fn is_cached(&self) -> bool {
        self.kind.flags.contains(Flags::HOST_CACHED)
    }

    /// `size` is a multiple of [`BLOCK`], above zero and within [`Limit::AllocationSize`].
    #[inline]
    pub fn allocate(&self, size: u64) -> Result<Span> {
        let state = &mut *lock(&self.state);
        if size > self.max_chunk / 4 {
            return self.allocate_dedicated(state, size);
        }
        let blocks = chunks::rounded((size / BLOCK) as u32);
        match state.take_blocks(blocks) {
            Some(span) => Ok(span),
            None => self.grow(state, blocks),
        }
    }

    /// Like `allocate`, but never from a chunk, which memory that is kept for good would pin.
    pub fn allocate_whole(&self, size: u64) -> Result<Span> {
        self.allocate_dedicated(&mut lock(&self.state), size)
    }

    #[cold]
    fn grow(&self, state: &mut State, blocks: u32) -> Result<Span> {
        let needed = u64::from(blocks) * BLOCK;
        if !Chunks::can_hold(state.vacant_slot()) {
            return self.allocate_dedicated(state, needed);
        }
        // Each chunk doubles the pool. Close to the end of memory, a smaller one must do.
        let in_chunks: u64 =
            state.slots.iter().flatten().filter(|slot| slot.is_chunk).map(|slot| slot.slab.region.size).sum();
        let mut size = in_chunks.max(MIN_CHUNK).max(needed).next_power_of_two().min(self.max_chunk);
        let slab = loop {
            match self.new_slab(state, size) {
                Err(Error::OutOfMemory { .. }) if size > needed => size = needed.max(size / 2),
                result => break result?,
            }
        };
        let slot = state.insert(slab, true);
        state.chunks.add(slot, (size / BLOCK) as u32);
        Ok(state.take_blocks(blocks).expect("the new chunk holds the request"))
    }

    fn allocate_dedicated(&self, state: &mut State, size: u64) -> Result<Span> {
        let fit = |&index: &usize| {
            let slot = state.slots[index].as_ref().filter(|slot| !slot.is_chunk)?;
            (size..=size + size / 16).contains(&slot.slab.region.size).then_some((slot.slab.region.size, index))
        };
        let (size, slot) = match state.idle.iter().filter_map(fit).min() {
            Some(found) => found,
            None => (size, state.insert(self.new_slab(state, size)?, false)),
        };
        Ok(state.occupy(slot, 0, size))
    }

    /// Past its budget, a driver may page memory out silently rather than fail, so we refuse first.
    fn new_slab(&self, state: &State, size: u64) -> Result<Slab> {
        let free = self.free_given(state);
        let result =
            if size <= free { self.source.allocate(&self.kind, size) } else { Err(self.kind.exhausted(size, free)) };
        result.map_err(|error| match error {
            Error::OutOfMemory { .. } => self.kind.exhausted(size, free),
            error => error,
        })
    }

    /// Takes back a span that no frame after `last_use` uses. If the result is a frame, call
    /// `reclaim` when it has ended.
    #[inline]
    #[must_use]
    pub fn free(&self, span: Span, last_use: u64, completed: u64) -> Option<u64> {
        let state = &mut *lock(&self.state);
        if self.reuse == Reuse::WhenIdle && last_use > completed {
            state.deferred.push((last_use, span));
            return Some(last_use);
        }
        state.vacate(span, last_use);
        state.shrink_to(self.limit, completed)
    }

    pub fn reclaim(&self, completed: u64) {
        let state = &mut *lock(&self.state);
        while let Some(index) = state.deferred.iter().position(|&(last_use, _)| last_use <= completed) {
            let (last_use, span) = state.deferred.swap_remove(index);
            state.vacate(span, last_use);
            state.shrink_to(self.limit, completed);
        }
        state.retiring.retain(|&(last_use, _)| last_use > completed);
    }

    pub fn trim(&self, completed: u64) -> Option<u64> {
        self.reclaim(completed);
        let state = &mut *lock(&self.state);
        state.shrink_to(0, completed);
        state.deferred.iter().map(|entry| entry.0).chain(state.retiring.iter().map(|entry| entry.0)).max()
    }

    pub fn totals(&self) -> Totals {
        lock(&self.state).totals()
    }

    /// The bytes that the pool could still take from the driver.
    pub fn free_bytes(&self) -> u64 {
        self.free_given(&lock(&self.state))
    }

    fn free_given(&self, state: &State) -> u64 {
        let own = self.kind.capacity.saturating_sub(state.totals().held());
        self.source.gpu.budget(self.kind.heap).map_or(own, |budget| budget.min(own))
    }
}

impl State {
    #[inline]
    fn slot(&mut self, index: usize) -> &mut Slot {
        self.slots[index].as_mut().expect("a slot outlives its spans")
    }

    fn vacant_slot(&self) -> usize {
        self.slots.iter().position(Option::is_none).unwrap_or(self.slots.len())
    }

    fn insert(&mut self, slab: Slab, is_chunk: bool) -> usize {
        let index = self.vacant_slot();
        if index == self.slots.len() {
            self.slots.push(None);
        }
        self.reserved += slab.region.size;
        self.slots[index] = Some(Slot { slab, is_chunk, spans: 0, last_use: 0 });
        self.idle.push_back(index);
        index
    }

    #[inline]
    fn take_blocks(&mut self, blocks: u32) -> Option<Span> {
        let (slot, start) = self.chunks.allocate(blocks)?;
        Some(self.occupy(slot, u64::from(start) * BLOCK, u64::from(blocks) * BLOCK))
    }

    #[inline]
    fn occupy(&mut self, index: usize, offset: u64, size: u64) -> Span {
        if self.slot(index).spans == 0 {
            self.idle.retain(|&idle| idle != index);
        }
        self.in_use += size;
        let slot = self.slot(index);
        slot.spans += 1;
        Span { region: slot.slab.region.part(offset, size), host: slot.slab.host, last_use: slot.last_use, slot: index }
    }

    #[inline]
    fn vacate(&mut self, Span { region, slot: index, .. }: Span, last_use: u64) {
        self.in_use -= region.size;
        let slot = self.slot(index);
        slot.spans -= 1;
        slot.last_use = slot.last_use.max(last_use);
        let (is_chunk, is_idle) = (slot.is_chunk, slot.spans == 0);
        if is_chunk {
            self.chunks.free(index, (region.offset / BLOCK) as u32..(region.end() / BLOCK) as u32);
        }
        if is_idle {
            self.idle.push_back(index);
        }
    }

    /// Releases idle slabs while more than `limit` bytes are pooled, and returns the last frame that
    /// one of them must wait for.
    #[inline]
    fn shrink_to(&mut self, limit: u64, completed: u64) -> Option<u64> {
        let mut last = None;
        while self.reserved - self.in_use > limit {
            let Some(index) = self.idle.pop_front() else { break };
            last = last.max(self.release(index, completed));
        }
        last
    }

    #[cold]
    fn release(&mut self, index: usize, completed: u64) -> Option<u64> {
        let Slot { slab, is_chunk, last_use, .. } = self.slots[index].take()?;
        if is_chunk {
            self.chunks.remove(index);
        }
        self.reserved -= slab.region.size;
        (last_use > completed).then(|| {
            self.retiring.push((last_use, slab));
            last_use
        })
    }

    fn totals(&self) -> Totals {
        Totals {
            in_use: self.in_use,
            pooled: self.reserved - self.in_use,
            retiring: self.retiring.iter().map(|(_, slab)| slab.region.size).sum(),
            slabs: self.slots.iter().flatten().count() + self.retiring.len(),
        }
    }
}
