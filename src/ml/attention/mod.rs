//! Flash attention: an online softmax over the cache, so that the scores are never stored.

mod alibi;
mod decode;
mod operands;
mod plan;
mod prefill;

use super::{Tensor, TensorMut, call::Call};
use crate::{Result, Stream};
use alibi::MAX_BIAS;
use operands::Operands;
pub(super) use operands::{MAX_HEAD_SIZE, MAX_KEYS, QUANTIZED_CACHES};
pub use plan::AttentionPlan;
use plan::Plan;
use std::f32::consts::LOG2_E;

/// The options of [`attention`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Attention<'a> {
    pub(super) scale: Option<f32>,
    pub(super) soft_cap: Option<f32>,
    pub(super) is_causal: bool,
    pub(super) mask: Option<Tensor<'a>>,
    pub(super) length: Option<Tensor<'a>>,
    pub(super) sinks: Option<Tensor<'a>>,
    pub(super) max_bias: f32,
    pub(super) plan: Option<AttentionPlan>,
}

impl<'a> Attention<'a> {
    /// No mask, and a scale of `1 / √size`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Multiplies `query · keysᵀ`. The scale must not be negative.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Turns each scaled product `x` into `cap · tanh(x / cap)` before the mask is added, as Gemma 2 does.
    pub fn soft_cap(self, cap: f32) -> Self {
        Self { soft_cap: Some(cap), ..self }
    }

    /// Whether to apply a causal mask aligned with the end of the cache: the last row sees every key, and each earlier
    /// row sees one fewer.
    pub fn causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// Adds floats to the scores, where −∞ masks a key. The mask has a column for each key, and its other axes
    /// broadcast to the query's batch, heads and rows.
    pub fn mask(self, mask: impl Into<Tensor<'a>>) -> Self {
        Self { mask: Some(mask.into()), ..self }
    }

    /// Uses only the first `length` keys. It is one `U32` that is read on the device, so one graph serves every token.
    ///
    /// Keys, values and mask elements past the length do not affect the result. A length past the cache gives NaN.
    pub fn length(self, length: impl Into<Tensor<'a>>) -> Self {
        Self { length: Some(length.into()), ..self }
    }

    /// Attention sinks, as in gpt-oss: one logit for each query head, which joins the softmax's denominator and has no
    /// value. It is neither scaled nor capped. `sinks` is one contiguous row of floats.
    ///
    /// ```
    /// use lapilli::{Device, ml::{self, Attention}};
    ///
    /// let stream = Device::builder().allow_software(true).build()?.stream();
    /// let (zero, value, mut out) = (stream.zeros::<f32>(1)?, stream.upload(&[6.0f32])?, stream.zeros::<f32>(1)?);
    /// // The sink's logit equals the only key's score, so it takes half of the weight.
    /// ml::attention(&stream, &zero, &zero, &value, &mut out, Attention::new().sinks(&zero))?;
    /// assert!((stream.to_vec(&out)?[0] - 3.0).abs() < 1e-5);
    /// # Ok::<(), lapilli::Error>(())
    /// ```
    pub fn sinks(self, sinks: impl Into<Tensor<'a>>) -> Self {
        Self { sinks: Some(sinks.into()), ..self }
    }

    /// ALiBi: multiplies the [`mask`](Self::mask), which holds each key's negated distance, by a slope for each head.
    ///
    /// If the number of heads is a power of two, head `h` has the slope `2^(−max_bias · (h + 1) / heads)`. Heads past
    /// the largest power of two take the slopes halfway between those. Models use a `max_bias` of 8. It may be up to
    /// 64, and the default, 0, leaves the mask as it is.
    ///
    /// ```
    /// use lapilli::{Device, ml::{self, Attention, Tensor}};
    ///
    /// let stream = Device::builder().allow_software(true).build()?.stream();
    /// let (query, mask) = (stream.zeros::<f32>(1)?, stream.upload(&[-2.0f32, 0.0])?);
    /// let (cache, mut out) = (stream.upload(&[0.0f32, 1.0])?, stream.zeros::<f32>(1)?);
    /// // The slope is 1/2, so the scores are −1 and 0.
    /// let cache = Tensor::new(&cache, &[2, 1])?;
    /// ml::attention(&stream, &query, cache, cache, &mut out, Attention::new().mask(&mask).alibi(1.0))?;
    /// assert!((stream.to_vec(&out)?[0] - 1.0 / (1.0 + (-1f32).exp())).abs() < 1e-5);
    /// # Ok::<(), lapilli::Error>(())
    /// ```
    pub fn alibi(self, max_bias: f32) -> Self {
        Self { max_bias, ..self }
    }

