//! The data flow between nodes, and the only test of whether a fusion is legal.
//!
//! Nodes run in order and access bytes, so the flow of values is found from byte ranges. A fused node takes the
//! position of its last member. It is legal if no access that so moves passes another that it conflicts with.

#![forbid(unsafe_code)]

use super::contents::Contents;
use super::fold::Folds;
use super::memory::{Home, Memory};
use super::node::{Node, Operand};
use super::refusal::{MAX_DISTANCE, Obstacle, Refusal};
use super::reordered::Reordered;
use crate::ml::Op;
use crate::{Buffer, Stream};
use std::collections::BTreeMap;

/// Scratch values up to this size move to memory of the program's own. A framework's allocator reuses memory at once,
/// which blocks fusions and adds barriers. For larger values a second copy of the memory would cost more than those.
const MAX_RELOCATED_BYTES: usize = 1 << 20;

/// No type asks for a larger alignment. A value that moves keeps its offset modulo this, since it may be read as
/// another type.
const ALIGNMENT: usize = 16;

/// One output of one node.
#[derive(Debug)]
pub struct Write {
    node: usize,
    /// The positions of the nodes that read this write, once for each read.
    readers: Vec<usize>,
    /// Whether the write must be stored even if all its known readers are fused with it.
    is_kept: bool,
    /// Whether it is strided, so that earlier values stay visible between its elements.
    has_gaps: bool,
}

pub struct Flow<'a> {
    /// Fusions compute their new constants on it.
    pub stream: &'a Stream,
    folds: &'a Folds<'a>,
    pub memories: Vec<Memory>,
    pub copies: Vec<Reordered>,
    /// Indexed by position. A node that was fused into another, or removed as dead code, leaves `None`.
    nodes: Vec<Option<Node>>,
    writes: Vec<Write>,
    refusals: Vec<Refusal>,
    /// See [`hoist`](Self::hoist).
    hoisted: BTreeMap<usize, usize>,
}

impl<'a> Flow<'a> {
    /// Each node comes with whether its outputs are scratch, which the caller does not read after a run.
    pub fn new(stream: &'a Stream, folds: &'a Folds<'a>, memories: Vec<Memory>, nodes: Vec<(Node, bool)>) -> Self {
        let len = nodes.len();
        let mut flow = Self {
            stream,
            folds,
            memories,
            copies: Vec::new(),
            nodes: Vec::with_capacity(len),
            writes: Vec::with_capacity(len),
            refusals: Vec::new(),
            hoisted: BTreeMap::new(),
        };
        let mut contents = Contents::new(flow.memories.len());
        nodes.into_iter().for_each(|(node, is_scratch)| flow.append(node, is_scratch, &mut contents));
        (0..len).rev().for_each(|position| flow.remove_if_unused(position));
        flow
    }

    fn append(&mut self, mut node: Node, is_scratch: bool, contents: &mut Contents) {
        let position = self.nodes.len();
        for read in node.inputs.iter_mut().flatten() {
            (read.write, read.position) = (contents.source(&read.place, &self.memories), position);
            match read.write {
                Some(write) => self.writes[write].readers.push(position),
                None => contents.within(&read.place).for_each(|write| self.writes[write].is_kept = true),
            }
        }
        for output in &mut node.outputs {
            let (place, write) = (&output.place, self.writes.len());
            let has_gaps = !place.is_dense();
            if has_gaps {
                contents.within(place).for_each(|write| self.writes[write].is_kept = true);
            }
            let is_visible = match self.memories[place.memory].home {
                Home::Temporary => false,
                Home::Variable(_) => !is_scratch,
                _ => true,
            };
            self.writes.push(Write { node: position, readers: Vec::new(), is_kept: has_gaps || is_visible, has_gaps });
            contents.overwrite(place, write, &self.memories);
            (output.write, output.position) = (Some(write), position);
        }
        self.nodes.push(Some(node));
    }

    /// The buffer of a constant, which work that is queued from now on may read.
    pub fn constant_buffer(&self, memory: usize) -> Option<&Buffer<u8>> {
        let Home::Constant(buffer) = &self.memories[memory].home else { return None };
        // The folds report a failure again at the end of the compilation.
        self.folds.provide(memory).ok().map(|()| buffer)
    }

