//! The stages that undo what the air and the sensor did: haze removal and noise reduction.

use super::map::{Change, Map, Measure, Sliders};
use super::window::{Extent, Statistic, Window};
use super::{Format, Image, ImageBuffer, ImageMut, Sample, call::Call};
use crate::{Result, Stream, View};

/// The epsilons of the guided filters: the square of the least step in lightness that counts as an edge.
const HAZE_EPSILON: f32 = 4e-3;
const LUMINANCE_EPSILON: f32 = 9e-4;
const COLOR_EPSILON: f32 = 2e-3;

/// The settings of [`dehaze`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Haze {
    /// The share of the haze to remove, up to 1. Down to −1, it adds haze.
    pub amount: f32,
    /// The linear color of the thickest haze. White by default.
    pub airlight: [f32; 3],
    /// That of the dark channel. 7 by default.
    pub radius: u32,
    /// That of the guided filter which fits the dark channel to the image's edges. 32 by default.
    pub refine_radius: u32,
}

/// The settings of [`denoise`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Noise {
    /// How far the lightness goes towards its smoothed value, from 0 to 1.
    pub luminance: f32,
    /// The same for the color.
    pub color: f32,
    /// 2 by default.
    pub luminance_radius: u32,
    /// 8 by default.
    pub color_radius: u32,
}

impl Haze {
    /// With the defaults for the rest.
    pub const fn new(amount: f32) -> Self {
        Self { amount, airlight: [1.0; 3], radius: 7, refine_radius: 32 }
    }

    pub(super) fn windows(self) -> [Window; 2] {
        [Window { radius: self.radius, epsilon: 0.0 }, Window { radius: self.refine_radius, epsilon: HAZE_EPSILON }]
    }

    pub(super) fn set(self, call: Call, sliders: Sliders) -> Result<Sliders> {
        call.ensure_within("the amount of haze", self.amount, -1.0, 1.0)?;
        self.airlight.iter().try_for_each(|&light| call.ensure_within("airlight", light, 1e-4, 1e4))?;
        Ok(Sliders { haze: self.amount, airlight: self.airlight, ..sliders })
    }
}

impl Noise {
    /// With the default radii.
    pub const fn new(luminance: f32, color: f32) -> Self {
        Self { luminance, color, luminance_radius: 2, color_radius: 8 }
    }

    pub(super) fn windows(self) -> [Window; 2] {
        let luminance = Window { radius: self.luminance_radius, epsilon: LUMINANCE_EPSILON };
        [luminance, Window { radius: self.color_radius, epsilon: COLOR_EPSILON }]
    }

    pub(super) fn set(self, call: Call, sliders: Sliders) -> Result<Sliders> {
        call.ensure_within("luminance", self.luminance, 0.0, 1.0)?;
        call.ensure_within("color", self.color, 0.0, 1.0)?;
        Ok(Sliders { luminance_noise: self.luminance, color_noise: self.color, ..sliders })
    }
}

/// Removes haze, which it takes to be as thick as the dark channel is bright. The target may be the source.
pub fn dehaze<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    haze: Haze,
) -> Result<()> {
    Call::new(stream, "image::dehaze").run(|call| {
        call.restore_once(
            source.into(),
            target.into(),
            haze.set(call, Sliders::default())?,
            Stage::Haze,
            haze.windows(),
        )
    })
}

/// Smooths the lightness and the color in OKLab, each within the edges of the lightness. The target may be the source.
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
            noise.set(call, Sliders::default())?,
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

/// Stages in a row. The map that ends one also writes the planes that the next starts from.
pub struct Restoration<'a> {
    /// What is done to the source before the first stage.
    pub first: Change,
    pub stages: &'a [(Stage, [Extent<'a>; 2])],
    pub sliders: View<'a, Sliders>,
    /// Gets that of the result.
    pub lightness: Option<ImageMut<'a>>,
}

impl Call<'_> {
    fn restore_once(
        self,
        source: Image,
        target: ImageMut,
        sliders: Sliders,
        stage: Stage,
        windows: [Window; 2],
    ) -> Result<()> {
        self.ensure_color_map(source, target)?;
        let (sliders, stages) = (self.stream.upload(&[sliders])?, &[(stage, windows.map(Extent::from))]);
        self.restore(
            source,
            target,
            Restoration { first: Change::Keep, stages, sliders: sliders.view(), lightness: None },
        )
    }

    /// The target also holds the image between two changes.
    pub fn restore<'a>(self, mut source: Image<'a>, target: ImageMut<'a>, restoration: Restoration) -> Result<()> {
        let (mut change, sliders) = (restoration.first, Some(restoration.sliders));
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
                sliders,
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
        self.map(source, Map { change, fits, target: Some(target), lightness, sliders, ..Map::default() })
    }
}

fn views(images: &[Option<ImageBuffer>; 3]) -> [Option<Image<'_>>; 3] {
    images.each_ref().map(|image| image.as_ref().map(ImageBuffer::view))
}
