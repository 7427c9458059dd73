//! A least-recently-used cache of programs.

#![forbid(unsafe_code)]

use super::Program;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, hash::Hash};

/// The bound on the host's memory, at about a kilobyte for a step. Each program also counts as a few steps.
const MAX_STEPS: usize = 1 << 15;
const STEPS_OF_AN_ENTRY: usize = 8;

/// The device memory that the programs before the latest two may hold in temporaries and folded constants.
const MAX_IDLE_BYTES: u64 = 64 << 20;
const EXEMPT_PROGRAMS: usize = 2;

/// Programs by a key of the caller's, such as the shapes of a model's inputs. It may be shared between threads.
///
/// It is bounded. The least recently used ones go until the rest have 32,768 steps together. The programs
/// before the latest two may hold 64 MiB of device memory together. Beyond that they lose their recordings, and run
/// eagerly for a while. One whose folded constants do not fit is dropped.
///
/// ```
/// use lapilli::{Device, ml::{DType, Program, ProgramCache}};
///
/// let (stream, cache) = (Device::builder().allow_software(true).build()?.stream(), ProgramCache::new());
/// let mut compilations = 0;
/// for batch in [3, 5, 3] {
///     let _program = cache.get_or_compile(batch, || {
///         compilations += 1;
///         let p = Program::builder(stream.device());
///         let x = p.input(DType::F32, &[batch, 64])?;
///         let square = p.mul(x, x)?;
///         p.compile(&stream, &[square])
///     })?;
/// }
/// assert_eq!(compilations, 2);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub struct ProgramCache<K>(Mutex<Entries<K>>);

struct Entries<K> {
    /// When each key was last used.
    times: HashMap<Arc<K>, u64>,
    /// The programs, by the time of their key's last use.
    programs: BTreeMap<u64, (Arc<K>, Arc<Program>)>,
    now: u64,
}

impl<K: Eq + Hash> ProgramCache<K> {
    /// An empty cache.
    pub fn new() -> Self {
        Self(Mutex::new(Entries { times: HashMap::new(), programs: BTreeMap::new(), now: 0 }))
    }

    /// The program for a key. If there is none, `compile` makes it, with the cache unlocked.
    ///
    /// `compile` may return the `Arc` that another key gave. So a cheap key can stand in front of one that is costly to
    /// make.
    pub fn get_or_compile<P: Into<Arc<Program>>, E>(
        &self,
        key: K,
        compile: impl FnOnce() -> Result<P, E>,
    ) -> Result<Arc<Program>, E> {
        if let Some(program) = self.entries().touch(&key) {
            return Ok(program);
        }
        let program = compile()?.into();
        let mut entries = self.entries();
        // Another thread may have been faster.
        Ok(entries.touch(&key).unwrap_or_else(|| entries.insert(key, program)))
    }

    /// Drops every program, and with them the buffers that only they keep alive.
    pub fn clear(&self) {
        let mut entries = self.entries();
        entries.times.clear();
        entries.programs.clear();
    }

    fn entries(&self) -> MutexGuard<'_, Entries<K>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Eq + Hash> Entries<K> {
    fn touch(&mut self, key: &K) -> Option<Arc<Program>> {
        let time = self.times.get_mut(key)?;
        let entry = self.programs.remove(time)?;
        self.now += 1;
        *time = self.now;
        let program = self.programs.entry(self.now).or_insert(entry).1.clone();
        if program.may_record() {
            self.evict();
        }
        Some(program)
    }

    fn insert(&mut self, key: K, program: Arc<Program>) -> Arc<Program> {
        let key = Arc::new(key);
        self.now += 1;
        self.times.insert(key.clone(), self.now);
        self.programs.insert(self.now, (key, program.clone()));
        self.evict();
        program
    }

    fn evict(&mut self) {
        let (mut steps, mut bytes, mut verdicts) = (0, 0, HashMap::new());
        let mut evicted = Vec::new();
        for (&time, (_, program)) in self.programs.iter().rev() {
            let is_exempt = verdicts.len() < EXEMPT_PROGRAMS;
            steps += STEPS_OF_AN_ENTRY;
            // A program that has several keys counts once.
            let fits = *verdicts.entry(Arc::as_ptr(program)).or_insert_with(|| {
                let [folded, recorded] =
                    if is_exempt { [0; 2] } else { [program.folded_bytes, program.recorded_bytes()] };
                if bytes + folded > MAX_IDLE_BYTES {
                    return false;
                }
                (steps, bytes) = (steps + program.step_count(), bytes + folded);
                if bytes + recorded > MAX_IDLE_BYTES {
                    program.drop_recordings();
                } else {
                    bytes += recorded;
                }
                true
            });
            if !fits || steps > MAX_STEPS && time != self.now {
                evicted.push(time);
            }
        }
        for (key, _) in evicted.iter().filter_map(|time| self.programs.remove(time)) {
            self.times.remove(&key);
        }
    }
}

impl<K: Eq + Hash> Default for ProgramCache<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> fmt::Debug for ProgramCache<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProgramCache").finish_non_exhaustive()
    }
}
