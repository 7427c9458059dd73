//! Matrix multiplication: one engine behind [`matmul`], [`project`] and [`project_gated`].
//!
//! Each of them checks its arguments and builds a [`Problem`](problem::Problem): two operands, an optional norm,
//! optional experts, and an [`Epilogue`]. The problem's [`Shape`](shape::Shape) and the device's
//! [`Class`](class::Class) determine a [`Plan`](plan::Plan). All three are plain data. The plan is either a GEMV, which
//! reads B once for up to 8 rows, or a tiled GEMM.

mod check;
mod class;
mod epilogue;
mod experts;
pub(super) mod gemm;
mod gemv;
pub(super) mod heads;
mod memo;
pub(super) mod pieces;
pub(super) mod plan;
mod precision;
pub(super) mod problem;
mod project;
pub(super) mod shape;
pub(super) mod strategy;

pub(super) use check::check_bias;
pub(super) use class::Hardware;
pub(super) use epilogue::Epilogue;
pub use precision::Precision;
pub use project::{Input, Linear, Projection, project, project_gated};

use super::ids::ResidualUse;
use super::layout::{KERNEL_RANK, MAX_RANK};
use super::merger::Merger;
use super::{Activation, Tensor, TensorMut, call::Call};
use crate::{Result, Stream};
use check::Arguments;
use strategy::Strategy;

/// The options of [`matmul`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Matmul<'a> {
    pub(super) transpose_b: bool,
    pub(super) scale: f32,
    pub(super) bias: Option<Tensor<'a>>,
    pub(super) activation: Activation,
    pub(super) residual: Option<Tensor<'a>>,
    pub(super) residual_use: ResidualUse,
    pub(super) experts: Option<Tensor<'a>>,
    pub(super) expert_weights: Option<Tensor<'a>>,
    pub(super) strategy: Strategy,
}

impl Default for Matmul<'_> {
    fn default() -> Self {
        Self {
            transpose_b: false,
            scale: 1.0,
            bias: None,
            activation: Activation::Identity,
            residual: None,
            residual_use: ResidualUse::AddAfterActivation,
            experts: None,
            expert_weights: None,
            strategy: Strategy::default(),
        }
    }
}

impl<'a> Matmul<'a> {
    /// A plain matmul, in which `b` is `[.., K, N]`.
    pub fn new() -> Self {
        Self::default()
    }

    /// A linear layer: `b` is `[.., N, K]`, and `a` is multiplied by its transpose. Only in this form can `b` be
    /// quantized, since its blocks must lie along K.
    pub fn linear() -> Self {
        Self { transpose_b: true, ..Self::default() }
    }

