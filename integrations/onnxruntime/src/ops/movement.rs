//! Operators that return a shape, create a tensor, or rearrange one.

use super::row::{ANY, FLOAT, INTEGER, Input, PARAMETER, Row, SHAPE, row};
use super::{Inputs, Lowering, Reader, many, one};
use crate::lower::{Builder, Tensor, broadcast_shape, host, invalid, refuse, resolve_axis};
use lapilli::Result;
use lapilli::ml::{Binary, DType, Op, Padding, Scalar, TensorType};

const OPTIONAL: Input = PARAMETER.optional();

pub const ROWS: &[Row] = &[
    row("Identity", 1..=25, &[ANY], |_| one(|_, x| Ok(x[0]))).folds(),
    row("Shape", 1..=25, &[SHAPE], shape).folds(),
    row("Size", 1..=25, &[SHAPE], |_| one(|b, x| b.tensor(DType::I64, &[], [x[0].len() as i64]))).folds(),
    row("Reshape", 5..=25, &[ANY, PARAMETER], reshape).folds(),
    row("Flatten", 1..=25, &[ANY], flatten).folds(),
    row("Squeeze", 1..=25, &[ANY, OPTIONAL], squeeze).folds(),
    row("Unsqueeze", 1..=25, &[ANY, OPTIONAL], unsqueeze).folds(),
    row("Transpose", 1..=25, &[ANY], transpose).folds(),
    row("Expand", 8..=13, &[ANY, PARAMETER], expand).folds(),
    row("Tile", 6..=13, &[ANY, PARAMETER], tile).folds(),
    row("Concat", 4..=13, &[ANY], concat).variadic().folds(),
    row("Split", 2..=18, &[ANY, OPTIONAL], split).outputs(usize::MAX).folds(),
    row("Slice", 10..=13, &[ANY, PARAMETER, PARAMETER, OPTIONAL, OPTIONAL], |_| one(slice)).folds(),
    row("ConstantOfShape", 9..=25, &[PARAMETER], constant_of_shape).folds(),
    row("Range", 11..=27, &[PARAMETER, PARAMETER, PARAMETER], range).folds(),
    row("EyeLike", 9..=22, &[SHAPE], eye_like),
    row("Pad", 11..=25, &[ANY, PARAMETER, OPTIONAL, OPTIONAL], pad),
    row("CenterCropPad", 18..=18, &[ANY, PARAMETER], center_crop_pad),
    row("Trilu", 14..=14, &[ANY, OPTIONAL], triangle),
    row("DepthToSpace", 1..=28, &[ANY], depth_to_space),
    row("SpaceToDepth", 1..=28, &[ANY], space_to_depth),
    row("AffineGrid", 20..=20, &[FLOAT, PARAMETER], affine_grid),
    row("ReverseSequence", 10..=28, &[ANY, INTEGER], reverse_sequence),
];

/// The positions of some axes, of which none may repeat.
pub fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let resolved = axes.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Result<Vec<_>>>()?;
    let repeats = resolved.iter().enumerate().any(|(position, axis)| resolved[..position].contains(axis));
    if repeats { invalid(format!("the axes {axes:?} name one twice")) } else { Ok(resolved) }
}

/// As [`resolve_axes`], with all the axes by default.
pub fn axes_or_all(axes: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    axes.map_or_else(|| Ok((0..rank).collect()), |axes| resolve_axes(axes, rank))
}

/// A list that is an attribute in an operator's early versions, and an input in its later ones.
pub fn listed(b: &Builder, input: Option<Tensor>, attribute: &Option<Vec<i64>>) -> Result<Option<Vec<i64>>> {
    input.map_or_else(|| Ok(attribute.clone()), |input| b.integers(input).map(Some))
}

/// A position as in a Python slice.
fn clamped(position: i64, len: usize, bounds: [i64; 2]) -> i64 {
    (if position < 0 { position.saturating_add(len as i64) } else { position }).max(bounds[0]).min(bounds[1])
}

fn shape(r: &Reader) -> Result<Lowering> {
    let bounds = [r.get("start", 0)?, r.get("end", i64::MAX)?];
    one(move |b, x| {
        let [start, end] = bounds.map(|bound| clamped(bound, x[0].rank(), [0, x[0].rank() as i64]) as usize);
        let lens = x[0].shape()[start..end.max(start)].iter().map(|&len| len as i64);
        b.tensor(DType::I64, &[lens.len()], lens)
    })
}

