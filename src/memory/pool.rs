//! A pool of one memory type: small requests share chunks, and large ones get a slab each.

#![forbid(unsafe_code)]

use super::chunks::{self, Chunks};
use super::recent::RecentFirst;
use super::slab::{Slab, SlabSource};
use super::types::MemoryType;
use super::{BLOCK, HostPointer, Region};
use crate::caps::Limit;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::sync::lock;
use ash::vk::MemoryPropertyFlags as Flags;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

const MIN_CHUNK: u64 = 16 << 20;
const MAX_CHUNK: u64 = chunks::MAX_BLOCKS as u64 * BLOCK;

/// Memory that a pool gave out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    /// At least as long as was asked, and made of whole blocks.
    pub region: Region,
    pub host: Option<HostPointer>,
    /// No later frame of the pool's queue used it under an earlier owner, and no other queue still does.
    pub last_use: u64,
    slot: usize,
}

impl Span {
    /// Addresses with no memory behind them yet, told apart by their null buffer.
    pub fn unplaced(offset: u64, size: u64) -> Self {
        Self { region: Region { offset, size, ..Region::default() }, ..Self::default() }
    }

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

pub struct Pool {
    /// Taken before the slab source's lock.
    state: Mutex<State>,
    source: Arc<SlabSource>,
    kind: MemoryType,
    /// The queue whose work may reuse freed memory at once, since its barriers follow physical ranges.
    /// Every other queue must be done with the memory first. The host's pool has none.
    queue: Option<usize>,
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
    /// Freed spans that are not yet reusable, each with its last use.
    deferred: Vec<(Clock, Span)>,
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
    pub(super) fn new(source: Arc<SlabSource>, kind: MemoryType, queue: Option<usize>, limit: u64) -> Self {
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
        Self { state: Mutex::new(state), source, kind, queue, limit, max_chunk: 1 << largest.max(BLOCK).ilog2() }
    }

    /// Whether the host writes this pool's memory with no flush.
    pub fn is_coherent(&self) -> bool {
        self.kind.flags.contains(Flags::HOST_COHERENT)
    }

    /// Whether the host reads this pool's memory at full speed.
    pub fn is_cached(&self) -> bool {
        self.kind.flags.contains(Flags::HOST_CACHED)
    }

    /// Memory from a chunk that has room, which is the common case. `size` is a multiple of [`BLOCK`].
    #[inline]
    pub fn allocate_quickly(&self, size: u64) -> Option<Span> {
        let blocks = self.blocks_in_chunk(size)?;
        lock(&self.state).take_blocks(blocks)
    }

    /// `size` is a multiple of [`BLOCK`], above zero and within [`Limit::AllocationSize`].
    pub fn allocate(&self, size: u64) -> Result<Span> {
        let state = &mut *lock(&self.state);
        let Some(blocks) = self.blocks_in_chunk(size) else { return self.allocate_dedicated(state, size) };
        state.take_blocks(blocks).map_or_else(|| self.grow(state, blocks), Ok)
    }

    /// The blocks that a request takes, unless it is large enough for a slab of its own.
    #[inline]
    fn blocks_in_chunk(&self, size: u64) -> Option<u32> {
        (1..=self.max_chunk / 4).contains(&size).then(|| chunks::rounded((size / BLOCK) as u32))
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
            match self.source.allocate(&self.kind, size) {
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
            None => (size, state.insert(self.source.allocate(&self.kind, size)?, false)),
        };
        Ok(state.occupy(slot, 0, size))
    }

    /// Takes back a span. If the result is a time, call `reclaim` when it has come.
    #[inline]
    #[must_use]
    pub fn free(&self, span: &Span, last_use: Clock, completed: impl Fn() -> Clock) -> Option<Clock> {
        let state = &mut *lock(&self.state);
        if last_use.frames().any(|(queue, frame)| Some(queue) != self.queue && frame > completed().0[queue]) {
            state.deferred.push((last_use, *span));
            return Some(last_use);
        }
        state.vacate(span, self.own(last_use));
        if state.idle.is_empty() { None } else { self.shrink(state, self.limit, completed()) }
    }

    /// Frees whatever waited for `completed`. If the result is a time, that made more to reclaim then.
    #[must_use]
    pub fn reclaim(&self, completed: Clock) -> Option<Clock> {
        self.reclaim_down_to(&mut lock(&self.state), self.limit, completed)
    }

    /// Gives up every idle slab. If the result is a time, more can go then.
    #[must_use]
    pub fn trim(&self, completed: Clock) -> Option<Clock> {
        let state = &mut *lock(&self.state);
        self.reclaim_down_to(state, 0, completed);
        let retiring = state.retiring.iter().map(|&(frame, _)| self.at(frame));
        state.deferred.iter().map(|&(last_use, _)| last_use).chain(retiring).reduce(Clock::join)
    }

    fn reclaim_down_to(&self, state: &mut State, limit: u64, completed: Clock) -> Option<Clock> {
        let due: Vec<_> = state.deferred.extract_if(.., |(last_use, _)| last_use.is_within(completed)).collect();
        due.into_iter().for_each(|(last_use, span)| state.vacate(&span, self.own(last_use)));
        state.retiring.retain(|&(last_use, _)| last_use > self.own(completed));
        self.shrink(state, limit, completed)
    }

    #[inline]
    fn shrink(&self, state: &mut State, limit: u64, completed: Clock) -> Option<Clock> {
        state.shrink_to(limit, self.own(completed)).map(|frame| self.at(frame))
    }

    /// The frame of the pool's queue.
    #[inline]
    fn own(&self, clock: Clock) -> u64 {
        self.queue.map_or(0, |queue| clock.0[queue])
    }

    #[inline]
    fn at(&self, frame: u64) -> Clock {
        self.queue.map_or_else(Clock::default, |queue| Clock::at(queue, frame))
    }

    pub fn totals(&self) -> Totals {
        lock(&self.state).totals()
    }

    /// The bytes that the pool could still take from the driver.
    pub fn free_bytes(&self) -> u64 {
        self.source.free(&self.kind)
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

    #[inline(always)]
    fn take_blocks(&mut self, blocks: u32) -> Option<Span> {
        let (slot, start) = self.chunks.allocate(blocks)?;
        Some(self.occupy(slot, u64::from(start) * BLOCK, u64::from(blocks) * BLOCK))
    }

    #[inline(always)]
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
    fn vacate(&mut self, &Span { region, slot: index, .. }: &Span, last_use: u64) {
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
        let deferred: u64 = self.deferred.iter().map(|(_, span)| span.region.size).sum();
        Totals {
            in_use: self.in_use - deferred,
            pooled: self.reserved - self.in_use,
            retiring: deferred + self.retiring.iter().map(|(_, slab)| slab.region.size).sum::<u64>(),
            slabs: self.slots.iter().flatten().count() + self.retiring.len(),
        }
    }
}
