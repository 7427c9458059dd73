//! The linear layers of a decoder, fused with the steps around them.
//!
//! A barrier costs a GPU as much as a small product does, so while tokens come one at a time, the number of dependent
//! steps decides a model's speed.

use super::call::Call;
use super::matvec::{Fused, Matvec, Tiling};
use super::{Gating, Rope, Tensor, TensorMut};
use crate::{Result, Stream};

/// What a projection multiplies: rows of `f32`, one for each token. A tensor converts to it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Input<'a> {
    x: Tensor<'a>,
    norm: Option<(Tensor<'a>, f32)>,
    tiling: Option<Tiling>,
}

impl<'a> Input<'a> {
    /// The rows of `x` as they are.
    pub fn new(x: impl Into<Tensor<'a>>) -> Self {
        Self { x: x.into(), norm: None, tiling: None }
    }

    /// The rows after [`rms_norm`](super::rms_norm), which is never written to memory.
    pub fn rms_norm(self, weight: impl Into<Tensor<'a>>, epsilon: f32) -> Self {
        Self { norm: Some((weight.into(), epsilon)), ..self }
    }

    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn tiling(self, tiling: Option<Tiling>) -> Self {
        Self { tiling, ..self }
    }

    fn times(self, linear: Linear<'a>, out: TensorMut<'a>) -> Matvec<'a> {
        let fused = Fused { norm: self.norm, tiling: self.tiling, ..Fused::default() };
        Matvec { bias: linear.bias, fused, ..Matvec::new(self.x, linear.weight, out) }
    }
}

impl<'a, T: Into<Tensor<'a>>> From<T> for Input<'a> {
    fn from(x: T) -> Self {
        Self::new(x)
    }
}

/// A linear layer: `x · weightᵀ + bias`. A tensor converts to one with no bias.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Linear<'a> {
    weight: Tensor<'a>,
    bias: Option<Tensor<'a>>,
}

impl<'a> Linear<'a> {
    /// `weight` is `[outputs, inputs]`, as in PyTorch and GGUF, of floats or quantized.
    pub fn new(weight: impl Into<Tensor<'a>>) -> Self {
        Self { weight: weight.into(), bias: None }
    }

    /// One `f32` for each output.
    pub fn bias(self, bias: impl Into<Tensor<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }
}

impl<'a, T: Into<Tensor<'a>>> From<T> for Linear<'a> {
    fn from(weight: T) -> Self {
        Self::new(weight)
    }
}

/// What [`project`] does with its results. By default it writes them as they are.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Projection<'a> {
    rope: Option<(&'a Rope, Tensor<'a>)>,
    indices: Option<Tensor<'a>>,
}

impl<'a> Projection<'a> {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Turns the heads of each token's row to its position, as [`rope`](super::rope()) does. The head size must be even.
    pub fn rope(self, rope: &'a Rope, positions: impl Into<Tensor<'a>>) -> Self {
        Self { rope: Some((rope, positions.into())), ..self }
    }

    /// The output is a table such as a cache, and each token's row goes to its index, as in
    /// [`scatter`](super::scatter). A row whose index is past the table is dropped, and a row of the table that is
    /// named twice gets unspecified values.
    pub fn scatter(self, indices: impl Into<Tensor<'a>>) -> Self {
        Self { indices: Some(indices.into()), ..self }
    }
}

/// A linear layer in one dispatch with the norm before it, and with RoPE and a write to a cache after it.
///
/// `out` is `[tokens, outputs]` of any float type, and overlaps no input. The weights are read once for every 8 tokens,
/// so a prompt is faster as separate operations. Calls that write different tensors need no barrier between them: the
/// three projections of attention are one step, whatever the formats of their weights.
///
/// ```
/// use lapilli::{Device, ml::{self, Input, Projection, Rope, Tensor, TensorMut, f16}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, norm, position) = (stream.upload(&[2.0f32, -2.0])?, stream.upload(&[1.0f32, 3.0])?, stream.upload(&[0u32])?);
/// let (weight, mut cache) = (stream.upload(&[1.0f32, 0.0, 1.0, 1.0])?, stream.zeros::<f16>(3 * 2)?);
/// let rope = Rope::builder(2).build(&stream)?;
///
/// let normed = Input::new(&x).rms_norm(&norm, 0.0);
/// let into_cache = Projection::new().rope(&rope, &position).scatter(&position);
/// ml::project(&stream, normed, Tensor::new(&weight, &[2, 2])?, TensorMut::new(&mut cache, &[3, 2])?, into_cache)?;
/// assert_eq!(stream.to_vec(&cache)?, [1.0, -2.0, 0.0, 0.0, 0.0, 0.0].map(f16::from_f32));
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn project<'a>(
    stream: &Stream,
    input: impl Into<Input<'a>>,
    linear: impl Into<Linear<'a>>,
    out: impl Into<TensorMut<'a>>,
    projection: Projection<'a>,
) -> Result<()> {
    let mut product = input.into().times(linear.into(), out.into());
    (product.fused.rope, product.fused.indices) = (projection.rope, projection.indices);
    Call::new(stream, "ml::project").run(|call| product.run(call))
}

/// `out = activation(gate(input)) · up(input)`: the first half of a gated MLP, with the norm before it.
///
/// `out` is `[tokens, outputs]` of `f32`. This is one dispatch if the two weights have the same type and strides, and two
/// dependent ones otherwise. Like [`project`], it is meant for a few tokens.
///
/// ```
/// use lapilli::{Device, ml::{self, Activation, Tensor}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, mut out) = (stream.upload(&[1.0f32, 2.0])?, stream.zeros::<f32>(2)?);
/// let (gate, up) = (stream.upload(&[1.0f32, 1.0, 1.0, -1.0])?, stream.upload(&[0.0f32, 2.0, 5.0, 0.0])?);
///
/// let (gate, up) = (Tensor::new(&gate, &[2, 2])?, Tensor::new(&up, &[2, 2])?);
/// ml::project_gated(&stream, &x, gate, up, &mut out, Activation::Relu)?;
/// assert_eq!(stream.to_vec(&out)?, [12.0, 0.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn project_gated<'a>(
    stream: &Stream,
    input: impl Into<Input<'a>>,
    gate: impl Into<Linear<'a>>,
    up: impl Into<Linear<'a>>,
    out: impl Into<TensorMut<'a>>,
    gating: impl Into<Gating>,
) -> Result<()> {
    let Gating { activation } = gating.into();
    let (mut product, gate) = (Matvec { activation, ..input.into().times(up.into(), out.into()) }, gate.into());
    (product.fused.gate, product.fused.gate_bias) = (Some(gate.weight), gate.bias);
    Call::new(stream, "ml::project_gated").run(|call| product.run(call))
}