fn reshape(r: &Reader) -> Result<Lowering> {
    let allows_zero = r.get("allowzero", false)?;
    one(move |b, x| {
        let wanted = b.integers(x[1])?;
        let misfit = || invalid(format!("{:?} cannot take the shape {wanted:?}", x[0].shape()));
        let lens = wanted.iter().enumerate().map(|(axis, &len)| match len {
            0 if !allows_zero => x[0].shape().get(axis).copied(),
            -1 => Some(1),
            _ => usize::try_from(len).ok(),
        });
        let Some(mut shape) = lens.collect::<Option<Vec<_>>>() else { return misfit() };
        if let Some(free) = wanted.iter().position(|&len| len == -1) {
            let others = shape.iter().try_fold(1usize, |all, &len| all.checked_mul(len));
            match others.and_then(|others| x[0].len().checked_div(others)) {
                Some(len) if !wanted[free + 1..].contains(&-1) => shape[free] = len,
                _ => return misfit(),
            }
        }
        b.reshape(x[0], &shape)
    })
}

fn flatten(r: &Reader) -> Result<Lowering> {
    let axis = r.get("axis", 1)?;
    one(move |b, x| {
        let (before, after) =
            x[0].shape().split_at(if axis == x[0].rank() as i64 { x[0].rank() } else { x[0].axis(axis)? });
        b.reshape(x[0], &[before.iter().product(), after.iter().product()])
    })
}

