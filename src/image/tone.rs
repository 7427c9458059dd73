//! The settings of the last stage.

use super::shaders::finish::{Amounts, Params};
use super::{call::Call, curve, window::Window};
use crate::Result;
use std::array;

/// The epsilon of the guided filter that produces the *base* layer. Steps in lightness above its square root stay in
/// the base, and so get no halo.
const BASE_EPSILON: f32 = 1e-2;

/// The OKLab hues of red, orange, yellow, green, aqua, blue, purple and magenta, in degrees.
const HUE_CENTERS: [f32; 8] = [30.0, 60.0, 110.0, 145.0, 195.0, 265.0, 295.0, 330.0];

/// Adjustments for the whole image, or for the area under a mask. A value of 0 changes nothing. Each ranges from −1 to
/// 1, unless its field says otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Adjustments {
    /// The exposure in stops, from −16 to 16.
    pub exposure: f32,
    /// The contrast, pivoting on 18% gray.
    pub contrast: f32,
    /// Changes the exposure of bright regions by up to two stops.
    pub highlights: f32,
    /// Changes the exposure of dark regions by up to two stops.
    pub shadows: f32,
    /// Local contrast within [`Finish::radius`], but not across strong edges.
    pub clarity: f32,
    /// Local contrast within [`Finish::texture_radius`].
    pub texture: f32,
    /// Contrast between a pixel and its eight neighbors, from −1 to 8.
    pub sharpening: f32,
    /// The saturation. A value of −1 gives gray.
    pub saturation: f32,
    /// A shift towards red and a shift towards yellow, as the change in OKLab's a and b at white. A value of 0.05 is
    /// strong.
    pub tint: [f32; 2],
}

/// An adjustment of the colors near one hue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Hue {
    /// The rotation in degrees towards the next hue, from −180 to 180.
    pub shift: f32,
    /// The change in saturation, from −1 to 1.
    pub saturation: f32,
    /// The change in lightness, from −1 to 1.
    pub lightness: f32,
}

/// The settings of [`finish`](super::finish()). The default changes nothing.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Finish {
    /// The adjustments for the whole image.
    pub adjustments: Adjustments,
    /// The radius of the region that highlights, shadows and clarity consider. The default is 32.
    pub radius: u32,
    /// The radius of the blur for [`Adjustments::texture`]. The default is 3.
    pub texture_radius: u32,
    /// The control points of a smooth tone curve for the lightness, each as `[from, to]` with values from 0 to 1. The
    /// list is either empty, or has at least two points in ascending order of `from`.
    pub curve: Vec<[f32; 2]>,
    /// The adjustments for red, orange, yellow, green, aqua, blue, purple and magenta. A hue between two of them gets a
    /// blend.
    pub hues: [Hue; 8],
    /// Like [`Adjustments::tint`], but only in the shadows.
    pub shadow_tint: [f32; 2],
    /// The change in exposure at the corners, in stops from −16 to 16.
    pub vignette: f32,
    /// The strength of film grain, from 0 to 1.
    pub grain: f32,
    /// Whether an integer target is dithered, which prevents banding in gradients. The default is true.
    pub dither: bool,
    /// The seed of the grain and the dither.
    pub seed: u32,
}

impl Default for Finish {
    fn default() -> Self {
        Self {
            adjustments: Adjustments::default(),
            radius: 32,
            texture_radius: 3,
            curve: Vec::new(),
            hues: Default::default(),
            shadow_tint: [0.0; 2],
            vignette: 0.0,
            grain: 0.0,
            dither: true,
            seed: 0,
        }
    }
}

impl Adjustments {
    fn amounts(self, call: Call) -> Result<Amounts> {
        let Self { exposure, contrast, highlights, shadows, clarity, texture, sharpening, saturation, tint } = self;
        call.ensure_within("exposure", exposure, -16.0, 16.0)?;
        call.ensure_within("sharpening", sharpening, -1.0, 8.0)?;
        let names = ["contrast", "highlights", "shadows", "clarity", "texture", "saturation", "tint", "tint"];
        let values = [contrast, highlights, shadows, clarity, texture, saturation, tint[0], tint[1]];
        names.into_iter().zip(values).try_for_each(|(name, value)| call.ensure_within(name, value, -1.0, 1.0))?;
        let (tone, presence) = ([exposure, contrast, highlights, shadows], [clarity, texture, sharpening, saturation]);
        Ok(Amounts { tone, presence, tint, ..Amounts::default() })
    }
}

impl Finish {
    /// The windows of the base layer and of the texture blur.
    pub(super) fn windows(&self) -> [Window; 2] {
        [Window { radius: self.radius, epsilon: BASE_EPSILON }, Window { radius: self.texture_radius, epsilon: 0.0 }]
    }

    /// Validates the settings and each mask's adjustments, and returns the kernel's parameters.
    pub(super) fn params(&self, call: Call, locals: impl ExactSizeIterator<Item = Adjustments>) -> Result<Params> {
        let Self { shadow_tint, vignette, grain, seed, .. } = *self;
        self.check(call)?;
        let mut params = Params { shadow_tint, vignette, grain, dither: self.dither.into(), seed, ..Params::default() };

        let (count, most) = (locals.len(), params.amounts.len() - 1);
        call.ensure(count <= most, format_args!("there are {count} masks, but the limit is {most}"))?;
        for (slot, adjustments) in params.amounts.iter_mut().zip([self.adjustments].into_iter().chain(locals)) {
            *slot = adjustments.amounts(call)?;
        }
        params.hues = array::from_fn(|step| self.hue_at(5.0 * step as f32));
        if !self.curve.is_empty() {
            let steps = (params.curve.len() - 1) as f32;
            params.curve = array::from_fn(|step| curve::height(&self.curve, step as f32 / steps) - step as f32 / steps);
        }
        Ok(params)
    }

    fn check(&self, call: Call) -> Result<()> {
        call.ensure_within("vignette", self.vignette, -16.0, 16.0)?;
        call.ensure_within("grain", self.grain, 0.0, 1.0)?;
        self.shadow_tint.iter().try_for_each(|&tint| call.ensure_within("shadow_tint", tint, -1.0, 1.0))?;
        for hue in self.hues {
            call.ensure_within("a hue's shift", hue.shift, -180.0, 180.0)?;
            call.ensure_within("a hue's saturation", hue.saturation, -1.0, 1.0)?;
            call.ensure_within("a hue's lightness", hue.lightness, -1.0, 1.0)?;
        }
        self.curve.as_flattened().iter().try_for_each(|&value| call.ensure_within("curve", value, 0.0, 1.0))?;
        let is_rising = self.curve.len() != 1 && self.curve.is_sorted_by(|left, right| left[0] + 1e-6 <= right[0]);
        call.ensure(is_rising, format_args!("`curve` must have two or more points, from left to right"))
    }

    /// Interpolates between the adjustments of the two nearest hues.
    fn hue_at(&self, degrees: f32) -> [f32; 4] {
        let next = HUE_CENTERS.partition_point(|&center| center <= degrees) % HUE_CENTERS.len();
        let last = (next + HUE_CENTERS.len() - 1) % HUE_CENTERS.len();
        let past_last = |degrees: f32| (degrees - HUE_CENTERS[last]).rem_euclid(360.0);
        let share = past_last(degrees) / past_last(HUE_CENTERS[next]);
        let [last, next] =
            [self.hues[last], self.hues[next]].map(|hue| [hue.shift.to_radians(), hue.saturation, hue.lightness, 0.0]);
        array::from_fn(|index| last[index] + share * (next[index] - last[index]))
    }
}
