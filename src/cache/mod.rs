//! A device's on-disk cache of pipelines, tuning results and measured throughput.
//!
//! Each *record* is a small file, named by a hash of the device, the driver and the record's subject. So opening a
//! device reads nothing, a lookup's cost does not depend on the folder's size, and processes that store different
//! records never write the same file. No failure here reaches the caller.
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

/// The most records that may wait for a slow disk. Any further ones are discarded.
const MAX_BACKLOG: usize = 1024;

/// A hash that is the same in every process.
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
    /// The records that are not yet written. It is `Some` while a writer thread runs.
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

    /// Stores a record on a background thread. The thread starts immediately, because the device may never be dropped,
    /// and exits when it has nothing left to write.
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

    /// Waits until the records passed to [`Self::store_soon`] are written.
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