/// The shape without some axes.
pub fn without(shape: &[usize], axes: &[usize]) -> Vec<usize> {
    (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect()
}

fn squeeze(r: &Reader) -> Result<Lowering> {
    let attribute = r.optional("axes")?;
    one(move |b, x| {
        let shape = x[0].shape();
        let axes = match listed(b, x.get(1), &attribute)? {
            Some(axes) if !axes.is_empty() => resolve_axes(&axes, shape.len())?,
            _ => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
        };
        if axes.iter().any(|&axis| shape[axis] != 1) {
            return invalid(format!("the axes {axes:?} of {shape:?} must have the length 1"));
        }
        b.reshape(x[0], &without(shape, &axes))
    })
}

fn unsqueeze(r: &Reader) -> Result<Lowering> {
    let attribute = r.optional("axes")?;
    one(move |b, x| {
        let axes = listed(b, x.get(1), &attribute)?.unwrap_or_default();
        let (mut axes, mut shape) = (resolve_axes(&axes, x[0].rank() + axes.len())?, x[0].shape().to_vec());
        axes.sort_unstable();
        axes.into_iter().for_each(|axis| shape.insert(axis, 1));
        b.reshape(x[0], &shape)
    })
}

fn transpose(r: &Reader) -> Result<Lowering> {
    let axes: Option<Vec<usize>> = r.optional("perm")?;
    one(move |b, x| b.permute(x[0], &axes.clone().unwrap_or_else(|| (0..x[0].rank()).rev().collect())))
}

fn expand(_: &Reader) -> Result<Lowering> {
    one(|b, x| b.broadcast_to(x[0], &broadcast_shape(x[0].shape(), &b.lengths(x[1])?)?))
}

fn tile(_: &Reader) -> Result<Lowering> {
    one(|b, x| {
        let repeats = b.lengths(b.reshape(x[1], &[x[0].rank()])?)?;
        repeats.into_iter().enumerate().filter(|&(_, count)| count != 1).try_fold(x[0], |x, (axis, count)| {
            let mut shape = x.shape().to_vec();
            let [outer, inner] = [&shape[..axis], &shape[axis..]].map(|lens| lens.iter().product());
            shape[axis] = shape[axis].saturating_mul(count);
            b.reshape(b.broadcast_to(b.reshape(x, &[outer, 1, inner])?, &[outer, count, inner])?, &shape)
        })
    })
}

fn concat(r: &Reader) -> Result<Lowering> {
    let axis = r.required("axis")?;
    one(move |b, x| {
        // As on the CPU, an empty input need not fit the others. Exports of decoders rely on that for an empty cache.
        let filled: Vec<_> = x.all().filter(|part| part.len() > 0).collect();
        let parts = if filled.is_empty() { x.all().collect() } else { filled };
        let axis = parts[0].axis(axis)?;
        b.concat(parts, axis)
    })
}

fn split(r: &Reader) -> Result<Lowering> {
    let (axis, attribute, count) = (r.get("axis", 0)?, r.optional("split")?, r.output_count());
    r.only("num_outputs", &[count])?;
    let may_be_uneven = r.version() >= 18;
    many(move |b, x| {
        let axis = x[0].axis(axis)?;
        let len = x[0].shape()[axis];
        let lens: Option<Vec<usize>> = match listed(b, x.get(1), &attribute)?.filter(|lens| !lens.is_empty()) {
            Some(lens) => lens.into_iter().map(|part| usize::try_from(part).ok().filter(|&part| part <= len)).collect(),
            None if may_be_uneven || len.is_multiple_of(count) => {
                let most = len.div_ceil(count);
                Some((0..count).map(|part| len.saturating_sub(part * most).min(most)).collect())
            }
            None => None,
        };
        let Some(lens) = lens.filter(|lens| lens.len() == count && lens.iter().sum::<usize>() == len) else {
            return invalid(format!("its {count} parts do not add up to the length {len}"));
        };
        let mut end = 0;
        let parts = lens.into_iter().map(|part| {
            end += part;
            b.slice(x[0], axis, end - part..end)
        });
        parts.collect()
    })
}

fn slice(b: &Builder, x: &Inputs) -> Result<Tensor> {
    let (starts, ends) = (b.integers(x[1])?, b.integers(x[2])?);
    let axes = listed(b, x.get(3), &None)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = listed(b, x.get(4), &None)?.unwrap_or_else(|| vec![1; starts.len()]);
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
        return invalid("the starts, ends, axes and steps must be equally many, and no step may be 0");
    }
    resolve_axes(&axes, x[0].rank())?.into_iter().enumerate().try_fold(x[0], |x, (index, axis)| {
        let (len, step) = (x.shape()[axis], steps[index]);
        let last = len as i64 - i64::from(step < 0);
        // On the CPU, the largest `int32` or `int64` is the far end in either direction.
        let is_open = step < 0 && [i32::MAX.into(), i64::MAX].contains(&ends[index]);
        let start = clamped(starts[index], len, [0, last]);
        let end = if is_open { -1 } else { clamped(ends[index], len, [-i64::from(step < 0), last]) };
        match (((end - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs()) as usize {
            0 => b.slice(x, axis, 0..0),
            count if step == 1 || count == 1 => b.slice(x, axis, start as usize..start as usize + count),
            count => b.gather(x, b.arange(start, step, count)?, axis),
        }
    })
}

fn constant_of_shape(r: &Reader) -> Result<Lowering> {
    let (dtype, value) = (r.result_type()?, r.optional::<(TensorType, Vec<u8>)>("value")?);
    let value = value.and_then(|(own, bytes)| host::decode(own.dtype(), &bytes).next()).unwrap_or(0.into());
    one(move |b, x| b.fill(dtype, &b.lengths(x[0])?, value))
}

fn range(r: &Reader) -> Result<Lowering> {
    // The elements are computed in `f32` and rounded once.
    r.only("stash_type", &[1i64])?;
    one(|b, x| {
        let (start, limit, step) = (b.element(x[0])?, b.element(x[1])?, b.element(x[2])?);
        let len = match (start, limit, step) {
            _ if host::float(step) == 0.0 => return invalid("the step is 0"),
            (Scalar::Integer(start), Scalar::Integer(limit), Scalar::Integer(step)) => {
                let distance = (i128::from(limit) - i128::from(start)) * i128::from(step.signum());
                (distance.max(0) as u128).div_ceil(step.unsigned_abs().into()) as usize
            }
            _ => {
                let [start, limit, step] = [start, limit, step].map(|term| f64::from(host::float(term)));
                ((limit - start) / step).ceil() as usize
            }
        };
        b.apply(Op::Arange { result: TensorType::new(x[0].dtype(), &[len])?, start, step }, [None; 0])
    })
}

fn eye_like(r: &Reader) -> Result<Lowering> {
    // It is the declared type.
    r.ignore(&["dtype"]);
    let diagonal = r.get("k", 0i64)?;
    one(move |b, x| {
        let [rows, columns] = x[0].dims()?;
        b.binary(b.sub(b.positions(columns, 1, 2)?, b.positions(rows, 0, 2)?)?, Binary::Equal, diagonal)
    })
}

fn pad(r: &Reader) -> Result<Lowering> {
    let modes = [
        ("constant", None),
        ("edge", Some(Padding::Edge)),
        ("reflect", Some(Padding::Reflect)),
        ("wrap", Some(Padding::Wrap)),
    ];
    let mode = r.choice("mode", &modes)?;
    one(move |b, x| {
        let (pads, axes) = (b.integers(x[1])?, axes_or_all(listed(b, x.get(3), &None)?.as_deref(), x[0].rank())?);
        if pads.len() != 2 * axes.len() {
            return invalid(format!("there are {} pads for {} axes", pads.len(), axes.len()));
        }
        let mut amounts = vec![[0; 2]; x[0].rank()];
        for (index, &axis) in axes.iter().enumerate() {
            amounts[axis] = [pads[index] as isize, pads[axes.len() + index] as isize];
        }
        let value = x.get(2).filter(|value| value.len() > 0).map_or(Ok(0.into()), |value| b.element(value))?;
        let padding = mode.unwrap_or(Padding::Constant(value));
        if mode.is_none() && amounts.iter().any(|sides| sides[0].signum() * sides[1].signum() < 0) {
            // A crop may reach into the constant on the other side, so it comes second.
            let only = |part: fn(isize, isize) -> isize| {
                amounts.iter().map(|sides| sides.map(|amount| part(amount, 0))).collect()
            };
            let grown = b.apply(Op::Pad { amounts: only(isize::max), padding }, [x[0]])?;
            return b.apply(Op::Pad { amounts: only(isize::min), padding }, [grown]);
        }
        b.apply(Op::Pad { amounts, padding }, [x[0]])
    })
}

fn center_crop_pad(r: &Reader) -> Result<Lowering> {
    let axes: Option<Vec<i64>> = r.optional("axes")?;
    one(move |b, x| {
        let (axes, mut amounts) = (axes_or_all(axes.as_deref(), x[0].rank())?, vec![[0; 2]; x[0].rank()]);
        for (&axis, len) in axes.iter().zip(b.lengths(b.reshape(x[1], &[axes.len()])?)?) {
            let change = len as isize - x[0].shape()[axis] as isize;
            amounts[axis] = [change / 2, change - change / 2];
        }
        b.apply(Op::Pad { amounts, padding: Padding::Constant(0.into()) }, [x[0]])
    })
}

fn triangle(r: &Reader) -> Result<Lowering> {
    let is_upper = r.get("upper", true)?;
    one(move |b, x| {
        let diagonal = x.get(1).map_or(Ok(0), |diagonal| b.integer(diagonal))?;
        b.apply(if is_upper { Op::Triu { diagonal } } else { Op::Tril { diagonal } }, [x[0]])
    })
}

/// The side of a block, and whether a channel's blocks are neighbours along the depth.
fn blocks(r: &Reader) -> Result<(usize, bool)> {
    match r.required("blocksize")? {
        0 => invalid("`blocksize` is 0"),
        side => Ok((side, r.choice("mode", &[("DCR", false), ("CRD", true)])?)),
    }
}

fn depth_to_space(r: &Reader) -> Result<Lowering> {
    let (side, is_channel_first) = blocks(r)?;
    one(move |b, x| {
        let [batch, depth, height, width] = x[0].dims()?;
        let channels = depth / (side * side);
        let (parts, order) = match is_channel_first {
            true => ([channels, side, side], [0, 1, 4, 2, 5, 3]),
            false => ([side, side, channels], [0, 3, 4, 1, 5, 2]),
        };
        b.reshape(b.permute(b.regroup(x[0], 1..2, &parts)?, &order)?, &[batch, channels, height * side, width * side])
    })
}

fn space_to_depth(r: &Reader) -> Result<Lowering> {
    let (side, is_channel_first) = blocks(r)?;
    one(move |b, x| {
        let [batch, channels, height, width] = x[0].dims()?;
        let split = b.regroup(x[0], 2..4, &[height / side, side, width / side, side])?;
        let order = if is_channel_first { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
        b.reshape(b.permute(split, &order)?, &[batch, channels * side * side, height / side, width / side])
    })
}

fn affine_grid(r: &Reader) -> Result<Lowering> {
    let aligns_corners = r.get("align_corners", false)?;
    one(move |b, x| {
        let ([batch, axes, terms], size) = (x[0].dims()?, b.lengths(x[1])?);
        if size.len() != axes + 2 || terms != axes + 1 {
            return invalid(format!("matrices of {:?} do not fit the size {size:?}", x[0].shape()));
        }
        let column = |term| b.regroup(b.slice(x[0], 2, term..term + 1)?, 1..3, &[&vec![1; axes][..], &[axes]].concat());
        let mut grid = b.widen(column(axes)?)?;
        for (axis, &len) in size[2..].iter().enumerate() {
            let (steps, offset) = if aligns_corners { (len.max(2) - 1, 0.0) } else { (len, 0.5) };
            let coordinate =
                b.sub(b.mul(b.add(b.positions(len, 1 + axis, axes + 2)?, offset)?, 2.0 / steps as f32)?, 1.0)?;
            // The matrices take x first, which is the last axis.
            grid = b.add(grid, b.mul(coordinate, column(axes - 1 - axis)?)?)?;
        }
        b.broadcast_to(grid, &[&[batch], &size[2..], &[axes]].concat())
    })
}

fn reverse_sequence(r: &Reader) -> Result<Lowering> {
    let (batch_axis, time_axis) = (r.get("batch_axis", 1usize)?, r.get("time_axis", 0usize)?);
    if batch_axis + time_axis != 1 {
        return refuse("the batch and the time must be the first two axes");
    }
    one(move |b, x| {
        let rank = x[0].axis(1).map(|_| x[0].rank())?;
        let (lens, times) = (b.along(x[1], batch_axis, rank)?, b.positions(x[0].shape()[time_axis], time_axis, rank)?);
        let indices = b.select(b.binary(times, Binary::Less, lens)?, b.sub(b.sub(lens, 1)?, times)?, times)?;
        b.apply(Op::GatherElements { axis: time_axis }, [x[0], b.broadcast_to(indices, x[0].shape())?])
    })
}
