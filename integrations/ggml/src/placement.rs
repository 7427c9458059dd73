//! Which nodes the plug-in claims from ggml's scheduler.
//!
//! The scheduler copies a node's sources to the back end that computes it, but never its destination. So a node that
//! writes into another tensor's memory, as `SET`, `SET_ROWS`, `CPY` and every in-place operation do, must run on the
//! back end that has that memory, and the scheduler does not see to that. If we refused one whose memory is on the
//! device, ggml would abort, or its CPU code would write through a device address. If we claimed one whose memory is on
//! the host, we could not reach it.
//!
//! Such a node is therefore claimed by where its destination is, whatever its operation. `execution` runs those that
//! the device cannot compute on a host copy of their operands.
//!
//! Under tensor parallelism every node is claimed. ggml tracks how each tensor is sharded over the devices, and aborts
//! when one that came back from the CPU meets a sharded one.

#![forbid(unsafe_code)]

use crate::{buffer::locate, ffi::flag, gpu::Gpu, names::op, node::Node};
use lapilli::Result;
use std::collections::VecDeque;

/// Every node of a model has a weight or a cache among this many of its nearest ancestors.
const MAX_ANCESTORS: usize = 256;

pub fn claims(gpu: &Gpu, node: Node) -> Result<bool> {
    if node.is_view() {
        return Ok(true);
    }
    let (root, _) = node.root();
    let is_computable = computes(gpu, node)?;
    let is_claimed = if root.buffer().is_some_and(|buffer| buffer.size > 0) {
        // The scheduler goes by the buffer's type here, and asks only a back end that has the memory. That may be the
        // back end for tensor parallelism, which passes the question on, and whose buffers hide ours.
        root != node || is_computable || locate(gpu, root).is_some()
    } else if root == node {
        is_computable
    } else if root.has(flag::INPUT) {
        // The scheduler puts a graph's inputs on the host.
        false
    } else if root.op() == Some(op::NONE) {
        // A tensor with no memory and no contents yet goes to the back end of the first node that has it for a source.
        is_computable || !node.sources().any(|source| source == root)
    } else {
        computes(gpu, root)?
    };
    gpu.fallbacks.note(node, is_claimed && is_computable);
    Ok(is_claimed || is_tensor_parallel(node))
}

/// A node has no buffer yet when ggml asks about it, so this goes by the nearest ancestor that is on a device.
fn is_tensor_parallel(node: Node) -> bool {
    let mut queue = VecDeque::from([node]);
    let ancestors = std::iter::from_fn(|| queue.pop_front().inspect(|next| queue.extend(next.sources())));
    ancestors.take(MAX_ANCESTORS).find_map(Node::is_sharded).unwrap_or(false)
}

/// Whether the device itself can compute a node.
pub fn computes(gpu: &Gpu, node: Node) -> Result<bool> {
    Ok(gpu.verdicts.supports(gpu.stream()?.device(), node))
}
