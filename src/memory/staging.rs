//! A staging ring on mapped host memory.

#![forbid(unsafe_code)]

use super::ring::{Reservation, Ring};
use super::{BLOCK, Pool, Span};
use crate::sync::lock;
use std::sync::Mutex;

/// The pieces into which a long transfer cuts the ring: enough for each copying thread to have
/// several under way.
const PIECES: u64 = 32;

pub struct Staging {
    size: u64,
    /// Allocated at first use, and kept until the pool goes. Taken before the pool's lock.
    ring: Mutex<Option<(Span, Ring)>>,
}

impl Staging {
    pub fn new(size: u64) -> Self {
        Self { size: size / BLOCK * BLOCK, ring: Mutex::new(None) }
    }

    /// The bytes that a long transfer moves at a time.
    pub fn piece(&self) -> usize {
        ((self.size / PIECES).min(1 << 30).next_multiple_of(BLOCK)) as usize
    }

    /// `size` is a multiple of [`BLOCK`] and above zero. A ring that cannot be allocated counts as full.
    pub fn reserve(&self, pool: &Pool, size: u64, completed: u64) -> Reservation<Span> {
        let mut ring = lock(&self.ring);
        if ring.is_none() && size <= self.size {
            *ring = pool.allocate(self.size).ok().map(|span| (span, Ring::new(self.size)));
        }
        let Some((span, ring)) = &mut *ring else { return Reservation::Full };
        match ring.reserve(size, completed) {
            Reservation::At(offset) => Reservation::At(span.part(offset, size)),
            Reservation::After(frame) => Reservation::After(frame),
            Reservation::Full => Reservation::Full,
        }
    }

    /// Takes back a segment, to be reused once the frame `last_use` has ended.
    pub fn release(&self, segment: &Span, last_use: u64) {
        if let Some((span, ring)) = &mut *lock(&self.ring) {
            ring.release(segment.region.offset - span.region.offset, last_use);
        }
    }
}
