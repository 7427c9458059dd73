//! What a program runs: an operation as it was given, or several that were fused.

#![forbid(unsafe_code)]

use super::place::Place;
use crate::ml::elementwise::chain::Chain;
use crate::ml::op::{Form, Slot};
use crate::ml::{Activation, Gating, Op, Precision, RopeBuilder};
use std::{ops::Range, sync::Arc};

/// An input or an output of a node.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub place: Place,
    /// For an output, the number of its [write](super::flow::Write). For an input, that of the write which produced all
    /// its bytes.
    pub write: Option<usize>,
    /// The position in the list of nodes at which this access is known to be valid. Fusion moves accesses to later
    /// positions.
    pub position: usize,
}

impl Operand {
    /// As it is before the flow of values is known.
    pub fn unlinked(place: Place) -> Self {
        Self { place, write: None, position: 0 }
    }

    pub fn at(self, place: Place) -> Self {
        Self { place, ..self }
    }

    pub fn reshape(self, shape: &[usize]) -> Option<Self> {
        Some(self.at(self.place.reshape(shape)?))
    }

    /// Reshapes to the last `rank` axes. Returns `None` unless all earlier axes have the length 1.
    pub fn with_rank(self, rank: usize) -> Option<Self> {
        let dims = self.place.layout.last_axes::<4>().0;
        self.reshape(&dims[dims.len() - rank..])
    }

    /// Reshapes to a matrix, by merging all axes but the last.
    pub fn as_rows(self) -> Option<Self> {
        let width = self.place.width();
        self.reshape(&[self.place.layout.len().checked_div(width)?, width])
    }

    pub fn slice(self, axis: usize, range: Range<usize>) -> Option<Self> {
        Some(self.at(self.place.slice(axis, range).ok()?))
    }

    /// Whether it has the elements of another operand in their row-major order, under any shape.
    pub fn is_reshape_of(self, other: Self) -> bool {
        self.write == other.write && self.place.is_reshape_of(&other.place)
    }

    /// See [`Place::reindex`].
    pub fn reindex(self, from: &Self, to: &Self) -> Option<Self> {
        Some(self.at(self.place.reindex(&from.place, &to.place)?))
    }

    /// Merges two reads of the same tensor. The result has the earlier position, so that no write between the two is
    /// missed.
    pub fn merge(self, other: Self) -> Option<Self> {
        let is_same = (self.place, self.write) == (other.place, other.write);
        is_same.then(|| Self { position: self.position.min(other.position), ..self })
    }
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "most nodes are operations, so a box would only add allocations")]
pub enum Kernel {
    Op(Op),
    Chain(Chain),
    Projection(Projection),
    /// An optional RMS norm of each head, RoPE, and an optional write to a cache.
    Heads {
        epsilon: f32,
        rope: RopeBuilder<'static>,
    },
    /// `rms_norm(x) · weight · activation(gate)`.
    GatedNorm {
        epsilon: f32,
        activation: Activation,
    },
}

/// The settings of `project`, or of `project_gated` if there is a gate. A setting applies only if the node has its
/// operand.
#[derive(Clone, Copy, Debug)]
pub struct Projection {
    pub precision: Precision,
    pub epsilon: f32,
    pub update_epsilon: f32,
    /// It is the identity if there is a gate, RoPE or a write to a cache.
    pub activation: Activation,
    pub gating: Option<Gating>,
    pub rope: Option<RopeBuilder<'static>>,
}

/// The inputs of [`Kernel::Projection`]. [`Kernel::Heads`] and [`Kernel::GatedNorm`] have those of them that they need.
pub mod slot {
    pub const X: usize = 0;
    pub const WEIGHT: usize = 1;
    pub const BIAS: usize = 2;
    pub const EXPERTS: usize = 3;
    pub const GATE: usize = 4;
    pub const GATE_BIAS: usize = 5;
    pub const NORM: usize = 6;
    pub const UPDATE: usize = 7;
    pub const UPDATE_NORM: usize = 8;
    pub const POSITIONS: usize = 9;
    pub const FACTORS: usize = 10;
    pub const INDICES: usize = 11;
    /// The cache that is also the output. It is an input because the rows that are not written keep their values.
    pub const TABLE: usize = 12;
}

#[derive(Clone, Debug)]
pub struct Node {
    /// It is large, since options have room for tensors, and nodes are often moved and cloned.
    pub kernel: Arc<Kernel>,
    pub inputs: Vec<Option<Operand>>,
    pub outputs: Vec<Operand>,
    /// The numbers of the caller's nodes that were fused into this one.
    pub origins: Vec<usize>,
}

impl Node {
    pub fn new(kernel: Kernel, inputs: impl IntoIterator<Item = Option<Operand>>, output: Operand) -> Self {
        Self {
            kernel: Arc::new(kernel),
            inputs: inputs.into_iter().collect(),
            outputs: vec![output],
            origins: Vec::new(),
        }
    }

