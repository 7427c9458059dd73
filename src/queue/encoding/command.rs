//! Commands, and the batches that hold all the commands of a frame or of a graph's segment.

#![forbid(unsafe_code)]

use super::hazard::Access;
use super::tag::{Effort, Tag};
use crate::memory::Region;
use crate::shader::{BindingKind, Pipeline};
use ash::vk::Handle;
use std::ops::Range;
use std::sync::Arc;

/// The most commands in a frame. Encoding this many takes about 0.1 ms, during which the GPU idles at the start of a
/// burst. Smaller frames would cost the GPU more, at a few microseconds each.
pub const MAX_COMMANDS: usize = 512;
/// The most bindings in a frame, over all its dispatches.
pub const MAX_REGIONS: usize = 8 * MAX_COMMANDS;
const MAX_PUSH_BYTES: usize = 128 * MAX_COMMANDS;
/// The highest total cost of a frame, in bytes moved. A slow GPU takes 0.4 s for this much, well under the 2 s after
/// which Windows resets it.
pub const MAX_COST: u64 = 4 << 30;

/// The size from which a copy is worth sending to the copy engine. It takes about as long as switching to that queue
/// and back.
pub const LONG_COPY: u64 = 1 << 20;

/// The number of workgroups of a dispatch.
#[derive(Clone, Copy)]
pub enum Groups {
    Direct([u32; 3]),
    /// Read from three `u32`s on the device.
    Indirect(Region),
}

/// What a command does.
#[derive(Clone, Copy)]
pub enum Action<'a> {
    /// `regions` has one entry for each of the pipeline's bindings, and `push` is the whole push-constant block.
    /// `addressed` lists what the kernel accesses through buffer addresses.
    Dispatch {
        pipeline: &'a Arc<Pipeline>,
        regions: &'a [Region],
        push: &'a [u8],
        groups: Groups,
        addressed: &'a [Access],
    },
    /// The regions have the same size, and do not overlap.
    Copy { from: Region, to: Region },
}

impl<'a> Action<'a> {
    /// Every range that the action reads or writes.
    #[inline]
    pub fn accesses(self) -> impl Iterator<Item = Access> + Clone + 'a {
        self.declared().chain(self.addressed().iter().copied())
    }

    /// The accesses through buffer addresses.
    #[inline]
    pub fn addressed(self) -> &'a [Access] {
        if let Self::Dispatch { addressed, .. } = self { addressed } else { &[] }
    }

    /// The accesses through bindings, an indirect grid, or the two sides of a copy.
    #[inline]
    pub fn declared(self) -> impl Iterator<Item = Access> + Clone + 'a {
        let (regions, bindings, others) = match self {
            Self::Dispatch { pipeline, regions, groups, .. } => {
                let grid = if let Groups::Indirect(grid) = groups { Some((grid, false)) } else { None };
                (regions, &pipeline.interface.bindings[..], [grid, None])
            }
            Self::Copy { from, to } => (&[][..], &[][..], [Some((from, false)), Some((to, true))]),
        };
        let bound = regions.iter().zip(bindings).map(|(&region, binding)| (region, binding.kind == BindingKind::Write));
        let regions = bound.filter(|(region, _)| region.size > 0).chain(others.into_iter().flatten());
        regions.map(|(region, writes)| region.access(writes))
    }
}

impl Region {
    #[inline]
    pub fn access(self, writes: bool) -> Access {
        Access { space: self.buffer.as_raw(), start: self.offset, end: self.end(), writes }
    }
}

/// One dispatch or copy, with the data that scheduling and profiling need.
#[derive(Clone, Copy)]
pub struct Command<'a> {
    pub action: Action<'a>,
    /// The estimated duration, as the bytes that the device could move in that time.
    pub cost: u64,
    pub effort: Effort,
    pub tag: &'a Tag,
}

impl<'a> Command<'a> {
    /// The command's name in a profile or a debugger.
    pub fn name(self) -> &'a str {
        self.tag.name().unwrap_or(match self.action {
            Action::Dispatch { pipeline, .. } => &pipeline.name,
            Action::Copy { .. } => "copy",
        })
    }
}

/// An [`Action`] whose slices are ranges of its batch's arrays.
enum Stored {
    Dispatch { pipeline: usize, regions: Range<usize>, push: Range<usize>, groups: Groups, addressed: Range<usize> },
    Copy { from: Region, to: Region },
}

