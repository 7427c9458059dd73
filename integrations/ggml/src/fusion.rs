//! Choosing which of a graph's possible fusions to run, and recording it.
//!
//! A step runs where its last node would, and writes only that node. So no write moves, but the reads of its earlier
//! nodes come later than ggml planned, and ggml may have given their memory to another tensor by then.

#![forbid(unsafe_code)]

use crate::names::op;
use crate::node::{Graph, Node};
use crate::patterns::Patterns;
use crate::step::{Fusion, Step};
use crate::{operands::Operands, ops::Lowering, support::rehearse};
use lapilli::{Result, Stream};
use std::collections::HashMap;

pub fn record(stream: &Stream, operands: Operands, graph: Graph) -> Result<lapilli::Graph> {
    let nodes: Vec<_> = graph.nodes().collect();
    let positions = nodes.iter().enumerate().map(|(position, node)| (node.id(), position)).collect();
    let fates = nodes.iter().map(|node| if node.is_view() || node.is_empty() { Fate::Nothing } else { Fate::Alone });
    let mut plan = Plan { stream, operands, patterns: Patterns::new(graph), fates: fates.collect(), positions, nodes };
    (0..plan.nodes.len()).try_for_each(|position| plan.fuse_from(position))?;

    stream.record(|recording| {
        let mut lowering = Lowering::new(recording, operands);
        plan.nodes.iter().zip(&plan.fates).try_for_each(|(&node, fate)| match fate {
            Fate::Nothing => Ok(()),
            Fate::Alone => lowering.compute(node),
            Fate::Ends(step) => step.compute(&mut lowering),
        })
    })
}

/// What runs in a node's place.
enum Fate<'g> {
    Nothing,
    Alone,
    Ends(Step<'g>),
}

struct Plan<'s, 'a, 'g> {
    stream: &'s Stream,
    operands: Operands<'a>,
    patterns: Patterns<'g>,
    nodes: Vec<Node<'g>>,
    fates: Vec<Fate<'g>>,
    /// By each node's id.
    positions: HashMap<usize, usize>,
}

impl<'g> Plan<'_, '_, 'g> {
    fn fuse_from(&mut self, position: usize) -> Result<()> {
        let Fate::Alone = self.fates[position] else { return Ok(()) };
        let candidates = self.patterns.steps_from(self.nodes[position]);
        let steps = match candidates.last().map(|norm| self.norm_in_each_user(norm)).transpose()?.flatten() {
            Some(projections) => projections,
            None => self.first_sound(candidates)?.into_iter().collect(),
        };
        for step in steps {
            step.absorbed.iter().for_each(|node| self.fates[self.positions[&node.id()]] = Fate::Nothing);
            let position = self.positions[&step.out.id()];
            self.fates[position] = Fate::Ends(step);
        }
        Ok(())
    }

    /// Steps that each repeat a norm for themselves, if all of its users can: it then needs no step, and no barrier.
    fn norm_in_each_user(&self, norm: &Step<'g>) -> Result<Option<Vec<Step<'g>>>> {
        let (Fusion::Norm(input), Some(users)) = (norm.fusion, self.patterns.private_users(norm.out)) else {
            return Ok(None);
        };
        let is_projection = |user: &Node| user.op() == Some(op::MUL_MAT) && user.source(0) != Some(norm.out);
        if input.norm.op() != Some(op::RMS_NORM) || input.bias.is_some() || !users.iter().all(is_projection) {
            return Ok(None);
        }
        let mut steps = Vec::<Step>::new();
        for &user in users {
            let is_taken = |node: &Node| steps.iter().any(|step| step.out == *node || step.absorbed.contains(node));
            if is_taken(&user) {
                continue;
            }
            let mut candidates = self.patterns.projections(user, Some(input));
            candidates.retain(|step| !step.absorbed.iter().chain([&step.out]).any(is_taken));
            candidates.iter_mut().for_each(|step| step.absorbed.extend(norm.absorbed.iter().chain([&norm.out])));
            let Some(step) = self.first_sound(candidates)? else { return Ok(None) };
            steps.push(step);
        }
        Ok(Some(steps))
    }

    fn first_sound(&self, candidates: Vec<Step<'g>>) -> Result<Option<Step<'g>>> {
        for step in candidates.into_iter().filter(|step| self.can_be_delayed(step)) {
            // lapilli knows best which types, layouts and overlaps its operation takes.
            if rehearse(self.stream, |recording| step.compute(&mut Lowering::new(recording, self.operands)))?.is_ok() {
                return Ok(Some(step));
            }
        }
        Ok(None)
    }

    /// Whether a step's nodes are all here and free, and find in its place the values that they would in their own.
    fn can_be_delayed(&self, step: &Step<'g>) -> bool {
        let place = |node: &Node| {
            let position = *self.positions.get(&node.id())?;
            (node.is_view() || matches!(self.fates[position], Fate::Alone)).then_some(position)
        };
        let Some(end) = place(&step.out) else { return false };
        step.absorbed.iter().all(|node| {
            let Some(between) = place(node).and_then(|start| self.nodes.get(start + 1..end)) else { return false };
            let mut writers = between.iter().filter(|other| !other.is_view() && !step.absorbed.contains(other));
            let reads = || node.sources().filter(|source| !step.absorbed.contains(source));
            !writers.any(|&writer| reads().any(|source| self.operands.may_overlap(source, writer)))
        })
    }
}
