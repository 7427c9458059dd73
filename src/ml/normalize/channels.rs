//! Norms of images and other tensors with channels: group, instance and batch norm.

use crate::ml::call::{Call, groups, pieces};
use crate::ml::check::ensure_epsilon;
use crate::ml::lane_group::PORTABLE_WORKGROUP;
use crate::ml::layout::{KERNEL_RANK, MAX_RANK};
use crate::ml::merger::Merger;
use crate::ml::reduce::moments;
use crate::ml::shaders::channel_norm::{Buffers, Constants, Kernel, Push};
use crate::ml::split::{ELEMENTS, WHOLE};
use crate::ml::strided::{LAST, VEC4_LEN, access, format_of, moved, shape, strides};
use crate::ml::{Activation, DType, OwnedTensor, Tensor, TensorMut};
use crate::{Result, Stream};
use std::array;

/// The vec4s that each invocation handles. With channels last, an invocation computes the coefficients of four
/// channels, so it handles more vec4s to amortize that cost.
const STEPS: usize = 4;
const CHANNELS_LAST_STEPS: usize = 8;

/// The settings of a [`group_norm`], an [`instance_norm`] or a [`batch_norm`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ChannelNorm<'a> {
    epsilon: f32,
    weight: Option<Tensor<'a>>,
    bias: Option<Tensor<'a>>,
    activation: Activation,
}

impl<'a> ChannelNorm<'a> {
    /// A norm that adds `epsilon` to the variance.
    pub fn new(epsilon: f32) -> Self {
        Self { epsilon, weight: None, bias: None, activation: Activation::Identity }
    }

    /// A multiplier for each channel.
    pub fn weight(self, weight: impl Into<Tensor<'a>>) -> Self {
        Self { weight: Some(weight.into()), ..self }
    }

    /// A term for each channel, which is added after the weight.
    pub fn bias(self, bias: impl Into<Tensor<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// An activation that is applied to the result.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }
}

/// `out = activation((x − mean) / √(variance + epsilon) · weight + bias)`. The channels of each batch entry are divided
/// into `groups` groups of consecutive channels, and each group has its own mean and variance. `out` may be `x`.
///
/// The shape is `[batch, channels, …]`, and the strides decide whether channels are first or last in memory. `x` is
/// read twice, and the statistics take a little scratch memory.
///
/// ```
/// use lapilli::{Device, ml::{self, Activation, ChannelNorm, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let mut buffer = stream.upload(&[1.0f32, 3.0, 50.0, 10.0])?;
/// let x = TensorMut::new(&mut buffer, &[1, 4, 1, 1])?;
/// ml::group_norm(&stream, x, x, ChannelNorm::new(1e-6).activation(Activation::Relu), 2)?;
/// assert!(stream.to_vec(&buffer)?.iter().zip([0.0, 1.0, 1.0, 0.0]).all(|(got, wanted)| (got - wanted).abs() < 1e-5));
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn group_norm<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: ChannelNorm<'a>,
    groups: usize,
) -> Result<()> {
    Call::new(stream, "ml::group_norm").run(|call| {
        let operands = Operands::new(call, x.into(), out.into(), options)?;
        let channels = operands.channels();
        let divides = groups > 0 && channels.is_multiple_of(groups);
        call.ensure(divides, format_args!("{channels} channels do not make {groups} equal groups"))?;
        operands.normalize_groups(call, groups)
    })
}

/// A [`group_norm`] in which each channel is a group.
///
/// ```
/// use lapilli::{Device, ml::{self, ChannelNorm, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (mut buffer, weight) = (stream.upload(&[1.0f32, 3.0, 50.0, 10.0])?, stream.upload(&[2.0f32, 3.0])?);
/// let x = TensorMut::new(&mut buffer, &[1, 2, 2])?;
/// ml::instance_norm(&stream, x, x, ChannelNorm::new(1e-6).weight(&weight))?;
/// assert!(stream.to_vec(&buffer)?.iter().zip([-2.0, 2.0, 3.0, -3.0]).all(|(got, wanted)| (got - wanted).abs() < 1e-5));
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn instance_norm<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: ChannelNorm<'a>,
) -> Result<()> {
    Call::new(stream, "ml::instance_norm").run(|call| {
        let operands = Operands::new(call, x.into(), out.into(), options)?;
        operands.normalize_groups(call, operands.channels())
    })
}

