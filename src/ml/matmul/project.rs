//! The linear layers of a decoder, fused with the steps around them.
//!
//! On a GPU, a barrier takes as long as a small GEMV, so the number of dependent dispatches limits decoding speed.

use super::check::Arguments;
use super::problem::Update;
use super::strategy::Strategy;
use super::{Epilogue, Precision};
use crate::ml::{Activation, Gating, Rope, Tensor, TensorMut, call::Call};
use crate::{Result, Stream};

/// The input of a projection: one row of floats for each token. A tensor converts into an `Input`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Input<'a> {
    x: Tensor<'a>,
    update: Option<Update<'a>>,
    norm: Option<(Tensor<'a>, f32)>,
    experts: Option<Tensor<'a>>,
    strategy: Strategy,
}

impl<'a> Input<'a> {
    /// The rows of `x`, with no norm.
    pub fn new(x: impl Into<Tensor<'a>>) -> Self {
        Self {
            x: x.into(),
            update: None,
            norm: None,
            experts: None,
            strategy: Strategy { keeps_decoding_bound: true, ..Strategy::default() },
        }
    }

    /// The rows become `x + rms_norm(update) · weight`, before any [`rms_norm`](Self::rms_norm). This is Gemma's norm
    /// after attention and after the MLP. The sum stays in `f32`, and is not written anywhere.
    ///
    /// `update` is floats in the shape of `x`, and `weight` is one contiguous row of floats. The GEMV fuses this step
    /// if `update` has the type and the strides of `x`, and their rows are contiguous. Each `epsilon` then compiles its
    /// own pipeline.
    ///
    /// ```
    /// use lapilli::{Device, ml::{self, Input, Projection, Tensor}};
    ///
    /// let stream = Device::builder().allow_software(true).build()?.stream();
    /// let (x, update) = (stream.upload(&[1.0f32, 2.0])?, stream.upload(&[4.0f32, -4.0])?);
    /// let (norm, weight) = (stream.upload(&[3.0f32, 1.0])?, stream.upload(&[1.0f32, 10.0])?);
    /// let mut out = stream.zeros::<f32>(1)?;
    ///
    /// // The row is [1 + 3, 2 − 1].
    /// let input = Input::new(&x).add_normed(&update, &norm, 0.0);
    /// ml::project(&stream, input, Tensor::new(&weight, &[1, 2])?, &mut out, Projection::new())?;
    /// assert!((stream.to_vec(&out)?[0] - 14.0).abs() < 1e-4);
    /// # Ok::<(), lapilli::Error>(())
    /// ```
    pub fn add_normed(self, update: impl Into<Tensor<'a>>, weight: impl Into<Tensor<'a>>, epsilon: f32) -> Self {
        Self { update: Some(Update { rows: update.into(), weight: weight.into(), epsilon }), ..self }
    }

    /// Applies [`rms_norm`](crate::ml::rms_norm) to the rows first. `weight` is one contiguous row of floats.
    pub fn rms_norm(self, weight: impl Into<Tensor<'a>>, epsilon: f32) -> Self {
        Self { norm: Some((weight.into(), epsilon)), ..self }
    }

    /// Sends each token to the experts that `indices` choose for it. Each weight is then a stack of matrices, each bias
    /// is `[experts, outputs]`, and the shapes and the precision are those of
    /// [`Matmul::experts`](super::Matmul::experts).
    pub fn experts(self, indices: impl Into<Tensor<'a>>) -> Self {
        Self { experts: Some(indices.into()), ..self.precision(self.strategy.precision) }
    }

    /// Lets the operands be rounded as in [`matmul`](super::matmul()), which makes prefill several times faster. By
    /// default a projection keeps the error bound for decoding at any number of tokens.
    pub fn precision(self, precision: Precision) -> Self {
        Self { strategy: Strategy { precision, keeps_decoding_bound: false, ..self.strategy }, ..self }
    }

    /// As [`Matmul::plan`](super::Matmul::plan).
    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn plan(self, plan: Option<super::plan::Plan>) -> Self {
        Self { strategy: Strategy { plan, ..self.strategy }, ..self }
    }

    fn times(self, linear: Linear<'a>, out: TensorMut<'a>) -> Arguments<'a> {
        let epilogue = Epilogue { bias: linear.bias, ..Epilogue::plain(out) };
        Arguments {
            update: self.update,
            norm: self.norm,
            experts: self.experts,
            ..Arguments::new(("x", self.x), ("weight", linear.weight), epilogue)
        }
    }
}

