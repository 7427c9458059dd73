//! Choices that rest on measurement: the fastest of a kernel's variants, and the speed of the device.

mod search;
mod throughput;
mod tuner;

pub use throughput::Throughput;
pub use tuner::{Choice, Tuner};

use search::Progress;
use std::collections::BTreeMap;
use std::sync::{Mutex, RwLock};
use std::time::Duration;

/// What an open device has measured or read from the cache.
pub struct Findings {
    budget: Duration,
    /// Keyed by a hash of the kernel, the shape class and the candidates. Never held during a search.
    searches: RwLock<BTreeMap<u64, Progress>>,
    /// Held while it is measured, since two measurements at once would slow each other.
    throughput: Mutex<Option<Throughput>>,
}

impl Findings {
    pub fn new(budget: Duration) -> Self {
        Self { budget, searches: RwLock::default(), throughput: Mutex::default() }
    }
}
