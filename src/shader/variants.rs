//! The pipelines that a device keeps for later lookups, and the bound on their number.
//!
//! Each module has a table of its [`Variants`], so a lookup searches only those, and dropping the module frees them.
//! The device's [`Evictor`] knows all tables. A pipeline is *idle* if no kernel, frame or graph holds it. Only idle
//! pipelines count against the bound, and the least recently used of them are evicted first.

#![forbid(unsafe_code)]

use super::pipeline::Pipeline;
use crate::adapter::DeviceKind;
use crate::cache::LastUse;
use crate::error::Result;
use crate::sync::{lock, unpoisoned};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, RwLock, Weak};

/// The most idle pipelines that a device keeps. A large model cycles through a few hundred, which must all stay cached.
const MAX_IDLE: usize = 1024;
/// The bound on a software device, where a pipeline that has run holds up to 2.5 MiB of host memory.
const MAX_IDLE_IN_SOFTWARE: usize = 512;
/// Eviction visits every pipeline of the device, so it runs only once in this many compilations.
const EVICTION_PERIOD: u64 = 32;

/// The position of an entry point, and then the value of every specialization constant.
type Key = [u32];

/// The pipelines of one module.
pub struct Variants {
    /// Never held while a pipeline is compiled or destroyed.
    slots: RwLock<BTreeMap<Arc<Key>, Arc<Slot>>>,
    evictor: Arc<Evictor>,
}

#[derive(Default)]
struct Slot {
    /// Empty during the compilation, and after one that failed.
    pipeline: OnceLock<Arc<Pipeline>>,
    /// Makes threads that want the same pipeline share one compilation.
    compiling: Mutex<()>,
    last_use: LastUse,
}

/// Bounds the number of idle pipelines over all of a device's modules.
pub struct Evictor {
    max_idle: usize,
    /// The number of compilations so far, which is the clock of each [`LastUse`].
    compilations: AtomicU64,
    modules: Mutex<Vec<Weak<Variants>>>,
}

impl Variants {
    pub fn new(evictor: &Arc<Evictor>) -> Arc<Self> {
        let variants = Arc::new(Self { slots: RwLock::default(), evictor: evictor.clone() });
        let mut modules = lock(&evictor.modules);
        if modules.len() == modules.capacity() {
            modules.retain(|module| module.strong_count() > 0);
            // Doubling the capacity keeps the amortized cost of this pruning constant.
            let live = modules.len();
            modules.reserve(live);
        }
        modules.push(Arc::downgrade(&variants));
        variants
    }

    /// Finds or compiles a pipeline. Finding it makes no heap allocation.
    #[inline]
    pub fn get_or_compile(&self, key: &Key, compile: impl FnOnce() -> Result<Pipeline>) -> Result<Arc<Pipeline>> {
        if let Some(slot) = unpoisoned(self.slots.read()).get(key)
            && let Some(pipeline) = slot.pipeline.get()
        {
            slot.last_use.set(self.evictor.compilations.load(Relaxed));
            return Ok(pipeline.clone());
        }
        self.insert(key, compile)
    }

    #[cold]
    fn insert(&self, key: &Key, compile: impl FnOnce() -> Result<Pipeline>) -> Result<Arc<Pipeline>> {
        let slot = unpoisoned(self.slots.write()).entry(key.into()).or_default().clone();
        let _compiling = lock(&slot.compiling);
        if let Some(pipeline) = slot.pipeline.get() {
            return Ok(pipeline.clone());
        }
        slot.last_use.set(self.evictor.count_compilation());
        let pipeline = Arc::new(compile()?);
        Ok(slot.pipeline.get_or_init(|| pipeline).clone())
    }

    /// Removes a slot, unless a lookup has taken its pipeline since it was seen to be idle.
    fn evict(&self, key: &Key) {
        let mut slots = unpoisoned(self.slots.write());
        let evicted = slots.get(key).is_some_and(Slot::is_idle).then(|| slots.remove(key));
        drop(slots);
        drop(evicted);
    }
}

impl Slot {
    /// Whether the table holds the only reference to the slot, and the slot holds the only reference to its pipeline.
    fn is_idle(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1 && self.pipeline.get().is_none_or(|pipeline| Arc::strong_count(pipeline) == 1)
    }
}

impl Evictor {
    pub fn new(kind: DeviceKind) -> Arc<Self> {
        let max_idle = if kind == DeviceKind::Software { MAX_IDLE_IN_SOFTWARE } else { MAX_IDLE };
        Arc::new(Self { max_idle, compilations: AtomicU64::new(0), modules: Mutex::default() })
    }

    /// Advances the clock, evicts if that is due, and returns the time.
    fn count_compilation(&self) -> u64 {
        let now = self.compilations.fetch_add(1, Relaxed) + 1;
        if now.is_multiple_of(EVICTION_PERIOD) {
            self.evict(now);
        }
        now
    }

    fn evict(&self, now: u64) {
        let modules: Vec<_> = lock(&self.modules).iter().filter_map(Weak::upgrade).collect();
        let mut idle = Vec::new();
        for module in &modules {
            for (key, slot) in unpoisoned(module.slots.read()).iter() {
                if slot.is_idle() {
                    // The slot of a failed compilation has no pipeline, so it sorts first and is evicted first.
                    let last_use = slot.pipeline.get().map(|_| slot.last_use.get());
                    idle.push((last_use, module, key.clone()));
                } else {
                    // A pipeline that something still holds counts as used now.
                    slot.last_use.set(now);
                }
            }
        }
        idle.sort_unstable_by_key(|&(last_use, ..)| last_use);
        idle.truncate(idle.len().saturating_sub(self.max_idle));
        idle.into_iter().for_each(|(_, module, key)| module.evict(&key));
    }
}
