//! The options of a convolution.

#![forbid(unsafe_code)]

use crate::ml::ids::ResidualUse;
#[cfg(feature = "unstable")]
use crate::ml::matmul::plan::Plan;
use crate::ml::matmul::strategy::Strategy;
use crate::ml::{Activation, Precision, Tensor};
use std::{array, fmt};

/// The most spatial axes.
pub const MAX_AXES: usize = 3;

/// A setting with a value for each spatial axis, or with none if it was left out.
#[derive(Clone, Copy, Default)]
pub struct PerAxis<T> {
    /// How many were given, which may be more than are kept.
    len: usize,
    values: [T; MAX_AXES],
}

impl<T: Copy + Default> PerAxis<T> {
    fn new(values: &[T]) -> Self {
        Self { len: values.len(), values: array::from_fn(|axis| values.get(axis).copied().unwrap_or_default()) }
    }

    pub fn of(&self, name: &str, rank: usize, default: T) -> Result<[T; MAX_AXES], String> {
        match self.len {
            0 => Ok([default; MAX_AXES]),
            len if len == rank => Ok(self.values),
            len => Err(format!("the {name} is given for {len} axes, and the images have {rank}")),
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for PerAxis<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.values[..self.len.min(MAX_AXES)].fmt(f)
    }
}

/// The options of [`conv`](super::conv()). Each slice has one entry for each spatial axis, or is empty for the default.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Conv<'a> {
    pub(in crate::ml) is_transposed: bool,
    pub(in crate::ml) stride: PerAxis<usize>,
    pub(in crate::ml) padding: PerAxis<[usize; 2]>,
    pub(in crate::ml) output_padding: PerAxis<usize>,
    pub(in crate::ml) dilation: PerAxis<usize>,
    pub(in crate::ml) groups: usize,
    pub(in crate::ml) bias: Option<Tensor<'a>>,
    pub(in crate::ml) residual: Option<Tensor<'a>>,
    pub(in crate::ml) residual_use: ResidualUse,
    pub(in crate::ml) activation: Activation,
    pub(in crate::ml) strategy: Strategy,
}

impl Default for Conv<'_> {
    fn default() -> Self {
        Self {
            is_transposed: false,
            stride: PerAxis::default(),
            padding: PerAxis::default(),
            output_padding: PerAxis::default(),
            dilation: PerAxis::default(),
            groups: 1,
            bias: None,
            residual: None,
            residual_use: ResidualUse::AddAfterActivation,
            activation: Activation::Identity,
            strategy: Strategy::default(),
        }
    }
}

impl<'a> Conv<'a> {
    /// A stride and a dilation of 1, no padding, and one group.
    pub fn new() -> Self {
        Self::default()
    }

    /// A transposed convolution, in which each input pixel scales the filters and adds them to the output.
    pub fn transposed() -> Self {
        Self { is_transposed: true, ..Self::new() }
    }

    /// The step between windows, in input pixels. In a transposed convolution it is in output pixels.
    pub fn stride(self, stride: &[usize]) -> Self {
        Self { stride: PerAxis::new(stride), ..self }
    }

    /// The zeros before and after the input. In a transposed convolution, this many pixels are cropped from the output.
    pub fn padding(self, padding: &[[usize; 2]]) -> Self {
        Self { padding: PerAxis::new(padding), ..self }
    }

    /// Extends the output of a transposed convolution at its end by this many pixels, before the padding is cropped.
    pub fn output_padding(self, padding: &[usize]) -> Self {
        Self { output_padding: PerAxis::new(padding), ..self }
    }

    /// The spacing of a filter's taps, in pixels.
    pub fn dilation(self, dilation: &[usize]) -> Self {
        Self { dilation: PerAxis::new(dilation), ..self }
    }

    /// Splits the channels and the filters into independent groups. One group per channel is a depthwise convolution.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Adds a bias before the activation: one contiguous float for each output channel.
    pub fn bias(self, bias: impl Into<Tensor<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Applies an activation after the bias.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Adds a residual after the activation. It is broadcast to the output, and may be the output. Unless it has the
    /// output's strides, it is first copied.
    pub fn residual(self, residual: impl Into<Tensor<'a>>) -> Self {
        Self { residual: Some(residual.into()), residual_use: ResidualUse::AddAfterActivation, ..self }
    }

    /// As [`residual`](Self::residual), but added before the activation, as in a ResNet's block.
    pub fn residual_before_activation(self, residual: impl Into<Tensor<'a>>) -> Self {
        Self { residual_use: ResidualUse::AddBeforeActivation, ..self.residual(residual) }
    }

    /// Sets how far the operands may be rounded. The default is [`Precision::Mixed`].
    pub fn precision(self, precision: Precision) -> Self {
        Self { strategy: Strategy { precision, ..self.strategy }, ..self }
    }

    /// As [`Matmul::tune`](crate::ml::Matmul::tune).
    pub fn tune(self, tune: bool) -> Self {
        Self { strategy: Strategy { tune, ..self.strategy }, ..self }
    }

    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn plan(self, plan: Option<Plan>) -> Self {
        Self { strategy: Strategy { plan, ..self.strategy }, ..self }
    }
}

/// The options of [`conv2d`](super::conv2d). Each pair is `[vertical, horizontal]`.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Conv2d<'a>(Conv<'a>);

impl<'a> From<Conv2d<'a>> for Conv<'a> {
    fn from(options: Conv2d<'a>) -> Self {
        options.0
    }
}

impl<'a> Conv2d<'a> {
    /// A stride and a dilation of 1, no padding, and one group.
    pub fn new() -> Self {
        Self::default()
    }

    /// The step between windows, in input pixels.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self(self.0.stride(&stride))
    }

    /// The zeros on both sides of each axis.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self(self.0.padding(&padding.map(|zeros| [zeros; 2])))
    }

    /// The spacing of a filter's taps, in input pixels.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self(self.0.dilation(&dilation))
    }

    /// As [`Conv::groups`].
    pub fn groups(self, groups: usize) -> Self {
        Self(self.0.groups(groups))
    }

    /// Adds a bias before the activation: one contiguous float for each filter.
    pub fn bias(self, bias: impl Into<Tensor<'a>>) -> Self {
        Self(self.0.bias(bias))
    }

    /// Applies an activation after the bias.
    pub fn activation(self, activation: Activation) -> Self {
        Self(self.0.activation(activation))
    }

    /// Sets how far the operands may be rounded. The default is [`Precision::Mixed`].
    pub fn precision(self, precision: Precision) -> Self {
        Self(self.0.precision(precision))
    }

    /// As [`Matmul::tune`](crate::ml::Matmul::tune).
    pub fn tune(self, tune: bool) -> Self {
        Self(self.0.tune(tune))
    }

    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn plan(self, plan: Option<Plan>) -> Self {
        Self(self.0.plan(plan))
    }
}
