//! Normalization of each row: RMS norm, layer norm and L2 norm.

use super::STEPS;
use crate::ml::call::{Call, groups};
use crate::ml::check::ensure_epsilon;
use crate::ml::lane_group::{BUSY_INVOCATIONS, LaneGroup, has_rows_abreast, lane_group_kernel};
use crate::ml::layout::KERNEL_RANK;
use crate::ml::merger::Merger;
use crate::ml::shaders::norm;
use crate::ml::split::ROWS;
use crate::ml::strided::{ABSENT, LAST, VEC4_LEN, access, moved, packet_type, row_count, row_len, shape, strides};
use crate::ml::{Activation, Tensor, TensorMut};
use crate::{Result, Stream};

/// The fewest invocations that share a short row when each loads 16 bytes at once. Together they then load 64
/// contiguous bytes.
const MIN_PACKET_LANES: usize = 4;

/// The settings of an [`rms_norm`], a [`layer_norm`] or an [`l2_norm`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Norm<'a> {
    epsilon: f32,
    weight: Option<Tensor<'a>>,
    bias: Option<Tensor<'a>>,
    residual: Option<Tensor<'a>>,
    sum: Option<TensorMut<'a>>,
    /// If this is set, `residual` is a gate rather than an addend: the result is multiplied by this activation of it.
    gating: Option<Activation>,
}

impl<'a> Norm<'a> {
    /// A norm that adds `epsilon` under the square root. For [`l2_norm`], `epsilon` is instead the smallest divisor.
    pub fn new(epsilon: f32) -> Self {
        Self { epsilon, weight: None, bias: None, residual: None, sum: None, gating: None }
    }

    /// A vector as long as a row, by which each normalized row is multiplied.
    pub fn weight(self, weight: impl Into<Tensor<'a>>) -> Self {
        Self { weight: Some(weight.into()), ..self }
    }

    /// A vector as long as a row, which is added after the weight.
    pub fn bias(self, bias: impl Into<Tensor<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Normalizes `x + residual` instead of `x`. The residual is broadcast to the shape of `out`, and may be `out`.
    pub fn residual(self, residual: impl Into<Tensor<'a>>) -> Self {
        Self { residual: Some(residual.into()), ..self }
    }

    /// Also writes `x + residual` to `sum`, which has the shape of `out`, and may be `x` or the residual.
    pub fn sum(self, sum: impl Into<TensorMut<'a>>) -> Self {
        Self { sum: Some(sum.into()), ..self }
    }

    /// Multiplies the result by `activation(gate)`. The kernel has room for a gate or a residual, but not for both.
    pub(in crate::ml) fn gate(self, gate: Tensor<'a>, activation: Activation) -> Self {
        Self { residual: Some(gate), gating: Some(activation), ..self }
    }
}

/// `out = x / √(mean(x²) + epsilon) · weight + bias` along the last axis. `out` may be `x`.
///
/// It works over the whole range of `f32`, even where the squares would overflow or underflow. A row that fits in a
/// workgroup's registers is read once, and a longer one twice.
///
/// ```
/// use lapilli::{Device, ml::{self, Norm}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (update, weight) = (stream.upload(&[1.0f32, -4.0])?, stream.upload(&[3.0f32, 5.0])?);
/// let (mut hidden, mut normed) = (stream.upload(&[1.0f32, 2.0])?, stream.zeros::<f32>(2)?);
/// let hidden = hidden.view_mut();
/// ml::rms_norm(&stream, &update, &mut normed, Norm::new(0.0).residual(hidden).sum(hidden).weight(&weight))?;
/// assert_eq!(stream.to_vec(hidden)?, [2.0, -2.0]);
/// assert!((stream.to_vec(&normed)?[1] + 5.0).abs() < 1e-5);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn rms_norm<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Norm<'a>,
) -> Result<()> {
    Call::new(stream, "ml::rms_norm").run(|call| normalize(call, x.into(), out.into(), options, Kind::Rms))
}

/// `out = (x − mean(x)) / √(variance(x) + epsilon) · weight + bias` along the last axis. `out` may be `x`.
///
/// A row that fits in a workgroup's registers is read once, and a longer one four times.
pub fn layer_norm<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Norm<'a>,
) -> Result<()> {
    Call::new(stream, "ml::layer_norm").run(|call| normalize(call, x.into(), out.into(), options, Kind::Layer))
}

