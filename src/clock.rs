//! A vector clock over a device's queues.

#![forbid(unsafe_code)]

/// The most streams that a device can have. Every buffer holds two frame counters for each of them.
pub const MAX_STREAMS: usize = 4;

/// One frame number for each queue. Frames are numbered from 1, so frame 0 always counts as completed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock(pub [u64; MAX_STREAMS]);

impl Clock {
    #[inline]
    pub fn at(queue: usize, frame: u64) -> Self {
        Self(std::array::from_fn(|index| if index == queue { frame } else { 0 }))
    }

    /// Whether this clock is at or before `other` on every queue.
    #[inline]
    pub fn is_within(self, other: Self) -> bool {
        self.0.iter().zip(other.0).all(|(&ours, theirs)| ours <= theirs)
    }

    /// The element-wise maximum of the two clocks.
    #[inline]
    pub fn join(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].max(other.0[index])))
    }

    /// The pairs of queue and frame, omitting queues whose frame is 0.
    pub fn frames(self) -> impl Iterator<Item = (usize, u64)> {
        self.0.into_iter().enumerate().filter(|&(_, frame)| frame > 0)
    }
}
