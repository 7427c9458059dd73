//! Matrix products.
//!
//! Two kernels sum tiles: one on cooperative matrices, and one in registers. They take only
//! aligned factors of a float type, and any other factor is first packed into scratch memory, a panel at a time. That
//! keeps one fast loop for every layout and for every quantized type. Products of a few rows go to `matvec`.

pub(super) mod factor;
pub(super) mod kernel;
pub(super) mod pack;
pub(super) mod pieces;
pub(super) mod plan;
pub(super) mod product;
mod tiling;

use super::{Activation, DType, Tensor, TensorMut, call::Call, matvec::Matvec};
use crate::{Result, Stream};
use kernel::Epilogue;
use plan::{Plan, Planner, Strategy};
use product::Product;

/// How far the factors of a product may be rounded so that the device's matrix units can take them. Sums are always kept
/// in `f32`. This only permits: a device that gains nothing by it does not round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// No operand is rounded, and long sums are compensated.
    Exact,
    /// An `f32` or quantized factor may be rounded to the other's 16-bit type, and both to `f16` if they are `f32` and
    /// quantized. Two `f32` factors are not rounded. Each row that is rounded to `f16` is first scaled by a power of two,
    /// so results keep the range of `f32`.
    #[default]
    Mixed,
    /// Both factors may be rounded to `f16`.
    F16,
    /// Both factors may be rounded to `bf16`.
    Bf16,
}

impl Precision {
    /// The 16-bit type in which factors of two types may be multiplied.
    pub(super) fn narrow_type(self, a: DType, b: DType) -> Option<DType> {
        use DType::{Bf16, F16, F32};
        match (self, a, b) {
            (_, F16, F16) => Some(F16),
            (_, Bf16, Bf16) => Some(Bf16),
            (Self::F16, ..) => Some(F16),
            (Self::Bf16, ..) => Some(Bf16),
            (Self::Exact, ..) | (_, F32, F32) | (_, F16, Bf16) | (_, Bf16, F16) => None,
            (_, Bf16, _) | (_, _, Bf16) => Some(Bf16),
            _ => Some(F16),
        }
    }
}

/// The options of [`matmul`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Matmul<'a> {
    transpose_b: bool,
    scale: f32,
    bias: Option<Tensor<'a>>,
    activation: Activation,
    residual: Option<Tensor<'a>>,
    strategy: Strategy,
}

impl Default for Matmul<'_> {
    fn default() -> Self {
        Self {
            transpose_b: false,
            scale: 1.0,
            bias: None,
            activation: Activation::Identity,
            residual: None,
            strategy: Strategy::default(),
        }
    }
}

impl<'a> Matmul<'a> {
    /// The plain product.
    pub fn new() -> Self {
        Self::default()
    }

    /// The product with a linear layer's weight: `b` is `[.., N, K]`, and its transpose is the factor. Only in this form
    /// can `b` be quantized, since its blocks must lie along `K`.
    pub fn linear() -> Self {
        Self { transpose_b: true, ..Self::default() }
    }

    /// Multiplies each sum.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// `N` contiguous floats, which are added to each row before the activation.
    pub fn bias(self, bias: impl Into<Tensor<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Applied after the bias.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Floats that broadcast to the output's shape, and are added last. This may be the output itself.
    pub fn residual(self, residual: impl Into<Tensor<'a>>) -> Self {
        Self { residual: Some(residual.into()), ..self }
    }

    /// The default is [`Precision::Mixed`].
    pub fn precision(self, precision: Precision) -> Self {
        Self { strategy: Strategy { precision, ..self.strategy }, ..self }
    }

    /// Whether the [autotuner](Stream::tune) picks the tiles, rather than an estimate. The first call for a class of
    /// shapes on a machine then blocks while it searches, and needs room for a second set of operands.
    pub fn tune(self, tune: bool) -> Self {
        Self { strategy: Strategy { tune, ..self.strategy }, ..self }
    }

    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn plan(self, plan: Plan) -> Self {
        Self { strategy: Strategy { plan, ..self.strategy }, ..self }
    }
}

/// `out = activation(scale · a × b + bias) + residual`, for `a` of `[.., M, K]`, `b` of `[.., K, N]` and `out` of
/// `[.., M, N]`. A vector `a` is one row.
///
/// - **Batches.** Along each of the two leading axes, a factor's length must divide the output's. Each of its matrices
///   then serves that many of the output's in a row: this is broadcasting, and also grouped heads.
/// - **Layouts.** Any strides will do, so a [transposed](Tensor::transpose) factor costs nothing. A factor is copied to
///   scratch memory first unless it is contiguous along an axis, in multiples of 16 bytes, and of the type in which it is
///   multiplied.
/// - **Types.** Each operand is any float, and `a`, or the `b` of [`Matmul::linear`], may be quantized. See [`Precision`].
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
    Call::new(stream, "ml::matmul").run(|call| {
        let Some(product) = check(call, a.into(), b.into(), out.into(), options)? else { return Ok(()) };
        // With no depth there is only the epilogue, which any path can do.
        let dtypes = if product.a.is_empty() { [DType::F32; 2] } else { [product.a.dtype(), product.b.dtype()] };
        let precision = if product.a.is_empty() { Precision::Exact } else { options.strategy.precision };
        let run = |call: Call, product: Product, plan| product.run(call, &Planner::new(call, plan, precision, dtypes)?);

        let product = product.simplified()?;
        if let Some(thin) = as_matvec(product, options.strategy) {
            return thin.run(call);
        }
        let tensors = [product.a, product.b, product.epilogue.out.view()];
        let plan = options.strategy.plan_for(call, tensors, (), |call, a, b, out, plan| {
            run(call, Product { a, b, epilogue: Epilogue::plain(out) }, plan)
        })?;
        run(call, product, plan)
    })
}

