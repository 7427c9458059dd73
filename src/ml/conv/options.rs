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

/// The options of [`conv`](super::conv()). A slice has an entry for each spatial axis, or none for the default.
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

    /// The transpose of [`new`](Self::new), in which each input pixel adds its multiples of the filters to the output.
    pub fn transposed() -> Self {
        Self { is_transposed: true, ..Self::new() }
    }

    /// The input pixels from one output pixel to the next, or the reverse if it is transposed.
    pub fn stride(self, stride: &[usize]) -> Self {
        Self { stride: PerAxis::new(stride), ..self }
    }

    /// The zeros before and after the input. If it is transposed, they are the pixels that are cut from the output.
    pub fn padding(self, padding: &[[usize; 2]]) -> Self {
        Self { padding: PerAxis::new(padding), ..self }
    }

    /// The pixels that are added after the output of a transposed convolution, before the padding is cut from it.
    pub fn output_padding(self, padding: &[usize]) -> Self {
        Self { output_padding: PerAxis::new(padding), ..self }
    }

    /// The pixels from one tap of a filter to the next.
    pub fn dilation(self, dilation: &[usize]) -> Self {
        Self { dilation: PerAxis::new(dilation), ..self }
    }

    /// Cuts the channels and the filters into groups, each a convolution of its own. One for each channel is depthwise.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// One contiguous float for each channel of the output, which is added before the activation.
    pub fn bias(self, bias: impl Into<Tensor<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Applied after the bias.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Added after the activation. It is broadcast to the output, and may be the output. Unless it has the output's
    /// strides, it is first copied.
    pub fn residual(self, residual: impl Into<Tensor<'a>>) -> Self {
        Self { residual: Some(residual.into()), residual_use: ResidualUse::AddAfterActivation, ..self }
    }

    /// As [`residual`](Self::residual), but added before the activation, as in a ResNet's block.
    pub fn residual_before_activation(self, residual: impl Into<Tensor<'a>>) -> Self {
        Self { residual_use: ResidualUse::AddBeforeActivation, ..self.residual(residual) }
    }

    /// The default is [`Precision::Mixed`].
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

/// The options of [`conv2d`](super::conv2d). Pairs are vertical and then horizontal.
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

    /// The input pixels from one output pixel to the next.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self(self.0.stride(&stride))
    }

    /// The zeros on both sides of each axis.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self(self.0.padding(&padding.map(|zeros| [zeros; 2])))
    }

    /// The input pixels from one tap of a filter to the next.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self(self.0.dilation(&dilation))
    }

    /// As [`Conv::groups`].
    pub fn groups(self, groups: usize) -> Self {
        Self(self.0.groups(groups))
    }

    /// One contiguous float for each filter, which is added before the activation.
    pub fn bias(self, bias: impl Into<Tensor<'a>>) -> Self {
        Self(self.0.bias(bias))
    }

    /// Applied last.
    pub fn activation(self, activation: Activation) -> Self {
        Self(self.0.activation(activation))
    }

    /// The default is [`Precision::Mixed`].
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