/// Batch norm for inference: the formula of [`group_norm`], with a given mean and variance for each channel. It reads
/// `x` once.
///
/// ```
/// use lapilli::{Device, ml::{self, ChannelNorm, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (mean, variance) = (stream.upload(&[1.0f32, 10.0])?, stream.upload(&[4.0f32, 25.0])?);
/// let mut buffer = stream.upload(&[3.0f32, 0.0, 1.0, 15.0])?;
/// let x = TensorMut::new(&mut buffer, &[2, 2])?;
/// ml::batch_norm(&stream, x, &mean, &variance, x, ChannelNorm::new(0.0))?;
/// assert!(stream.to_vec(&buffer)?.iter().zip([1.0, -2.0, 0.0, 1.0]).all(|(got, wanted)| (got - wanted).abs() < 1e-5));
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn batch_norm<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    mean: impl Into<Tensor<'a>>,
    variance: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: ChannelNorm<'a>,
) -> Result<()> {
    Call::new(stream, "ml::batch_norm").run(|call| {
        let operands = Operands::new(call, x.into(), out.into(), options)?;
        let means = per_channel(call, "mean", mean.into(), &operands.out)?;
        let variances = per_channel(call, "variance", variance.into(), &operands.out)?;
        operands.apply(call, Statistics { means, variances, channels_per_group: 1 })
    })
}

/// Checks that `vector` holds a float for each channel of `out`, and broadcasts it to that length.
fn per_channel<'a>(call: Call, name: &str, vector: Tensor<'a>, out: &TensorMut) -> Result<Tensor<'a>> {
    call.ensure_float(name, &vector)?;
    call.ensure_disjoint(name, &vector, out)?;
    call.broadcast(name, vector, &out.shape()[1..2])
}

/// The means and the variances: either floats of the shape `[channels]`, or results of [`moments`] of the shape
/// `[batch, groups]`.
#[derive(Clone, Copy)]
struct Statistics<'a> {
    means: Tensor<'a>,
    variances: Tensor<'a>,
    channels_per_group: usize,
}

impl Statistics<'_> {
    fn vary_by_batch(&self) -> bool {
        self.means.shape().len() == 2
    }
}

#[derive(Clone, Copy)]
struct Operands<'a> {
    x: Tensor<'a>,
    out: TensorMut<'a>,
    options: ChannelNorm<'a>,
}

impl<'a> Operands<'a> {
    fn new(call: Call, x: Tensor<'a>, out: TensorMut<'a>, options: ChannelNorm<'a>) -> Result<Self> {
        ensure_epsilon(options.epsilon)?;
        call.ensure_float("out", &out.view())?;
        let shape = out.shape();
        call.ensure(shape.len() >= 2, format_args!("`out` has the shape {shape:?}, and must be [batch, channels, …]"))?;
        let weight = options.weight.map(|weight| per_channel(call, "weight", weight, &out)).transpose()?;
        let bias = options.bias.map(|bias| per_channel(call, "bias", bias, &out)).transpose()?;
        Ok(Self { x: call.float_like_output("x", x, &out)?, out, options: ChannelNorm { weight, bias, ..options } })
    }

    fn channels(&self) -> usize {
        self.out.shape()[1]
    }

    fn permute(self, axes: &[usize]) -> Result<Self> {
        Ok(Self { x: self.x.permute(axes)?, out: self.out.permute(axes)?, ..self })
    }

    fn normalize_groups(self, call: Call, groups: usize) -> Result<()> {
        if self.out.is_empty() {
            return Ok(());
        }
        let (shape, channels_per_group) = (self.out.shape(), self.channels() / groups);
        // SAFETY: the loop writes the moments of every batch entry before any is read.
        let scratch = || unsafe { OwnedTensor::uninit(call.stream, DType::I64, &[shape[0], groups]) };
        let (mut means, mut variances) = (scratch()?, scratch()?);

        // The groups need an axis of their own. If the tensor already has `MAX_RANK` axes, the host loops over the
        // batch to free one.
        let first_axis = usize::from(shape.len() == MAX_RANK);
        for batch in pieces(shape[0], if first_axis == 0 { shape[0] } else { 1 }) {
            let (mut grouped, mut kept) = ([1; MAX_RANK + 1], [1; MAX_RANK + 1]);
            kept[..2].copy_from_slice(&[batch.len(), groups]);
            grouped[..3].copy_from_slice(&[batch.len(), groups, channels_per_group]);
            grouped[3..=shape.len()].copy_from_slice(&shape[2..]);
            let (grouped, kept) = (&grouped[first_axis..=shape.len()], &kept[first_axis..=shape.len()]);
            let reduced: [_; MAX_RANK] = array::from_fn(|at| 2 - first_axis + at);
            let means = means.view_mut().slice(0, batch.clone())?.reshape(kept)?;
            let variances = variances.view_mut().slice(0, batch.clone())?.reshape(kept)?;
            moments(call, self.x.slice(0, batch)?.reshape(grouped)?, means, variances, &reduced[..shape.len() - 1])?;
        }
        self.apply(call, Statistics { means: means.view(), variances: variances.view(), channels_per_group })
    }

