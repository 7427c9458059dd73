//! The router of a mixture of experts.

use super::call::Call;
use super::lane_group::{LaneGroup, PORTABLE_WORKGROUP, lane_group_kernel, subgroup};
use super::matmul::check_bias;
use super::shaders::MAX_EXPERTS;
use super::shaders::experts_route::{Buffers, Push};
use super::split::{ROWS, WHOLE};
use super::strided::{format_of, strides};
use super::{Tensor, TensorMut};
use crate::{Result, Stream};

/// The options of [`route`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Routing<'a> {
    pub(super) sigmoid: bool,
    pub(super) bias: Option<Tensor<'a>>,
    pub(super) normalize: bool,
    /// Normalization divides by `max(sum + epsilon, least_sum)`. Only a program sets these two fields, from the nodes
    /// that it fuses.
    pub(super) epsilon: f32,
    pub(super) least_sum: f32,
    pub(super) scale: f32,
}

impl<'a> Routing<'a> {
    /// An expert's score is the softmax over all of the token's logits.
    pub fn softmax() -> Self {
        Self { sigmoid: false, bias: None, normalize: false, epsilon: 0.0, least_sum: 0.0, scale: 1.0 }
    }

    /// An expert's score is the sigmoid of its logit.
    pub fn sigmoid() -> Self {
        Self { sigmoid: true, ..Self::softmax() }
    }

    /// Sets a bias: a contiguous vector with a float for each expert. The bias is added to the scores when the experts
    /// are chosen, but not to the resulting weights.
    pub fn selection_bias(self, bias: impl Into<Tensor<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Whether a token's weights are divided by their sum. A normalized softmax is the softmax over the chosen logits.
    pub fn normalize(self, normalize: bool) -> Self {
        Self { normalize, ..self }
    }

    /// A multiplier for the weights, which is applied after normalization.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }
}

/// Chooses the experts with the highest scores for each token, in one dispatch.
///
/// `logits` is `[tokens, experts]` of floats, with up to 1,024 experts. `indices` is `[tokens, chosen]` of `U32` or
/// `I32`, and receives the chosen experts, best first. `weights` has the same shape, and receives their scores. A tie
/// goes to the lower index. NaN ranks above every number and gives a weight of NaN, so a token's indices are always
/// distinct and in range.
///
/// ```
/// use lapilli::{Device, ml::{self, Matmul, Routing, Tensor, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, logits) = (stream.upload(&[10.0f32])?, stream.upload(&[2.0f32, -1.0, 2.0])?);
/// let (mut chosen, mut weights) = (stream.zeros::<u32>(2)?, stream.zeros::<f32>(2)?);
/// ml::route(&stream, &logits, &mut chosen, &mut weights, Routing::softmax().normalize(true))?;
/// assert_eq!((stream.to_vec(&chosen)?, stream.to_vec(&weights)?), (vec![0, 2], vec![0.5, 0.5]));
///
/// // Three experts of one weight each.
/// let (experts, mut out) = (stream.upload(&[1.0f32, 2.0, 4.0])?, stream.zeros::<f32>(1)?);
/// let mixture = Matmul::linear().experts(&chosen).expert_weights(&weights);
/// ml::matmul(&stream, &x, Tensor::new(&experts, &[3, 1, 1])?, &mut out, mixture)?;
/// assert_eq!(stream.to_vec(&out)?, [25.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn route<'a>(
    stream: &Stream,
    logits: impl Into<Tensor<'a>>,
    indices: impl Into<TensorMut<'a>>,
    weights: impl Into<TensorMut<'a>>,
    routing: Routing<'a>,
) -> Result<()> {
    Call::new(stream, "ml::route").run(|call| choose(call, logits.into(), indices.into(), weights.into(), routing))
}

fn choose(call: Call, logits: Tensor, indices: TensorMut, weights: TensorMut, routing: Routing) -> Result<()> {
    let Routing { sigmoid, bias, normalize, epsilon, least_sum, scale } = routing;
    let ([.., tokens, experts], [.., chosen]) = (logits.layout.dims(), indices.view().layout.dims());
    call.ensure_four_axes([("logits", logits), ("indices", indices.view()), ("weights", weights.view())])?;
    call.ensure_float("logits", &logits)?;
    call.ensure_indices("indices", &indices.view())?;
    call.ensure_float("weights", &weights.view())?;
    call.ensure(
        logits.layout.dims()[..2] == [1, 1] && experts <= MAX_EXPERTS as usize,
        format_args!("`logits` has the shape {:?}, and must be [tokens, up to {MAX_EXPERTS}]", logits.shape()),
    )?;
    for (name, out) in [("indices", &indices), ("weights", &weights)] {
        call.ensure(
            out.view().layout.dims() == [1, 1, tokens, chosen] && chosen <= experts,
            format_args!(
                "`{name}` has the shape {:?}, and both outputs must be [{tokens}, up to {experts}]",
                out.shape()
            ),
        )?;
        call.ensure_disjoint("logits", &logits, out)?;
        check_bias(call, "selection_bias", bias, [1, experts], out)?;
    }
    call.ensure_disjoint("indices", &indices.view(), &weights)?;

    let steps = experts.div_ceil(PORTABLE_WORKGROUP as usize).next_power_of_two() as u32;
    let lane_group = LaneGroup {
        subgroup: subgroup(call.device().caps()),
        workgroup: PORTABLE_WORKGROUP,
        lanes: PORTABLE_WORKGROUP,
        steps,
    };
    let (format, bias_format, out_format) = (logits.dtype().id(), format_of(bias), weights.dtype().id());
    let (normalizes, guards_sum) = (normalize, epsilon != 0.0 || least_sum != 0.0);
    let kernel = lane_group_kernel!(
        call,
        lane_group,
        experts_route { format, bias_format, out_format, sigmoid, normalizes, guards_sum }
    )?;
    let tensors = [logits, indices.view(), weights.view()].map(|tensor| (tensor, ROWS));
    for piece in call.split_rows(&indices.view(), tensors.into_iter().chain(bias.map(|bias| (bias, WHOLE))))? {
        let (logits, indices, weights) =
            (piece.of(logits, ROWS)?, piece.of_mut(indices, ROWS)?, piece.of_mut(weights, ROWS)?);
        let [logit_strides, index_strides, weight_strides] =
            [logits, indices.view(), weights.view()].map(|tensor| [strides(&tensor)[2], strides(&tensor)[3]]);
        let push = Push {
            experts: experts as u32,
            chosen: chosen as u32,
            logit_strides,
            index_strides,
            weight_strides,
            scale,
            epsilon,
            least_sum,
        };
        let bias = bias.map(|bias| bias.bytes());
        let buffers = Buffers { logits: logits.bytes(), bias, indices: indices.bytes(), out: weights.bytes() };
        // SAFETY: a workgroup reads one token's logits and the bias, and writes that token's `chosen` indices and
        // weights. There are at most `MAX_EXPERTS` experts, which is the length of the kernel's shared arrays.
        unsafe { kernel.launch(call.stream, buffers, push).dispatch(logits.layout.dims()[2] as u32) }?;
    }
    Ok(())
}
