//! Normalization. Statistics are always computed in `f32`.

use super::row::{FLOAT, Input, Row, microsoft, row};
use super::{Lowering, Reader, many, one};
use crate::lower::{Builder, Tensor, invalid, refuse};
use lapilli::Result;
use lapilli::ml::{Activation, Binary, Op, Padding, Reduction, Unary};

const BIAS: Input = FLOAT.optional();
const NO_STATISTICS: &str = "No outputs for the statistics";

pub const ROWS: &[Row] = &[
    row("LayerNormalization", 1..=17, &[FLOAT, FLOAT, BIAS], |r| trailing(r, true)).outputs(3),
    row("RMSNormalization", 23..=23, &[FLOAT, FLOAT], |r| trailing(r, false)),
    row("SimplifiedLayerNormalization", 1..=1, &[FLOAT, FLOAT], |r| trailing(r, false)).limits(NO_STATISTICS),
    microsoft("SkipLayerNormalization", &[FLOAT, FLOAT, FLOAT, BIAS, BIAS], |r| skip(r, true))
        .outputs(4)
        .limits(NO_STATISTICS),
    microsoft("SkipSimplifiedLayerNormalization", &[FLOAT, FLOAT, FLOAT, BIAS], |r| skip(r, false))
        .outputs(4)
        .limits(NO_STATISTICS),
    row("BatchNormalization", 9..=15, &[FLOAT; 5], batch).limits("Not for training"),
    row("InstanceNormalization", 6..=22, &[FLOAT; 3], |r| grouped(r, None)),
    row("GroupNormalization", 21..=21, &[FLOAT; 3], |r| grouped(r, Some(r.required("num_groups")?))),
    row("LpNormalization", 1..=22, &[FLOAT], lp),
    row("LRN", 1..=13, &[FLOAT], local_response).limits("An odd `size`"),
];

fn epsilon(r: &Reader, default: f32) -> Result<f32> {
    // The type in which the statistics are computed: `float`, or one with fewer bits.
    r.only("stash_type", &[1i64, 10, 16])?;
    let epsilon = r.get("epsilon", default)?;
    if epsilon.is_finite() && epsilon >= 0.0 { Ok(epsilon) } else { refuse(format!("`epsilon` is {epsilon}")) }
}

fn row_norm(is_centered: bool, epsilon: f32) -> Op {
    if is_centered { Op::LayerNorm { epsilon } } else { Op::RmsNorm { epsilon } }
}

/// A norm over the axes from `axis` on.
fn trailing(r: &Reader, is_centered: bool) -> Result<Lowering> {
    let (axis, epsilon, has_statistics) = (r.get("axis", -1)?, epsilon(r, 1e-5)?, r.has_output(1) || r.has_output(2));
    many(move |b, x| {
        let (axis, shape, op) = (x[0].axis(axis)?, x[0].shape(), row_norm(is_centered, epsilon));
        let rows = b.flatten_from(x[0], axis)?;
        let mut results = vec![if x.all().skip(1).all(|factor| factor.shape() == &shape[axis..]) {
            let flat = |slot| x.get(slot).map(|factor| b.flatten_from(factor, 0)).transpose();
            b.reshape(b.apply(op, [Some(rows), flat(1)?, flat(2)?])?, shape)?
        } else {
            let normed = b.reshape(b.apply(op, [b.widen(rows)?])?, shape)?;
            b.broadcast_to(b.add_some(b.mul(normed, x[1])?, x.get(2))?, shape)?
        }];
        if has_statistics {
            let statistic = |reduction| b.reduce(b.widen(x[0])?, reduction, axis..shape.len());
            results.push(statistic(Reduction::Mean)?);
            results.push(b.unary(b.add(statistic(Reduction::Variance)?, epsilon)?, Unary::Rsqrt)?);
        }
        Ok(results)
    })
}

fn skip(r: &Reader, is_centered: bool) -> Result<Lowering> {
    if r.has_output(1) || r.has_output(2) {
        return refuse("the outputs for the statistics are not implemented");
    }
    let (op, [shift, bias]) = (row_norm(is_centered, epsilon(r, 1e-12)?), if is_centered { [3, 4] } else { [4, 3] });
    many(move |b, x| {
        let sum = b.add(b.add_some(x[0], x.get(bias))?, b.broadcast_to(x[1], x[0].shape())?)?;
        Ok(vec![b.apply(op.clone(), [Some(sum), x.get(2), x.get(shift)])?, sum, sum, sum])
    })
}

fn batch(r: &Reader) -> Result<Lowering> {
    r.only("training_mode", &[false])?;
    // It only updates the statistics in training.
    r.ignore(&["momentum"]);
    let op = Op::BatchNorm { epsilon: epsilon(r, 1e-5)?, activation: Activation::Identity };
    one(move |b, x| {
        // A vector is a batch with one channel.
        let input = if x[0].rank() == 1 { b.regroup(x[0], 1..1, &[1])? } else { x[0] };
        b.reshape(b.apply(op.clone(), [input, x[3], x[4], x[1], x[2]])?, x[0].shape())
    })
}

/// If no number of groups is given, each channel is a group.
fn grouped(r: &Reader, groups: Option<usize>) -> Result<Lowering> {
    let epsilon = epsilon(r, 1e-5)?;
    one(move |b, x| {
        let groups = groups.unwrap_or(x[0].shape()[x[0].axis(1)?]);
        b.apply(Op::GroupNorm { groups, epsilon, activation: Activation::Identity }, x.all())
    })
}

fn lp(r: &Reader) -> Result<Lowering> {
    r.only("p", &[1i64, 2])?;
    let (axis, reduction) = (r.get("axis", -1)?, if r.get("p", 2i64)? == 1 { Reduction::L1 } else { Reduction::L2 });
    one(move |b, x| {
        let norm = b.reduce(b.widen(x[0])?, reduction, [x[0].axis(axis)?])?;
        b.select(b.binary(norm, Binary::Equal, 0.0)?, 0.0, b.div(x[0], norm)?)
    })
}

/// The sum of each `size` neighbouring channels.
fn channel_sums(b: &Builder, x: Tensor, size: usize) -> Result<Tensor> {
    let (channels, mut amounts) = (x.shape()[x.axis(1)?], vec![[0; 2]; x.rank()]);
    let reach = (size / 2).min(channels);
    amounts[1] = [reach as isize; 2];
    let padded = b.apply(Op::Pad { amounts, padding: Padding::Constant(0.into()) }, [x])?;
    let shifted = |by| b.slice(padded, 1, by..by + channels);
    (1..=2 * reach).try_fold(shifted(0)?, |sum, by| b.add(sum, shifted(by)?))
}

fn local_response(r: &Reader) -> Result<Lowering> {
    let (alpha, beta, bias) = (r.get("alpha", 1e-4f32)?, r.get("beta", 0.75f32)?, r.get("bias", 1.0)?);
    let size: usize = r.required("size")?;
    if size.is_multiple_of(2) {
        return invalid("`size` is even");
    }
    one(move |b, x| {
        let sums = channel_sums(b, b.unary(b.widen(x[0])?, Unary::Square)?, size)?;
        b.mul(x[0], b.binary(b.unary(sums, Unary::Scale { factor: alpha / size as f32, bias })?, Binary::Pow, -beta)?)
    })
}