    /// Multiplies `a × b` by `scale`, before the bias is added.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Adds a bias before the activation: `N` contiguous floats, or `[experts, N]` with [experts](Self::experts).
    pub fn bias(self, bias: impl Into<Tensor<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Applies an activation after the bias.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Adds a residual after the activation. It is floats that broadcast to the output's shape, and may be the output.
    pub fn residual(self, residual: impl Into<Tensor<'a>>) -> Self {
        Self { residual: Some(residual.into()), residual_use: ResidualUse::AddAfterActivation, ..self }
    }

    /// As [`residual`](Self::residual), but added before the activation, as in a ResNet's block.
    pub fn residual_before_activation(self, residual: impl Into<Tensor<'a>>) -> Self {
        Self { residual_use: ResidualUse::AddBeforeActivation, ..self.residual(residual) }
    }

    /// Makes `b` a stack of matrices, one for each expert, and multiplies each token by the experts in its `indices`.
    ///
    /// | Tensor | Shape |
    /// | --- | --- |
    /// | `indices` | `[tokens, chosen]` of `U32`, as [`route`](super::route()) writes them |
    /// | `a` | `[tokens, K]`, or `[tokens, chosen, K]` if each choice has a row of its own |
    /// | `b` | `[experts, N, K]` for a linear layer |
    /// | `out` | `[tokens, chosen, N]` |
    ///
    /// The indices are read on the device, so one graph serves every routing. The index −1, or `u32::MAX`, chooses no
    /// expert: the product and the bias are zero for that choice. Any other index past the last expert gives a row of
    /// NaN. Only the chosen experts' weights are read, provided that `b` is contiguous along K.
    pub fn experts(self, indices: impl Into<Tensor<'a>>) -> Self {
        Self { experts: Some(indices.into()), ..self }
    }

    /// Sums each token's [experts](Self::experts) with these weights: floats in the shape of the indices. The output is
    /// then `[tokens, N]`. The bias and the activation come before that sum, and the residual after it.
    pub fn expert_weights(self, weights: impl Into<Tensor<'a>>) -> Self {
        Self { expert_weights: Some(weights.into()), ..self }
    }

    /// Sets how far the operands may be rounded. The default is [`Precision::Mixed`].
    pub fn precision(self, precision: Precision) -> Self {
        Self { strategy: Strategy { precision, ..self.strategy }, ..self }
    }

    /// Whether the [autotuner](Stream::tune) picks the kernel and its tiling, instead of the cost model. The first call
    /// for a class of shapes on a machine then blocks while it searches, and needs memory for a second set of operands.
    pub fn tune(self, tune: bool) -> Self {
        Self { strategy: Strategy { tune, ..self.strategy }, ..self }
    }

    /// Forces a plan, for this crate's tests and benchmarks. An unsuitable plan is an error.
    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn plan(self, plan: Option<plan::Plan>) -> Self {
        Self { strategy: Strategy { plan, ..self.strategy }, ..self }
    }

    /// The plans that suit these operands, with their estimates in nanoseconds: the default first, then by estimate.
    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn plans(
        self,
        stream: &Stream,
        a: Tensor<'a>,
        b: Tensor<'a>,
        out: TensorMut<'a>,
    ) -> Result<Vec<(plan::Plan, f32)>> {
        let call = Call::new(stream, "ml::matmul");
        let problem = self.arguments(call, a, b, out)?.checked(call)?.simplified()?;
        Ok(plan::Plan::ranked(&problem.shape(call, self.strategy), Hardware::of(call.device())))
    }

    pub(super) fn has_activation(&self) -> bool {
        self.activation != Activation::Identity
    }

    fn arguments(self, call: Call, a: Tensor<'a>, b: Tensor<'a>, out: TensorMut<'a>) -> Result<Arguments<'a>> {
        let Self { transpose_b, scale, bias, activation, residual, residual_use, experts, expert_weights, .. } = self;
        call.ensure(transpose_b || !b.dtype().is_quantized(), format_args!("a quantized `b` needs `Matmul::linear`"))?;
        call.ensure(b.shape().len() >= 2, format_args!("`b` has the shape {:?}, and must be a matrix", b.shape()))?;
        let epilogue = Epilogue { scale, bias, activation, residual, residual_use, ..Epilogue::plain(out) };
        Ok(Arguments { transpose_b, experts, expert_weights, ..Arguments::new(("a", a), ("b", b), epilogue) })
    }
}

/// `out = activation(scale · a × b + bias) + residual`, for `a` of `[.., M, K]`, `b` of `[.., K, N]` and `out` of
/// `[.., M, N]`. A vector `a` is one row.
///
/// - **Batches.** Along each of the two leading axes, an operand's length must divide the output's. Each of its
///   matrices is then used for an equal number of consecutive output matrices, which covers both broadcasting and
///   grouped-query heads. With more than two batch axes, the operands are broadcast as in NumPy.
/// - **Layouts.** The operands may have any strides, and so may be [transposed](Tensor::transpose) views. An operand
///   may be copied to scratch memory first, unless it is contiguous along an axis in multiples of 16 bytes and needs no
///   rounding.
/// - **Types.** Each operand may have any float type, and `a`, or the `b` of [`Matmul::linear`], may be quantized. See
///   [`Precision`].
///
/// The same call gives the same bits each time.
///
/// ```
/// use lapilli::{Device, ml::{self, Activation, Matmul, Tensor, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let x = stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
/// let weight = stream.upload(&[1.0f32, 0.0, 1.0, 1.0, 0.0, -1.0])?;
/// let (bias, mut y) = (stream.upload(&[0.0f32, 0.5, 3.0])?, stream.zeros::<f32>(6)?);
///
/// let (x, weight) = (Tensor::new(&x, &[2, 2])?, Tensor::new(&weight, &[3, 2])?);
/// let layer = Matmul::linear().bias(&bias).activation(Activation::Relu);
/// ml::matmul(&stream, x, weight, TensorMut::new(&mut y, &[2, 3])?, layer)?;
/// assert_eq!(stream.to_vec(&y)?, [1.0, 3.5, 1.0, 3.0, 7.5, 0.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn matmul<'a>(
    stream: &Stream,
    a: impl Into<Tensor<'a>>,
    b: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Matmul<'a>,
) -> Result<()> {
    let (a, b, out) = (a.into(), b.into(), out.into());
    Call::new(stream, "ml::matmul").run(|call| {
        if out.shape().len() > KERNEL_RANK && options.experts.is_none() {
            return in_blocks(call, a, b, out, options);
        }
        options.strategy.run(call, options.arguments(call, a, b, out)?.checked(call)?)
    })
}

/// Runs a matmul with more than two batch axes as one or more matmuls with two.
fn in_blocks<'a>(call: Call, a: Tensor<'a>, b: Tensor<'a>, out: TensorMut<'a>, options: Matmul<'a>) -> Result<()> {
    let rank = out.shape().len();
    let batched = |name, operand: Tensor<'a>| {
        call.ensure_disjoint(name, &operand, &out)?;
        let (mut shape, _) = out.view().layout.last_axes::<MAX_RANK>();
        shape[MAX_RANK - 2..].copy_from_slice(&operand.layout.last_axes::<2>().0);
        call.broadcast(name, operand, &shape[MAX_RANK - rank..])
    };
    call.ensure(b.shape().len() >= 2, format_args!("`b` has the shape {:?}, and must be a matrix", b.shape()))?;
    let (a, b) = (batched("a", a)?, batched("b", b)?);
    options.bias.map_or(Ok(()), |bias| call.ensure_disjoint("bias", &bias, &out))?;
    let residual = options.residual.map(|residual| call.like_output("residual", residual, &out)).transpose()?;
    Merger::new(&[&out.view(), &a, &b, residual.as_ref().unwrap_or(&a)], 2).blocks(KERNEL_RANK).try_for_each(|block| {
        let options = Matmul { residual: residual.map(|residual| block.of(residual)).transpose()?, ..options };
        let arguments = options.arguments(call, block.of(a)?, block.of(b)?, block.of_mut(out)?)?;
        options.strategy.run(call, arguments.checked(call)?)
    })
}
