//! The shape rule of each operation: whether it accepts the given inputs, and the types of its results.

#![forbid(unsafe_code)]

mod elementwise;
mod images;
mod indexing;
mod layers;
mod recurrent;
mod rows;

use super::{Kind, Op, TensorType};
use crate::ml::DType;
use crate::ml::check::{ensure, invalid};
use crate::ml::layout::KERNEL_RANK;
use crate::ml::recurrent::{delta_net::check_delta_net, scan::check_scan};
use crate::ml::rnn::Cell;
use crate::{Device, Error, Limit, Result};
use std::fmt;

pub fn results(op: &Op, device: &Device, inputs: &[Option<TensorType>]) -> Result<Vec<TensorType>> {
    let rule = Rule { op, device, inputs };
    rule.check_slots()?;
    let result = match *op {
        Op::Cast(dtype) => rule.cast(dtype),
        Op::Unary(function) => rule.elementwise(function.into(), &[0]),
        Op::Binary(function) => rule.elementwise(function.into(), &[0, 1]),
        Op::Gated(gating) => rule.elementwise(gating.into(), &[0, 1]),
        Op::Select => rule.select(),

        Op::Matmul(options) => rule.matmul(options),
        Op::Conv(options) => rule.conv(options),
        Op::Pool2d(options) => rule.pool2d(options),
        Op::Resize { size, resize } => rule.resize(size, resize),
        Op::GridSample(_) => rule.grid_sample(),
        Op::Attention(options) => rule.attention(options),
        Op::Rope(settings) => rule.rope(settings),
        Op::Route { chosen, .. } => return rule.route(chosen),

        Op::ShortConv(_) => rule.short_conv(),
        Op::GatedDeltaNet { snapshots, delta_net } => {
            return delta_net.check().and(rule.recurrence(check_delta_net, 2, snapshots));
        }
        Op::SelectiveScan { snapshots } => return rule.recurrence(check_scan, 0, snapshots),
        Op::Lstm(options) => return rule.rnn(Cell::Lstm, options),
        Op::Gru(options) => return rule.rnn(Cell::Gru, options),

        Op::Reduce { reduction, ref axes } => rule.reduce(reduction, axes),
        Op::Cumsum(options) => rule.cumsum(options.axis),
        Op::Softmax { scale } | Op::LogSoftmax { scale } => rule.softmax(scale),
        Op::RmsNorm { epsilon } | Op::LayerNorm { epsilon } => rule.norm(epsilon),
        Op::L2Norm { epsilon, axis } => rule.l2_norm(epsilon, axis),
        Op::GroupNorm { groups, epsilon, .. } => rule.channel_norm(epsilon, groups),
        Op::BatchNorm { epsilon, .. } => rule.channel_norm(epsilon, 1),

        Op::Gather => rule.gather(),
        Op::Scatter => rule.scatter(),
        Op::GatherSlices { axis } => rule.slices(axis, 1),
        Op::GatherElements { axis } => rule.gather_elements(axis),
        Op::ScatterSlices { axis, .. } => rule.scatter_slices(axis),
        Op::ScatterElements { axis, .. } => rule.scatter_elements(axis),
        Op::TopK { k, axis, indices, .. } => return rule.top_k(k, axis, indices),
        Op::ArgTopK { k, axis, indices, .. } => rule.top_k(k, axis, indices).map(|results| results[1]),
        Op::Concat { axis } => rule.concat(axis),
        Op::Pad { ref amounts, padding } => rule.pad(amounts, padding),
        Op::Flip { ref axes } => rule.ensure_axes(0, axes).map(|()| rule.at(0)),
        Op::Triu { .. } | Op::Tril { .. } => rule.axis_len(0, 1).map(|_| rule.at(0)),

        Op::Fill { result, .. } => rule.ensure_result(result, Kind::Unquantized),
        Op::Arange { result, start, step } => rule.arange(result, [start, step]),
        Op::Random { result, random } => {
            random.check().and(rule.ensure_len(0, 1)).and(rule.ensure_result(result, Kind::Float))
        }
        Op::Sample(sampling) => sampling.check().and(rule.sample()),

        Op::Custom(ref custom) => {
            let results = custom.check(device, &Vec::from_iter(inputs.iter().flatten().copied()))?;
            return ensure(!results.is_empty(), format_args!("it has no result")).map(|()| results);
        }
    };
    Ok(vec![result?])
}

fn ensure_implemented(holds: bool, reason: fmt::Arguments) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::unimplemented("", reason.to_string())) }
}

