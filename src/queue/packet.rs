//! Packets, and the batches that hold a frame's or a graph's worth of them.

#![forbid(unsafe_code)]

use super::hazard::Access;
use super::tag::{Effort, Tag};
use crate::memory::Region;
use crate::shader::{BindingKind, Pipeline};
use ash::vk::Handle;
use std::ops::Range;
use std::sync::Arc;

/// The packets in a frame. Recording them takes about 0.1 ms, which is how long the GPU idles before
/// a burst's first frame, and each frame costs it a few microseconds.
pub const MAX_PACKETS: usize = 512;
/// The bindings in a frame.
pub const MAX_REGIONS: usize = 8 * MAX_PACKETS;
const MAX_PUSH_BYTES: usize = 128 * MAX_PACKETS;
/// The cost of a frame, in bytes moved. A weak GPU takes 0.4 s over it, well within the 2 s after
/// which Windows resets one.
pub const MAX_COST: u64 = 4 << 30;

/// A copy of this many bytes takes about as long as changing queues twice does.
pub const LONG_COPY: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Groups {
    Direct([u32; 3]),
    /// Three words on the device.
    Indirect(Region),
}

#[derive(Clone, Copy)]
pub enum Command<'a> {
    /// `regions` has one entry for each of the pipeline's bindings, and `push` is its whole block.
    /// `reached` is what the kernel touches through addresses.
    Dispatch {
        pipeline: &'a Arc<Pipeline>,
        regions: &'a [Region],
        push: &'a [u8],
        groups: Groups,
        reached: &'a [Access],
    },
    /// The regions are of one size, and do not overlap.
    Copy { from: Region, to: Region },
}

impl<'a> Command<'a> {
    /// What it reads and writes.
    #[inline]
    pub fn accesses(self) -> impl Iterator<Item = Access> + Clone + 'a {
        self.named().chain(self.reached().iter().copied())
    }

    /// The accesses that it makes through addresses.
    #[inline]
    pub fn reached(self) -> &'a [Access] {
        if let Self::Dispatch { reached, .. } = self { reached } else { &[] }
    }

    /// The other accesses.
    #[inline]
    pub fn named(self) -> impl Iterator<Item = Access> + Clone + 'a {
        let (regions, bindings, others) = match self {
            Self::Dispatch { pipeline, regions, groups, .. } => {
                let grid = if let Groups::Indirect(grid) = groups { Some((grid, false)) } else { None };
                (regions, &pipeline.interface.bindings[..], [grid, None])
            }
            Self::Copy { from, to } => (&[][..], &[][..], [Some((from, false)), Some((to, true))]),
        };
        let bound = regions.iter().zip(bindings).map(|(&region, binding)| (region, binding.kind == BindingKind::Write));
        let named = bound.filter(|(region, _)| region.size > 0).chain(others.into_iter().flatten());
        named.map(|(region, writes)| region.access(writes))
    }
}

impl Region {
    #[inline]
    pub fn access(self, writes: bool) -> Access {
        Access { space: self.buffer.as_raw(), start: self.offset, end: self.end(), writes }
    }
}

#[derive(Clone, Copy)]
pub struct Packet<'a> {
    pub command: Command<'a>,
    pub cost: u64,
    pub work: Effort,
    pub tag: &'a Tag,
}

impl<'a> Packet<'a> {
    /// What a profile or a debugger calls it.
    pub fn name(self) -> &'a str {
        self.tag.name().unwrap_or(match self.command {
            Command::Dispatch { pipeline, .. } => &pipeline.name,
            Command::Copy { .. } => "copy",
        })
    }
}

enum Stored {
    Dispatch { pipeline: usize, regions: Range<usize>, push: Range<usize>, groups: Groups, reached: Range<usize> },
    Copy { from: Region, to: Region },
}

/// The ways in which a batch touches memory, so that its barriers can leave the others out.
#[derive(Clone, Copy, Default)]
pub struct Uses {
    pub kernels: bool,
    pub uniforms: bool,
    pub indirect: bool,
    pub copies: bool,
    /// Whether any of the copies is long.
    pub long_copies: bool,
}

/// A list of packets, stored flat.
#[derive(Default)]
pub struct Batch {
    packets: Vec<(Stored, u64, Effort, Tag)>,
    pipelines: Vec<Arc<Pipeline>>,
    regions: Vec<Region>,
    push: Vec<u8>,
    reached: Vec<Access>,
    cost: u64,
    pub uses: Uses,
}