    pub fn op(&self) -> Option<&Op> {
        if let Kernel::Op(op) = &*self.kernel { Some(op) } else { None }
    }

    pub fn input(&self, slot: usize) -> Option<Operand> {
        self.peek(slot).copied()
    }

    /// As [`input`](Self::input), with no copy. Most rules reject most nodes, and should do that cheaply.
    pub fn peek(&self, slot: usize) -> Option<&Operand> {
        self.inputs.get(slot)?.as_ref()
    }

    /// Whether the node has no input in this slot or a later one.
    pub fn ends_before(&self, slot: usize) -> bool {
        self.inputs.iter().skip(slot).all(Option::is_none)
    }

    pub fn reads(&self) -> impl Iterator<Item = &Operand> + Clone {
        self.inputs.iter().flatten()
    }

    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.reads().chain(&self.outputs)
    }

    pub fn with_input(mut self, slot: usize, operand: impl Into<Option<Operand>>) -> Self {
        self.inputs.resize_with(self.inputs.len().max(slot + 1), || None);
        self.inputs[slot] = operand.into();
        self
    }

    pub fn with_output(mut self, output: Operand) -> Self {
        self.outputs[0] = output;
        self
    }

    pub fn with_op(self, op: Op) -> Self {
        Self { kernel: Arc::new(Kernel::Op(op)), ..self }
    }

    /// The last of the node's origins. Errors and profiles use that node's name and label.
    pub fn origin(&self) -> usize {
        self.origins.last().copied().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        match &*self.kernel {
            Kernel::Op(op) => op.name(),
            Kernel::Chain(_) => "Chain",
            Kernel::Projection(_) => "Projection",
            Kernel::Heads { .. } => "Heads",
            Kernel::GatedNorm { .. } => "GatedNorm",
        }
    }

    /// The settings of its RoPE, and the factors of the frequencies.
    pub fn rope(&self) -> Option<(RopeBuilder<'static>, Option<Operand>)> {
        match *self.kernel {
            Kernel::Op(Op::Rope(settings)) => Some((settings, self.input(2))),
            Kernel::Heads { rope, .. } | Kernel::Projection(Projection { rope: Some(rope), .. }) => {
                Some((rope, self.input(slot::FACTORS)))
            }
            _ => None,
        }
    }

    /// Whether its output is one of its inputs, with some elements changed.
    pub fn updates_input(&self) -> bool {
        self.op().map_or(self.peek(slot::TABLE).is_some(), Op::updates_input)
    }

    /// What the kernel asks of the input in a slot.
    pub fn slot(&self, index: usize) -> Slot {
        let (form, may_be_output) = match (&*self.kernel, index) {
            (Kernel::Op(op), _) => return op.slot(index),
            (Kernel::Chain(_), _) | (Kernel::GatedNorm { .. }, slot::X | slot::GATE) | (_, slot::TABLE) => {
                (Form::Any, true)
            }
            (Kernel::Heads { .. }, slot::X) => (Form::DenseRows, self.peek(slot::INDICES).is_none()),
            (_, slot::BIAS | slot::GATE_BIAS | slot::NORM | slot::UPDATE_NORM | slot::FACTORS) => {
                (Form::Contiguous, false)
            }
            _ => (Form::Any, false),
        };
        Slot { form, may_be_output, ..Slot::ANY }
    }

    fn output_form(&self) -> Form {
        match &*self.kernel {
            Kernel::Op(op) => op.output_form(),
            Kernel::Heads { .. } => Form::DenseRows,
            Kernel::Chain(_) | Kernel::Projection(_) | Kernel::GatedNorm { .. } => Form::Any,
        }
    }

    /// Whether the kernel takes the strides of every operand.
    pub fn takes_layouts(&self) -> bool {
        let takes = |(index, input): (usize, &Option<Operand>)| {
            input.as_ref().is_none_or(|input| self.slot(index).form.admits(&input.place.layout))
        };
        self.inputs.iter().enumerate().all(takes)
            && self.outputs.iter().all(|output| self.output_form().admits(&output.place.layout))
    }

    /// Whether each output is disjoint from every other operand, or else is identical to an input that the kernel may
    /// overwrite.
    pub fn takes_overlaps(&self) -> bool {
        self.outputs.iter().enumerate().all(|(number, Operand { place: output, .. })| {
            let allows = |(index, input): (usize, &Option<Operand>)| {
                input.as_ref().is_none_or(|Operand { place, .. }| {
                    !place.overlaps(output) || place == output && self.slot(index).may_be_output
                })
            };
            self.inputs.iter().enumerate().all(allows)
                && !self.outputs[..number].iter().any(|other| other.place.overlaps(output))
        })
    }
}