fn ensure_only_settings(has_tensor: bool) -> Result<()> {
    ensure(!has_tensor, format_args!("the options hold a tensor, which must be an input"))
}

/// Whether a shape broadcasts to another. Leading axes of length 1 may be dropped.
fn broadcasts(from: &[usize], to: &[usize]) -> bool {
    let mut targets = to.iter().rev();
    from.iter().rev().all(|&len| targets.next() == Some(&len) || len == 1)
}

#[derive(Clone, Copy)]
struct Rule<'a> {
    op: &'a Op,
    device: &'a Device,
    inputs: &'a [Option<TensorType>],
}

impl<'a> Rule<'a> {
    fn check_slots(self) -> Result<()> {
        let (row, count) = (self.op.row(), self.inputs.len());
        ensure(
            row.is_variadic || count <= row.inputs.len(),
            format_args!("it takes {} inputs, not {count}", row.inputs.len()),
        )?;
        for index in 0..count.max(row.inputs.len()) {
            let slot = row.inputs[index.min(row.inputs.len() - 1)];
            let Some(input) = self.get(index) else {
                ensure(slot.is_optional, format_args!("`{}` is missing", slot.name))?;
                continue;
            };
            let is_valid = input.dtype().is_integer() || !matches!(slot.kind, Kind::Indices | Kind::ShortIndices);
            ensure(is_valid, format_args!("`{}` is {input}, and must be integers", slot.name))?;
            ensure_implemented(
                slot.kind.admits(input.dtype()),
                format_args!("no kernel takes {input} for `{}`", slot.name),
            )?;
        }
        Ok(())
    }

    fn get(self, slot: usize) -> Option<TensorType> {
        self.inputs.get(slot).copied().flatten()
    }

    /// A required input.
    fn at(self, slot: usize) -> TensorType {
        self.get(slot).expect("`check_slots` saw every input that is not optional")
    }

    fn describe(self, slot: usize) -> Description<'a> {
        Description(self, slot)
    }

    /// Like the three checks below, this one succeeds if the input is omitted.
    fn ensure_input(self, slot: usize, holds: impl FnOnce(TensorType) -> bool, wanted: fmt::Arguments) -> Result<()> {
        ensure(self.get(slot).is_none_or(holds), format_args!("{}, and must {wanted}", self.describe(slot)))
    }

    fn ensure_broadcasts(self, slot: usize, shape: &[usize]) -> Result<()> {
        self.ensure_input(slot, |input| broadcasts(input.shape(), shape), format_args!("broadcast to {shape:?}"))
    }

    fn ensure_len(self, slot: usize, len: usize) -> Result<()> {
        self.ensure_input(slot, |input| input.len() == len, format_args!("have {len} elements"))
    }

    fn ensure_four_axes(self) -> Result<()> {
        (0..self.inputs.len()).try_for_each(|slot| {
            let has_few = self.get(slot).is_none_or(|input| input.shape().len() <= KERNEL_RANK);
            ensure_implemented(has_few, format_args!("{}, and the kernel takes up to four axes", self.describe(slot)))
        })
    }

    fn axis_len(self, slot: usize, axis: usize) -> Result<usize> {
        let len = self.at(slot).shape().get(axis).copied();
        len.map_or_else(|| invalid(format!("{}, and has no axis {axis}", self.describe(slot))), Ok)
    }

    fn ensure_axes(self, slot: usize, axes: &[usize]) -> Result<()> {
        axes.iter().enumerate().try_for_each(|(number, &axis)| {
            self.axis_len(slot, axis)?;
            ensure(!axes[..number].contains(&axis), format_args!("the axes {axes:?} name axis {axis} twice"))
        })
    }

    fn ensure_result(self, result: TensorType, kind: Kind) -> Result<TensorType> {
        ensure_implemented(kind.admits(result.dtype()), format_args!("no kernel writes {result}")).map(|()| result)
    }

    /// Checks that `len` elements fit in one binding. Any float counts as `f32`, since the output may have that type.
    fn ensure_binds(self, dtype: DType, len: usize) -> Result<()> {
        let (caps, dtype) = (self.device.caps(), if dtype.is_float() { DType::F32 } else { dtype });
        let bytes = dtype.bytes(len).map_or(u64::MAX, |bytes| bytes as u64);
        caps.check(Limit::StorageBufferRange, bytes.saturating_add(caps.limit(Limit::OffsetAlignment)), "")
    }
}

/// Formats the name and the type of the input in a slot, for an error message.
struct Description<'a>(Rule<'a>, usize);

impl fmt::Display for Description<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` is {}", self.0.op.slot(self.1).name, self.0.at(self.1))
    }
}
