//! The slabs that a pool holds, and which of their bytes are in use.

#![forbid(unsafe_code)]

use super::chunks::Chunks;
use super::recent::RecentFirst;
use super::slab::Slab;
use super::{BLOCK, HostPointer, Region};
use crate::clock::Clock;
use std::collections::VecDeque;
use std::ops::RangeInclusive;

/// Memory that was allocated from a pool.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    /// At least as large as the request, and made of whole blocks.
    pub region: Region,
    pub host: Option<HostPointer>,
    /// The last frame of the pool's queue that used this memory under an earlier owner. No other queue still uses it.
    pub last_use: u64,
    slot: usize,
}

impl Span {
    /// A range of placeholder addresses with no memory behind it yet. Its null buffer identifies it as such.
    pub fn unplaced(offset: u64, size: u64) -> Self {
        Self { region: Region { offset, size, ..Region::default() }, ..Self::default() }
    }

    /// A part of this span. It must not be returned to the pool.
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

/// Which buffers a chunk holds. Small buffers are numerous and often long-lived. If they shared chunks with larger
/// ones, a few of them would keep every chunk from being freed, and would fragment the free space.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    Small,
    Medium,
}

impl Tier {
    pub const ALL: [Self; 2] = [Self::Small, Self::Medium];
    /// The blocks of the smallest medium buffer, 1 MiB.
    const MEDIUM_BLOCKS: u32 = ((1 << 20) / BLOCK) as u32;

    #[inline]
    pub fn of(blocks: u32) -> Self {
        if blocks < Self::MEDIUM_BLOCKS { Self::Small } else { Self::Medium }
    }
}

/// The largest slab that wastes little on a buffer of this size.
pub fn close_fit(size: u64) -> u64 {
    size + size / 16
}

pub struct Inventory {
    /// Chunk `n` is in slot `2n`. Dedicated slabs take the odd slots, so that they never use up the limited chunk
    /// numbers.
    slots: Vec<Option<Slot>>,
    /// The free blocks of each tier's chunks.
    tiers: [RecentFirst; 2],
    /// The slots with nothing in use, the longest idle first.
    idle: VecDeque<usize>,
    /// Freed spans that are not yet reusable, each with its last use.
    pub deferred: Vec<(Clock, Span)>,
    /// Slabs to drop, each after its last frame.
    pub retiring: Vec<(u64, Slab)>,
    /// The bytes in `slots`.
    reserved: u64,
    in_use: u64,
    /// The bytes in the idle slots.
    idle_bytes: u64,
    /// The bytes that buffers leave unused in dedicated slabs that are far too large for them.
    slack: u64,
    /// Idle slabs go back to the driver while they hold more bytes than this.
    pub limit: u64,
}

struct Slot {
    slab: Slab,
    /// `None` for a slab that is dedicated to one buffer.
    tier: Option<Tier>,
    spans: usize,
    /// The last frame that used any span freed here.
    last_use: u64,
}

impl Inventory {
    pub fn new() -> Self {
        Self {
            slots: Vec::new(),
            tiers: Tier::ALL.map(|_| RecentFirst::new()),
            idle: VecDeque::new(),
            deferred: Vec::new(),
            retiring: Vec::new(),
            reserved: 0,
            in_use: 0,
            idle_bytes: 0,
            slack: 0,
            limit: 0,
        }
    }

    #[inline]
    pub fn idle_bytes(&self) -> u64 {
        self.idle_bytes
    }

    pub fn slack(&self) -> u64 {
        self.slack
    }

    /// The bytes in all the chunks of a tier.
    pub fn chunk_bytes(&self, tier: Tier) -> u64 {
        self.slots.iter().flatten().filter(|slot| slot.tier == Some(tier)).map(|slot| slot.slab.region.size).sum()
    }

    pub fn can_add_chunk(&self) -> bool {
        Chunks::can_hold(self.vacant_slot(true) / 2)
    }

    pub fn add_chunk(&mut self, slab: Slab, tier: Tier) {
        let blocks = (slab.region.size / BLOCK) as u32;
        let index = self.insert(slab, Some(tier));
        self.tiers[tier as usize].add(index / 2, blocks);
    }

    /// Adds a slab, and allocates all of it as one span.
    pub fn add_dedicated(&mut self, slab: Slab) -> Span {
        let size = slab.region.size;
        let index = self.insert(slab, None);
        self.occupy(index, 0, size)
    }

