//! Convolutions in one to three dimensions, and their transposes.

mod direct;
mod geometry;
mod implicit;
mod operands;
mod options;
mod scratch;
mod transposed;
mod volume;

pub use options::{Conv, Conv2d};
pub(super) use scratch::reshaped;

use super::matmul::{Epilogue, check_bias, plan::Plan, strategy::Strategy};
use super::{DType, Tensor, TensorMut, call::Call, copy, device::binding_room};
use crate::{Result, Stream};
use geometry::Geometry;
use operands::{Convolution, map_out};
use scratch::Arranged;

/// A convolution (strictly, a cross-correlation) or a transposed convolution, as in PyTorch and ONNX. `input` is
/// `[N, C, sides…]` with one to three spatial axes, and `out` is `[N, O, sides…]`. Each tensor may have any float type.
///
/// With `span = dilation · (taps − 1) + 1`, and the padding `before` and `after`:
///
/// | Options | `filters` | A side of the output |
/// | --- | --- | --- |
/// | [`Conv::new`] | `[O, C / groups, taps…]` | `(side + before + after − span) / stride + 1` |
/// | [`Conv::transposed`] | `[C, O / groups, taps…]` | `(side − 1) · stride + span + output_padding − before − after` |
///
/// The strides give the memory layout. Channels last (NHWC) is the fastest, for the filters too: create such a tensor
/// as `[N, H, W, C]`, and [permute](Tensor::permute) it by `[0, 3, 1, 2]`.
///
/// ```
/// use lapilli::{Device, ml::{self, Conv, DType, OwnedTensor}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let signal = OwnedTensor::upload(&stream, &[2.0f32, 4.0], &[1, 1, 2])?;
/// let filter = OwnedTensor::upload(&stream, &[0.5f32, 1.0, 0.5], &[1, 1, 3])?;
/// let mut upsampled = OwnedTensor::zeros(&stream, DType::F32, &[1, 1, 4])?;
///
/// ml::conv(&stream, &signal, &filter, &mut upsampled, Conv::transposed().stride(&[2]).padding(&[[1, 0]]))?;
/// assert_eq!(upsampled.to_vec::<f32>(&stream)?, [2.0, 3.0, 4.0, 2.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn conv<'a>(
    stream: &Stream,
    input: impl Into<Tensor<'a>>,
    filters: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Conv<'a>,
) -> Result<()> {
    Call::new(stream, "ml::conv").run(|call| check_and_run(call, input.into(), filters.into(), out.into(), options))
}

/// [`conv`] in two dimensions, with the same padding on both sides: `input` is `[N, C, H, W]`, `filters` is
/// `[O, C / groups, KH, KW]` and `out` is `[N, O, OH, OW]`.
///
/// ```
/// use lapilli::{Device, ml::{self, Conv2d, Tensor, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (image, filter) = (stream.upload(&[1.0f32, 2.0, 4.0])?, stream.upload(&[-1.0f32, 0.0, 1.0])?);
/// let (mut slopes, shape) = (stream.zeros::<f32>(3)?, [1, 1, 1, 3]);
///
/// let (image, filter) = (Tensor::new(&image, &shape)?, Tensor::new(&filter, &shape)?);
/// ml::conv2d(&stream, image, filter, TensorMut::new(&mut slopes, &shape)?, Conv2d::new().padding([0, 1]))?;
/// assert_eq!(stream.to_vec(&slopes)?, [2.0, 3.0, -2.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn conv2d<'a>(
    stream: &Stream,
    input: impl Into<Tensor<'a>>,
    filters: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Conv2d<'a>,
) -> Result<()> {
    Call::new(stream, "ml::conv2d").run(|call| {
        let (input, filters, out) = (input.into(), filters.into(), out.into());
        call.ensure_four_axes([("input", input), ("filters", filters), ("out", out.view())])?;
        for (name, tensor) in [("input", input), ("filters", filters)] {
            let is_valid = tensor.dtype().is_float() && tensor.shape().len() == 4;
            call.ensure(is_valid, format_args!("`{name}` is a {tensor:?}, and must be floats with four axes"))?;
        }
        check_and_run(call, input, filters, out, options.into())
    })
}

