//! Lays the temporaries around convolutions out with their channels last, which is what those kernels read in place.
//!
//! A temporary `[images, channels, pixels…]` keeps its shape, and every view of it gets new strides. The choice spreads
//! through the operations that work in either layout, so that all of their operands agree.

use super::{Flow, RESIDUAL};
use crate::ml::device::binding_room;
use crate::ml::layout::Layout;
use crate::ml::program::memory::Home;
use crate::ml::program::node::{Node, Operand};
use crate::ml::program::place::Place;
use crate::ml::strided::VEC4_LEN;
use crate::ml::{DType, Op};

pub fn choose(flow: &mut Flow) {
    let convolutions = (0..flow.len())
        .filter_map(|position| flow.node(position))
        .filter(|node| matches!(node.op(), Some(Op::Conv(_))));
    let mut candidates: Vec<_> = convolutions.flat_map(images_of).collect();
    let mut was_tried = vec![false; flow.memories.len()];
    while let Some(candidate) = candidates.pop() {
        let memory = candidate.place.memory;
        let Some(images) = Images::of(flow, &candidate).filter(|_| !std::mem::replace(&mut was_tried[memory], true))
        else {
            continue;
        };
        for (position, node) in images.accesses(flow, &candidate).unwrap_or_default() {
            let has_channels_last =
                |own: &Operand| own.place.memory == memory && own.place.layout.strides().get(1) == Some(&1);
            if images_of(&node).iter().any(has_channels_last) {
                candidates.extend(images_of(&node));
            }
            flow.replace(position, &[], node);
        }
    }
}

/// The operands that should share one layout, if the node is as fast with channels last.
fn images_of(node: &Node) -> Vec<Operand> {
    let inputs = match node.op() {
        Some(Op::Conv(_)) => vec![node.input(0), node.input(RESIDUAL)],
        Some(Op::Pool2d(_) | Op::Resize { .. } | Op::GridSample(_) | Op::BatchNorm { .. } | Op::GroupNorm { .. }) => {
            vec![node.input(0)]
        }
        Some(
            Op::Cast(_) | Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Gated(_) | Op::Concat { .. } | Op::Pad { .. },
        ) => node.inputs.clone(),
        _ => return Vec::new(),
    };
    inputs.into_iter().flatten().chain([node.outputs[0]]).collect()
}

/// A memory that holds `[images, channels, pixels]`.
#[derive(Clone, Copy)]
struct Images {
    memory: usize,
    dtype: DType,
    channels: usize,
    pixels: usize,
}

impl Images {
    /// For an operand that is all of a temporary, which is written once, in row-major order.
    fn of(flow: &Flow, operand @ Operand { place, .. }: &Operand) -> Option<Self> {
        let (memory, [_, channels, sides @ ..]) = (&flow.memories[place.memory], place.shape()) else { return None };
        let pixels = sides.iter().product();
        let is_free = matches!(memory.home, Home::Temporary) && !memory.is_reused() && !flow.is_kept(operand);
        let is_whole = place.dtype.is_float() && place.layout.is_contiguous() && place.bytes() == (0..memory.bytes);
        // With channels last, one channel spans a whole image, which some kernels must bind.
        let binds = (memory.bytes / place.shape()[0].max(1)) as u64 <= binding_room(flow.stream.device().caps());
        (is_free && is_whole && binds && memory.bytes > 0 && pixels > 1 && channels.is_multiple_of(VEC4_LEN))
            .then_some(Self { memory: place.memory, dtype: place.dtype, channels: *channels, pixels })
    }

    /// Each node that uses the memory, with its position and its new strides, if all of them can have those.
    fn accesses(self, flow: &Flow, operand: &Operand) -> Option<Vec<(usize, Node)>> {
        let (writer, _, written) = flow.source(operand)?;
        let mut positions = [&[writer], flow.readers(&written)].concat();
        positions.sort_unstable();
        positions.dedup();
        positions.into_iter().map(|position| Some((position, self.rearranged(flow.node(position)?)?))).collect()
    }

    fn rearranged(self, node: &Node) -> Option<Node> {
        let needs_rows = images_of(node).is_empty() && !matches!(node.op(), Some(Op::Matmul(_) | Op::Reduce { .. }));
        let mut node = node.clone();
        for Operand { place, .. } in node.inputs.iter_mut().flatten().chain(&mut node.outputs) {
            if place.memory == self.memory {
                let loses_rows = |moved: &Place| place.layout.has_dense_rows() && !moved.layout.has_dense_rows();
                *place = self.moved(place).filter(|moved| !(needs_rows && loses_rows(moved)))?;
            }
        }
        node.takes_layouts().then_some(node)
    }

    /// The same elements once the channels are last. Strides can express that unless an axis runs from one channel's
    /// pixels into the next's, or from one image's channels into the next's.
    fn moved(self, place: &Place) -> Option<Place> {
        let (Self { dtype, channels, pixels, .. }, size) = (self, self.dtype.block_bytes());
        let (first, image) = (place.offset / size, channels * pixels);
        let (channel, pixel) = (first % image / pixels, first % pixels);
        let (mut last_channel, mut last_pixel) = (channel, pixel);
        let stride = |(&len, &step): (&usize, &usize)| {
            if step.is_multiple_of(image) {
                step
            } else if step.is_multiple_of(pixels) {
                last_channel += (len - 1) * step / pixels;
                step / pixels
            } else {
                last_pixel += (len - 1) * step;
                step * channels
            }
        };
        let strides: Vec<_> = place.shape().iter().zip(place.layout.strides()).map(stride).collect();
        let offset = (first / image * image + pixel * channels + channel) * size;
        let moved = Place { offset, ..*place }.with_layout(Layout::new(place.shape(), &strides)).ok();
        moved.filter(|_| {
            place.dtype == dtype && place.layout.len() > 0 && last_channel < channels && last_pixel < pixels
        })
    }
}