    /// Overrides the choice of a kernel, for this crate's tests and benchmarks. An unsuitable plan is an error.
    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn plan(self, plan: AttentionPlan) -> Self {
        Self { plan: Some(plan), ..self }
    }

    /// The scale for heads of `size`, or a message that says which setting is out of range.
    pub(super) fn checked_scale(&self, size: usize, has_mask: bool) -> Result<f32, String> {
        let (scale, max_bias) = (self.scale.unwrap_or((size as f32).sqrt().recip()), self.max_bias);
        let is_valid = |cap: f32| cap > 0.0 && (cap * LOG2_E).is_finite() && (scale / cap).is_finite();
        Err(if !(0.0..=MAX_BIAS).contains(&max_bias) {
            format!("ALiBi's maximum bias is {max_bias}, and must be from 0 to {MAX_BIAS}")
        } else if max_bias != 0.0 && !has_mask {
            "ALiBi needs a mask to multiply".to_owned()
        } else if !(scale >= 0.0 && (scale * LOG2_E).is_finite()) {
            format!("the scale is {scale}, and must be finite and not negative")
        } else if let Some(cap) = self.soft_cap.filter(|&cap| !is_valid(cap)) {
            format!("the soft cap is {cap}, and must be finite and positive")
        } else {
            return Ok(scale);
        })
    }
}

/// `out = softmax(scale · query · keysᵀ + mask) · values`, for each head. A row that sees no key gives zeros.
///
/// | Tensor | Shape |
/// | --- | --- |
/// | `query` | `[batch, heads, rows, size]` |
/// | `keys` | `[batch, kv_heads, length, size]` |
/// | `values` | `[batch, kv_heads, length, value_size]` |
/// | `out` | `[batch, heads, rows, value_size]`, and it may be `query` |
///
/// Leading axes of length 1 may be left out, and a cache with a batch of 1 serves the whole batch. `kv_heads` divides
/// `heads`, and consecutive query heads share a KV head. Both sizes are from 1 to 576, and the values may be a view of
/// the keys, as in MLA. Each tensor is `F32`, `F16` or `Bf16`. Its last axis must be contiguous, and its other strides
/// are free. The keys and the values may each also be `Q8_0`, `Q4_0`, `Q4_1`, `Q5_0`, `Q5_1` or `Iq4Nl`, which
/// [`scatter`](super::scatter) writes.
///
/// Accumulation is in `f32`. For more than 16 rows, a device with cooperative matrices rounds the query and the softmax
/// weights to the type of a 16-bit cache. With a quantized cache, it rounds them and the cache to `F16`. A masked key
/// has a weight of zero. If its value is infinite or NaN, the result may be NaN, as in PyTorch.
///
/// ```
/// use lapilli::{Device, ml::{self, Attention, Tensor, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (zeros, values) = (stream.zeros::<f32>(3)?, stream.upload(&[2.0f32, 4.0, 9.0])?);
/// let (mut out, shape) = (stream.zeros::<f32>(3)?, [3, 1]);
///
/// // With equal scores, each row is the mean of the values up to its own.
/// let (zeros, values) = (Tensor::new(&zeros, &shape)?, Tensor::new(&values, &shape)?);
/// ml::attention(&stream, zeros, zeros, values, TensorMut::new(&mut out, &shape)?, Attention::new().causal(true))?;
/// assert!(stream.to_vec(&out)?.iter().zip([2.0, 3.0, 5.0]).all(|(out, mean)| (out - mean).abs() < 1e-5));
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn attention<'a>(
    stream: &Stream,
    query: impl Into<Tensor<'a>>,
    keys: impl Into<Tensor<'a>>,
    values: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Attention<'a>,
) -> Result<()> {
    Call::new(stream, "ml::attention")
        .run(|call| attend(call, [query.into(), keys.into(), values.into()], out.into(), options))
}

fn attend<'a>(call: Call, inputs: [Tensor<'a>; 3], out: TensorMut<'a>, options: Attention<'a>) -> Result<()> {
    call.ensure_four_axes(["query", "keys", "values"].into_iter().zip(inputs).chain([("out", out.view())]))?;
    let operands = Operands::new(call, inputs, out, &options)?;
    if out.is_empty() {
        return Ok(());
    }
    let plan = plan::choose(call, &operands, options.plan)?;
    let slopes = (options.max_bias > 0.0).then(|| alibi::slopes(options.max_bias, operands.extent()[1]));
    let slopes = slopes.map(|slopes| call.stream.upload(&slopes)).transpose()?;
    let operands = operands.with_slopes(slopes.as_ref().map(Tensor::from));
    match plan {
        Plan::Decode(plan) => plan.run(call, &operands),
        Plan::Prefill(plan) => plan.run(call, &operands),
    }
}
