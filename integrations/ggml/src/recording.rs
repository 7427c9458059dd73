//! Records one of ggml's graphs on the buffers that hold its tensors.

use crate::boundary::refuse;
use crate::buffer::locate;
use crate::node::{Graph, Node};
use crate::{ffi, fusion, gpu::Gpu, library, operands::Operands, replays::address};
use lapilli::{Buffer, Result};
use std::collections::BTreeMap;

pub fn record(gpu: &Gpu, graph: Graph) -> Result<lapilli::Graph> {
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
