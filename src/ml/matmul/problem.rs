//! A checked matmul, and how it is simplified and split into pieces.

#![forbid(unsafe_code)]

use super::epilogue::{Epilogue, Indices};
use super::pieces::Need;
use crate::Result;
use crate::ml::Tensor;
use std::ops::Range;

/// The axes along which a problem is split.
pub const OUTER: usize = 0;
pub const BATCHES: usize = 1;
pub const ROWS: usize = 2;
pub const COLUMNS: usize = 3;

/// Tensors of rank 4 whose shapes fit together.
///
/// Both operands are `[.., .., M or N, K]`, and the length of each batch axis divides the output's. With experts, a
/// batch is a token and a row is one of its choices: A is `[1, tokens, chosen or 1, K]`, and B is `[1, experts, N, K]`.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub a: Tensor<'a>,
    pub b: Tensor<'a>,
    /// What is added to A's rows before their norm.
    pub update: Option<Update<'a>>,
    /// The weights and the epsilon of an RMS norm of A's rows.
    pub norm: Option<(Tensor<'a>, f32)>,
    /// A second matrix of B's shape.
    pub gate: Option<Tensor<'a>>,
    pub experts: Option<Indices<'a>>,
    /// Shaped like the experts' indices. The output then has one row for each token.
    pub expert_weights: Option<Tensor<'a>>,
    pub epilogue: Epilogue<'a>,
}

/// `rms_norm(rows) · weight`.
#[derive(Clone, Copy, Debug)]
pub struct Update<'a> {
    /// Floats of A's shape.
    pub rows: Tensor<'a>,
    pub weight: Tensor<'a>,
    pub epsilon: f32,
}

/// Whether the strides allow an axis to be merged with the next.
pub fn can_merge(tensor: Tensor, axis: usize) -> bool {
    let (dims, steps) = (tensor.layout.dims(), tensor.layout.steps());
    dims[axis] == 1 || dims[axis + 1] == 1 || steps[axis + 1].checked_mul(dims[axis + 1]) == Some(steps[axis])
}

/// The shape after merging an axis with the next, padded with a leading 1.
pub fn merged(tensor: Tensor, axis: usize) -> [usize; 4] {
    let [a, b, c, d] = tensor.layout.dims();
    if axis == 0 { [1, a * b, c, d] } else { [1, a, b * c, d] }
}

impl<'a> Problem<'a> {
    pub fn new(a: Tensor<'a>, b: Tensor<'a>, epilogue: Epilogue<'a>) -> Self {
        Self { a, b, update: None, norm: None, gate: None, experts: None, expert_weights: None, epilogue }
    }

    /// The lengths along [`OUTER`], [`BATCHES`], [`ROWS`] and [`COLUMNS`].
    pub fn dims(&self) -> [usize; 4] {
        let [outer, batches, rows, columns] = self.epilogue.out.view().layout.dims();
        [outer, batches, self.indices().map_or(rows, |indices| indices.tensor.layout.dims()[ROWS]), columns]
    }

    /// K.
    pub fn k_len(&self) -> usize {
        self.a.layout.dims()[3]
    }

