//! Runs one of ggml's graphs: as a program on the device, except for the nodes that only the host can compute.
//!
//! A graph has such nodes where `placement` had to claim them, and under `ggml-rpc-server`, whose client sends nodes
//! without asking.

#![forbid(unsafe_code)]

use crate::gpu::{Gpu, Key};
use crate::node::{Graph, Node};
use crate::{host::Host, placement::computes, programs, scratch::Scratch};
use lapilli::ml::{Precompiler, Program};
use lapilli::{Error, Result};
use std::cell::Cell;

/// Why a graph has no program of its own.
enum Obstacle<'a> {
    /// The nodes that only the host can compute, with their positions.
    HostNodes(Vec<(usize, Node<'a>)>),
    Failure(Error),
}

impl From<Error> for Obstacle<'_> {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}

/// `precompiler` is given each new program.
pub fn run(gpu: &Gpu, graph: Graph, precompiler: Option<&Precompiler>) -> Result<()> {
    let stream = gpu.unspoiled_stream()?;
    let is_new = Cell::new(false);
    let queue = |program: &Program| {
        gpu.transfers.queue(|| program.run(stream, &[], &[]).and_then(|()| stream.flush()))?;
        // This comes second, so that the device is already busy.
        precompiler.filter(|_| is_new.take()).inspect(|precompiler| precompiler.add(program));
        Ok(())
    };
    let compile = |graph, scratch: &Scratch| programs::compile(gpu, graph, scratch).inspect(|_| is_new.set(true));
    let by_contents = || {
        let scratch = Scratch::of(graph);
        gpu.programs.get_or_compile(Key::Contents(programs::digest(graph, &scratch)), || {
            match host_nodes(gpu, graph)? {
                nodes if nodes.is_empty() => Ok(compile(graph, &scratch)?),
                nodes => Err(Obstacle::HostNodes(nodes)),
            }
        })
    };
    // While llama.cpp reuses a graph, that keeps its id, and its nodes need not be looked at.
    let host_nodes =
        match graph.uid().map_or_else(by_contents, |uid| gpu.programs.get_or_compile(Key::Uid(uid), by_contents)) {
            Ok(program) => return queue(&program),
            Err(Obstacle::Failure(error)) => return Err(error),
            Err(Obstacle::HostNodes(nodes)) => nodes,
        };

    let on_device = |part| {
        if Graph::nodes(part).all(|node| node.is_view()) {
            return Ok(());
        }
        let scratch = Scratch::of(part);
        queue(
            &*gpu
                .programs
                .get_or_compile(Key::Contents(programs::digest(part, &scratch)), || compile(part, &scratch))?,
        )
    };
    let (host, mut start) = (Host::new(gpu)?, 0);
    for (position, node) in host_nodes {
        on_device(graph.part(start..position))?;
        host.compute(node)?;
        start = position + 1;
    }
    on_device(graph.part(start..graph.len()))
}

fn host_nodes<'a>(gpu: &Gpu, graph: Graph<'a>) -> Result<Vec<(usize, Node<'a>)>> {
    let mut nodes = Vec::new();
    for (position, node) in graph.numbered_nodes().filter(|(_, node)| !node.is_view() && !node.is_empty()) {
        let is_computable = computes(gpu, node)?;
        gpu.fallbacks.note(node, is_computable);
        nodes.extend((!is_computable).then_some((position, node)));
    }
    gpu.fallbacks.review();
    Ok(nodes)
}
