//! The gated delta rule.

#![forbid(unsafe_code)]

use super::recurrence::{Recurrence, Rule};
use super::state::{RecurrentState, Sizes};
use crate::ml::check::{ensure_epsilon, ensure_floats};
use crate::ml::{Tensor, TensorMut, TensorType, call::Call};
use crate::{Result, Stream};

/// The inputs of a [`gated_delta_net`]. Each has any float type. The last axis must be contiguous in all but `beta`.
#[derive(Clone, Copy, Debug)]
pub struct DeltaNetInputs<'a> {
    /// `[sequences, tokens, key_heads, key_size]`.
    pub query: Tensor<'a>,
    /// `[sequences, tokens, key_heads, key_size]`.
    pub key: Tensor<'a>,
    /// `[sequences, tokens, heads, value_size]`. `key_heads` divides `heads`.
    pub value: Tensor<'a>,
    /// The logarithm of the decay: `[sequences, tokens, heads, 1]`, or `[sequences, tokens, heads, key_size]` for Kimi
    /// Delta Attention.
    pub gate: Tensor<'a>,
    /// The strength of the update: `[sequences, tokens, heads]`.
    pub beta: Tensor<'a>,
}

/// The settings of a [`gated_delta_net`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct DeltaNet {
    scale: Option<f32>,
    pub(in crate::ml) norm_epsilon: Option<f32>,
    tiled_heads: bool,
    oldest_first: bool,
}

impl DeltaNet {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the factor that multiplies the output. The default is `1 / √key_size`.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// First scales each query and each key to unit length, as [`l2_norm`](crate::ml::l2_norm) does with this
    /// `epsilon`. By default they are not normalized.
    ///
    /// This saves a dependent dispatch in decoding, but separate norms are faster for prefill. Each value of `epsilon`
    /// compiles its own pipeline.
    pub fn l2_norm(self, epsilon: f32) -> Self {
        Self { norm_epsilon: Some(epsilon), ..self }
    }

    pub(in crate::ml) fn check(self) -> Result<()> {
        self.norm_epsilon.map_or(Ok(()), ensure_epsilon)
    }

    /// Whether head `h` uses the key head `h % key_heads`, as in ggml. By default neighbouring heads share a key head,
    /// as in grouped-query attention.
    pub fn tiled_heads(self, tiled_heads: bool) -> Self {
        Self { tiled_heads, ..self }
    }

    /// Whether the [snapshots](RecurrentState::store) are in reverse order, so that the last is the newest.
    pub fn oldest_first(self, oldest_first: bool) -> Self {
        Self { oldest_first, ..self }
    }
}

/// Checks the inputs of a [`gated_delta_net`]. [`Sizes::check_state`] checks the rest.
pub(in crate::ml) fn check_delta_net([query, key, value, gate, beta]: [TensorType; 5]) -> Result<Sizes> {
    let sizes = Sizes::new(("value", value), ("key", key))?;
    let Sizes { sequences, tokens, heads, .. } = sizes;
    ensure_floats("query", query, sizes.key_shape())?;
    ensure_floats("gate", gate, [sequences, tokens, heads, sizes.gate_width(gate)])?;
    ensure_floats("beta", beta, [sequences, tokens, heads])?;
    Ok(sizes)
}

/// The gated delta rule of Qwen3-Next, Qwen3.5 and Kimi Linear. Each head has a state `S` of the shape
/// `[value_size, key_size]`, and each token applies these steps:
///
/// ```text
/// S   = S · diag(exp(gate))
/// S   = S + beta · (value − S · key) · keyᵀ
/// out = scale · S · query
/// ```
///
/// `out` has the shape of `value`, and a contiguous last axis. If `out` is `None`, the call only advances the state.
///
/// ```
/// use lapilli::{Device, ml::{self, DeltaNet, DeltaNetInputs, RecurrentState, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// // One token stores a value under a key, and reads it back with the same key.
/// let (key, value) = (stream.upload(&[0.0f32, 1.0])?, stream.upload(&[3.0f32, 4.0])?);
/// let (gate, beta) = (stream.upload(&[0.0f32])?, stream.upload(&[1.0f32])?);
/// let (mut state, mut out) = (stream.zeros::<f32>(4)?, stream.zeros::<f32>(2)?);
///
/// let [key, value, gate, beta] = [&key, &value, &gate, &beta].map(Into::into);
/// let inputs = DeltaNetInputs { query: key, key, value, gate, beta };
/// let matrix = TensorMut::new(&mut state, &[2, 2])?;
/// let in_place = RecurrentState::new(matrix).store(matrix);
/// ml::gated_delta_net(&stream, inputs, in_place, TensorMut::from(&mut out), DeltaNet::new().scale(1.0))?;
/// assert_eq!(stream.to_vec(&out)?, [3.0, 4.0]);
/// assert_eq!(stream.to_vec(&state)?, [0.0, 3.0, 0.0, 4.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn gated_delta_net<'a>(
    stream: &Stream,
    inputs: DeltaNetInputs<'a>,
    state: RecurrentState<'a>,
    out: impl Into<Option<TensorMut<'a>>>,
    options: DeltaNet,
) -> Result<()> {
    let (DeltaNetInputs { query, key, value, gate, beta }, out) = (inputs, out.into());
    Call::new(stream, "ml::gated_delta_net").run(|call| {
        let sizes = check_delta_net([query, key, value, gate, beta].map(TensorType::from))?;
        let Sizes { sequences, tokens, heads, columns, .. } = sizes;
        options.check()?;
        let beta = beta.reshape(&[sequences, tokens, heads, 1])?;
        let recurrence = Recurrence {
            rule: Rule::Delta { tiled_heads: options.tiled_heads },
            sizes,
            norm_epsilon: options.norm_epsilon,
            scale: options.scale.unwrap_or((columns as f32).sqrt().recip()),
            oldest_first: options.oldest_first,
        };
        recurrence.run(
            call,
            [("query", query), ("key", key), ("value", value), ("gate", gate), ("beta", beta)],
            state,
            out,
        )
    })
}
