//! ggml's graphs as recorded ones, kept for the next graph that would record the same.
//!
//! llama.cpp pads its cache's length and passes positions in tensors, so one recording serves hundreds of tokens.

use crate::boundary::refuse;
use crate::buffer::locate;
use crate::gpu::{Gpu, lock};
use crate::node::{Graph, Node};
use crate::{ffi, fusion, library, operands::Operands};
use lapilli::{Buffer, Result};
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
    pub fn get(&self, gpu: &Gpu, graph: Graph) -> Result<Arc<lapilli::Graph>> {
        let (replays, uid) = (&mut *lock(&self.0), graph.uid());
        let mut take = |wanted: &dyn Fn(&Replay) -> bool| replays.remove(replays.iter().position(wanted)?);
        let replay = match take(&|replay| uid.is_some() && replay.uid == uid) {
            Some(replay) => replay,
            None => {
                let key = describe(graph);
                match take(&|replay| replay.key == key) {
                    Some(replay) => Replay { uid, ..replay },
                    None => {
                        evict(replays);
                        Replay { uid, key, graph: Arc::new(record(gpu, graph)?) }
                    }
                }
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

fn address<T>(value: &T) -> usize {
    ptr::from_ref(value).addr()
}

fn record(gpu: &Gpu, graph: Graph) -> Result<lapilli::Graph> {
    // Handles of our own, through which any tensor may be written.
    let mut buffers = BTreeMap::<usize, Buffer<u8>>::new();
    for (buffer, _) in graph.nodes().flat_map(|node| node.sources().chain([node])).filter_map(|node| locate(gpu, node))
    {
        buffers.entry(address(buffer)).or_insert_with(|| buffer.share());
    }
    let views: BTreeMap<_, _> = buffers.iter_mut().map(|(&address, buffer)| (address, buffer.view_mut())).collect();
    let memory = |node: Node| match locate(gpu, node) {
        Some((buffer, offset)) => views[&address(buffer)].slice(offset..),
        None => refuse(format!("{node} is not on this device")),
    };
    let recorded = fusion::record(gpu.stream()?, Operands(&memory), graph)?;
    let (nodes, commands, barriers) = (graph.nodes().count(), recorded.command_count(), recorded.barrier_count());
    library::log(ffi::log_level::DEBUG, &format!("recorded {nodes} nodes as {commands} commands, {barriers} barriers"));
    Ok(recorded)
}
