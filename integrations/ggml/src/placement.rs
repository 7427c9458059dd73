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

use crate::{abi::Version, buffer::locate, ffi::flag, gpu::Gpu, library::ggml, names::op, node::Node};
use lapilli::Result;
use std::collections::VecDeque;

/// Every node of a model has a weight or a cache among this many of its nearest ancestors.
const MAX_ANCESTORS: usize = 256;

/// With at least this many tokens, a node is faster on the device even if its weight must first be uploaded.
const TOKENS_WORTH_AN_UPLOAD: usize = 32;

/// The first ggml whose llama.cpp is known to keep `GATED_DELTA_NET` wherever the scheduler puts it.
const KEEPS_DELTA_NET: Version = Version(0, 27, 0);

/// The source of `GATED_DELTA_NET` that is its initial state.
const DELTA_NET_STATE: usize = 5;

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
        computes(gpu, root)? && !stays_with_its_weight(gpu, root)
    };
    gpu.fallbacks.note(node, is_claimed && is_computable);
    Ok(is_claimed && !must_stay_in_its_layer(gpu, node) || is_tensor_parallel(node))
}

/// Whether a node whose weight is on the host should run on the device.
pub fn is_worth_an_upload(node: Node) -> bool {
    let [sequences, outer, rows, _] = node.shape();
    let tokens = match node.op() {
        Some(op::GET_ROWS) => 0,
        Some(op::MUL_MAT) => rows,
        // A token has a row for each chosen expert.
        Some(op::MUL_MAT_ID | op::ADD_ID) => outer,
        // The rows are tokens, or else the heads of one token.
        _ => rows.max(sequences * outer),
    };
    tokens >= TOKENS_WORTH_AN_UPLOAD
}

/// Whether the scheduler is certain to give a node to another back end, because that one holds the node's weight. It
/// ignores views of weights, RoPE's frequency factors and attention's sinks.
fn stays_with_its_weight(gpu: &Gpu, node: Node) -> bool {
    let weight = node.sources().find(|&source| source.is_weight() && source.root().0 == source);
    weight.is_some_and(|weight| locate(gpu, weight).is_none())
        && !matches!(node.op(), Some(op::ROPE | op::FLASH_ATTN_EXT))
        && !is_worth_an_upload(node)
}

/// If a `GATED_DELTA_NET` lands on another device than its layer, an older llama.cpp replaces it in every layer with a
/// subgraph that writes into a temporary. The scheduler can then put that write on the CPU and the temporary on the
/// device without asking us, and the CPU would write through a device address.
///
/// A layer is elsewhere if both its weights and its state are, since llama.cpp's options can move either one alone.
fn must_stay_in_its_layer(gpu: &Gpu, node: Node) -> bool {
    let is_elsewhere = |tensor: Option<Node>| tensor.is_some_and(|tensor| locate(gpu, tensor).is_none());
    let state = || ancestors(node.source(DELTA_NET_STATE)?).find(|ancestor| ancestor.buffer().is_some());
    node.op() == Some(op::GATED_DELTA_NET)
        && *ggml().abi.versions.start() < KEEPS_DELTA_NET
        && is_elsewhere(ancestors(node).find(|ancestor| ancestor.is_weight()))
        && is_elsewhere(state())
}

/// A node has no buffer yet when ggml asks about it, so this goes by the nearest ancestor that is on a device.
fn is_tensor_parallel(node: Node) -> bool {
    ancestors(node).find_map(Node::is_sharded).unwrap_or(false)
}

/// The node and its ancestors, the nearest first.
fn ancestors(node: Node) -> impl Iterator<Item = Node> {
    let mut queue = VecDeque::from([node]);
    std::iter::from_fn(move || queue.pop_front().inspect(|next| queue.extend(next.sources()))).take(MAX_ANCESTORS)
}

/// Whether the device itself can compute a node.
pub fn computes(gpu: &Gpu, node: Node) -> Result<bool> {
    Ok(gpu.verdicts.supports(gpu.stream()?.device(), node))
}
