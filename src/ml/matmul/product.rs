//! From checked operands to dispatches: merges axes, cuts the product into pieces, and packs the factors that need it.

use super::factor::Form;
use super::kernel::{Epilogue, Job};
use super::pack::OCTET;
use super::pieces::{Need, fit};
use super::plan::{Planner, Size};
use crate::Result;
use crate::ml::Tensor;
use crate::ml::call::{Call, pieces};
use std::ops::Range;

/// Operands of rank 4 whose shapes fit together. Both factors are `[.., .., lines, depth]`, and each of their first two
/// sides divides the output's. The output is not empty.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub a: Tensor<'a>,
    pub b: Tensor<'a>,
    pub epilogue: Epilogue<'a>,
}

/// Whether an axis and the next can be taken as one.
pub fn can_merge(tensor: Tensor, axis: usize) -> bool {
    let (dims, steps) = (tensor.layout.dims, tensor.layout.steps);
    dims[axis] == 1 || dims[axis + 1] == 1 || steps[axis + 1].checked_mul(dims[axis + 1]) == Some(steps[axis])
}

/// The shape with an axis and the next as one, and 1 in front.
pub fn merged(tensor: Tensor, axis: usize) -> [usize; 4] {
    let [a, b, c, d] = tensor.layout.dims;
    if axis == 0 { [1, a * b, c, d] } else { [1, a, b * c, d] }
}

impl<'a> Product<'a> {
    /// The same product with the fewest batches that its strides allow.
    pub fn simplified(mut self) -> Result<Self> {
        // A factor that repeats itself is packed only once.
        for factor in [&mut self.a, &mut self.b] {
            for axis in 0..2 {
                if factor.layout.steps[axis] == 0 {
                    *factor = factor.slice(axis, 0..1)?;
                }
            }
        }
        // Batches that share their right factor are more rows.
        for _ in 0..2 {
            let is_shared = self.b.layout.dims[1] == 1 && self.a.layout.dims[1] == self.dims()[1];
            if is_shared && can_merge(self.a, 1) && self.can_merge_output(1) {
                self = self.merged(1)?;
            }
        }
        let counts_on = |factor: Tensor| factor.layout.dims[0] == self.dims()[0] || factor.layout.dims[1] == 1;
        if [self.a, self.b].into_iter().all(|factor| counts_on(factor) && can_merge(factor, 0))
            && self.can_merge_output(0)
        {
            return self.merged(0);
        }
        // The kernels take the second axis, and the host walks the first.
        if self.dims()[0] <= self.dims()[1] {
            return Ok(self);
        }
        let residual = self.epilogue.residual.map(|residual| residual.transpose(0, 1)).transpose()?;
        let epilogue = Epilogue { out: self.epilogue.out.transpose(0, 1)?, residual, ..self.epilogue };
        Ok(Self { a: self.a.transpose(0, 1)?, b: self.b.transpose(0, 1)?, epilogue })
    }

    pub fn run(self, call: Call, planner: &Planner) -> Result<()> {
        let [outer, batches, rows, columns] = self.dims();
        let [batch_step, row_step, column_step] = self.piece_size(call, planner)?;
        let (a_form, b_form) = (Form::new(planner, self.a, row_step), Form::new(planner, self.b, column_step));
        for index in 0..outer {
            for batches in pieces(batches, batch_step) {
                let batch = self.part(0, index..index + 1)?.part(1, batches)?;
                for rows in pieces(rows, row_step) {
                    let (band, mut a_scratch) = (batch.part(2, rows)?, None);
                    let a = a_form.prepare(call, band.a, &mut a_scratch)?;
                    for columns in pieces(columns, column_step) {
                        let (piece, mut b_scratch) = (band.part(3, columns)?, None);
                        let b = b_form.prepare(call, piece.b, &mut b_scratch)?;
                        let job = Job { size: piece.size(), a, b, planes: None, epilogue: piece.epilogue };
                        // SAFETY: the piece's shapes fit together, its factors are prepared, and `piece_size` found
                        // that all of it binds.
                        unsafe { job.run(call, planner) }?;
                    }
                }
            }
        }
        Ok(())
    }

