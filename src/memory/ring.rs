//! The arithmetic of a staging ring.
//!
//! The host holds a segment from its reservation until its release. After that, the GPU uses the segment until a given
//! frame completes. The ring skips over held segments, so a long-lived read guard blocks no other transfer.

#![forbid(unsafe_code)]

use std::collections::VecDeque;

/// Bounds the searches in `reserve` and `release`, and the bookkeeping's memory.
const MAX_SEGMENTS: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub enum Reservation<Place> {
    /// A segment was reserved at this place, and is now held.
    At(Place),
    /// Try again when this frame has completed.
    After(u64),
    /// No wait would help: held segments leave no gap that is long enough.
    Full,
}

struct Segment {
    start: u64,
    end: u64,
    /// The last frame that uses it, once released.
    last_use: Option<u64>,
}

pub struct Ring {
    size: u64,
    /// Where the next segment goes.
    head: u64,
    /// In the order in which the head will reach them.
    segments: VecDeque<Segment>,
}

impl Ring {
    pub fn new(size: u64) -> Self {
        Self { size, head: 0, segments: VecDeque::with_capacity(MAX_SEGMENTS) }
    }

    /// Reserves `len` bytes, which must not be zero. The frames up to `completed` have completed.
    pub fn reserve(&mut self, len: u64, completed: u64) -> Reservation<u64> {
        // Two laps at most: the first may start in the middle of the only gap that is long enough.
        let mut laps = 0;
        while len <= self.size && laps <= 2 {
            while self.segments.front().is_some_and(|next| next.last_use.is_some_and(|frame| frame <= completed)) {
                self.segments.pop_front();
            }
            if self.segments.is_empty() {
                // Light traffic then reuses the same few pages, which stay in the caches.
                self.head = 0;
            }
            let crowded = self.segments.len() == MAX_SEGMENTS;
            let ahead = self.segments.front().filter(|next| next.start >= self.head);
            if !crowded && ahead.map_or(self.size, |next| next.start) - self.head >= len {
                let start = self.head;
                self.head += len;
                self.segments.push_back(Segment { start, end: self.head, last_use: None });
                return Reservation::At(start);
            }
            match ahead {
                None => (self.head, laps) = (0, laps + 1),
                Some(&Segment { last_use: Some(frame), .. }) => return Reservation::After(frame),
                Some(&Segment { end, .. }) => {
                    self.head = end;
                    self.segments.rotate_left(1);
                }
            }
        }
        Reservation::Full
    }

    /// Releases the segment at `start`, which becomes free once the frame `last_use` has completed.
    pub fn release(&mut self, start: u64, last_use: u64) {
        let segment = self.segments.iter_mut().rev().find(|segment| segment.start == start);
        segment.expect("a held segment stays in the ring").last_use = Some(last_use);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELD: u64 = u64::MAX;

    #[test]
    fn no_byte_is_given_out_while_in_use_and_full_means_that_no_gap_fits() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = random.usize(1..200);
            // The model: for each byte, the frame after which it is free.
            let (mut ring, mut free_after) = (Ring::new(size as u64), vec![0; size]);
            let (mut held, mut completed) = (Vec::new(), 0);
            for _ in 0..500 {
                if !held.is_empty() && random.u32(..100) < 45 {
                    let (start, len): (usize, usize) = held.swap_remove(random.usize(..held.len()));
                    let last_use = completed + random.u64(..4);
                    ring.release(start as u64, last_use);
                    free_after[start..start + len].fill(last_use);
                    continue;
                }
                let len = random.usize(1..=size / [1, 3, 20][seed as usize % 3] + 1);
                loop {
                    match ring.reserve(len as u64, completed) {
                        Reservation::At(start) => {
                            let bytes = &mut free_after[start as usize..][..len];
                            assert!(bytes.iter().all(|&frame| frame <= completed), "seed {seed}");
                            bytes.fill(HELD);
                            break held.push((start as usize, len));
                        }
                        Reservation::After(frame) => {
                            assert!(frame > completed && free_after.contains(&frame), "seed {seed}");
                            completed = frame;
                        }
                        Reservation::Full => {
                            break assert!(free_after.split(|&frame| frame == HELD).all(|gap| gap.len() < len));
                        }
                    }
                }
            }
        }
    }

    #[test]
    fn a_full_ring_waits_for_the_oldest_copy() {
        let mut ring = Ring::new(30);
        for frame in 1..=3 {
            assert_eq!(ring.reserve(10, 0), Reservation::At(10 * (frame - 1)));
            ring.release(10 * (frame - 1), frame);
        }
        assert_eq!(ring.reserve(10, 0), Reservation::After(1));
        assert_eq!(ring.reserve(10, 1), Reservation::At(0));
    }

    #[test]
    fn the_count_of_segments_is_bounded() {
        let mut ring = Ring::new(1 << 20);
        (0..MAX_SEGMENTS as u64).for_each(|i| assert_eq!(ring.reserve(1, 0), Reservation::At(i)));
        assert_eq!(ring.reserve(1, 0), Reservation::Full);
        ring.release(7, 5);
        assert_eq!(ring.reserve(1, 0), Reservation::After(5));
        assert_eq!(ring.reserve(1, 5), Reservation::At(7));
    }
}
