//! How a gate's activation is applied.

use super::Activation;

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