/// `out = x / max(‖x‖, epsilon) · weight + bias` along an axis, with the Euclidean norm. `out` may be `x`.
///
/// This is PyTorch's `normalize` and ggml's `l2_norm`. A row of zeros stays zero, so with an `epsilon` of 0 it is also
/// ONNX's `LpNormalization` for p = 2. The weight and the bias lie along the axis. The range and the cost are as for
/// [`rms_norm`].
///
/// ```
/// use lapilli::{Device, ml::{self, Norm}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, mut unit) = (stream.upload(&[3.0f32, -4.0])?, stream.zeros::<f32>(2)?);
/// ml::l2_norm(&stream, &x, &mut unit, Norm::new(1e-12), 0)?;
/// assert!(stream.to_vec(&unit)?.iter().zip([0.6, -0.8]).all(|(got, wanted)| (got - wanted).abs() < 1e-5));
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn l2_norm<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Norm<'a>,
    axis: usize,
) -> Result<()> {
    let (x, out) = (x.into(), out.into());
    Call::new(stream, "ml::l2_norm").run(|call| {
        let shape = out.shape();
        call.ensure(axis < shape.len(), format_args!("`out` has the shape {shape:?}, and so no axis {axis}"))?;
        ensure_sum_is_like(call, options.sum, &out)?;
        let last = shape.len() - 1;
        let addend = |name, tensor| call.broadcast(name, tensor, shape)?.transpose(axis, last);
        let residual = options.residual.map(|residual| addend("residual", residual)).transpose()?;
        let sum = options.sum.map(|sum| sum.transpose(axis, last)).transpose()?;
        normalize(call, addend("x", x)?, out.transpose(axis, last)?, Norm { residual, sum, ..options }, Kind::L2)
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Rms,
    Layer,
    L2,
}

fn ensure_sum_is_like(call: Call, sum: Option<TensorMut>, out: &TensorMut) -> Result<()> {
    let Some(sum) = &sum.map(TensorMut::view) else { return Ok(()) };
    let (own, shape) = (sum.shape(), out.shape());
    call.ensure(own == shape, format_args!("`sum` has the shape {own:?}, and must have {shape:?}"))?;
    call.ensure_float("sum", sum)?;
    call.ensure_disjoint("sum", sum, out)
}

fn normalize<'a>(call: Call, x: Tensor<'a>, out: TensorMut<'a>, options: Norm<'a>, kind: Kind) -> Result<()> {
    let Norm { epsilon, weight, bias, residual, sum, gating } = options;
    ensure_epsilon(epsilon)?;
    call.ensure_float("out", &out.view())?;
    ensure_sum_is_like(call, sum, &out)?;
    let outputs = || [out].into_iter().chain(sum);
    let addend = |name, tensor| outputs().try_fold(tensor, |tensor, out| call.float_like_output(name, tensor, &out));
    let row = |name, tensor: Tensor<'a>| {
        call.ensure_float(name, &tensor)?;
        outputs().try_for_each(|out| call.ensure_disjoint(name, &tensor, &out))?;
        call.broadcast(name, tensor, &[row_len(&out.view())])
    };
    let (x, residual) = (addend("x", x)?, residual.map(|residual| addend("residual", residual)).transpose()?);
    let weight = weight.map(|weight| row("weight", weight)).transpose()?;
    let bias = bias.map(|bias| row("bias", bias)).transpose()?;

    let [addend, total] = [residual, sum.map(Tensor::from)].map(|tensor| tensor.unwrap_or(x));
    for block in Merger::new(&[&out.view(), &x, &addend, &total], 1).blocks(KERNEL_RANK) {
        let (x, out) = (block.of(x)?, block.of_mut(out)?);
        let residual = residual.map(|residual| block.of(residual)).transpose()?;
        let sum = sum.map(|sum| block.of_mut(sum)).transpose()?;
        let tensors = [Some(x), residual, weight, bias, sum.map(Tensor::from), Some(out.view())];
        for piece in call.split_rows(&x, tensors.into_iter().flatten().map(|tensor| (tensor, ROWS)))? {
            let residual = residual.map(|residual| piece.of(residual, ROWS)).transpose()?;
            let sum = sum.map(|sum| piece.of_mut(sum, ROWS)).transpose()?;
            let options = Norm { epsilon, weight, bias, residual, sum, gating };
            launch_norm(call, piece.of(x, ROWS)?, piece.of_mut(out, ROWS)?, options, kind)?;
        }
    }
    Ok(())
}

