//! ggml's graphs as programs over the buffers that hold their tensors.

#![forbid(unsafe_code)]

use crate::boundary::refuse;
use crate::buffer::locate;
use crate::node::{Digest, Digester, Graph, Node};
use crate::{ffi, gpu::Gpu, library, operands::Operands, ops, scratch::Scratch};
use lapilli::Result;
use lapilli::ml::{DType, OwnedTensor, Program};
use std::collections::{BTreeMap, btree_map::Entry};
use std::{cell::RefCell, env, ptr, sync::LazyLock};

static PRINTS_PROGRAMS: LazyLock<bool> =
    LazyLock::new(|| env::var_os("LAPILLI_GGML_PRINT").is_some_and(|value| value == "1"));

pub fn compile(gpu: &Gpu, graph: Graph, scratch: &Scratch) -> Result<Program> {
    let (stream, variables) = (gpu.stream()?, RefCell::new(BTreeMap::new()));
    let p = Program::builder(stream.device());
    let memory = |node: Node| {
        let Some((buffer, offset)) = locate(gpu, node) else { return refuse(format!("{node} is not on this device")) };
        let [kept, lent] = match variables.borrow_mut().entry(ptr::from_ref(buffer)) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                let bytes = p.variable(&mut OwnedTensor::from_buffer(buffer.share(), DType::U8, &[buffer.len()])?)?;
                *entry.insert([bytes, p.scratch(bytes)?])
            }
        };
        Ok((if scratch.holds(node) { lent } else { kept }, offset))
    };
    for node in graph.nodes().filter(|node| !node.is_view() && !node.is_empty()) {
        ops::lower(Operands { p: &p, memory: &memory }, node).map_err(|error| error.in_call(&node.to_string()))?;
    }
    let program = p.compile(stream, &[])?;
    let (nodes, steps) = (graph.nodes().count(), program.step_count());
    if steps > 0 {
        library::log(ffi::log_level::DEBUG, &format!("compiled {nodes} nodes as {steps} steps"));
    }
    if *PRINTS_PROGRAMS {
        eprintln!("{program}");
    }
    Ok(program)
}

/// The key of a graph's program. llama.cpp pads its cache's length and passes positions in tensors, so one program
/// serves hundreds of tokens.
pub fn digest(graph: Graph, scratch: &Scratch) -> Digest {
    let mut digester = Digester::new();
    for node in graph.nodes().filter(|node| !node.is_view()) {
        digester.add(node, |tensor| {
            // The lowest bit of a buffer's address is free.
            let buffer = tensor.buffer().map_or(0, |buffer| ptr::from_ref(buffer).addr());
            [buffer | usize::from(tensor == node && scratch.holds(node)), tensor.address()]
        });
    }
    digester.finish()
}