    /// The indices of the experts or of the scatter. No problem has both.
    pub fn indices(&self) -> Option<Indices<'a>> {
        self.experts.or(self.epilogue.scatter)
    }

    /// The number of experts or table rows that are bound, or 1 without indices.
    pub fn indexed_len(&self) -> usize {
        match (self.experts, self.epilogue.scatter) {
            (Some(_), _) => self.b.layout.dims()[BATCHES],
            // No index reaches a row past 2^32.
            (_, Some(_)) => self.epilogue.out.view().layout.dims()[ROWS].min(u32::MAX as usize),
            _ => 1,
        }
    }

    /// The same problem with the fewest batches that its strides allow. An update must have A's strides.
    pub fn simplified(mut self) -> Result<Self> {
        if self.experts.is_some() || self.dims()[..2] == [1, 1] {
            return Ok(self);
        }
        // Undo broadcasting, so that a repeated matrix is packed only once.
        for axis in [OUTER, BATCHES] {
            if self.a.layout.steps()[axis] == 0 {
                self = self.map_a(|a| a.slice(axis, 0..1))?;
            }
            if self.weights().all(|weights| weights.layout.steps()[axis] == 0) {
                self = self.map_weights(|weights| weights.slice(axis, 0..1))?;
            }
        }
        // Batches that share their B are merged into M.
        for _ in 0..2 {
            let is_shared = self.b.layout.dims()[BATCHES] == 1 && self.a.layout.dims()[BATCHES] == self.dims()[BATCHES];
            if is_shared && self.can_merge_rows() {
                self = self.reshaped(|tensor| merged(tensor, BATCHES))?;
                self = self.map_weights(|weights| weights.reshape(&merged(weights, BATCHES)))?;
            }
        }
        // Likewise for the heads that share a matrix in grouped-query attention.
        let (batches, groups) = (self.dims()[BATCHES], self.b.layout.dims()[BATCHES]);
        if groups < batches && self.a.layout.dims()[BATCHES] == batches && self.can_merge_rows() {
            self = self.reshaped(|tensor| {
                let [outer, _, rows, len] = tensor.layout.dims();
                [outer, groups, batches / groups * rows, len]
            })?;
        }

        let [outer, batches, ..] = self.dims();
        let counts_on = |operand: Tensor| operand.layout.dims()[OUTER] == outer || operand.layout.dims()[BATCHES] == 1;
        if self.weights().chain([self.a]).all(|operand| counts_on(operand) && can_merge(operand, OUTER))
            && self.outputs().all(|tensor| can_merge(tensor, OUTER))
        {
            return self
                .reshaped(|tensor| merged(tensor, OUTER))?
                .map_weights(|weights| weights.reshape(&merged(weights, OUTER)));
        }
        // The host loops over the first axis and the kernels cover the second, so the longer axis goes second.
        if outer <= batches {
            return Ok(self);
        }
        let swap = |tensor: Tensor<'a>| tensor.transpose(OUTER, BATCHES);
        self = self.map_a(swap)?;
        self.epilogue.residual = self.epilogue.residual.map(swap).transpose()?;
        self.epilogue.out = self.epilogue.out.transpose(OUTER, BATCHES)?;
        self.map_weights(swap)
    }

    /// B and the gate.
    pub fn weights(&self) -> impl Iterator<Item = Tensor<'a>> + use<'a> {
        [self.b].into_iter().chain(self.gate)
    }

    fn outputs(&self) -> impl Iterator<Item = Tensor<'a>> + use<'a> {
        [self.epilogue.out.view()].into_iter().chain(self.epilogue.residual)
    }

    fn can_merge_rows(&self) -> bool {
        self.outputs().chain([self.a]).all(|tensor| can_merge(tensor, BATCHES))
    }

    /// Changes A and its update alike.
    pub fn map_a(self, change: impl Fn(Tensor<'a>) -> Result<Tensor<'a>>) -> Result<Self> {
        let update = self.update.map(|update| change(update.rows).map(|rows| Update { rows, ..update }));
        Ok(Self { a: change(self.a)?, update: update.transpose()?, ..self })
    }

    fn map_weights(self, change: impl Fn(Tensor<'a>) -> Result<Tensor<'a>>) -> Result<Self> {
        Ok(Self { b: change(self.b)?, gate: self.gate.map(change).transpose()?, ..self })
    }

    /// Gives A, the residual and the output new shapes.
    fn reshaped(mut self, shape: impl Fn(Tensor) -> [usize; 4]) -> Result<Self> {
        let Epilogue { out, residual, .. } = self.epilogue;
        self = self.map_a(|a| a.reshape(&shape(a)))?;
        self.epilogue.residual = residual.map(|residual| residual.reshape(&shape(residual))).transpose()?;
        self.epilogue.out = out.reshape(&shape(out.view()))?;
        Ok(self)
    }

    /// The subproblem for a range along an axis. A range of batches is a single batch or a multiple of `batch_grain`.
    pub fn part(mut self, axis: usize, range: Range<usize>) -> Result<Self> {
        let len = self.dims()[axis];
        if range.len() == len {
            return Ok(self);
        }
        let slice = |tensor: Tensor<'a>| tensor.slice(axis, range.clone());
        let repeats = |operand: Tensor<'a>| {
            let repeat = len / operand.layout.dims()[axis];
            operand.slice(axis, range.start / repeat..range.end.div_ceil(repeat))
        };
        if axis == COLUMNS {
            self = self.map_weights(|weights| weights.slice(ROWS, range.clone()))?.map_biases(slice)?;
        } else {
            self = self.map_a(repeats)?;
            if axis != ROWS && self.experts.is_none() {
                self = self.map_weights(repeats)?;
            }
            let indices = [&mut self.experts, &mut self.epilogue.scatter].into_iter().flatten();
            let positions = self.epilogue.rope.as_mut().map(|(_, positions)| positions);
            for tensor in indices.map(|indices| &mut indices.tensor).chain(positions).chain(&mut self.expert_weights) {
                *tensor = slice(*tensor)?;
            }
        }
        self.epilogue.residual = self.epilogue.residual.map(slice).transpose()?;
        if axis != ROWS || self.epilogue.scatter.is_none() {
            self.epilogue.out = self.epilogue.out.slice(axis, range)?;
        }
        Ok(self)
    }

    /// The subproblem that binds only a range of the experts, or of the table's rows.
    pub fn indexed_part(mut self, range: Range<usize>) -> Result<Self> {
        if let Some(scatter) = &mut self.epilogue.scatter {
            scatter.first += range.start;
            self.epilogue.out = self.epilogue.out.slice(ROWS, range)?;
        } else if let Some(experts) = &mut self.experts {
            experts.first += range.start;
            self = self.map_weights(|weights| weights.slice(BATCHES, range.clone()))?;
            self = self.map_biases(|bias| bias.slice(ROWS, range.clone()))?;
        }
        Ok(self)
    }

    fn map_biases(mut self, change: impl Fn(Tensor<'a>) -> Result<Tensor<'a>>) -> Result<Self> {
        for bias in [&mut self.epilogue.bias, &mut self.epilogue.gate_bias].into_iter().flatten() {
            *bias = change(*bias)?;
        }
        Ok(self)
    }

    /// The consecutive batches that share a matrix of each operand.
    pub fn repeats(&self) -> [usize; 2] {
        let batches = self.dims()[BATCHES];
        if self.experts.is_some() {
            [1; 2]
        } else {
            [self.a, self.b].map(|operand| batches / operand.layout.dims()[BATCHES])
        }
    }

    /// A piece must have one batch, or a multiple of this many.
    pub fn batch_grain(&self) -> usize {
        let batches = self.dims()[BATCHES];
        let [a, b] = self.repeats().map(|repeat| if repeat == batches { 1 } else { repeat });
        if a.max(b).is_multiple_of(a.min(b)) { a.max(b) } else { a.saturating_mul(b) }
    }

    /// The matrices of each operand that a piece takes.
    pub fn matrices(&self, Piece { batches, indexed, .. }: Piece) -> [usize; 2] {
        let [a, b] = self.repeats().map(|repeat| batches.div_ceil(repeat));
        [a, if self.experts.is_some() { indexed } else { b }]
    }

    /// The largest view that a piece binds, apart from A, B and the gate.
    pub fn side_bindings(&self, Piece { batches, rows, columns, indexed }: Piece) -> Need {
        let Epilogue { out, bias, gate_bias, residual, rope, scatter, .. } = self.epilogue;
        let corner = [1, batches, rows, columns];
        let views = [
            (Some(out.view()), if scatter.is_some() { [1, 1, indexed, columns] } else { corner }),
            (residual, corner),
            (bias, [1, 1, indexed, columns]),
            (gate_bias, [1, 1, indexed, columns]),
            (self.norm.map(|(weight, _)| weight), [usize::MAX; 4]),
            (self.update.map(|update| update.weight), [usize::MAX; 4]),
            (self.indices().map(|indices| indices.tensor), corner),
            (self.expert_weights, corner),
            (rope.map(|(_, positions)| positions), corner),
        ];
        Need::Binding(
            views.into_iter().filter_map(|(view, corner)| Some(view?.corner_bytes(corner))).max().unwrap_or(0),
        )
    }
}

/// The size of the part of a problem that one dispatch takes.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub batches: usize,
    pub rows: usize,
    pub columns: usize,
    /// The number of experts or table rows.
    pub indexed: usize,
}

impl From<[usize; 4]> for Piece {
    fn from([batches, rows, columns, indexed]: [usize; 4]) -> Self {
        Self { batches, rows, columns, indexed }
    }
}
