//! A staging ring on mapped host memory.

#![forbid(unsafe_code)]

use super::ring::{Reservation, Ring};
use super::{BLOCK, Pool, Span};
use crate::sync::lock;
use std::sync::Mutex;

/// The number of pieces into which a long transfer divides the ring. It is enough for each copying thread to have
/// several in flight.
const PIECES: u64 = 32;
/// The size of the ring until it first fills up. Pinning 64 MiB takes over 10 ms, which a program with few transfers
/// should not have to wait for.
const STARTER: u64 = 256 << 10;

pub struct Staging {
    size: u64,
    /// The small initial ring, the full-size ring, or both in that order. Only the last one hands out segments, and
    /// both live as long as the pool. Locked before the pool.
    rings: Mutex<Vec<(Span, Ring)>>,
}

impl Staging {
    pub fn new(size: u64) -> Self {
        Self { size: size / BLOCK * BLOCK, rings: Mutex::default() }
    }

    /// The bytes that a long transfer moves at a time.
    pub fn piece(&self) -> usize {
        ((self.size / PIECES).min(1 << 30).next_multiple_of(BLOCK)) as usize
    }

    /// Reserves a segment. `size` is a nonzero multiple of [`BLOCK`]. A ring that cannot be allocated counts as full.
    pub fn reserve(&self, pool: &Pool, size: u64, completed: u64) -> Reservation<Span> {
        let rings = &mut *lock(&self.rings);
        loop {
            let outcome =
                rings.last_mut().map_or(Reservation::Full, |(span, ring)| match ring.reserve(size, completed) {
                    Reservation::At(offset) => Reservation::At(span.part(offset, size)),
                    Reservation::After(frame) => Reservation::After(frame),
                    Reservation::Full => Reservation::Full,
                });
            let is_grown = rings.last().is_some_and(|(span, _)| span.region.size >= self.size);
            if is_grown || size > self.size || matches!(outcome, Reservation::At(_)) {
                return outcome;
            }
            let next = if rings.is_empty() && size <= STARTER { STARTER.min(self.size) } else { self.size };
            let Ok(span) = pool.allocate_whole(next) else { return outcome };
            rings.push((span, Ring::new(next)));
        }
    }

    /// Takes back a segment, to be reused once the frame `last_use` has ended.
    pub fn release(&self, segment: &Span, last_use: u64) {
        if let Some((span, ring)) = lock(&self.rings).iter_mut().find(|(span, _)| span.region.overlaps(segment.region))
        {
            ring.release(segment.region.offset - span.region.offset, last_use);
        }
    }
}