/// The kinds of memory access that occur in a batch. Its barriers name only these.
#[derive(Clone, Copy, Default)]
pub struct AccessKinds {
    pub kernels: bool,
    pub uniforms: bool,
    pub indirect: bool,
    pub copies: bool,
    /// Whether any copy has at least [`LONG_COPY`] bytes.
    pub long_copies: bool,
}

/// A list of commands, whose bindings and push constants are stored in shared arrays.
#[derive(Default)]
pub struct Batch {
    commands: Vec<(Stored, u64, Effort, Tag)>,
    pipelines: Vec<Arc<Pipeline>>,
    regions: Vec<Region>,
    push: Vec<u8>,
    addressed: Vec<Access>,
    cost: u64,
    pub kinds: AccessKinds,
}

impl Batch {
    /// A batch with the capacity of a frame. It never reallocates, provided that each command passes
    /// [`Self::has_room_for`] and uses no buffer addresses.
    pub fn for_frames() -> Self {
        Self {
            commands: Vec::with_capacity(MAX_COMMANDS),
            pipelines: Vec::with_capacity(MAX_COMMANDS),
            regions: Vec::with_capacity(MAX_REGIONS),
            push: Vec::with_capacity(MAX_PUSH_BYTES),
            addressed: Vec::new(),
            cost: 0,
            kinds: AccessKinds::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// Whether the batch stays within a frame's limits with this command. An empty batch accepts any command.
    #[inline]
    pub fn has_room_for(&self, command: &Command) -> bool {
        let (regions, push) = match command.action {
            Action::Dispatch { regions, push, .. } => (regions.len(), push.len()),
            Action::Copy { .. } => (0, 0),
        };
        self.is_empty()
            || self.commands.len() < MAX_COMMANDS
                && self.regions.len() + regions <= MAX_REGIONS
                && self.push.len() + push <= MAX_PUSH_BYTES
                && self.cost.saturating_add(command.cost) <= MAX_COST
    }

    #[inline]
    pub fn push(&mut self, command: &Command) {
        let stored = match command.action {
            Action::Dispatch { pipeline, regions, push, groups, addressed } => {
                if !self.pipelines.last().is_some_and(|last| Arc::ptr_eq(last, pipeline)) {
                    self.pipelines.push(pipeline.clone());
                    self.kinds.kernels = true;
                    self.kinds.uniforms |=
                        pipeline.interface.bindings.iter().any(|binding| binding.kind == BindingKind::Uniform);
                }
                self.kinds.indirect |= matches!(groups, Groups::Indirect(_));
                let (regions, push) = (append(&mut self.regions, regions), append(&mut self.push, push));
                let addressed = if addressed.is_empty() { 0..0 } else { append(&mut self.addressed, addressed) };
                Stored::Dispatch { pipeline: self.pipelines.len() - 1, regions, push, groups, addressed }
            }
            Action::Copy { from, to } => {
                self.kinds.copies = true;
                self.kinds.long_copies |= to.size >= LONG_COPY;
                Stored::Copy { from, to }
            }
        };
        self.commands.push((stored, command.cost, command.effort, command.tag.clone()));
        self.cost = self.cost.saturating_add(command.cost);
    }

    pub fn commands(&self) -> impl ExactSizeIterator<Item = Command<'_>> + DoubleEndedIterator {
        (0..self.commands.len()).map(|index| self.command(index))
    }

    #[inline]
    pub fn command(&self, index: usize) -> Command<'_> {
        let (stored, cost, effort, tag) = &self.commands[index];
        let action = match *stored {
            Stored::Dispatch { pipeline, ref regions, ref push, groups, ref addressed } => Action::Dispatch {
                pipeline: &self.pipelines[pipeline],
                regions: &self.regions[regions.clone()],
                push: &self.push[push.clone()],
                groups,
                addressed: &self.addressed[addressed.clone()],
            },
            Stored::Copy { from, to } => Action::Copy { from, to },
        };
        Command { action, cost: *cost, effort: *effort, tag }
    }

    /// Maps every region of every command through `relocate`, except for the accesses through buffer addresses.
    pub fn relocate(&mut self, relocate: impl Fn(Region) -> Region) {
        let apply = |region: &mut Region| *region = relocate(*region);
        self.regions.iter_mut().for_each(apply);
        for (stored, ..) in &mut self.commands {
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
        self.commands.clear();
        self.pipelines.clear();
        self.regions.clear();
        self.push.clear();
        self.addressed.clear();
        (self.cost, self.kinds) = Default::default();
    }
}

#[inline]
fn append<T: Copy>(arena: &mut Vec<T>, items: &[T]) -> Range<usize> {
    arena.extend_from_slice(items);
    arena.len() - items.len()..arena.len()
}