impl Batch {
    /// One that never allocates again, as long as each packet pushed has room and reaches nothing by address.
    pub fn for_frames() -> Self {
        Self {
            packets: Vec::with_capacity(MAX_PACKETS),
            pipelines: Vec::with_capacity(MAX_PACKETS),
            regions: Vec::with_capacity(MAX_REGIONS),
            push: Vec::with_capacity(MAX_PUSH_BYTES),
            reached: Vec::new(),
            cost: 0,
            uses: Uses::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// An empty batch has room for any packet.
    #[inline]
    pub fn has_room_for(&self, packet: &Packet) -> bool {
        let (regions, push) = match packet.command {
            Command::Dispatch { regions, push, .. } => (regions.len(), push.len()),
            Command::Copy { .. } => (0, 0),
        };
        self.is_empty()
            || self.packets.len() < MAX_PACKETS
                && self.regions.len() + regions <= MAX_REGIONS
                && self.push.len() + push <= MAX_PUSH_BYTES
                && self.cost.saturating_add(packet.cost) <= MAX_COST
    }

    #[inline]
    pub fn push(&mut self, packet: &Packet) {
        let stored = match packet.command {
            Command::Dispatch { pipeline, regions, push, groups, reached } => {
                if !self.pipelines.last().is_some_and(|last| Arc::ptr_eq(last, pipeline)) {
                    self.pipelines.push(pipeline.clone());
                    self.uses.kernels = true;
                    self.uses.uniforms |=
                        pipeline.interface.bindings.iter().any(|binding| binding.kind == BindingKind::Uniform);
                }
                self.uses.indirect |= matches!(groups, Groups::Indirect(_));
                let (regions, push) = (append(&mut self.regions, regions), append(&mut self.push, push));
                let reached = if reached.is_empty() { 0..0 } else { append(&mut self.reached, reached) };
                Stored::Dispatch { pipeline: self.pipelines.len() - 1, regions, push, groups, reached }
            }
            Command::Copy { from, to } => {
                self.uses.copies = true;
                self.uses.long_copies |= to.size >= LONG_COPY;
                Stored::Copy { from, to }
            }
        };
        self.packets.push((stored, packet.cost, packet.work, packet.tag.clone()));
        self.cost = self.cost.saturating_add(packet.cost);
    }

    pub fn packets(&self) -> impl ExactSizeIterator<Item = Packet<'_>> + DoubleEndedIterator {
        (0..self.packets.len()).map(|index| self.packet(index))
    }

    #[inline]
    pub fn packet(&self, index: usize) -> Packet<'_> {
        let (stored, cost, work, tag) = &self.packets[index];
        let command = match *stored {
            Stored::Dispatch { pipeline, ref regions, ref push, groups, ref reached } => Command::Dispatch {
                pipeline: &self.pipelines[pipeline],
                regions: &self.regions[regions.clone()],
                push: &self.push[push.clone()],
                groups,
                reached: &self.reached[reached.clone()],
            },
            Stored::Copy { from, to } => Command::Copy { from, to },
        };
        Packet { command, cost: *cost, work: *work, tag }
    }

    /// Replaces every region that the packets name, but for those that they reach by address.
    pub fn relocate(&mut self, relocate: impl Fn(Region) -> Region) {
        let apply = |region: &mut Region| *region = relocate(*region);
        self.regions.iter_mut().for_each(apply);
        for (stored, ..) in &mut self.packets {
            match stored {
                Stored::Dispatch { groups: Groups::Indirect(grid), .. } => apply(grid),
                Stored::Dispatch { .. } => {}
                Stored::Copy { from, to } => [from, to].into_iter().for_each(apply),
            }
        }
    }

    pub fn region_count(&self) -> usize {
        self.regions.len()
    }

    pub fn clear(&mut self) {
        self.packets.clear();
        self.pipelines.clear();
        self.regions.clear();
        self.push.clear();
        self.reached.clear();
        (self.cost, self.uses) = Default::default();
    }
}

#[inline]
fn append<T: Copy>(arena: &mut Vec<T>, items: &[T]) -> Range<usize> {
    arena.extend_from_slice(items);
    arena.len() - items.len()..arena.len()
}
