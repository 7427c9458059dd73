//! Convolutions in two dimensions.

mod direct;
mod implicit;
mod operands;

use super::matmul::{Epilogue, check_bias, plan::Plan, strategy::Strategy};
use super::{Activation, Precision, Tensor, TensorMut, call::Call};
use crate::{Result, Stream};
use operands::{Convolution, Window};

/// No side of a padded image, stride or dilation is larger, so that the kernels' coordinates cannot overflow.
const MAX_SIDE: usize = 1 << 29;

/// The options of [`conv2d`]. Pairs are vertical and then horizontal.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Conv2d<'a> {
    pub(super) window: Window,
    pub(super) groups: usize,
    pub(super) bias: Option<Tensor<'a>>,
    pub(super) activation: Activation,
    pub(super) strategy: Strategy,
}

impl Default for Conv2d<'_> {
    fn default() -> Self {
        Self {
            window: Window { stride: [1; 2], padding: [0; 2], dilation: [1; 2] },
            groups: 1,
            bias: None,
            activation: Activation::Identity,
            strategy: Strategy::default(),
        }
    }
}

impl<'a> Conv2d<'a> {
    /// A stride and a dilation of 1, no padding, and one group.
    pub fn new() -> Self {
        Self::default()
    }

    /// The input pixels from one output pixel to the next.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { window: Window { stride, ..self.window }, ..self }
    }

    /// The zeros on both sides of each axis.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self { window: Window { padding, ..self.window }, ..self }
    }

    /// The input pixels from one tap of a filter to the next.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { window: Window { dilation, ..self.window }, ..self }
    }

    /// Cuts the channels and the filters into groups, each a convolution of its own. One for each channel is depthwise.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// One contiguous float for each filter, which is added before the activation.
    pub fn bias(self, bias: impl Into<Tensor<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Applied last.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// The default is [`Precision::Mixed`].
    pub fn precision(self, precision: Precision) -> Self {
        Self { strategy: Strategy { precision, ..self.strategy }, ..self }
    }

    /// As [`Matmul::tune`](super::Matmul::tune).
    pub fn tune(self, tune: bool) -> Self {
        Self { strategy: Strategy { tune, ..self.strategy }, ..self }
    }

    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn plan(self, plan: Option<Plan>) -> Self {
        Self { strategy: Strategy { plan, ..self.strategy }, ..self }
    }

    /// For an input and filters of these shapes. The error says why they do not fit together.
    pub(super) fn output_shape(&self, input: [usize; 4], filters: [usize; 4]) -> Result<[usize; 4], String> {
        let (Self { window, groups, .. }, [images, channels, size @ ..]) = (*self, input);
        let [count, group_channels, taps @ ..] = filters;
        if groups == 0
            || group_channels == 0
            || !count.is_multiple_of(groups)
            || group_channels.checked_mul(groups) != Some(channels)
        {
            return Err(format!("filters of {filters:?} in {groups} groups do not fit {channels} channels"));
        }
        let side = |axis: usize| {
            let (stride, dilation) = (window.stride[axis], window.dilation[axis]);
            let padded = window.padding[axis].checked_mul(2)?.checked_add(size[axis])?;
            let room = padded.checked_sub(taps[axis].checked_sub(1)?.checked_mul(dilation)?)?.checked_sub(1)?;
            [padded, stride, dilation].iter().all(|side| (1..=MAX_SIDE).contains(side)).then(|| room / stride + 1)
        };
        let shape = side(0).zip(side(1)).map(|(height, width)| [images, count, height, width]);
        shape.ok_or_else(|| format!("{taps:?} taps with {window:?} do not fit images of {size:?}"))
    }
}

/// The cross-correlation that neural networks call a convolution, as in PyTorch: `input` is `[N, C, H, W]`, `filters` is
/// `[O, C / groups, KH, KW]` and `out` is `[N, O, OH, OW]`, each of any float type. A side of the output is
/// `(side + 2 · padding − dilation · (taps − 1) − 1) / stride + 1`.
///
/// Strides say how the axes lie in memory. Channels last is the fastest: make such a tensor as `[N, H, W, C]`, and
/// [permute](Tensor::permute) it by `[0, 3, 1, 2]`. The input may be copied once, with its padding, to scratch memory.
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
        let Some(convolution) = check(call, input, filters, out, options)? else { return Ok(()) };
        if direct::suits(&convolution) {
            return direct::run(call, convolution);
        }
        if let Some(problem) = convolution.as_matmul()? {
            return options.strategy.run(call, problem);
        }
        let Convolution { input, filters, epilogue, window, groups } = convolution;
        let shape = &implicit::shape(&convolution, options.strategy.precision);
        let run = |call: Call, convolution: Convolution, plan| match plan {
            Plan::Gemm(plan) => implicit::run(call, convolution, shape, plan),
            Plan::Gemv(_) => unreachable!("no GEMV suits a convolution's shape"),
        };
        let key = (window, filters.layout.dims(), [input, filters].map(|tensor| tensor.layout.steps()[3] == 1));
        let trial = |call: Call, input: Tensor, filters: Tensor, out: TensorMut, plan| {
            run(call, Convolution { input, filters, epilogue: Epilogue::plain(out), window, groups }, plan)
        };
        run(
            call,
            convolution,
            options.strategy.plan_for(call, shape, [input, filters, epilogue.out.view()], key, trial)?,
        )
    })
}

/// The operands with their channels as the last axis, or `None` if the output is empty.
fn check<'a>(
    call: Call,
    input: Tensor<'a>,
    filters: Tensor<'a>,
    out: TensorMut<'a>,
    options: Conv2d<'a>,
) -> Result<Option<Convolution<'a>>> {
    let (Conv2d { window, groups, bias, activation, .. }, result) = (options, out.view());
    for (name, tensor) in [("input", input), ("filters", filters)] {
        let is_valid = tensor.dtype().is_float() && tensor.shape().len() == 4;
        call.ensure(is_valid, format_args!("`{name}` is a {tensor:?}, and must be floats with four axes"))?;
        call.ensure_disjoint(name, &tensor, &out)?;
    }
    let shape =
        options.output_shape(input.layout.dims(), filters.layout.dims()).map_err(|reason| call.invalid(reason))?;
    call.ensure(result.shape() == shape, format_args!("the output is {:?}, and must be {shape:?}", result.shape()))?;

    call.ensure_float("out", &result)?;
    let (bias, axes) = (check_bias(call, "bias", bias, [1, shape[1]], &out)?, [0, 2, 3, 1]);
    let epilogue = Epilogue { bias, activation, ..Epilogue::plain(out.permute(&axes)?) };
    let (input, filters) = (input.permute(&axes)?, filters.permute(&axes)?);
    Ok((!result.is_empty()).then_some(Convolution { input, filters, epilogue, window, groups }))
}
