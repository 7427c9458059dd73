//! The cache's folder: atomic writes, a lock for read-modify-write updates, and a bound on the total size.

use super::record::{self, Key};
use crate::files;
use crate::log::Log;
use crate::sync::lock;
use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

/// A file's size is rounded up to a multiple of this, as on most disks. That also bounds the number of files.
const DISK_BLOCK: u64 = 4 << 10;
/// The most bytes of a record that are read or written. No driver's pipeline comes close.
const MAX_RECORD_SIZE: u64 = 64 << 20;
/// A record's modification time serves as its time of last use. A read refreshes it only if it is older than this.
const USE_RESOLUTION: Duration = Duration::from_secs(3600);
/// How long to wait for the folder's lock. An update takes under a millisecond, so a process that holds the lock this
/// long has been suspended.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Folder {
    path: PathBuf,
    limit: u64,
    log: Log,
    /// The bytes that may be written before the folder is measured again.
    allowance: Mutex<u64>,
    has_warned: AtomicBool,
}

impl Folder {
    pub fn new(path: PathBuf, limit: u64, log: Log) -> Self {
        Self { path, limit, log, allowance: Mutex::new(0), has_warned: AtomicBool::new(false) }
    }

    /// Returns a record's payload. A damaged record counts as missing.
    pub fn load(&self, key: Key) -> Option<Vec<u8>> {
        let path = self.path.join(key.file_name());
        // Errors are ignored here. A miss leads to a write, which reports any problem with the folder.
        let metadata = path.metadata().ok().filter(fs::Metadata::is_file)?;
        let mut record = Vec::new();
        File::open(&path).ok()?.take(MAX_RECORD_SIZE).read_to_end(&mut record).ok()?;
        let payload = key.open(&record);
        let payload = payload.inspect_err(|reason| self.log.warn(format_args!("ignored {}: {reason}", path.display())));
        if metadata.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > USE_RESOLUTION)) {
            _ = File::options().write(true).open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        }
        payload.ok().map(<[u8]>::to_vec)
    }

    /// Writes a record. The first failure logs a warning, and later failures are silent.
    pub fn store(&self, key: Key, payload: &[u8]) {
        if let Err(error) = self.write(key, &key.seal(payload))
            && !self.has_warned.swap(true, Ordering::Relaxed)
        {
            self.log.warn(format_args!(
                "cannot write to the cache folder {}: {error}; set LAPILLI_CACHE_DIR to another, or LAPILLI_CACHE to 0",
                self.path.display()
            ));
        }
    }

    /// Stores a payload, unless `keeps` returns true for the stored one. No other such update can come between the read
    /// and the write.
    pub fn store_unless(&self, key: Key, payload: &[u8], keeps: impl FnOnce(&[u8]) -> bool) {
        // If the lock cannot be taken, as on a file system without locks, the write is still atomic.
        let _lock = self.lock();
        if !self.load(key).is_some_and(|stored| keeps(&stored)) {
            self.store(key, payload);
        }
    }

    fn lock(&self) -> io::Result<File> {
        create_private(&self.path)?;
        let file = File::options().create(true).write(true).truncate(false).open(self.path.join("lapilli.lock"))?;
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_TIMEOUT => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                result => return result.map(|()| file).map_err(io::Error::from),
            }
        }
    }

    /// The file is not synced to disk. After a power failure, the checksum detects a partial record.
    fn write(&self, key: Key, record: &[u8]) -> io::Result<()> {
        let size = size_on_disk(record.len() as u64);
        if size > self.limit.min(MAX_RECORD_SIZE) {
            return Ok(());
        }
        create_private(&self.path)?;
        let mut allowance = lock(&self.allowance);
        if size > *allowance {
            *allowance = self.make_room(size)?;
        }
        *allowance -= size;

        // Process ids repeat across containers that share a folder, so the name is random.
        let temporary = self.path.join(format!("{}.{:x}.tmp", key.file_name(), RandomState::new().hash_one(())));
        let mut is_written = false;
        let write = |mut file: File| file.write_all(record).map(|()| is_written = true);
        match files::replace(&self.path.join(key.file_name()), &temporary, write) {
            // Windows can refuse to replace a record that another process has open. That record then stays.
            Err(error) if cfg!(windows) && is_written && error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            result => result,
        }
    }

    /// Removes the least recently used records to make room, and returns the bytes that may now be written, at least
    /// `size`. That allowance is a small part of the limit, because other processes write to the folder too.
    fn make_room(&self, size: u64) -> io::Result<u64> {
        let room = size.max(self.limit / 16);
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            let ours = record::is_ours(entry.file_name().to_str()?);
            ours.then_some((metadata.modified().ok()?, size_on_disk(metadata.len()), entry.path()))
        };
        let mut files: Vec<_> = fs::read_dir(&self.path)?.flatten().filter_map(describe).collect();
        files.sort_unstable();
        let mut used: u64 = files.iter().map(|(_, size, _)| size).sum();
        for (_, size, path) in files {
            if used <= self.limit - room {
                break;
            }
            // Another process may have removed it already.
            _ = fs::remove_file(path);
            used -= size;
        }
        Ok(room)
    }
}

