//! Reductions and cumulative sums.

mod axes;
mod cumsum;
mod pass;
mod plan;

pub use cumsum::{Cumsum, cumsum};

use super::{DType, Tensor, TensorMut, call::Call, ids::ReduceOp, layout::MAX_RANK};
use crate::{Result, Stream};
use pass::{Job, Pass};

/// What [`reduce`] and [`reduce_axes`] compute from the elements that they reduce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum, or 0 if there are none.
    Sum,
    /// Their mean, or NaN if there are none.
    Mean,
    /// The largest, or NaN if any is NaN. For `Bool`, whether any is true.
    Max,
    /// The smallest, or NaN if any is NaN. For `Bool`, whether all are true.
    Min,
    /// The index of the first maximum, or of the first NaN, as `U32`, `I32` or `I64`.
    ArgMax,
    /// The index of the first minimum, or of the first NaN, as `U32`, `I32` or `I64`.
    ArgMin,
    /// Their product, or 1 if there are none. A product of floats overflows or underflows only if the final result
    /// does.
    Product,
    /// The population variance (a correction of 0), which divides by the number of elements. It is NaN if there are
    /// none.
    Variance,
    /// The sample variance (a correction of 1), which divides by one less than the number of elements. It is NaN for
    /// fewer than two.
    SampleVariance,
    /// The sum of their absolute values.
    L1,
    /// The square root of the sum of their squares. It works over the whole range of `f32`, even where the squares
    /// would overflow or underflow.
    L2,
    /// The sum of their squares.
    SumOfSquares,
    /// The logarithm of the sum of their exponentials, computed without overflow. It is −∞ if there are none.
    LogSumExp,
}

impl Reduction {
    fn operation(self) -> ReduceOp {
        match self {
            Self::Sum | Self::Mean => ReduceOp::Sum,
            Self::Max | Self::ArgMax => ReduceOp::Largest,
            Self::Min | Self::ArgMin => ReduceOp::Smallest,
            Self::Product => ReduceOp::Product,
            Self::Variance | Self::SampleVariance => ReduceOp::Moments,
            Self::L1 => ReduceOp::SumOfMagnitudes,
            Self::L2 => ReduceOp::EuclideanNorm,
            Self::SumOfSquares => ReduceOp::SumOfSquares,
            Self::LogSumExp => ReduceOp::LogSumExp,
        }
    }

    /// The factor by which the kernel multiplies its result, in a reduction of `len` elements.
    fn factor(self, len: usize) -> f32 {
        match (self, len) {
            (Self::Mean | Self::Variance, 0) | (Self::SampleVariance, 0 | 1) => f32::NAN,
            (Self::Mean, _) => (len as f64).recip() as f32,
            (Self::SampleVariance, _) => (len as f64 / (len - 1) as f64) as f32,
            _ => 1.0,
        }
    }

    fn keeps_integers(self) -> bool {
        !matches!(self, Self::Mean | Self::Variance | Self::SampleVariance | Self::L2 | Self::LogSumExp)
    }
}

/// Reduces `x` along an axis. `out` has the shape of `x`, either without that axis or with the length 1 there.
///
/// If `x` and `out` are both integers or `Bool`, the arithmetic is exact in 64 bits, and wraps to the type of `out`. If
/// `out` is a float, the arithmetic is in `f32`. A mean, a variance, `L2` and `LogSumExp` need a float output. The
/// order of the operations depends only on the layouts and the device, so the result is deterministic.
///
/// If there are only a few long rows, they are split into chunks, which takes a little scratch memory and a second
/// dispatch. The index from an argmax or argmin stays on the device, where [`gather`](super::gather) can use it without
/// a wait on the host.
///
/// ```
/// use lapilli::{Device, ml::{self, Reduction, Tensor}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, mut sums) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?, stream.zeros::<f32>(3)?);
/// ml::reduce(&stream, Tensor::new(&x, &[2, 3])?, &mut sums, Reduction::Sum, 0)?;
/// assert_eq!(stream.to_vec(&sums)?, [5.0, 7.0, 9.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn reduce<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    reduction: Reduction,
    axis: usize,
) -> Result<()> {
    Call::new(stream, "ml::reduce").run(|call| reduce_over(call, x.into(), out.into(), reduction, &[axis], false))
}

/// As [`reduce`], over any set of axes at once. `out` has the shape of `x`, either without those axes or with the
/// length 1 along them.
///
/// The order of `axes` does not matter: an argmax or argmin counts the reduced elements in row-major order. With no
/// axes, each element is reduced alone. Axes that are not contiguous with each other take scratch memory and one more
/// dispatch.
///
/// ```
/// use lapilli::{Device, ml::{self, Reduction, Tensor}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, mut products) = (stream.upload(&[1i32, 2, 3, 4, 5, 6, -7, 8])?, stream.zeros::<i64>(2)?);
/// ml::reduce_axes(&stream, Tensor::new(&x, &[2, 2, 2])?, &mut products, Reduction::Product, &[0, 2])?;
/// assert_eq!(stream.to_vec(&products)?, [60, -672]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn reduce_axes<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    reduction: Reduction,
    axes: &[usize],
) -> Result<()> {
    Call::new(stream, "ml::reduce_axes").run(|call| reduce_over(call, x.into(), out.into(), reduction, axes, false))
}

