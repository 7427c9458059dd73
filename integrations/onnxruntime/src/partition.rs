//! Decides which nodes run here, and groups them. Each group becomes one node of ONNX Runtime's graph, and one program
//! for each shape.
//!
//! A group ends in two cases: another provider needs one of its results before a later node can run, or a later node's
//! shape depends on a result that the device computes. Arithmetic on shapes alone ends none, since the host does it
//! while it builds the program.
//!
//! The exception is a cache's length. It comes from a mask that grows at each step of decoding, so the nodes that read
//! the mask get a group of their own, and the rest of the model keeps its program.

#![forbid(unsafe_code)]

use crate::graph::{Graph, Node};
use crate::lower::is_small;
use crate::ops::{self, Role, Translation};
use lapilli::{Device, Error, Result};
use std::{collections::BTreeMap, fmt, mem};

pub struct Partition {
    /// The positions of each group's nodes.
    pub groups: Vec<Vec<usize>>,
    /// How many nodes were refused, by operator and reason.
    pub refusals: BTreeMap<(String, String), usize>,
}

#[derive(Clone, Copy, Default)]
struct Origin {
    /// Stages run in order. In each, the other providers' nodes come first, and then one group.
    stage: usize,
    is_ours: bool,
    /// Whether the host can compute the value from constants and shapes.
    is_foldable: bool,
}

impl Partition {
    pub fn new(device: &Device, graph: &Graph) -> Self {
        let constants = graph.values.iter().map(|value| value.constant.and(value.static_type()).is_some_and(is_small));
        let mut origins: Vec<_> = constants.map(|is_foldable| Origin { is_foldable, ..Origin::default() }).collect();
        let (mut stages, mut refusals) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        let claims = graph.nodes.iter().map(|node| (!node.is_assigned).then(|| ops::claim(device, graph, node)));
        let mut claims: Vec<_> = claims.collect();
        refuse_shared_overrides(graph, &mut claims);
        for (position, (node, claim)) in graph.nodes.iter().zip(claims).enumerate() {
            let mut refuse = |error| {
                let reason = match error {
                    Error::Unimplemented { reason, .. } | Error::InvalidArgument { reason, .. } => reason,
                    other => other.to_string(),
                };
                *refusals.entry((node.operator.clone(), reason)).or_default() += 1;
            };
            let claim = claim.and_then(|claim| claim.map_err(&mut refuse).ok());
            let origin =
                claim.map_or_else(|| place_elsewhere(node, &origins), |claim| place_here(node, &claim, &origins));
            if origin.is_ours {
                stages.entry(origin.stage).or_default().push(position);
            }
            node.outputs.iter().flatten().for_each(|&output| origins[output] = origin);
        }
        Self { groups: stages.into_values().collect(), refusals }
    }
}

/// If two providers read one initializer, ONNX Runtime gives one of them a copy, which a run cannot override. So all the
/// readers of an overridable initializer stay on the CPU if one of them does.
///
/// A claim is `None` if another provider has the node already.
fn refuse_shared_overrides(graph: &Graph, claims: &mut [Option<Result<Translation>>]) {
    let overridable = |position: usize| {
        let node = &graph.nodes[position];
        node.inputs.iter().flatten().chain(&node.captures).copied().filter(|&input| graph.values[input].is_overridable)
    };
    let mut readers = vec![Vec::new(); graph.values.len()];
    (0..claims.len()).for_each(|position| overridable(position).for_each(|input| readers[input].push(position)));

    let mut elsewhere: Vec<_> =
        (0..claims.len()).filter(|&position| !matches!(claims[position], Some(Ok(_)))).collect();
    while let Some(position) = elsewhere.pop() {
        for reader in overridable(position).flat_map(|input| mem::take(&mut readers[input])) {
            if let Some(claim @ Ok(_)) = &mut claims[reader] {
                *claim = Err(Error::unimplemented("", "it shares an overridable initializer with a node on the CPU"));
                elsewhere.push(reader);
            }
        }
    }
}

fn place_elsewhere(node: &Node, origins: &[Origin]) -> Origin {
    let inputs = node.inputs.iter().flatten().chain(&node.captures).map(|&input| origins[input]);
    Origin {
        stage: inputs.map(|input| input.stage + usize::from(input.is_ours)).max().unwrap_or(0),
        ..Origin::default()
    }
}

fn place_here(node: &Node, claim: &Translation, origins: &[Origin]) -> Origin {
    let mut own = Origin { stage: 0, is_ours: true, is_foldable: claim.folds };
    for (input, role) in claim.inputs(node) {
        let input = origins[input];
        let must_be_read_back = role == Role::CacheLength || role == Role::Parameter && !input.is_foldable;
        own.stage = own.stage.max(input.stage + usize::from(input.is_ours && must_be_read_back));
        own.is_foldable &= input.is_foldable || role == Role::Shape;
    }
    own
}

/// One line for the log.
impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (taken, left) = (self.groups.iter().map(Vec::len).sum::<usize>(), self.refusals.values().sum::<usize>());
        write!(f, "lapilli takes {taken} of {} nodes, in {} partition(s)", taken + left, self.groups.len())?;
        for (index, ((operator, reason), count)) in self.refusals.iter().enumerate() {
            write!(f, "{} {count} {operator} ({reason})", if index == 0 { ". Left to the CPU:" } else { ";" })?;
        }
        Ok(())
    }
}
