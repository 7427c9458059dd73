//! The settings of the last stage.

use super::shaders::finish::{Amounts, Sliders};
use super::{call::Call, curve, window::Window};
use crate::Result;
use std::array;

/// That of the guided filter whose result is the base. Steps in lightness of more than its root stay in the base, and
/// so get no halo.
const BASE_EPSILON: f32 = 1e-2;

/// The hues in OKLab of red, orange, yellow, green, aqua, blue, purple and magenta, in degrees.
const HUE_CENTERS: [f32; 8] = [30.0, 60.0, 110.0, 145.0, 195.0, 265.0, 295.0, 330.0];

/// What can be set for the whole image, and added under a mask. 0 changes nothing, and the range is −1 to 1 unless it
/// says otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Adjustments {
    /// In stops, from −16 to 16.
    pub exposure: f32,
    /// About 18% gray.
    pub contrast: f32,
    /// Up to two stops, where the surroundings are bright.
    pub highlights: f32,
    /// Up to two stops, where the surroundings are dark.
    pub shadows: f32,
    /// Contrast within [`Finish::radius`], but not across strong edges.
    pub clarity: f32,
    /// Contrast within [`Finish::texture_radius`].
    pub texture: f32,
    /// Contrast with the eight neighbors, from −1 to 8.
    pub sharpening: f32,
    /// −1 leaves gray.
    pub saturation: f32,
    /// A shift towards red and towards yellow: OKLab's a and b, at white. 0.05 is strong.
    pub tint: [f32; 2],
}

/// A change to the colors near one hue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Hue {
    /// In degrees towards the next hue, from −180 to 180.
    pub shift: f32,
    /// From −1 to 1.
    pub saturation: f32,
    /// From −1 to 1.
    pub lightness: f32,
}

/// The settings of [`finish`](super::finish()). The default changes nothing.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Finish {
    /// For the whole image.
    pub adjustments: Adjustments,
    /// That of the surroundings, for highlights, shadows and clarity. 32 by default.
    pub radius: u32,
    /// 3 by default.
    pub texture_radius: u32,
    /// None, or two or more points from 0 to 1 that a smooth curve takes the lightness through: `[from, to]`, with
    /// `from` rising.
    pub curve: Vec<[f32; 2]>,
    /// For red, orange, yellow, green, aqua, blue, purple and magenta. A hue between two gets a blend.
    pub hues: [Hue; 8],
    /// As [`Adjustments::tint`], in the shadows alone.
    pub shadow_tint: [f32; 2],
    /// The stops that are added in the corners, from −16 to 16.
    pub vignette: f32,
    /// From 0 to 1.
    pub grain: f32,
    /// Whether an integer target is rounded up or down at random, so that a gradient shows no bands. On by default.
    pub dither: bool,
    /// Picks the pattern of the grain and the dither.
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
    /// Those of the base and of the texture.
    pub(super) fn windows(&self) -> [Window; 2] {
        [Window { radius: self.radius, epsilon: BASE_EPSILON }, Window { radius: self.texture_radius, epsilon: 0.0 }]
    }

    /// With the adjustments of each mask.
    pub(super) fn sliders(&self, call: Call, locals: impl ExactSizeIterator<Item = Adjustments>) -> Result<Sliders> {
        let Self { shadow_tint, vignette, grain, seed, .. } = *self;
        self.check(call)?;
        let mut sliders =
            Sliders { shadow_tint, vignette, grain, dither: self.dither.into(), seed, ..Sliders::default() };

        let (count, most) = (locals.len(), sliders.amounts.len() - 1);
        call.ensure(count <= most, format_args!("there are {count} masks, and may be {most}"))?;
        for (slot, adjustments) in sliders.amounts.iter_mut().zip([self.adjustments].into_iter().chain(locals)) {
            *slot = adjustments.amounts(call)?;
        }
        sliders.hues = array::from_fn(|step| self.hue_at(5.0 * step as f32));
        if !self.curve.is_empty() {
            let steps = (sliders.curve.len() - 1) as f32;
            sliders.curve =
                array::from_fn(|step| curve::height(&self.curve, step as f32 / steps) - step as f32 / steps);
        }
        Ok(sliders)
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

    /// The blend of the two nearest hues.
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
