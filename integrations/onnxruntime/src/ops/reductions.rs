//! Reductions, cumulative sums, softmax and top-k.

use super::movement::{axes_or_all, listed, without};
use super::row::{ANY, FLOAT, Input, NUMBER, PARAMETER, Row, row};
use super::{Lowering, Reader, many, one};
use crate::lower::{Builder, Tensor};
use lapilli::Result;
use lapilli::ml::{Binary, Cumsum, DType, Op, Reduction, Scalar, SortOrder, Unary};

const AXES: Input = PARAMETER.optional();

pub const ROWS: &[Row] = &[
    row("ReduceL1", 1..=18, &[NUMBER, AXES], |r| reduce(r, |b, x, axes| b.reduce(x, Reduction::L1, axes))),
    row("ReduceL2", 1..=18, &[FLOAT, AXES], |r| reduce(r, |b, x, axes| b.reduce(x, Reduction::L2, axes))),
    row("ReduceLogSum", 1..=28, &[FLOAT, AXES], |r| reduce(r, log_sum)),
    row("ReduceLogSumExp", 1..=28, &[FLOAT, AXES], |r| reduce(r, |b, x, axes| b.reduce(x, Reduction::LogSumExp, axes))),
    row("ReduceMax", 1..=20, &[ANY, AXES], |r| reduce(r, |b, x, axes| extremum(b, x, Reduction::Max, axes))).folds(),
    row("ReduceMean", 1..=18, &[NUMBER, AXES], |r| reduce(r, mean)),
    row("ReduceMin", 1..=20, &[ANY, AXES], |r| reduce(r, |b, x, axes| extremum(b, x, Reduction::Min, axes))).folds(),
    row("ReduceProd", 1..=18, &[NUMBER, AXES], |r| reduce(r, |b, x, axes| b.reduce(x, Reduction::Product, axes)))
        .folds(),
    row("ReduceSum", 1..=13, &[NUMBER, AXES], |r| reduce(r, |b, x, axes| b.reduce(x, Reduction::Sum, axes))).folds(),
    row("ReduceSumSquare", 1..=18, &[NUMBER, AXES], |r| {
        reduce(r, |b, x, axes| b.reduce(x, Reduction::SumOfSquares, axes))
    }),
    row("ArgMax", 1..=13, &[NUMBER], |r| find(r, Reduction::ArgMax)),
    row("ArgMin", 1..=13, &[NUMBER], |r| find(r, Reduction::ArgMin)),
    row("CumSum", 11..=14, &[NUMBER, PARAMETER], cumsum),
    row("Softmax", 1..=13, &[FLOAT], |r| on_rows(r, |b, x| b.apply(Op::Softmax { scale: 1.0 }, [x]))),
    row("LogSoftmax", 1..=13, &[FLOAT], |r| on_rows(r, log_softmax)),
    row("Hardmax", 1..=13, &[FLOAT], |r| on_rows(r, hardmax)),
    row("TopK", 10..=24, &[NUMBER, PARAMETER], top_k).outputs(2),
];

fn reduce(r: &Reader, reduction: fn(&Builder, Tensor, Vec<usize>) -> Result<Tensor>) -> Result<Lowering> {
    let (attribute, keeps_axes) = (r.optional("axes")?, r.get("keepdims", true)?);
    let takes_none = r.get("noop_with_empty_axes", false)?;
    one(move |b, x| {
        let axes = listed(b, x.get(1), &attribute)?.unwrap_or_default();
        let axes = axes_or_all((takes_none || !axes.is_empty()).then_some(&axes), x[0].rank())?;
        let shape = without(x[0].shape(), &axes);
        let reduced = reduction(b, x[0], axes)?;
        if keeps_axes { Ok(reduced) } else { b.reshape(reduced, &shape) }
    })
}

fn log_sum(b: &Builder, x: Tensor, axes: Vec<usize>) -> Result<Tensor> {
    b.unary(b.reduce(b.widen(x)?, Reduction::Sum, axes)?, Unary::Log)
}

fn mean(b: &Builder, x: Tensor, axes: Vec<usize>) -> Result<Tensor> {
    let count: usize = axes.iter().map(|&axis| x.shape()[axis]).product();
    match x.dtype().is_float() {
        // The mean of nothing is unspecified, and 0 on the CPU.
        true => b.reduce(x, if count == 0 { Reduction::Sum } else { Reduction::Mean }, axes),
        false => b.div(b.reduce(b.cast(x, DType::I64)?, Reduction::Sum, axes)?, count as i64),
    }
}