/// The index of the largest score of each row, or `u32::MAX` if the row has a NaN or nothing above −∞.
pub(super) fn best_index<'a>(call: Call, scores: Tensor<'a>, out: TensorMut<'a>) -> Result<()> {
    reduce_over(call, scores, out, Reduction::ArgMax, &[scores.shape().len() - 1], true)
}

/// Computes the mean and the variance over some axes of `x`, which must not be empty, in the encoding that
/// `reduce/states.glsl` describes. Both outputs are `I64` with the same layout, and have the shape of `x` with the
/// length 1 along those axes.
pub(super) fn moments<'a>(
    call: Call,
    x: Tensor<'a>,
    means: TensorMut<'a>,
    variances: TensorMut<'a>,
    axes: &[usize],
) -> Result<()> {
    let job = Job { writes_partials: true, ..Job::new(ReduceOp::Moments) };
    axes::run_over(call, Pass { extras: Some(variances), ..Pass::new(job, x, means) }, axes)
}

fn reduce_over<'a>(
    call: Call,
    x: Tensor<'a>,
    out: TensorMut<'a>,
    reduction: Reduction,
    axes: &[usize],
    may_find_none: bool,
) -> Result<()> {
    call.ensure_unquantized("x", &x)?;
    call.ensure_disjoint("x", &x, &out)?;
    let out = with_reduced_axes(call, &x, out, axes)?;
    let len = axes.iter().map(|&axis| x.shape()[axis]).product();

    let finds_index = matches!(reduction, Reduction::ArgMax | Reduction::ArgMin);
    let is_exact = x.dtype().is_integer() && out.dtype().is_integer() && reduction.keeps_integers();
    if finds_index {
        ensure_holds_indices(call, out.dtype(), len)?;
    } else if !is_exact {
        call.ensure_float("out", &out.view())?;
    }
    if out.is_empty() {
        return Ok(());
    }
    let is_logical = is_exact && x.dtype() == DType::Bool;
    let needs_an_element = finds_index || matches!(reduction, Reduction::Max | Reduction::Min) && !is_logical;
    call.ensure(len > 0 || !needs_an_element, format_args!("an axis is empty, so it has no {reduction:?}"))?;

    let is_any = is_logical && reduction == Reduction::Max && out.dtype() == DType::Bool;
    let x = if is_any { as_words(x, axes)? } else { x };
    let job = Job { is_exact, factor: reduction.factor(len), may_find_none, ..Job::new(reduction.operation()) };
    let (values, extras) = if finds_index { (None, Some(out)) } else { (Some(out), None) };
    axes::run_over(call, Pass { job, x, input_extras: None, values, extras }, axes)
}

/// Views each four `Bool` elements as one `U32`, if the rows are reduced and are whole words. The largest word is then
/// nonzero exactly if any element is true.
fn as_words<'a>(x: Tensor<'a>, axes: &[usize]) -> Result<Tensor<'a>> {
    const PER_WORD: usize = size_of::<u32>();
    if x.is_empty() || !x.has_rows_in_multiples_of(PER_WORD) || !axes.contains(&(x.shape().len() - 1)) {
        return Ok(x);
    }
    let mut shape = x.shape().to_vec();
    shape[x.shape().len() - 1] /= PER_WORD;
    // Every stride is a whole number of words, except the stride along a row, which rounds up to 1.
    let strides = Vec::from_iter(x.strides().iter().map(|stride| stride.div_ceil(PER_WORD)));
    Tensor::strided(x.bytes(), DType::U32, &shape, &strides)
}

/// Checks the axes and the shapes, and returns `out` reshaped to have the length 1 along each reduced axis.
fn with_reduced_axes<'a>(call: Call, x: &Tensor, out: TensorMut<'a>, axes: &[usize]) -> Result<TensorMut<'a>> {
    let (shape, own) = (x.shape(), out.shape());
    let (mut kept, _) = x.layout.last_axes::<MAX_RANK>();
    let kept = &mut kept[MAX_RANK - shape.len()..];
    for (at, &axis) in axes.iter().enumerate() {
        call.ensure(axis < shape.len(), format_args!("`x` has the shape {shape:?}, and so no axis {axis}"))?;
        call.ensure(!axes[..at].contains(&axis), format_args!("the axes {axes:?} name axis {axis} twice"))?;
        kept[axis] = 1;
    }
    let dropped = (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| &shape[axis]);
    call.ensure(
        own == kept || own.iter().eq(dropped),
        format_args!("`out` has the shape {own:?}, and must have {kept:?}, with or without the axes {axes:?}"),
    )?;
    out.reshape(kept)
}

/// Checks that `dtype` can hold an index among `len` elements. The kernel counts in 32 bits, even for `I64`.
fn ensure_holds_indices(call: Call, dtype: DType, len: usize) -> Result<()> {
    let (counter, most) = match dtype {
        DType::I32 => (dtype, i32::MAX as usize),
        DType::U32 | DType::I64 => (DType::U32, u32::MAX as usize),
        _ => return Err(call.invalid(format!("`out` is {dtype:?}, and must be U32, I32 or I64"))),
    };
    call.ensure(len <= most, format_args!("an index counts {len} elements: too many for {counter:?}"))
}
