//! Has the producers of a concatenation's inputs write straight into its result. It then copies only the other inputs.

use super::{Flow, Source};
use crate::ml::Op;
use crate::ml::device::binding_room;
use crate::ml::program::memory::Home;
use crate::ml::program::node::{Kernel, Node, Operand};

/// The flow's record of reads and writes does not follow these changes, so no pass may come after this one.
pub fn write_in_place(flow: &mut Flow) {
    for position in 0..flow.len() {
        let Some(node) = flow.node(position) else { continue };
        let Some(&Op::Concat { axis }) = node.op() else { continue };
        // The result is then written earlier, which is safe only in memory that holds nothing else.
        let memory = &flow.memories[node.outputs[0].place.memory];
        let is_own = !memory.is_reused() && matches!(memory.home, Home::Temporary | Home::Output(_));
        // A part with gaps spans nearly all of the result, and some kernels bind their whole output.
        if !is_own || memory.bytes as u64 > binding_room(flow.stream.device().caps()) {
            continue;
        }
        let (mut concat, mut start) = (node.clone(), 0);
        let (mut first, mut copied) = (position, Vec::new());
        for slot in 0..concat.inputs.len() {
            let Some(read) = concat.input(slot) else { continue };
            let range = start..start + read.place.shape()[axis];
            start = range.end;
            let part = concat.outputs[0].slice(axis, range);
            match part.and_then(|part| Some((part, redirected(flow, &read, part)?))) {
                Some((part, (producer, moved))) => {
                    flow.replace(producer, &[], moved);
                    (concat.inputs[slot], first) = (Some(read.at(part.place)), first.min(producer));
                }
                None => copied.push(read),
            }
        }
        if first < position {
            flow.replace(position, &[], concat);
            // Barriers go by byte ranges, so the writes of interleaved parts run one after another. Those that can
            // should go first.
            if copied.iter().all(|read| flow.is_unchanged_since(read, first)) {
                flow.hoist(position, first);
            }
        }
    }
}

/// The producer of an input with its position, changed to write its part of the result.
fn redirected(flow: &Flow, read: &Operand, part: Operand) -> Option<(usize, Node)> {
    let Source { position, node, written } = flow.producer(read).filter(|_| read.place.dtype == part.place.dtype)?;
    let is_private = flow.readers(&written).len() == 1 && !flow.is_kept(&written);
    let output = written.at(part.reindex(read, &written).filter(|_| is_private)?.place);
    let takes_gaps = match &*node.kernel {
        // Its own inputs may be in place already. The kernel of a custom operation may need an aligned output.
        Kernel::Op(Op::Concat { .. } | Op::Custom(_)) => return None,
        // One element of each row is a column, which is how a new token joins the inputs of a short convolution.
        Kernel::Projection(_) => output.place.layout.has_dense_rows() || output.place.layout.axes().count() == 1,
        // A chain has little room for strides, and a convolution may need a copy for them.
        Kernel::Chain(_) | Kernel::Op(Op::Conv(_)) => false,
        _ => output.place.layout.has_dense_rows(),
    };
    let has_same_strides = output.place.layout == written.place.layout;
    let moved = node.clone().with_output(output);
    let is_possible = (takes_gaps || has_same_strides) && !node.updates_input() && moved.takes_layouts();
    is_possible.then_some((position, moved))
}
