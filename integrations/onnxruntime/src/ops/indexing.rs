//! Gathers and scatters. An index that is out of range gives what lapilli's kernels document, since only the device
//! sees it.

use super::row::{ANY, INTEGER, NUMBER, PARAMETER, Row, row};
use super::{Lowering, Reader, one};
use crate::lower::{Builder, Tensor, host, invalid, resolve_axis};
use lapilli::Result;
use lapilli::ml::{Binary, Combine, DType, Op, Reduction};

pub const ROWS: &[Row] = &[
    row("Gather", 1..=13, &[ANY, INTEGER], gather).folds(),
    row("GatherElements", 11..=13, &[ANY, INTEGER], gather_elements),
    row("GatherND", 11..=13, &[ANY, INTEGER], gather_nd),
    row("Scatter", 9..=9, &[ANY, INTEGER, ANY], scatter_elements),
    row("ScatterElements", 11..=18, &[ANY, INTEGER, ANY], scatter_elements),
    row("ScatterND", 11..=18, &[ANY, INTEGER, ANY], scatter_nd),
    row("TensorScatter", 24..=24, &[ANY, ANY, INTEGER.optional()], tensor_scatter).caches(&[[0, 0]]),
    row("OneHot", 11..=28, &[NUMBER, PARAMETER, ANY], one_hot),
];

fn gather(r: &Reader) -> Result<Lowering> {
    let axis = r.get("axis", 0)?;
    one(move |b, x| {
        let axis = x[0].axis(axis)?;
        // One index that the host knows picks a view.
        let Some(index) = b.known_integer(x[1]) else { return b.gather(x[0], x[1], axis) };
        let len = x[0].shape()[axis] as i64;
        if !(-len..len).contains(&index) {
            return invalid(format!("the index {index} is out of range for a length of {len}"));
        }
        let index = index.rem_euclid(len) as usize;
        b.regroup(b.slice(x[0], axis, index..index + 1)?, axis..axis + 1, x[1].shape())
    })
}

fn gather_elements(r: &Reader) -> Result<Lowering> {
    let axis = r.get("axis", 0)?;
    one(move |b, x| b.apply(Op::GatherElements { axis: x[0].axis(axis)? }, [x[0], x[1]]))
}

fn combine(r: &Reader) -> Result<Combine> {
    use Combine::*;
    r.choice("reduction", &[("none", Replace), ("add", Add), ("mul", Mul), ("min", Min), ("max", Max)])
}

fn scatter_elements(r: &Reader) -> Result<Lowering> {
    let (axis, combine) = (r.get("axis", 0)?, combine(r)?);
    one(move |b, x| b.apply(Op::ScatterElements { axis: x[0].axis(axis)?, combine }, [x[0], x[2], x[1]]))
}

/// Makes one axis of those that tuples of indices count along, and one index of each tuple. The first `batches` axes
/// are shared.
fn linearize(b: &Builder, table: Tensor, tuples: Tensor, batches: usize) -> Result<[Tensor; 2]> {
    let last = tuples.axis(-1)?;
    let indexed = batches + tuples.shape()[last];
    if batches > last || indexed > table.rank() || table.shape()[..batches] != tuples.shape()[..batches] {
        return invalid(format!("indices of {:?} do not fit {:?}", tuples.shape(), table.shape()));
    }
    let (shape, rows) = (&table.shape()[..indexed], table.shape()[..indexed].iter().product::<usize>());
    let list = |all: &[usize]| b.tensor(DType::I64, &[all.len()], all.iter().map(|&len| len as i64));
    let (lens, strides) = (list(&shape[batches..])?, list(&host::strides(shape)[batches..])?);
    let wrapped = b.select(b.binary(tuples, Binary::Less, 0)?, b.add(tuples, lens)?, tuples)?;
    let fits =
        b.binary(b.binary(wrapped, Binary::GreaterOrEqual, 0)?, Binary::And, b.binary(wrapped, Binary::Less, lens)?)?;
    // An index that is out of range must not land in a neighbouring row.
    let mut linear = b.reduce(b.select(fits, b.mul(wrapped, strides)?, rows as i64)?, Reduction::Sum, [last])?;
    if batches > 0 {
        let starts = b.arange(0, host::strides(shape)[batches - 1] as i64, shape[..batches].iter().product())?;
        linear = b.add(linear, b.reshape(starts, &[&shape[..batches], &vec![1; tuples.rank() - batches]].concat())?)?;
    }
    Ok([b.regroup(table, 0..indexed, &[rows])?, b.reshape(linear, &tuples.shape()[..last])?])
}

fn gather_nd(r: &Reader) -> Result<Lowering> {
    let batches = r.get("batch_dims", 0)?;
    one(move |b, x| linearize(b, x[0], x[1], batches).and_then(|[table, indices]| b.gather(table, indices, 0)))
}

fn scatter_nd(r: &Reader) -> Result<Lowering> {
    let combine = combine(r)?;
    one(move |b, x| {
        let [table, indices] = linearize(b, x[0], x[1], 0)?;
        b.reshape(b.apply(Op::ScatterSlices { axis: 0, combine }, [table, x[2], indices])?, x[0].shape())
    })
}

fn tensor_scatter(r: &Reader) -> Result<Lowering> {
    let (axis, is_circular) = (r.get("axis", -2)?, r.choice("mode", &[("linear", false), ("circular", true)])?);
    one(move |b, x| {
        let (axis, rank) = (x[1].axis(axis)?, x[1].rank());
        let starts = x.get(2).map(|starts| b.along(starts, 0, rank)).transpose()?;
        let mut indices = b.add_some(b.positions(x[1].shape()[axis], axis, rank)?, starts)?;
        if is_circular {
            indices = b.binary(indices, Binary::Mod, x[0].shape()[x[0].axis(axis as i64)?] as i64)?;
        }
        b.update(Op::ScatterElements { axis, combine: Combine::Replace }, [x[0], x[1], indices])
    })
}

fn one_hot(r: &Reader) -> Result<Lowering> {
    let axis = r.get("axis", -1)?;
    one(move |b, x| {
        let (rank, depth) = (x[0].rank() + 1, b.lengths(b.reshape(x[1], &[])?)?[0]);
        let axis = resolve_axis(axis, rank)?;
        let indices = b.regroup(b.cast(x[0], DType::I64)?, axis..axis, &[1])?;
        let indices = b.select(b.binary(indices, Binary::Less, 0)?, b.add(indices, depth as i64)?, indices)?;
        let values = b.reshape(x[2], &[2])?;
        let is_hot = b.binary(indices, Binary::Equal, b.positions(depth, axis, rank)?)?;
        b.select(is_hot, b.slice(values, 0, 1..2)?, b.slice(values, 0, 0..1)?)
    })
}