fn size_on_disk(len: u64) -> u64 {
    len.max(1).next_multiple_of(DISK_BLOCK)
}

/// Creates the folder with no access for other users, because a cached pipeline is code that the GPU will run.
fn create_private(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::Kind;

    fn key(hash: u64) -> Key {
        Key { kind: Kind::Tuning, hash }
    }

    fn open(path: &Path, blocks: u64) -> Folder {
        Folder::new(path.to_owned(), blocks * DISK_BLOCK, Log::default())
    }

    fn age(path: &Path, hours: u64) {
        let file = File::options().write(true).open(path).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(3600 * hours)).unwrap();
    }

    #[test]
    fn a_full_folder_drops_what_was_used_longest_ago_and_nothing_foreign() {
        let root = tempfile::tempdir().unwrap();
        let folder = open(root.path(), 4);
        let (foreign, leftover) = (root.path().join("notes.tuning"), root.path().join(key(9).file_name() + ".1f.tmp"));
        for path in [&foreign, &leftover] {
            fs::write(path, [0; 100]).unwrap();
            age(path, 99);
        }
        for hash in 0..4 {
            folder.store(key(hash), &[hash as u8]);
            age(&root.path().join(key(hash).file_name()), 50 - hash);
        }
        assert_eq!(folder.load(key(0)), Some(vec![0]));
        folder.store(key(4), &[4; 5000]);
        folder.store(key(5), &[5; 20_000]);
        let kept: Vec<_> = (0..6).filter(|&hash| folder.load(key(hash)).is_some()).collect();
        assert_eq!((kept, foreign.exists(), leftover.exists()), (vec![0, 3, 4], true, false));
    }

    #[test]
    fn a_reader_among_writers_always_gets_one_whole_record() {
        let root = tempfile::tempdir().unwrap();
        open(root.path(), 1000).store(key(0), &[0; 50_000]);
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let folder = open(root.path(), 1000);
                scope.spawn(move || {
                    for _ in 0..50 {
                        folder.store(key(0), &[writer; 50_000]);
                        let payload = folder.load(key(0)).unwrap();
                        assert_eq!(payload, [payload[0]; 50_000]);
                    }
                });
            }
        });
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }

    #[test]
    fn of_rival_updates_the_best_stays() {
        let root = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let folder = open(root.path(), 1000);
                scope.spawn(move || {
                    for hash in 0..50 {
                        folder.store_unless(key(hash), &[writer], |stored| stored[0] > writer);
                    }
                });
            }
        });
        assert!((0..50).all(|hash| open(root.path(), 1000).load(key(hash)) == Some(vec![3])));
    }
}