    pub fn dims(&self) -> [usize; 4] {
        self.epilogue.out.view().layout.dims
    }

    fn size(&self) -> Size {
        let [_, batches, rows, columns] = self.dims();
        Size { batches, rows, columns, depth: self.a.layout.dims[3] }
    }

    fn can_merge_output(&self, axis: usize) -> bool {
        self.epilogue.residual.into_iter().chain([self.epilogue.out.view()]).all(|tensor| can_merge(tensor, axis))
    }

    fn merged(self, axis: usize) -> Result<Self> {
        let (Epilogue { out, residual, .. }, merge) =
            (self.epilogue, |tensor: Tensor<'a>| tensor.reshape(&merged(tensor, axis)));
        let (out, residual) = (out.reshape(&merged(out.view(), axis))?, residual.map(merge).transpose()?);
        Ok(Self { a: merge(self.a)?, b: merge(self.b)?, epilogue: Epilogue { out, residual, ..self.epilogue } })
    }

    /// What gives a range along one of the output's axes. A range of batches is one, or whole repeats of both factors.
    pub fn part(self, axis: usize, range: Range<usize>) -> Result<Self> {
        let (Self { mut a, mut b, mut epilogue }, len) = (self, self.dims()[axis]);
        if range.len() == len {
            return Ok(self);
        }
        let batches = |factor: Tensor<'a>| {
            let repeat = len / factor.layout.dims[axis];
            factor.slice(axis, range.start / repeat..range.end.div_ceil(repeat))
        };
        match axis {
            0 | 1 => (a, b) = (batches(a)?, batches(b)?),
            2 => a = a.slice(2, range.clone())?,
            _ => {
                b = b.slice(2, range.clone())?;
                epilogue.bias = epilogue.bias.map(|bias| bias.slice(0, range.clone())).transpose()?;
            }
        }
        epilogue.residual = epilogue.residual.map(|residual| residual.slice(axis, range.clone())).transpose()?;
        epilogue.out = epilogue.out.slice(axis, range)?;
        Ok(Self { a, b, epilogue })
    }

    /// The batches, rows and columns of a piece.
    fn piece_size(self, call: Call, planner: &Planner) -> Result<[usize; 3]> {
        let (whole, Epilogue { out, bias, residual, .. }) = (self.size(), self.epilogue);
        let repeat = |count| if count == 1 { 1 } else { whole.batches / count };
        let [a_repeat, b_repeat] = [self.a, self.b].map(|factor| repeat(factor.layout.dims[1]));
        let (least, most) = (a_repeat.min(b_repeat), a_repeat.max(b_repeat));
        let grain = if most.is_multiple_of(least) { most } else { most.saturating_mul(least) };

        fit(call, [whole.batches, whole.rows, whole.columns], [grain, OCTET, OCTET], |[batches, rows, columns]| {
            let needs = |factor, count, lines| Form::new(planner, factor, lines).needs(planner, factor, count, lines);
            let [a, a_panel] = needs(self.a, batches.div_ceil(a_repeat), rows);
            let [b, b_panel] = needs(self.b, batches.div_ceil(b_repeat), columns);
            let (size, corner) = (Size { batches, rows, columns, ..whole }, [1, batches, rows, columns]);
            let [out, bias, residual] = [Some(out.view()), bias, residual]
                .map(|tensor| Need::Binding(tensor.map_or(0, |tensor| tensor.corner_bytes(corner))));
            let partials = Need::Binding(size.partial_bytes(planner.least_splits(size.depth)));
            [a, a_panel, b, b_panel, out, bias, residual, partials, Need::Budget(size.flops(), planner.max_flops())]
        })
    }
}
