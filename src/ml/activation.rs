//! The activation functions: the host's side of `activation.glsl`.

/// A function that is applied to each element. Every finite argument gives a finite result, and NaN gives NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `x`.
    #[default]
    Identity,
    /// `max(x, 0)`.
    Relu,
    /// `1 / (1 + exp(−x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x · sigmoid(x)`, which is also called swish.
    Silu,
    /// GELU in its tanh form: `x/2 · (1 + tanh(√(2/π) · (x + 0.044715 x³)))`.
    Gelu,
    /// GELU as it is defined: `x/2 · (1 + erf(x / √2))`.
    GeluErf,
    /// `x · sigmoid(1.702 x)`.
    GeluQuick,
}

impl Activation {
    /// The `kind` that `activate` takes in `activation.glsl`.
    pub(super) fn kind(self) -> u32 {
        self as u32
    }
}

/// How a gate acts on what it multiplies, in [`gated`](super::gated) and [`project_gated`](super::project_gated). An
/// [`Activation`] converts to it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Gating {
    pub(super) activation: Activation,
}

impl Gating {
    /// `activation(gate) · up`.
    pub fn new(activation: Activation) -> Self {
        Self { activation }
    }
}

impl From<Activation> for Gating {
    fn from(activation: Activation) -> Self {
        Self::new(activation)
    }
}