    /// Allocates from the tier's chunks. `blocks` must already be rounded to a size class.
    #[inline(always)]
    pub fn take_blocks(&mut self, tier: Tier, blocks: u32) -> Option<Span> {
        let (chunk, start) = self.tiers[tier as usize].allocate(blocks)?;
        Some(self.occupy(2 * chunk, u64::from(start) * BLOCK, u64::from(blocks) * BLOCK))
    }

    /// Allocates `sizes.start()` bytes from the smallest idle dedicated slab whose size is within `sizes`.
    pub fn take_idle(&mut self, sizes: RangeInclusive<u64>) -> Option<Span> {
        let fit = |&index: &usize| {
            let slot = self.slots[index].as_ref().filter(|slot| slot.tier.is_none())?;
            sizes.contains(&slot.slab.region.size).then_some((slot.slab.region.size, index))
        };
        let (size, index) = self.idle.iter().filter_map(fit).min()?;
        self.slack += size.saturating_sub(close_fit(*sizes.start()));
        Some(self.occupy(index, 0, *sizes.start()))
    }

    #[inline]
    pub fn vacate(&mut self, &Span { region, slot: index, .. }: &Span, last_use: u64) {
        self.in_use -= region.size;
        let slot = self.slots[index].as_mut().expect("a slot outlives its spans");
        slot.spans -= 1;
        slot.last_use = slot.last_use.max(last_use);
        if let Some(tier) = slot.tier {
            self.tiers[tier as usize].free(index / 2, (region.offset / BLOCK) as u32..(region.end() / BLOCK) as u32);
        } else {
            self.slack -= slot.slab.region.size.saturating_sub(close_fit(region.size));
        }
        if slot.spans == 0 {
            self.idle_bytes += slot.slab.region.size;
            self.idle.push_back(index);
        }
    }

    /// Releases idle slabs until they hold at most `limit` bytes, and returns the last frame that one of them must wait
    /// for.
    pub fn shrink_to(&mut self, limit: u64, completed: u64) -> Option<u64> {
        let mut last = None;
        while self.idle_bytes > limit
            && let Some(index) = self.idle.pop_front()
        {
            last = last.max(self.release(index, completed));
        }
        last
    }

    pub fn totals(&self) -> Totals {
        let deferred: u64 = self.deferred.iter().map(|(_, span)| span.region.size).sum();
        Totals {
            in_use: self.in_use - deferred,
            pooled: self.reserved - self.in_use,
            retiring: deferred + self.retiring.iter().map(|(_, slab)| slab.region.size).sum::<u64>(),
            slabs: self.slots.iter().flatten().count() + self.retiring.len(),
        }
    }

    fn vacant_slot(&self, is_chunk: bool) -> usize {
        let mut index = usize::from(!is_chunk);
        while self.slots.get(index).is_some_and(Option::is_some) {
            index += 2;
        }
        index
    }

    fn insert(&mut self, slab: Slab, tier: Option<Tier>) -> usize {
        let index = self.vacant_slot(tier.is_some());
        self.slots.resize_with(self.slots.len().max(index + 1), || None);
        self.reserved += slab.region.size;
        self.idle_bytes += slab.region.size;
        self.slots[index] = Some(Slot { slab, tier, spans: 0, last_use: 0 });
        self.idle.push_back(index);
        index
    }

    #[inline(always)]
    fn occupy(&mut self, index: usize, offset: u64, size: u64) -> Span {
        let slot = self.slots[index].as_mut().expect("only a slot with a slab has free bytes");
        if slot.spans == 0 {
            self.idle_bytes -= slot.slab.region.size;
            self.idle.retain(|&idle| idle != index);
        }
        self.in_use += size;
        slot.spans += 1;
        Span { region: slot.slab.region.part(offset, size), host: slot.slab.host, last_use: slot.last_use, slot: index }
    }

    fn release(&mut self, index: usize, completed: u64) -> Option<u64> {
        let Slot { slab, tier, last_use, .. } = self.slots[index].take()?;
        if let Some(tier) = tier {
            self.tiers[tier as usize].remove(index / 2);
        }
        self.reserved -= slab.region.size;
        self.idle_bytes -= slab.region.size;
        (last_use > completed).then(|| {
            self.retiring.push((last_use, slab));
            last_use
        })
    }
}
