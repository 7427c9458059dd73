//! What a device remembers of its measurements, and their form in the cache. `tune` makes them.

use std::collections::BTreeMap;
use std::sync::{Mutex, RwLock};
use std::time::Duration;

/// What an open device has measured or read from the cache.
pub struct Findings {
    pub budget: Duration,
    /// Keyed by a hash of the kernel, the shape class and the candidates. Never held during a search.
    pub searches: RwLock<BTreeMap<u64, Progress>>,
    /// Held while it is measured, since two measurements at once would slow each other.
    pub throughput: Mutex<Option<Throughput>>,
}

impl Findings {
    pub fn new(budget: Duration) -> Self {
        Self { budget, searches: RwLock::default(), throughput: Mutex::default() }
    }
}

/// How far a search has come. It holds no times: the next run may have another shape of the same class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The candidates before this index have been tried.
    pub tried: u32,
    pub leader: u32,
}

impl Progress {
    pub fn encode(self) -> [u8; 8] {
        bytemuck::cast([self.tried, self.leader].map(u32::to_le))
    }

    /// `None` unless it fits a list of `count` candidates.
    pub fn decode(bytes: &[u8], count: u32) -> Option<Self> {
        let [tried, leader] = bytemuck::try_pod_read_unaligned::<[u32; 2]>(bytes).ok()?.map(u32::from_le);
        (leader < tried && tried <= count).then_some(Self { tried, leader })
    }
}

/// How fast a device is, for a scheduler that divides work. From [`Device::throughput`](crate::Device::throughput).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Throughput {
    /// `f32` operations a second, with a multiply-add counted as two. Cooperative matrices can be much faster.
    pub flops_per_second: f64,
    /// The bytes a second that a kernel reads from device memory.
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
        let progress = Progress { tried: 3, leader: 2 };
        assert_eq!(Progress::decode(&[3, 0, 0, 0, 2, 0, 0, 0], 3), Some(progress));
        assert_eq!(Progress::decode(&progress.encode(), 2), None);
        assert_eq!(Progress::decode(&progress.encode()[..7], 3), None);
        assert_eq!(Progress::decode(&Progress { leader: 3, ..progress }.encode(), 9), None);
    }
}
