//! What a device keeps on disk between runs: pipelines, tuning results and its measured speed.
//!
//! Each is a small file of its own, named by a hash of the device, the driver and what it is about.
//! So opening a device reads nothing, a lookup costs the same however full the folder is, and processes
//! that learn different things never write the same file. No failure here reaches the caller.
//!
//! [`Lru`] bounds the caches that are kept in memory.

#![forbid(unsafe_code)]

mod folder;
mod lru;
mod record;

pub use folder::Folder;
pub use lru::{LastUse, Lru};
pub use record::{Key, Kind};

use crate::sync::{lock, unpoisoned};
use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex};
use twox_hash::XxHash64;

/// The records that may wait for a slow disk. Further ones are not stored.
const MAX_BACKLOG: usize = 1024;

/// A hash that is the same in every run.
pub fn stable_hash(value: impl Hash) -> u64 {
    let mut hasher = XxHash64::with_seed(0);
    value.hash(&mut hasher);
    hasher.finish()
}

pub struct Cache {
    /// A hash of the device and its driver.
    identity: u64,
    shared: Arc<Shared>,
}

struct Shared {
    folder: Folder,
    /// What is yet to be written. It is `Some` while a writer thread runs.
    backlog: Mutex<Option<Backlog>>,
    idle: Condvar,
}

type Backlog = Vec<(Key, Vec<u8>)>;

impl Cache {
    pub fn new(folder: Folder, identity: u64) -> Self {
        Self { identity, shared: Arc::new(Shared { folder, backlog: Mutex::new(None), idle: Condvar::new() }) }
    }

    pub fn key(&self, kind: Kind, subject: impl Hash) -> Key {
        Key { kind, hash: stable_hash((self.identity, subject)) }
    }

    pub fn folder(&self) -> &Folder {
        &self.shared.folder
    }

    /// Stores a record on another thread. That starts at once, as the device may never be dropped, and
    /// ends when it has nothing to write.
    pub fn store_soon(&self, key: Key, payload: Vec<u8>) {
        let mut backlog = lock(&self.shared.backlog);
        if let Some(backlog) = &mut *backlog {
            return backlog.extend((backlog.len() < MAX_BACKLOG).then_some((key, payload)));
        }
        let shared = self.shared.clone();
        if std::thread::Builder::new().name("lapilli-cache".to_owned()).spawn(move || shared.write_backlog()).is_ok() {
            *backlog = Some(vec![(key, payload)]);
        }
    }

    /// Waits for the records that were to be stored soon.
    pub fn flush(&self) {
        drop(unpoisoned(self.shared.idle.wait_while(lock(&self.shared.backlog), |backlog| backlog.is_some())));
    }
}

impl Shared {
    fn write_backlog(&self) {
        loop {
            let mut backlog = lock(&self.backlog);
            let Some((key, payload)) = backlog.as_mut().and_then(Vec::pop) else {
                *backlog = None;
                return self.idle.notify_all();
            };
            drop(backlog);
            // A failure is logged, which runs the application's subscriber. If that panics, `flush` must still return.
            _ = catch_unwind(AssertUnwindSafe(|| self.folder.store(key, &payload)));
        }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.flush();
    }
}
