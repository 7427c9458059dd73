//! Runs one of ggml's graphs: replayed on the device, but for the nodes that only the host can compute.
//!
//! A graph has such nodes where `placement` had to claim them, and under `ggml-rpc-server`, whose client sends nodes
//! without asking.

#![forbid(unsafe_code)]

use crate::node::Graph;
use crate::{gpu::Gpu, host::Host, placement::computes, recording};
use lapilli::Result;
use std::ops::Range;

pub fn run(gpu: &Gpu, graph: Graph) -> Result<()> {
    let stream = gpu.unspoiled_stream()?;
    let queue = |replay: &lapilli::Graph| gpu.transfers.queue(|| stream.replay(replay)).map(drop);
    // Only a graph that runs wholly on the device is kept under its own id, so a token's nodes are not looked at.
    if let Some(replay) = gpu.replays.by_uid(graph) {
        return queue(&replay);
    }

    let mut host_nodes = Vec::new();
    for (position, node) in graph.numbered_nodes().filter(|(_, node)| !node.is_view() && !node.is_empty()) {
        let is_computable = computes(gpu, node)?;
        gpu.fallbacks.note(node, is_computable);
        host_nodes.extend((!is_computable).then_some((position, node)));
    }
    gpu.fallbacks.review();

    let on_device = |positions: Range<usize>| {
        let part = graph.part(positions);
        if part.nodes().all(|node| node.is_view()) {
            return Ok(());
        }
        queue(&*gpu.replays.get(part, || recording::record(gpu, part))?)
    };
    let mut start = 0;
    if !host_nodes.is_empty() {
        let host = Host::new(gpu)?;
        for (position, node) in host_nodes {
            on_device(start..position)?;
            host.compute(node)?;
            start = position + 1;
        }
    }
    on_device(start..graph.len())
}