    /// Permutes and merges the axes into the kernel's order, and queues the kernel. The batch counts as one more
    /// spatial axis, unless the statistics vary along it.
    fn apply(self, call: Call, statistics: Statistics) -> Result<()> {
        let (rank, channels_last) = (self.out.shape().len(), self.out.strides()[1] == 1);
        let spatial_first: [_; MAX_RANK] = array::from_fn(|axis| (axis + 2) % rank);
        let Self { x, out, options } = self.permute(&spatial_first[..rank])?;
        let (kept, mut order) = if statistics.vary_by_batch() { (2, [2, 0, 1, 3]) } else { (1, [0, 1, 2, 3]) };
        if !channels_last {
            order.swap(LAST - 1, LAST);
        }
        Merger::new(&[&out.view(), &x], kept).blocks(KERNEL_RANK).try_for_each(|block| {
            let block = Self { x: block.of(x)?, out: block.of_mut(out)?, options }.permute(&order)?;
            block.launch_in_pieces(call, statistics, channels_last)
        })
    }

    fn launch_in_pieces(self, call: Call, statistics: Statistics, channels_last: bool) -> Result<()> {
        let Self { x, out, options } = self;
        let Statistics { means, variances, .. } = statistics;
        let by_batch = [None, None, Some(0), None];
        let vectors = options.weight.into_iter().chain(options.bias).map(|vector| (vector, WHOLE));
        let tensors = [(x, ELEMENTS), (out.view(), ELEMENTS), (means, by_batch), (variances, by_batch)];
        let split = call.split(x.layout.dims(), tensors.into_iter().chain(vectors))?;
        split.shortened(|lens| lens.iter().product()).pieces().try_for_each(|piece| {
            let (means, variances) = (piece.of(means, by_batch)?, piece.of(variances, by_batch)?);
            let first_channel = piece.range(if channels_last { LAST } else { LAST - 1 }).start;
            let part = Self { x: piece.of(x, ELEMENTS)?, out: piece.of_mut(out, ELEMENTS)?, options };
            part.launch(call, Statistics { means, variances, ..statistics }, channels_last, first_channel as u32)
        })
    }

    fn launch(self, call: Call, statistics: Statistics, channels_last: bool, first_channel: u32) -> Result<()> {
        let Self { x, out, options: ChannelNorm { epsilon, weight, bias, activation } } = self;
        let Statistics { means, variances, channels_per_group } = statistics;
        let [outer, middle, inner, len] = x.layout.dims();
        let (steps, invocations) = if channels_last {
            (CHANNELS_LAST_STEPS, inner.div_ceil(CHANNELS_LAST_STEPS) * len.div_ceil(VEC4_LEN))
        } else {
            (STEPS, inner * len.div_ceil(STEPS * VEC4_LEN))
        };
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            steps: steps as u32,
            channels_last,
            activation: activation.id(),
            x_access: access(&x),
            out_access: access(&out.view()),
            means_format: means.dtype().id(),
            variances_format: variances.dtype().id(),
            weight_format: format_of(weight),
            bias_format: format_of(bias),
        };
        let kernel = Kernel::new(call.device(), constants)?;

        let [means_strides, variances_strides] =
            [means, variances].map(|tensor| strides(&tensor)).map(|[.., batch, group]| [batch, group]);
        let [weight_step, bias_step] = [weight, bias].map(|vector| vector.map_or(0, |vector| strides(&vector)[LAST]));
        let push = Push {
            shape: shape(&x),
            x_strides: strides(&x),
            out_strides: strides(&out.view()),
            means_strides,
            variances_strides,
            weight_step,
            bias_step,
            channels_per_group: channels_per_group as u32,
            first_channel,
            epsilon,
        };
        let [weight, bias] = [weight, bias].map(|vector| vector.as_ref().map(Tensor::bytes));
        let (means, variances) = (means.bytes(), variances.bytes());
        let buffers = Buffers { x: x.bytes(), means, variances, weight, bias, out: out.bytes() };
        let launch = kernel.launch(call.stream, buffers, push).work(moved([x, out.view()]), 0);
        // SAFETY: `x` and `out` have this shape, and the kernel accesses only their elements, each with its own strides
        // and access constant. The weight, the bias and the statistics are bound for all channels, and the statistics
        // for all the batch entries of this piece.
        unsafe { launch.dispatch(groups(outer * middle * invocations, PORTABLE_WORKGROUP)) }
    }
}
