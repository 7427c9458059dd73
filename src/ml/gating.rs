//! The formula of a gated linear unit.

use super::Activation;

/// How the gate and the up projection are combined in [`gated`](super::gated) and
/// [`project_gated`](super::project_gated). An [`Activation`] converts to a `Gating`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Gating {
    pub(super) activation: Activation,
    /// The `limit` and the `offset` of [`clamped`](Self::clamped).
    pub(super) clamp: Option<[f32; 2]>,
}

impl Gating {
    /// `activation(gate) · up`.
    pub fn new(activation: Activation) -> Self {
        Self { activation, clamp: None }
    }

    /// `activation(min(gate, limit)) · (clamp(up, −limit, limit) + offset)`. gpt-oss uses [`Activation::GeluQuick`], a
    /// limit of 7 and an offset of 1.
    ///
    /// ```
    /// use lapilli::{Device, ml::{self, Activation, Gating}};
    ///
    /// let stream = Device::builder().allow_software(true).build()?.stream();
    /// let (gate, up) = (stream.upload(&[2.0f32, 9.0])?, stream.upload(&[-9.0f32, 2.0])?);
    /// let mut out = stream.zeros::<f32>(2)?;
    /// ml::gated(&stream, &gate, &up, &mut out, Gating::new(Activation::Relu).clamped(7.0, 1.0))?;
    /// assert_eq!(stream.to_vec(&out)?, [-12.0, 21.0]);
    /// # Ok::<(), lapilli::Error>(())
    /// ```
    pub fn clamped(self, limit: f32, offset: f32) -> Self {
        Self { clamp: Some([limit, offset]), ..self }
    }
}

impl From<Activation> for Gating {
    fn from(activation: Activation) -> Self {
        Self::new(activation)
    }
}
