//! ggml's graphs as programs over the buffers that hold their tensors.

#![forbid(unsafe_code)]

use crate::boundary::refuse;
use crate::buffer::locate;
use crate::node::{Graph, Node};
use crate::{ffi, gpu::Gpu, library, operands::Operands, ops};
use lapilli::Result;
use lapilli::ml::{DType, OwnedTensor, Program};
use std::collections::{BTreeMap, HashMap, HashSet, btree_map::Entry};
use std::{cell::RefCell, env, ptr, sync::LazyLock};

static PRINTS_PROGRAMS: LazyLock<bool> =
    LazyLock::new(|| env::var_os("LAPILLI_GGML_PRINT").is_some_and(|value| value == "1"));

pub fn compile(gpu: &Gpu, graph: Graph) -> Result<Program> {
    let (stream, variables) = (gpu.stream()?, RefCell::new(BTreeMap::new()));
    let (p, scratch) = (Program::builder(stream.device()), scratch(graph));
    let memory = |node: Node| {
        let Some((buffer, offset)) = locate(gpu, node) else { return refuse(format!("{node} is not on this device")) };
        let [kept, lent] = match variables.borrow_mut().entry(ptr::from_ref(buffer)) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                let bytes = p.variable(&mut OwnedTensor::from_buffer(buffer.share(), DType::U8, &[buffer.len()])?)?;
                *entry.insert([bytes, p.scratch(bytes)?])
            }
        };
        Ok((if scratch.contains(&node.root().0.id()) { lent } else { kept }, offset))
    };
    for node in graph.nodes().filter(|node| !node.is_view() && !node.is_empty()) {
        ops::lower(Operands { p: &p, memory: &memory }, node).map_err(|error| error.in_call(&node.to_string()))?;
    }
    let program = p.compile(stream, &[])?;
    let (nodes, steps) = (graph.nodes().count(), program.step_count());
    library::log(ffi::log_level::DEBUG, &format!("compiled {nodes} nodes as {steps} steps"));
    if *PRINTS_PROGRAMS {
        eprintln!("{program}");
    }
    Ok(program)
}

/// The ids of the tensors whose memory nothing reads after these nodes: they are computed here, and neither they nor any of their
/// views is an output, the end of a graph, or a source in another part of it.
fn scratch(graph: Graph) -> HashSet<usize> {
    let mut uses = HashMap::<usize, usize>::with_capacity(2 * graph.len());
    graph.nodes().flat_map(Node::sources).for_each(|source| *uses.entry(source.id()).or_default() += 1);
    let is_private = |node: Node| {
        // A cast has itself for a source, and ggml counts that as a use.
        let (own, by_itself) = (uses.get(&node.id()).copied(), node.sources().filter(|&source| source == node).count());
        !node.has(ffi::flag::OUTPUT) && own > Some(by_itself) && graph.uses(node) == own
    };
    // A scheduler with a callback runs a part of a graph, which has no id. The callback may then read the last node's sources,
    // as `llama-imatrix` does.
    let inspected = graph.nodes().last().filter(|_| graph.uid().is_none()).into_iter().flat_map(Node::sources);
    let owners = graph.nodes().filter(|&node| node.root().0 == node && !node.is_view());
    let mut scratch: HashSet<_> = owners.map(Node::id).collect();
    for node in graph.nodes().filter(|&node| !is_private(node)).chain(inspected) {
        scratch.remove(&node.root().0.id());
    }
    scratch
}

/// All that a graph's program depends on. llama.cpp pads its cache's length and passes positions in tensors, so one program serves
/// hundreds of tokens.
pub fn describe(graph: Graph) -> Vec<usize> {
    let (mut words, scratch) = (Vec::new(), scratch(graph));
    for node in graph.nodes().filter(|node| !node.is_view()) {
        node.describe(&mut words, |tensor| {
            [tensor.buffer().map_or(0, |buffer| ptr::from_ref(buffer).addr()), tensor.address()]
        });
        words.push(scratch.contains(&node.root().0.id()).into());
    }
    words
}
