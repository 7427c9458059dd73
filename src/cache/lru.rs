//! A bounded in-memory map that evicts its least recently used entries.

use crate::sync::unpoisoned;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::RwLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// This many of the most recently used entries are never evicted, so that a few heavy entries do not thrash the cache.
const ALWAYS_KEPT: usize = 4;

/// When a cached value was last used, on a clock that advances at each insertion into its cache.
///
/// A lookup does not advance the clock. So between insertions, repeated lookups write nothing and cause no cache-line
/// traffic.
#[derive(Default)]
pub struct LastUse(AtomicU64);

impl LastUse {
    #[inline]
    pub fn set(&self, now: u64) {
        if self.get() != now {
            self.0.store(now, Relaxed);
        }
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A weighted LRU map that threads can share. A lookup takes a read lock and allocates nothing.
pub struct Lru<K, V> {
    /// The bound on the sum of the entries' weights.
    capacity: u64,
    state: RwLock<State<K, V>>,
}

struct State<K, V> {
    entries: HashMap<K, Entry<V>>,
    weight: u64,
    clock: u64,
}

struct Entry<V> {
    value: V,
    weight: u64,
    last_use: LastUse,
}

impl<K: Hash + Eq + Clone, V: Clone> Lru<K, V> {
    pub fn new(capacity: u64) -> Self {
        Self { capacity, state: RwLock::new(State { entries: HashMap::new(), weight: 0, clock: 0 }) }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        unpoisoned(self.state.read()).get(key)
    }

    /// Inserts `value` unless the key already has one, and returns the stored value. So threads that race to create a
    /// value all end up with the same one.
    pub fn get_or_insert(&self, key: K, value: V, weight: u64) -> V {
        let mut state = unpoisoned(self.state.write());
        if let Some(known) = state.get(&key) {
            return known;
        }
        // Stamp the new entry after all earlier uses and before all later ones.
        let last_use = LastUse(AtomicU64::new(state.clock + 1));
        state.clock += 2;
        state.entries.insert(key, Entry { value: value.clone(), weight, last_use });
        state.weight += weight;
        if state.weight > self.capacity {
            // Evicting an eighth at a time spreads the cost of sorting over many insertions.
            let evicted = state.evict_down_to(self.capacity - self.capacity / 8);
            // Dropping a value may take other locks, so release this one first.
            drop(state);
            drop(evicted);
        }
        value
    }
}

impl<K: Hash + Eq + Clone, V: Clone> State<K, V> {
    fn get(&self, key: &K) -> Option<V> {
        let entry = self.entries.get(key)?;
        entry.last_use.set(self.clock);
        Some(entry.value.clone())
    }

    fn evict_down_to(&mut self, weight: u64) -> Vec<V> {
        let mut keys: Vec<_> = self.entries.iter().map(|(key, entry)| (entry.last_use.get(), key.clone())).collect();
        keys.sort_unstable_by_key(|&(last_use, _)| last_use);
        keys.truncate(keys.len().saturating_sub(ALWAYS_KEPT));
        let evict = |(_, key): (u64, K)| {
            let entry = (self.weight > weight).then(|| self.entries.remove(&key))??;
            self.weight -= entry.weight;
            Some(entry.value)
        };
        keys.into_iter().map_while(evict).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_weight_stays_bounded_and_an_entry_in_use_stays() {
        let (lru, mut random) = (Lru::new(1000), fastrand::Rng::with_seed(1));
        lru.get_or_insert(0, 0, 1);
        for key in 1..10_000 {
            assert_eq!(lru.get_or_insert(key, key, random.u64(1..20)), key);
            assert_eq!((lru.get(&0), lru.get(&(key - 1))), (Some(0), Some(key - 1)));
            assert!(lru.state.read().unwrap().entries.values().map(|entry| entry.weight).sum::<u64>() <= 1000);
        }
        assert_eq!((lru.get(&1), lru.get_or_insert(9999, 7, 1)), (None, 9999));
    }

    #[test]
    fn the_latest_entries_stay_even_if_each_exceeds_the_capacity() {
        let lru = Lru::new(10);
        (0..10).for_each(|key| lru.get_or_insert(key, (), 100));
        assert!((0..10).filter(|key| lru.get(key).is_some()).eq(10 - ALWAYS_KEPT..10));
    }
}