/// A product of a few rows is bound by memory, and has kernels of its own.
fn as_matvec(product: Product<'_>, strategy: Strategy) -> Option<Matvec<'_>> {
    let Product { a, b, epilogue: Epilogue { out, bias, residual, scale, activation } } = product;
    let thin = Matvec { bias, residual, scale, activation, ..Matvec::new(a, b, out) };
    // For quantized weights they may round `a` to integers.
    let is_precise = strategy.precision != Precision::Exact || !b.dtype().is_quantized();
    (thin.suits() && is_precise && strategy.plan == Plan::default()).then_some(thin)
}

/// The operands with rank 4, or `None` if the output is empty.
fn check<'a>(
    call: Call,
    a: Tensor<'a>,
    b: Tensor<'a>,
    out: TensorMut<'a>,
    options: Matmul<'a>,
) -> Result<Option<Product<'a>>> {
    let (Matmul { transpose_b, scale, bias, activation, residual, .. }, result) = (options, out.view());
    for (name, factor) in [("a", a), ("b", b)] {
        let dtype = factor.dtype();
        call.ensure(
            dtype.is_float() || dtype.is_quantized(),
            format_args!("`{name}` is {dtype:?}, and must be a float or quantized type"),
        )?;
        call.ensure_disjoint(name, &factor, &out)?;
    }
    call.ensure(transpose_b || !b.dtype().is_quantized(), format_args!("a quantized `b` needs `Matmul::linear`"))?;
    call.ensure(b.shape().len() >= 2, format_args!("`b` has the shape {:?}, and must be a matrix", b.shape()))?;

    let lines = b.reshape(&b.layout.dims)?;
    let lines = if transpose_b { lines } else { lines.transpose(2, 3)? };
    let (left, right, dims) = (a.layout.dims, lines.layout.dims, result.layout.dims);
    let divides = |axis: usize| [left, right].iter().all(|factor| dims[axis].is_multiple_of(factor[axis]));
    let (a_shape, b_shape, form) = (a.shape(), b.shape(), if transpose_b { "the transpose of " } else { "" });
    call.ensure(
        left[3] == right[3],
        format_args!("the inner sizes of {a_shape:?} and {form}{b_shape:?} differ: {} and {}", left[3], right[3]),
    )?;
    call.ensure(
        [left[2], right[2]] == [dims[2], dims[3]] && divides(0) && divides(1),
        format_args!("the product of {a_shape:?} and {form}{b_shape:?} cannot have the shape {:?}", result.shape()),
    )?;

    let bias = check_epilogue(call, &out, bias, dims[3])?;
    let check_residual = |residual| {
        call.ensure_float("residual", &residual)?;
        call.like_output("residual", residual, &out)?.reshape(&dims)
    };
    let residual = residual.map(check_residual).transpose()?;
    let epilogue = Epilogue { out: out.reshape(&dims)?, bias, residual, scale, activation };
    Ok((!result.is_empty()).then_some(Product { a: a.reshape(&left)?, b: lines, epilogue }))
}

/// Checks an output, and a bias of `len` elements, which it gives rank 1.
pub(super) fn check_epilogue<'a>(
    call: Call,
    out: &TensorMut,
    bias: Option<Tensor<'a>>,
    len: usize,
) -> Result<Option<Tensor<'a>>> {
    call.ensure_float("out", &out.view())?;
    let Some(bias) = bias else { return Ok(None) };
    let is_vector = bias.dtype().is_float() && bias.len() == len && bias.is_contiguous();
    call.ensure(is_vector, format_args!("`bias` is a {bias:?}, and must be {len} contiguous floats"))?;
    call.ensure_disjoint("bias", &bias, out)?;
    bias.reshape(&[len]).map(Some)
}
