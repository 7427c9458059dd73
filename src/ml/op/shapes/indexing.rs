//! The shape rules of the operations that move or generate elements.

use super::elementwise::promoted;
use super::{Kind, Rule, broadcasts, ensure, ensure_implemented, invalid};
use crate::Result;
use crate::ml::{DType, Padding, Scalar, TensorType};

/// A type with the size of the scratch memory that a sort binds for each element of a row.
const SORT_KEY: DType = DType::I64;

impl Rule<'_> {
    pub fn gather(self) -> Result<TensorType> {
        let (table, indices) = (self.at(0), self.at(1));
        ensure_implemented(indices.shape().len() <= 3, format_args!("{}, and may have three axes", self.describe(1)))?;
        let ([outer, inner, _, width], [own_outer, own_inner, count]) = (table.dims(), indices.dims());
        let batch = |table, own| if own == 1 { table } else { own };
        let shape = [batch(outer, own_outer), batch(inner, own_inner), count, width];
        let rank = (indices.shape().len() + 1).max(if table.shape().len() > 2 { table.shape().len() } else { 0 });
        let dtype = if table.dtype().is_quantized() { DType::F32 } else { table.dtype() };
        self.ensure_four_axes()?;
        let rows = TensorType::new(dtype, &shape[shape.len() - rank..])?;
        self.ensure_rows(rows, 1).map(|()| rows)
    }

    pub fn scatter(self) -> Result<TensorType> {
        let (table, x) = (self.at(0), self.at(1));
        let dtype = table.dtype();
        if dtype.is_quantized() {
            let encodes = dtype.format().is_encodable && x.dtype().is_float();
            ensure_implemented(encodes, format_args!("no kernel converts {:?} to {dtype:?}", x.dtype()))?;
        } else {
            self.ensure_converts()?;
        }
        self.ensure_four_axes()?;
        self.ensure_rows(x, 2).map(|()| table)
    }

    /// Checks the table and the indices against the rows that are gathered or scattered.
    fn ensure_rows(self, rows: TensorType, indices: usize) -> Result<()> {
        let ([batches @ .., len, width], [lens @ .., _, own_width]) = (self.at(0).dims::<4>(), rows.dims::<4>());
        ensure(
            width == own_width && broadcasts(&batches, &lens),
            format_args!("{}, and does not fit rows of {rows}", self.describe(0)),
        )?;
        ensure_implemented(u32::try_from(len).is_ok(), format_args!("no kernel counts {len} rows"))?;
        self.ensure_broadcasts(indices, rows.shape().split_last().map_or(&[], |(_, outer)| outer))?;
        self.ensure_binds(rows.dtype(), width)
    }

    /// Checks the type of a scatter's `x` against its table.
    fn ensure_converts(self) -> Result<()> {
        let (table, x) = (self.at(0).dtype(), self.at(1).dtype());
        ensure(
            table == x || table.is_float() && x.is_float(),
            format_args!("{}, and {}", self.describe(0), self.describe(1)),
        )
    }

    /// The table's type, with `axis` replaced by the axes of the input in the slot `indices`.
    pub fn slices(self, axis: usize, indices: usize) -> Result<TensorType> {
        let table = self.axis_len(0, axis).map(|_| self.at(0))?;
        let shape = [&table.shape()[..axis], self.at(indices).shape(), &table.shape()[axis + 1..]].concat();
        TensorType::new(table.dtype(), &shape)
    }

    pub fn scatter_slices(self, axis: usize) -> Result<TensorType> {
        let slices = self.slices(axis, 2)?;
        self.ensure_input(1, |x| x.shape() == slices.shape(), format_args!("have the shape {:?}", slices.shape()))?;
        self.ensure_converts().map(|()| self.at(0))
    }

    pub fn gather_elements(self, axis: usize) -> Result<TensorType> {
        self.ensure_within_table(axis, true)?;
        TensorType::new(self.at(0).dtype(), self.at(1).shape())
    }

    pub fn scatter_elements(self, axis: usize) -> Result<TensorType> {
        self.ensure_within_table(axis, false)?;
        self.ensure_broadcasts(2, self.at(1).shape())?;
        self.ensure_converts().map(|()| self.at(0))
    }

    /// Checks that along every axis but `axis`, the second input is no longer than the table.
    fn ensure_within_table(self, axis: usize, may_broadcast: bool) -> Result<()> {
        let (table, own) = (self.axis_len(0, axis).map(|_| self.at(0))?, self.at(1));
        let mut pairs = table.shape().iter().zip(own.shape()).enumerate();
        let fits = pairs.all(|(at, (&len, &own))| at == axis || own <= len || may_broadcast && len == 1);
        ensure(
            fits && table.shape().len() == own.shape().len(),
            format_args!("{}, and does not fit {table}", self.describe(1)),
        )
    }

    pub fn top_k(self, k: usize, axis: usize, indices: DType) -> Result<Vec<TensorType>> {
        let (x, len) = (self.at(0), self.axis_len(0, axis)?);
        ensure(k <= len, format_args!("{}, and has no {k} elements along axis {axis}", self.describe(0)))?;
        ensure(
            Kind::Indices.admits(indices),
            format_args!("the indices are {indices:?}, and must be U32, I32 or I64"),
        )?;
        self.ensure_binds(SORT_KEY, len.saturating_mul(x.dtype().block_bytes().div_ceil(4)))?;
        let mut shape = x.shape().to_vec();
        shape[axis] = k;
        Ok(vec![TensorType::new(x.dtype(), &shape)?, TensorType::new(indices, &shape)?])
    }

    pub fn concat(self, axis: usize) -> Result<TensorType> {
        let (mut shape, mut dtype) = (self.axis_len(0, axis).map(|_| self.at(0).shape().to_vec())?, self.at(0).dtype());
        for (number, input) in self.inputs.iter().flatten().enumerate().skip(1) {
            let mut pairs = shape.iter().zip(input.shape()).enumerate();
            let fits = input.shape().len() == shape.len() && pairs.all(|(at, (len, own))| at == axis || len == own);
            ensure(fits, format_args!("input {number} is {input}, and differs from {} off axis {axis}", self.at(0)))?;
            (shape[axis], dtype) = (shape[axis].saturating_add(input.shape()[axis]), promoted(dtype, input.dtype()));
        }
        TensorType::new(dtype, &shape)
    }

    pub fn pad(self, amounts: &[[isize; 2]], padding: Padding) -> Result<TensorType> {
        let x = self.at(0);
        let lens = x.shape().iter().zip(amounts).map(|(&len, sides)| {
            let kept = sides.iter().try_fold(len, |len, amount| len.checked_sub(amount.min(&0).unsigned_abs()))?;
            Some((kept, sides.iter().try_fold(kept, |len, amount| len.checked_add(amount.max(&0).unsigned_abs()))?))
        });
        let Some((kept, shape)) =
            lens.collect::<Option<(Vec<_>, Vec<_>)>>().filter(|_| amounts.len() == x.shape().len())
        else {
            return invalid(format!("{}, and cannot be padded by {amounts:?}", self.describe(0)));
        };
        let has_source = !kept.contains(&0) || shape.contains(&0) || matches!(padding, Padding::Constant(_));
        ensure(has_source, format_args!("no element of `x` is left, and {padding:?} needs one"))?;
        TensorType::new(x.dtype(), &shape)
    }

    pub fn arange(self, result: TensorType, terms: [Scalar; 2]) -> Result<TensorType> {
        ensure(result.shape().len() == 1, format_args!("the result is {result}, and must have one axis"))?;
        let is_exact = result.dtype().is_float() || matches!(terms, [Scalar::Integer(_), Scalar::Integer(_)]);
        ensure(is_exact, format_args!("the result is {result}, so `start` and `step` must be integers"))?;
        self.ensure_result(result, Kind::Unquantized)
    }

    pub fn sample(self) -> Result<TensorType> {
        let logits = self.at(0);
        let Some((&len @ 1.., batches)) = logits.shape().split_last() else {
            return invalid(format!("{}, and must have rows that are not empty", self.describe(0)));
        };
        let rows = logits.len() / len;
        self.ensure_input(1, |draw| [1, rows].contains(&draw.len()), format_args!("have 1 or {rows} elements"))?;
        self.ensure_binds(SORT_KEY, len)?;
        TensorType::new(DType::U32, batches)
    }
}