fn check_and_run(call: Call, input: Tensor, filters: Tensor, out: TensorMut, options: Conv) -> Result<()> {
    for (name, tensor) in [("input", input), ("filters", filters)] {
        call.ensure_float(name, &tensor)?;
        call.ensure_disjoint(name, &tensor, &out)?;
    }
    let geometry = options.geometry(input.shape(), filters.shape()).map_err(|reason| call.invalid(reason))?;
    let shape = geometry.out_shape();
    call.ensure(out.shape() == shape, format_args!("the output is {:?}, and must be {shape:?}", out.shape()))?;
    call.ensure_float("out", &out.view())?;
    let bias = check_bias(call, "bias", options.bias, [1, shape[1]], &out)?;
    let residual = options.residual.map(|residual| call.float_like_output("residual", residual, &out)).transpose()?;
    geometry.ensure_implemented()?;
    if out.is_empty() {
        return Ok(());
    }

    let Conv { activation, residual_use, strategy, .. } = options;
    let run = |out: TensorMut, residual: Option<Tensor>| {
        let epilogue = Epilogue { bias, activation, residual, residual_use, ..Epilogue::plain(out) };
        run(call, &geometry, [input, filters], epilogue, strategy)
    };
    let Some(residual) = residual.filter(|residual| residual.strides() != out.strides()) else {
        return run(out, residual);
    };
    // The kernels index the residual with the output's strides. A copy can have those unless the output has gaps.
    let order = out.view().layout.memory_order();
    if out.permute(&order)?.is_contiguous() {
        return run(out, Some(Arranged::copy_of(call, residual, residual.dtype(), &order)?.view()?));
    }
    let mut sums = Arranged::copy_of(call, residual, DType::F32, &order)?;
    let sums = sums.view_mut()?;
    run(sums, Some(sums.view()))?;
    copy(call.stream, sums, out)
}

/// The tensors have the caller's axes, and the residual has the output's strides.
fn run(call: Call, geometry: &Geometry, operands: [Tensor; 2], epilogue: Epilogue, strategy: Strategy) -> Result<()> {
    const CHANNELS_LAST: [usize; 5] = [0, 2, 3, 4, 1];
    let [input, filters] =
        operands.map(|tensor| tensor.reshape(&geometry.widened(tensor.shape()))?.permute(&CHANNELS_LAST));
    let (operands, shape) = ([input?, filters?], geometry.widened(epilogue.out.shape()));
    let epilogue = map_out!(map_out!(epilogue, reshape(&shape)), permute(&CHANNELS_LAST));
    if geometry.is_transposed {
        return transposed::run(call, geometry, operands, epilogue, strategy);
    }
    volume::run(call, geometry, operands, epilogue, |planar| run_planar(call, planar.subsampled()?, strategy))
}

fn run_planar(call: Call, convolution: Convolution, strategy: Strategy) -> Result<()> {
    let Convolution { input, filters, epilogue, window, groups } = convolution;
    // With channels first, splitting the image does not shorten a window's span in memory.
    let span = input.corner_bytes([1, usize::MAX, usize::MAX, convolution.group_inputs()]);
    if span > binding_room(call.device().caps()) && input.strides()[3] > 1 {
        let copy = Arranged::copy_of(call, input, input.dtype(), &[0, 1, 2, 3])?;
        return run_planar(call, Convolution { input: copy.view()?, ..convolution }, strategy);
    }
    if direct::suits(&convolution) {
        return direct::run(call, convolution);
    }
    if let Some(problem) = convolution.as_matmul()? {
        return strategy.run(call, problem);
    }
    let shape = &implicit::shape(&convolution, strategy.precision);
    let run = |call: Call, convolution: Convolution, plan| match plan {
        Plan::Gemm(plan) => implicit::run(call, convolution, shape, plan),
        Plan::Gemv(_) | Plan::MatrixGemv => unreachable!("no GEMV suits a convolution's shape"),
    };
    let key = (window, filters.layout.dims(), [input, filters].map(|tensor| tensor.layout.steps()[3] == 1));
    let trial = |call: Call, input: Tensor, filters: Tensor, out: TensorMut, plan| {
        run(call, Convolution { input, filters, epilogue: Epilogue::plain(out), window, groups }, plan)
    };
    run(call, convolution, strategy.plan_for(call, shape, [input, filters, epilogue.out.view()], key, trial)?)
}
