//! The restoration stages: haze removal and noise reduction.

use super::map::{Change, Map, Measure, Params};
use super::window::{Extent, Statistic, Window};
use super::{Format, Image, ImageBuffer, ImageMut, Sample, call::Call};
use crate::{Result, Stream, View};

/// The epsilons of the guided filters. Each is the square of the smallest step in lightness that counts as an edge.
const HAZE_EPSILON: f32 = 4e-3;
const LUMINANCE_EPSILON: f32 = 9e-4;
const COLOR_EPSILON: f32 = 2e-3;

/// The settings of [`dehaze`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Haze {
    /// The fraction of the haze to remove, from −1 to 1. A negative amount adds haze.
    pub amount: f32,
    /// The linear color of the thickest haze. The default is white.
    pub airlight: [f32; 3],
    /// The radius of the dark channel's window. The default is 7.
    pub radius: u32,
    /// The radius of the guided filter that aligns the dark channel with the image's edges. The default is 32.
    pub refine_radius: u32,
}

/// The settings of [`denoise`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Noise {
    /// How far the lightness moves towards its smoothed value, from 0 to 1.
    pub luminance: f32,
    /// How far the color moves towards its smoothed value, from 0 to 1.
    pub color: f32,
    /// The radius of the filter for lightness. The default is 2.
    pub luminance_radius: u32,
    /// The radius of the filter for color. The default is 8.
    pub color_radius: u32,
}

impl Haze {
    /// Sets the amount, with defaults for the other fields.
    pub const fn new(amount: f32) -> Self {
        Self { amount, airlight: [1.0; 3], radius: 7, refine_radius: 32 }
    }

    pub(super) fn windows(self) -> [Window; 2] {
        [Window { radius: self.radius, epsilon: 0.0 }, Window { radius: self.refine_radius, epsilon: HAZE_EPSILON }]
    }

    pub(super) fn set(self, call: Call, params: Params) -> Result<Params> {
        call.ensure_within("the amount of haze", self.amount, -1.0, 1.0)?;
        self.airlight.iter().try_for_each(|&light| call.ensure_within("airlight", light, 1e-4, 1e4))?;
        Ok(Params { haze: self.amount, airlight: self.airlight, ..params })
    }
}

impl Noise {
    /// Sets the amounts, with the default radii.
    pub const fn new(luminance: f32, color: f32) -> Self {
        Self { luminance, color, luminance_radius: 2, color_radius: 8 }
    }

    pub(super) fn windows(self) -> [Window; 2] {
        let luminance = Window { radius: self.luminance_radius, epsilon: LUMINANCE_EPSILON };
        [luminance, Window { radius: self.color_radius, epsilon: COLOR_EPSILON }]
    }

    pub(super) fn set(self, call: Call, params: Params) -> Result<Params> {
        call.ensure_within("luminance", self.luminance, 0.0, 1.0)?;
        call.ensure_within("color", self.color, 0.0, 1.0)?;
        Ok(Params { luminance_noise: self.luminance, color_noise: self.color, ..params })
    }
}

/// Removes haze by the dark channel prior, which estimates the haze from the brightness of the dark channel. The target
/// may be the source.
pub fn dehaze<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    haze: Haze,
) -> Result<()> {
    Call::new(stream, "image::dehaze").run(|call| {
        call.restore_once(source.into(), target.into(), haze.set(call, Params::default())?, Stage::Haze, haze.windows())
    })
}

/// Smooths the lightness and the color in OKLab, while preserving the edges of the lightness. The target may be the
/// source.
pub fn denoise<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    noise: Noise,
) -> Result<()> {
    Call::new(stream, "image::denoise").run(|call| {
        call.restore_once(
            source.into(),
            target.into(),
            noise.set(call, Params::default())?,
            Stage::Noise,
            noise.windows(),
        )
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Haze,
    Noise,
}

/// A sequence of stages. The per-pixel pass that finishes one stage also writes the planes that the next stage needs.
pub struct Restoration<'a> {
    /// The change that is applied to the source before the first stage.
    pub first: Change,
    pub stages: &'a [(Stage, [Extent<'a>; 2])],
    pub params: View<'a, Params>,
    /// Receives the lightness of the result.
    pub lightness: Option<ImageMut<'a>>,
}

impl Call<'_> {
    fn restore_once(
        self,
        source: Image,
        target: ImageMut,
        params: Params,
        stage: Stage,
        windows: [Window; 2],
    ) -> Result<()> {
        self.ensure_color_map(source, target)?;
        let (params, stages) = (self.stream.upload(&[params])?, &[(stage, windows.map(Extent::from))]);
        self.restore(
            source,
            target,
            Restoration { first: Change::Keep, stages, params: params.view(), lightness: None },
        )
    }

    /// Runs the stages. The target also holds the intermediate image between them.
    pub(super) fn restore<'a>(
        self,
        mut source: Image<'a>,
        target: ImageMut<'a>,
        restoration: Restoration,
    ) -> Result<()> {
        let (mut change, params) = (restoration.first, Some(restoration.params));
        let mut fits: [Option<ImageBuffer>; 3] = Default::default();
        for &(stage, [first, second]) in restoration.stages {
            let plane = || self.scratch(source.size(), Format::GRAY_F32);
            let mut planes = (plane()?, plane()?, (stage == Stage::Noise).then(plane).transpose()?);
            let (lightness, measured) = (planes.0.view_mut(), planes.1.view_mut());
            let other = planes.2.as_mut().map(ImageBuffer::view_mut);
            let map = Map {
                change,
                measure: if stage == Stage::Noise { Measure::Opponents } else { Measure::Haze },
                fits: views(&fits),
                target: (!matches!(change, Change::Keep)).then_some(target),
                lightness: Some(lightness),
                measures: [Some(measured), other],
                params,
            };
            self.map(source, map)?;
            if map.target.is_some() {
                source = target.view();
            }

            let fit = |subject: Option<ImageMut>, extent| {
                self.fit(lightness.view(), subject.map(ImageMut::view), extent).map(Some)
            };
            (change, fits) = match stage {
                Stage::Haze => {
                    self.square(Statistic::Minimum, measured.view(), measured, first, Sample::F32)?;
                    (Change::Dehaze, [fit(Some(measured), second)?, None, None])
                }
                Stage::Noise => {
                    (Change::Denoise, [fit(None, first)?, fit(Some(measured), second)?, fit(other, second)?])
                }
            };
        }
        let (fits, lightness) = (views(&fits), restoration.lightness);
        self.map(source, Map { change, fits, target: Some(target), lightness, params, ..Map::default() })
    }
}

fn views(images: &[Option<ImageBuffer>; 3]) -> [Option<Image<'_>>; 3] {
    images.each_ref().map(|image| image.as_ref().map(ImageBuffer::view))
}
