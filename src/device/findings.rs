//! The tuning results and the throughput that a device has measured, and how the cache stores them. The module `tune`
//! measures them.

use crate::cache::Lru;
use std::sync::Mutex;
use std::time::Duration;

/// The most tuning winners that a device keeps in memory, at about 32 bytes each. Older ones are reread from the disk.
const MAX_WINNERS: u64 = 1 << 14;

/// What an open device has measured or read from the cache.
pub struct Findings {
    pub budget: Duration,
    /// Keyed by a hash of the kernel, the shape class and the candidates.
    pub winners: Lru<u64, Winner>,
    /// Locked during a measurement, because two measurements at once would slow each other.
    pub throughput: Mutex<Option<Throughput>>,
}

impl Findings {
    pub fn new(budget: Duration) -> Self {
        Self { budget, winners: Lru::new(MAX_WINNERS), throughput: Mutex::default() }
    }
}

/// The winning candidate of a search, which a device uses for as long as it is open.
#[derive(Clone, Copy)]
pub struct Winner {
    pub index: u32,
    pub is_final: bool,
}

/// How far a search has come. It holds no timings, because the next run may use another shape of the same class.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The candidates before this index have been tried.
    pub tried: u32,
    pub leader: u32,
    /// The candidates that failed for a temporary reason, such as lack of memory, in the order in which to retry them.
    pub postponed: Vec<u32>,
}

impl Progress {
    /// The number of candidates that need no further trial.
    pub fn settled(&self) -> u32 {
        self.tried - self.postponed.len() as u32
    }

    /// The winner so far among `count` candidates.
    pub fn winner(&self, count: u32) -> Winner {
        Winner { index: self.leader, is_final: self.settled() == count }
    }

    /// Little-endian words: `tried`, `leader`, and then each postponed candidate.
    pub fn encode(&self) -> Vec<u8> {
        [self.tried, self.leader].iter().chain(&self.postponed).flat_map(|word| word.to_le_bytes()).collect()
    }

    /// Returns `None` unless the bytes are valid for a list of `count` candidates.
    pub fn decode(bytes: &[u8], count: u32) -> Option<Self> {
        let (words, []) = bytes.as_chunks() else { return None };
        let mut words = words.iter().copied().map(u32::from_le_bytes);
        let progress = Self { tried: words.next()?, leader: words.next()?, postponed: words.collect() };
        let Self { tried, leader, ref postponed } = progress;
        let were_tried = postponed.iter().chain([&leader]).all(|&index| index < tried);
        (were_tried && postponed.len() < tried as usize && tried <= count).then_some(progress)
    }
}

/// A device's measured speed, for a scheduler that divides work. Returned by
/// [`Device::throughput`](crate::Device::throughput).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Throughput {
    /// `f32` operations per second, with a multiply-add counted as two. Cooperative matrices can be much faster.
    pub flops_per_second: f64,
    /// The bytes per second that a kernel reads from device memory.
    pub bytes_per_second: f64,
}

impl Throughput {
    pub(crate) fn encode(self) -> Vec<u8> {
        [self.flops_per_second, self.bytes_per_second].map(f64::to_le_bytes).concat()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[flops, bandwidth], []) = bytes.as_chunks() else { return None };
        Some(Self { flops_per_second: f64::from_le_bytes(flops), bytes_per_second: f64::from_le_bytes(bandwidth) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_progress_that_does_not_fit_the_list_is_refused() {
        let progress = Progress { tried: 3, leader: 2, postponed: Vec::new() };
        assert_eq!(Progress::decode(&[3, 0, 0, 0, 2, 0, 0, 0], 3).as_ref(), Some(&progress));
        assert_eq!(Progress::decode(&progress.encode(), 2), None);
        assert_eq!(Progress::decode(&progress.encode()[..7], 3), None);
        assert_eq!(Progress::decode(&Progress { leader: 3, ..progress.clone() }.encode(), 9), None);
        for (postponed, fits) in [(vec![1, 0], true), (vec![3], false), (vec![0, 0, 0], false)] {
            let progress = Progress { postponed, ..progress.clone() };
            assert_eq!(Progress::decode(&progress.encode(), 9), fits.then_some(progress));
        }
    }
}
