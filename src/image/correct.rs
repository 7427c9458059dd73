//! White balance and red-eye removal, which share one pass.

use super::map::{Change, Map, Params};
use super::{Image, ImageMut, call::Call, view::MAX_SIDE};
use crate::{Result, Stream};

/// A circle in which to look for a red pupil.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Eye {
    /// The center, in pixels from the image's top left corner. The first pixel's center is at (0.5, 0.5).
    pub center: [f32; 2],
    /// The radius in pixels. The correction fades out over its outer fifth.
    pub radius: f32,
    /// The strength of the correction, from 0 to 1.
    pub strength: f32,
}

impl Eye {
    /// An eye with a strength of 1.
    pub fn new(center: [f32; 2], radius: f32) -> Self {
        Self { center, radius, strength: 1.0 }
    }
}

/// Multiplies red, green and blue by their gains. The target may be the source.
pub fn white_balance<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    gains: [f32; 3],
) -> Result<()> {
    Call::new(stream, "image::white_balance").run(|call| call.correct(source.into(), target.into(), gains, &[]))
}

/// Within each of up to 16 circles, reduces the red of strongly red pixels to the mean of their green and blue. The
/// target may be the source.
pub fn remove_red_eye<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    eyes: &[Eye],
) -> Result<()> {
    Call::new(stream, "image::remove_red_eye").run(|call| call.correct(source.into(), target.into(), [1.0; 3], eyes))
}

impl Call<'_> {
    /// Validates the gains and the eyes, and returns the parameters for [`Change::Correct`].
    pub(super) fn corrections(self, gains: [f32; 3], eyes: &[Eye]) -> Result<Params> {
        self.ensure_finite("gains", &gains)?;
        let mut params = Params { gains, eye_count: eyes.len() as u32, ..Params::default() };
        let (count, most) = (eyes.len(), params.eyes.len());
        self.ensure(count <= most, format_args!("there are {count} eyes, but the limit is {most}"))?;
        for (slot, &Eye { center: [x, y], radius, strength }) in params.eyes.iter_mut().zip(eyes) {
            self.ensure_finite("an eye's center", &[x, y])?;
            self.ensure_within("an eye's radius", radius, 0.0, MAX_SIDE as f32)?;
            self.ensure_within("an eye's strength", strength, 0.0, 1.0)?;
            *slot = [x, y, radius, strength];
        }
        Ok(params)
    }

    pub(super) fn correct(self, source: Image, target: ImageMut, gains: [f32; 3], eyes: &[Eye]) -> Result<()> {
        self.ensure_color_map(source, target)?;
        let params = self.stream.upload(&[self.corrections(gains, eyes)?])?;
        let params = Some(params.view());
        self.map(source, Map { change: Change::Correct, target: Some(target), params, ..Map::default() })
    }
}
