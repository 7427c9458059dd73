//! ggml's graphs as recorded ones, kept for the next graph that would record the same.
//!
//! llama.cpp pads its cache's length and passes positions in tensors, so one recording serves hundreds of tokens.

use crate::{ffi, node::Graph, sync::lock};
use lapilli::Result;
use std::collections::{BTreeMap, VecDeque};
use std::ptr;
use std::sync::{Arc, Mutex};

/// Enough for a model that ggml cuts into a part for each layer.
const MAX_REPLAYS: usize = 256;
/// The scratch memory that the replays before the newest may hold. Those of prompts have some, and those of tokens little.
const MAX_IDLE_SCRATCH: u64 = 16 << 20;

/// The most recently used first.
#[derive(Default)]
pub struct Replays(Mutex<VecDeque<Replay>>);

struct Replay {
    /// Of the last graph that it served.
    uid: Option<u64>,
    key: Vec<usize>,
    graph: Arc<lapilli::Graph>,
}

impl Replays {
    /// The replay that last served a graph with this one's id.
    pub fn by_uid(&self, graph: Graph) -> Option<Arc<lapilli::Graph>> {
        let (replays, uid) = (&mut *lock(&self.0), graph.uid()?);
        let replay = replays.remove(replays.iter().position(|replay| replay.uid == Some(uid))?)?;
        let graph = replay.graph.clone();
        replays.push_front(replay);
        Some(graph)
    }

    /// Calls `record` unless a replay that fits is kept.
    pub fn get(&self, graph: Graph, record: impl FnOnce() -> Result<lapilli::Graph>) -> Result<Arc<lapilli::Graph>> {
        let (replays, uid) = (&mut *lock(&self.0), graph.uid());
        let key = describe(graph);
        let replay = match replays.iter().position(|replay| replay.key == key).and_then(|at| replays.remove(at)) {
            Some(replay) => Replay { uid, ..replay },
            None => {
                evict(replays);
                Replay { uid, key, graph: Arc::new(record()?) }
            }
        };
        let graph = replay.graph.clone();
        replays.push_front(replay);
        Ok(graph)
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}

/// Makes room for one more.
fn evict(replays: &mut VecDeque<Replay>) {
    let mut room = MAX_IDLE_SCRATCH;
    replays.retain(|replay| room.checked_sub(replay.graph.temporary_bytes()).map(|left| room = left).is_some());
    replays.truncate(MAX_REPLAYS - 1);
}

/// All that a recording depends on.
fn describe(graph: Graph) -> Vec<usize> {
    let (mut key, mut order) = (Vec::new(), BTreeMap::new());
    for (position, node) in graph.nodes().enumerate() {
        node.describe(&mut key, |tensor| [tensor.buffer().map_or(0, address), tensor.address()]);
        // Fusions go by which node a source is, and by who else needs it.
        key.extend(node.sources().map(|source| order.get(&source.id()).copied().unwrap_or(usize::MAX)));
        key.push(graph.uses(node).unwrap_or(usize::MAX));
        key.extend([node.has(ffi::flag::OUTPUT), node.root().0 == node].map(usize::from));
        order.insert(node.id(), position);
    }
    key
}

pub fn address<T>(value: &T) -> usize {
    ptr::from_ref(value).addr()
}