impl<'a, T: Into<Tensor<'a>>> From<T> for Input<'a> {
    fn from(x: T) -> Self {
        Self::new(x)
    }
}

/// A linear layer: `x · weightᵀ + bias`. A weight tensor converts into a `Linear` with no bias.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Linear<'a> {
    weight: Tensor<'a>,
    bias: Option<Tensor<'a>>,
}

impl<'a> Linear<'a> {
    /// `weight` is `[outputs, inputs]`, as in PyTorch and GGUF, and has a float or quantized type.
    pub fn new(weight: impl Into<Tensor<'a>>) -> Self {
        Self { weight: weight.into(), bias: None }
    }

    /// Adds a bias: one contiguous float for each output.
    pub fn bias(self, bias: impl Into<Tensor<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }
}

impl<'a, T: Into<Tensor<'a>>> From<T> for Linear<'a> {
    fn from(weight: T) -> Self {
        Self::new(weight)
    }
}

/// What [`project`] does after the matmul. By default it only stores the results.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Projection<'a> {
    rope: Option<(&'a Rope, Tensor<'a>)>,
    indices: Option<Tensor<'a>>,
    /// Only programs set this, and never together with RoPE or a scatter.
    activation: Activation,
}

impl<'a> Projection<'a> {
    /// No RoPE and no scatter.
    pub fn new() -> Self {
        Self::default()
    }

    /// Applies [`rope`](crate::ml::rope()) to the heads of each token's row. The head size must be even.
    pub fn rope(self, rope: &'a Rope, positions: impl Into<Tensor<'a>>) -> Self {
        Self { rope: Some((rope, positions.into())), ..self }
    }

    /// Treats the output as a table, such as a KV cache, and writes each token's row at that token's index, as
    /// [`scatter`](crate::ml::scatter) does. A token whose index is past the table is dropped. If two tokens have the
    /// same index, that row gets unspecified values.
    pub fn scatter(self, indices: impl Into<Tensor<'a>>) -> Self {
        Self { indices: Some(indices.into()), ..self }
    }

    pub(in crate::ml) fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Applies these steps to `[tokens, heads, head_size]`, after an RMS norm of each head, for this crate's tests.
    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn heads(
        self,
        stream: &Stream,
        x: Tensor<'a>,
        norm: Option<(Tensor<'a>, f32)>,
        out: TensorMut<'a>,
    ) -> Result<()> {
        Call::new(stream, "ml::Projection::heads").run(|call| {
            let (rope, positions) = self.rope.ok_or_else(|| call.invalid("there must be a `rope`".to_owned()))?;
            super::heads::Heads { x, norm, rope, positions, indices: self.indices, out }.run(call)
        })
    }
}

/// A linear layer with the norm before it, and with RoPE and a write to a cache after it.
///
/// `out` is `[tokens, outputs]` of any float type, and must not overlap an input. One token normally takes one
/// dispatch, and more tokens use whichever kernels are estimated to be fastest. Calls that write different tensors need
/// no barrier between them, so the Q, K and V projections run concurrently, whatever the formats of their weights. For
/// prefill, set [`Input::precision`].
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
    let input = input.into();
    let mut arguments = Arguments { scatter: projection.indices, ..input.times(linear.into(), out.into()) };
    (arguments.epilogue.rope, arguments.epilogue.activation) = (projection.rope, projection.activation);
    Call::new(stream, "ml::project").run(|call| input.strategy.run(call, arguments.checked(call)?))
}

/// `out = activation(gate(input)) · up(input)`: the first half of a gated MLP, with the norm before it.
///
/// `out` is `[tokens, outputs]` of any float type. One kernel can multiply by both weights only if they have the same
/// type and strides. Otherwise the call takes a second dispatch and a barrier.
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
    let (input, gate) = (input.into(), gate.into());
    let mut arguments = Arguments { gate: Some(gate.weight), ..input.times(up.into(), out.into()) };
    let Gating { activation, clamp: gate_clamp } = gating.into();
    arguments.epilogue = Epilogue { gate_bias: gate.bias, activation, gate_clamp, ..arguments.epilogue };
    Call::new(stream, "ml::project_gated").run(|call| input.strategy.run(call, arguments.checked(call)?))
}