fn launch_norm(call: Call, x: Tensor, out: TensorMut, options: Norm, kind: Kind) -> Result<()> {
    let optional = [options.residual, options.weight, options.bias, options.sum.map(Tensor::from)];
    let (packet, packet_len) = packet_type(x, optional.into_iter().flatten().chain([out.view()]));
    let (lane_group, one_tile) = lane_group_for(call, &x, packet_len, kind)?;
    let (x_access, out_access) = (access(&x), access(&out.view()));
    let [residual_access, weight_access, bias_access, sum_access] =
        optional.map(|tensor| tensor.as_ref().map_or(ABSENT, access));
    let kernel = lane_group_kernel!(
        call,
        lane_group,
        norm {
            format: packet.id(),
            one_tile,
            centered: kind == Kind::Layer,
            unit_length: kind == Kind::L2,
            gated: options.gating.is_some(),
            gate_activation: options.gating.unwrap_or(Activation::Identity).id(),
            x_access,
            residual_access,
            weight_access,
            bias_access,
            sum_access,
            out_access
        }
    )?;

    let [residual, weight, bias, _] = optional.map(|tensor| tensor.as_ref().map(Tensor::bytes));
    let sum = options.sum.as_ref().map(TensorMut::bytes);
    let buffers = norm::Buffers { x: x.bytes(), residual, weight, bias, sum, out: out.bytes() };
    let [residual_strides, weight_strides, bias_strides, sum_strides] =
        optional.map(|tensor| tensor.as_ref().map(strides).unwrap_or_default());
    let push = norm::Push {
        shape: shape(&x),
        x_strides: strides(&x),
        residual_strides,
        sum_strides,
        out_strides: strides(&out.view()),
        weight_step: weight_strides[LAST],
        bias_step: bias_strides[LAST],
        epsilon: options.epsilon,
    };
    let moved = moved([x, out.view()].into_iter().chain(optional.into_iter().flatten()));
    // SAFETY: the weight and the bias are as long as a row, and the other tensors have this shape. The kernel accesses
    // only their elements, each with its own strides and access constant.
    unsafe {
        kernel.launch(call.stream, buffers, push).work(moved, 0).dispatch(groups(row_count(&x), lane_group.count()))
    }
}

/// Chooses the lane group that shares a row, and says whether a whole row fits in that lane group's registers.
///
/// An L2 norm is often taken over the channels of an image. Consecutive rows are then adjacent in memory, so loads
/// coalesce across rows rather than along one. Each row therefore gets only as many invocations as it takes to fill the
/// device.
fn lane_group_for(call: Call, x: &Tensor, packet_len: usize, kind: Kind) -> Result<(LaneGroup, bool)> {
    let (rows, packets) = (row_count(x), row_len(x).div_ceil(packet_len));
    let filling = BUSY_INVOCATIONS.div_ceil(rows).next_power_of_two() as u32;
    let max_lanes = if kind == Kind::L2 && has_rows_abreast(x) { filling } else { u32::MAX };
    let steps = match packet_len {
        VEC4_LEN => STEPS,
        // With few rows, the time depends on the length of one invocation's work, so each invocation gets less.
        _ if rows * packets < BUSY_INVOCATIONS => STEPS / 2,
        _ => packets.div_ceil(MIN_PACKET_LANES).min(STEPS as usize).next_power_of_two() as u32,
    };
    let mut lane_group = LaneGroup::new(call.device().caps(), packets, steps, max_lanes);
    // `steps` is not rounded up to a power of two, since many models' widths are three times a power of two.
    lane_group.steps = packets.div_ceil(lane_group.lanes as usize).clamp(1, lane_group.steps as usize) as u32;
    Ok((lane_group, lane_group.tiles(call, packets)? == 1))
}