/// The maximum or the minimum. For no elements, it is the type's lowest or highest value.
fn extremum(b: &Builder, x: Tensor, reduction: Reduction, axes: Vec<usize>) -> Result<Tensor> {
    if axes.iter().all(|&axis| x.shape()[axis] > 0) {
        return b.reduce(x, reduction, axes);
    }
    let shape: Vec<_> = (0..x.rank()).map(|axis| if axes.contains(&axis) { 1 } else { x.shape()[axis] }).collect();
    // A cast of an infinity saturates.
    let infinity = if reduction == Reduction::Max { f32::NEG_INFINITY } else { f32::INFINITY };
    b.fill(x.dtype(), &shape, if x.dtype() == DType::Bool { Scalar::from(infinity > 0.0) } else { infinity.into() })
}

fn find(r: &Reader, reduction: Reduction) -> Result<Lowering> {
    let (axis, keeps_axis, takes_last) =
        (r.get("axis", 0)?, r.get("keepdims", true)?, r.get("select_last_index", false)?);
    one(move |b, x| {
        let axis = x[0].axis(axis)?;
        let index = if takes_last {
            let from_end = b.reduce(b.apply(Op::Flip { axes: vec![axis] }, [x[0]])?, reduction, [axis])?;
            b.sub(x[0].shape()[axis] as i64 - 1, from_end)?
        } else {
            b.reduce(x[0], reduction, [axis])?
        };
        if keeps_axis { Ok(index) } else { b.regroup(index, axis..axis + 1, &[]) }
    })
}

fn cumsum(r: &Reader) -> Result<Lowering> {
    let (is_exclusive, is_reverse) = (r.get("exclusive", false)?, r.get("reverse", false)?);
    one(move |b, x| {
        let options = Cumsum::new(x[0].axis(b.integer(x[1])?)?).exclusive(is_exclusive).reverse(is_reverse);
        b.apply(Op::Cumsum(options), [x[0]])
    })
}

/// An operator along `axis`, given a function along the last one. Before version 13, a row has all the axes from `axis`
/// on.
fn on_rows(r: &Reader, function: fn(&Builder, Tensor) -> Result<Tensor>) -> Result<Lowering> {
    let flattens = r.version() < 13;
    let axis = r.get("axis", if flattens { 1 } else { -1 })?;
    one(move |b, x| match flattens {
        true => b.reshape(function(b, b.flatten_from(x[0], x[0].axis(axis)?)?)?, x[0].shape()),
        false => b.transpose(function(b, b.transpose(x[0], axis, -1)?)?, axis, -1),
    })
}

/// The largest term of the sum is 1. lapilli's kernel adds it, which rounds a logarithm above −10⁻⁷ to 0, and ONNX's
/// tests ask for more.
fn log_softmax(b: &Builder, x: Tensor) -> Result<Tensor> {
    let (last, x) = (x.axis(-1)?, b.widen(x)?);
    let centered = b.sub(x, extremum(b, x, Reduction::Max, vec![last])?)?;
    let others = b.select(b.cast(hardmax(b, x)?, DType::Bool)?, 0.0, b.unary(centered, Unary::Exp)?)?;
    b.sub(centered, b.unary(b.reduce(others, Reduction::Sum, [last])?, Unary::Log1p)?)
}

fn hardmax(b: &Builder, x: Tensor) -> Result<Tensor> {
    let last = x.axis(-1)?;
    if x.len() == 0 {
        return Ok(x);
    }
    b.binary(b.reduce(x, Reduction::ArgMax, [last])?, Binary::Equal, b.arange(0, 1, x.shape()[last])?)
}

fn top_k(r: &Reader) -> Result<Lowering> {
    // Without `sorted`, any order is allowed, so the attribute can be ignored.
    r.ignore(&["sorted"]);
    let order = if r.get("largest", true)? { SortOrder::Descending } else { SortOrder::Ascending };
    let axis = r.get("axis", -1)?;
    many(move |b, x| {
        let k = b.lengths(b.reshape(x[1], &[])?)?[0];
        b.apply_many(Op::TopK { k, axis: x[0].axis(axis)?, order, indices: DType::I64 }, [x[0]])
    })
}
