//! A point in time on all of a device's queues.

#![forbid(unsafe_code)]

/// The most streams on a device. Every buffer has two counters for each.
pub const MAX_STREAMS: usize = 4;

/// A frame for each queue. Frames are numbered from 1, so 0 has always ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock(pub [u64; MAX_STREAMS]);

impl Clock {
    #[inline]
    pub fn at(queue: usize, frame: u64) -> Self {
        Self(std::array::from_fn(|index| if index == queue { frame } else { 0 }))
    }

    /// Whether it is no later than `other` on any queue.
    #[inline]
    pub fn is_within(self, other: Self) -> bool {
        self.0.iter().zip(other.0).all(|(&ours, theirs)| ours <= theirs)
    }

    /// The later frame of the two on each queue.
    #[inline]
    pub fn join(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].max(other.0[index])))
    }

    /// Each queue with its frame, less those at 0.
    pub fn frames(self) -> impl Iterator<Item = (usize, u64)> {
        self.0.into_iter().enumerate().filter(|&(_, frame)| frame > 0)
    }
}