    /// Moves small scratch values out of the caller's memory.
    pub fn relocate_scratch(&mut self) {
        // The new memory of each write that moves, and the write's old offset.
        let mut moves = vec![None; self.writes.len()];
        for node in self.nodes.iter_mut().flatten() {
            for output in &node.outputs {
                let (Some(write), bytes) = (output.write, output.place.bytes()) else { continue };
                let is_lent = matches!(self.memories[output.place.memory].home, Home::Variable(_));
                if is_lent && !self.writes[write].is_kept && bytes.len() <= MAX_RELOCATED_BYTES {
                    let start = bytes.start / ALIGNMENT * ALIGNMENT;
                    moves[write] = Some((self.memories.len(), start));
                    self.memories.push(Memory { writes: 1, ..Memory::new(Home::Temporary, bytes.end - start) });
                }
            }
            for operand in node.inputs.iter_mut().flatten().chain(&mut node.outputs) {
                if let Some((memory, start)) = operand.write.and_then(|write| moves[write]) {
                    (operand.place.memory, operand.place.offset) = (memory, operand.place.offset - start);
                }
            }
        }
    }

    /// The number of positions.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn node(&self, position: usize) -> Option<&Node> {
        self.nodes[position].as_ref()
    }

    /// The node that wrote all that an operand reads, its position, and that output of it.
    pub fn source(&self, read: &Operand) -> Option<(usize, &Node, Operand)> {
        let position = self.writes[read.write?].node;
        let node = self.node(position)?;
        Some((position, node, *node.outputs.iter().find(|output| output.write == read.write)?))
    }

    /// The operation of the node that wrote all of the input in a slot.
    pub fn source_op(&self, node: &Node, slot: usize) -> Option<&Op> {
        self.node(self.writes[node.peek(slot)?.write?].node)?.op()
    }

    /// The positions of the nodes that read an output, once for each read.
    pub fn readers(&self, output: &Operand) -> &[usize] {
        output.write.map_or(&[], |write| &self.writes[write].readers)
    }

    /// Whether an output must be stored even if all its known readers are fused with it.
    pub fn is_kept(&self, output: &Operand) -> bool {
        output.write.is_none_or(|write| self.writes[write].is_kept)
    }

    /// Whether what a later node reads has had its value since before a position.
    pub fn is_unchanged_since(&self, read: &Operand, position: usize) -> bool {
        let is_written = |other| self.outputs_of(other).any(|(_, output)| output.place.overlaps(&read.place));
        read.position - position <= MAX_DISTANCE && !(position..read.position).any(is_written)
    }

    /// Whether anything but these nodes needs an output.
    pub fn is_needed_beyond(&self, output: &Operand, positions: &[usize]) -> bool {
        self.is_kept(output) || self.readers(output).iter().any(|reader| !positions.contains(reader))
    }

    /// Puts `fused` in the place of the node at `position` and of the earlier ones in `absorbed`, if that is legal.
    /// Otherwise it notes why not.
    pub fn fuse(&mut self, position: usize, absorbed: &[usize], fused: Node) -> Option<()> {
        if let Err(obstacle) = self.check(position, absorbed, &fused) {
            return self.refuse(position, *absorbed.first()?, obstacle);
        }
        self.replace(position, absorbed, fused);
        Some(())
    }

    /// Records why the nodes at two positions were not fused, for the program's text. It always returns `None`.
    pub fn refuse<T>(&mut self, consumer: usize, producer: usize, obstacle: Obstacle) -> Option<T> {
        let [consumer, producer] = [self.node(consumer)?.origin(), self.node(producer)?.origin()];
        self.refusals.push(Refusal { consumer, producer, obstacle });
        None
    }

    /// Whether [`replace`](Self::replace) would keep the program's results.
    pub fn check(&self, position: usize, absorbed: &[usize], fused: &Node) -> Result<(), Obstacle> {
        let is_member = |other: &usize| *other == position || absorbed.contains(other);
        for (member, output) in absorbed.iter().flat_map(|&member| self.outputs_of(member)) {
            let is_stored = fused.outputs.iter().any(|own| own.write == output.write);
            if !is_stored && self.is_kept(output) {
                return Err(Obstacle::IsKept);
            }
            let is_too_early = |&&reader: &&usize| !is_member(&reader) && (!is_stored || reader < position);
            if let Some(reader) = self.readers(output).iter().find(is_too_early).and_then(|&reader| self.node(reader)) {
                return Err(Obstacle::ReadBy(reader.origin()));
            }
            // The fused kernel would load these bytes before the member has stored them.
            let is_stale = |read: &Operand| {
                let is_rewritten = read
                    .write
                    .map(|write| &self.writes[write])
                    .is_some_and(|write| write.node > member && !write.has_gaps);
                read.position > member && read.place.overlaps(&output.place) && !is_rewritten
            };
            if fused.reads().any(is_stale) {
                return Err(Obstacle::Overlap);
            }
        }
        let accesses = fused.reads().map(|read| (read, false)).chain(fused.outputs.iter().map(|output| (output, true)));
        for (access, is_write) in accesses.filter(|(access, _)| self.memories[access.place.memory].is_reused()) {
            if position - access.position > MAX_DISTANCE {
                return Err(Obstacle::Distance);
            }
            for other in
                (access.position..position).filter(|other| !is_member(other)).filter_map(|other| self.node(other))
            {
                let mut conflicts = other.outputs.iter().chain(other.reads().filter(|_| is_write));
                if conflicts.any(|conflict| conflict.place.overlaps(&access.place)) {
                    return Err(Obstacle::Conflict(other.origin()));
                }
            }
        }
        if !fused.takes_overlaps() {
            return Err(Obstacle::Overlap);
        }
        if fused.takes_layouts() && self.is_valid(fused) { Ok(()) } else { Err(Obstacle::Layout) }
    }

    fn outputs_of(&self, position: usize) -> impl Iterator<Item = (usize, &Operand)> {
        self.node(position).into_iter().flat_map(move |node| node.outputs.iter().map(move |output| (position, output)))
    }

    /// Whether an [`Op`] accepts the node's inputs and can write its outputs. For other kernels, the fusion rules check
    /// this.
    fn is_valid(&self, node: &Node) -> bool {
        node.op().is_none_or(|op| {
            let inputs: Vec<_> =
                node.inputs.iter().map(|input| input.as_ref().map(|input| input.place.tensor_type())).collect();
            let can_write = |(result, output): (_, &Operand)| op.can_write(result, output.place.tensor_type());
            op.check(self.stream.device(), &inputs)
                .is_ok_and(|results| results.into_iter().zip(&node.outputs).all(can_write))
        })
    }

    /// As [`fuse`](Self::fuse), once [`check`](Self::check) has passed.
    pub fn replace(&mut self, position: usize, absorbed: &[usize], mut fused: Node) {
        let members: Vec<_> = absorbed.iter().chain([&position]).filter_map(|&member| self.take(member)).collect();
        fused.origins.extend(members.iter().flat_map(|member| &member.origins));
        fused.origins.sort_unstable();
        fused.origins.dedup();
        for read in fused.inputs.iter_mut().flatten() {
            read.position = position;
            read.write.into_iter().for_each(|write| self.writes[write].readers.push(position));
        }
        for output in &mut fused.outputs {
            output.position = position;
            output.write.into_iter().for_each(|write| self.writes[write].node = position);
        }
        self.nodes[position] = Some(fused);
    }

    /// Removes the node at a position if nothing needs its outputs.
    pub fn remove_if_unused(&mut self, position: usize) {
        if self.node(position).is_some_and(|node| !node.outputs.iter().any(|output| self.is_needed_beyond(output, &[])))
        {
            self.take(position);
        }
    }

    fn take(&mut self, position: usize) -> Option<Node> {
        let node = self.nodes[position].take()?;
        for write in node.reads().filter_map(|read| read.write) {
            // The reader is most often among the last, and a value may have thousands.
            let readers = &mut self.writes[write].readers;
            if let Some(index) = readers.iter().rposition(|&reader| reader == position) {
                readers.swap_remove(index);
            }
        }
        Some(node)
    }

    /// Has the node at a position run just before an earlier one. The caller has seen that this keeps the results.
    pub fn hoist(&mut self, position: usize, before: usize) {
        self.hoisted.insert(before, position);
    }

    pub fn finish(mut self) -> (Vec<Memory>, Vec<Node>, Vec<Refusal>) {
        let order =
            (0..self.len()).flat_map(|position| self.hoisted.get(&position).copied().into_iter().chain([position]));
        let steps = order.filter_map(|position| self.nodes[position].take()).collect();
        (self.memories, steps, self.refusals)
    }
}
