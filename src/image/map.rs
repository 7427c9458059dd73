//! Operations on each pixel by itself.

pub use super::shaders::map::Sliders;
use super::shaders::map::{Buffers, Constants, Kernel, Push};
use super::{Channels, Image, ImageMut, call::Call, tiles::Pass, view::MAX_SIDE};
use crate::{Result, Stream, View};

/// The most eyes that one call corrects.
const MAX_EYES: usize = 16;

/// The channels that a color can be read from.
pub const READS_COLOR: &[Channels] = &[Channels::Gray, Channels::Rgb, Channels::Rgba, Channels::Premultiplied];

/// A circle in which to look for a red pupil.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Eye {
    /// In pixels from the image's top left corner, so that the first pixel's center is at 0.5, 0.5.
    pub center: [f32; 2],
    /// In pixels. The correction fades over the outer fifth.
    pub radius: f32,
    /// From 0 to 1.
    pub strength: f32,
}

impl Eye {
    /// At full strength.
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
    Call::new(stream, "image::white_balance").correct(source.into(), target.into(), gains, &[])
}

/// Within up to 16 circles, takes the red of strongly red pixels down to the mean of their green and blue.
/// The target may be the source.
pub fn remove_red_eye<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    eyes: &[Eye],
) -> Result<()> {
    Call::new(stream, "image::remove_red_eye").correct(source.into(), target.into(), [1.0; 3], eyes)
}

/// Writes the base-2 logarithm of the Rec. 709 luminance, but no less than −16, to a gray image.
pub fn log_luminance<'a>(stream: &Stream, source: impl Into<Image<'a>>, target: impl Into<ImageMut<'a>>) -> Result<()> {
    Call::new(stream, "image::log_luminance").measure(source.into(), target.into(), Measure::LogLuminance)
}

/// Writes the chroma in OKLab, which is 0 for gray and about 0.3 for the purest colors, to a gray image.
pub fn chroma<'a>(stream: &Stream, source: impl Into<Image<'a>>, target: impl Into<ImageMut<'a>>) -> Result<()> {
    Call::new(stream, "image::chroma").measure(source.into(), target.into(), Measure::Chroma)
}

/// The `CHANGE` of `map.comp`.
#[derive(Clone, Copy, Default)]
pub enum Change {
    #[default]
    Keep,
    Correct,
    Dehaze,
    Denoise,
    ApplyFit,
}

/// The `MEASURE` of `map.comp`.
#[derive(Clone, Copy, Default)]
pub enum Measure {
    #[default]
    LogLuminance,
    Chroma,
    DarkestChannel,
    /// The two axes of OKLab's color, one to each target.
    Opponents,
    /// The darkest channel as a share of the sliders' airlight.
    Haze,
}

/// A pass of `map.comp`. Its images have one size, and each target is apart from the sources or is one of them.
#[derive(Clone, Copy, Default)]
pub struct Map<'a> {
    pub change: Change,
    pub measure: Measure,
    pub fits: [Option<Image<'a>>; 3],
    pub target: Option<ImageMut<'a>>,
    pub lightness: Option<ImageMut<'a>>,
    pub measures: [Option<ImageMut<'a>>; 2],
    /// A whole buffer of one element.
    pub sliders: Option<View<'a, Sliders>>,
}

impl Call<'_> {
    /// Checks that the target can take the source's color and alpha as they are.
    pub fn ensure_colors(self, source: Image, target: ImageMut) -> Result<()> {
        self.ensure_channels("source", source, READS_COLOR)?;
        let is_premultiplied = source.format().channels() == Channels::Premultiplied;
        let allowed: &[_] =
            if is_premultiplied { &[Channels::Premultiplied] } else { &[Channels::Rgb, Channels::Rgba] };
        self.ensure_channels("target", target.view(), allowed)
    }

    pub fn ensure_color_map(self, source: Image, target: ImageMut) -> Result<()> {
        self.ensure_colors(source, target)?;
        self.ensure_in_step("source", source, target)
    }

    pub fn ensure_measure(self, source: Image, target: ImageMut) -> Result<()> {
        self.ensure_channels("source", source, READS_COLOR)?;
        self.ensure_channels("target", target.view(), &[Channels::Gray])?;
        self.ensure_in_step("source", source, target)
    }

    /// The sliders of [`Change::Correct`].
    pub fn corrections(self, gains: [f32; 3], eyes: &[Eye]) -> Result<Sliders> {
        self.ensure_finite("gains", &gains)?;
        self.ensure(eyes.len() <= MAX_EYES, format_args!("there are {} eyes, and may be {MAX_EYES}", eyes.len()))?;
        let mut slots = [[0.0; 4]; MAX_EYES];
        for (slot, &Eye { center: [x, y], radius, strength }) in slots.iter_mut().zip(eyes) {
            self.ensure_finite("an eye's center", &[x, y])?;
            self.ensure_within("an eye's radius", radius, 0.0, MAX_SIDE as f32)?;
            self.ensure_within("an eye's strength", strength, 0.0, 1.0)?;
            *slot = [x, y, radius, strength];
        }
        Ok(Sliders { gains, eye_count: eyes.len() as u32, eyes: slots, ..Sliders::default() })
    }

    pub fn correct(self, source: Image, target: ImageMut, gains: [f32; 3], eyes: &[Eye]) -> Result<()> {
        self.ensure_color_map(source, target)?;
        let sliders = self.stream.upload(&[self.corrections(gains, eyes)?])?;
        let sliders = Some(sliders.view());
        self.map(source, Map { change: Change::Correct, target: Some(target), sliders, ..Map::default() })
    }

    fn measure(self, source: Image, target: ImageMut, measure: Measure) -> Result<()> {
        self.ensure_measure(source, target)?;
        self.map(source, Map { measure, measures: [Some(target), None], ..Map::default() })
    }

    pub fn map(self, source: Image, map: Map) -> Result<()> {
        let (workgroup, steps) = (self.workgroup(self.tuning.map.workgroup), self.tuning.map.steps);
        let sources = [Some(source), map.fits[0], map.fits[1], map.fits[2]];
        let targets = [map.target, map.lightness, map.measures[0], map.measures[1]];
        self.tiles(&Pass { sources: &sources, targets: &targets, reach: &|area| area, pixel_cost: 0 }, &|tile| {
            let constants = Constants {
                source_format: tile.format(0),
                fit_format: tile.format(1),
                green_red_fit_format: tile.format(2),
                blue_yellow_fit_format: tile.format(3),
                target_format: tile.format(4),
                lightness_format: tile.format(5),
                measure_format: tile.format(6),
                second_measure_format: tile.format(7),
                workgroup_size_x: workgroup,
                steps,
                change: map.change as u32,
                measure: map.measure as u32,
            };
            let buffers = Buffers {
                source: tile.source(0),
                fit: tile.source(1),
                green_red_fit: tile.source(2),
                blue_yellow_fit: tile.source(3),
                target: tile.target(4),
                lightness: tile.target(5),
                measure: tile.target(6),
                second_measure: tile.target(7),
                sliders: map.sliders,
            };
            let kernel = Kernel::new(self.device(), constants)?;
            let launch = kernel.launch(self.stream, buffers, Push { tile: tile.header() }).work(tile.bytes(), 0);
            // SAFETY: besides the tile's images it reads one `Sliders`, which each pass that needs it is given.
            unsafe { launch.dispatch(tile.grid([workgroup * steps, 1])) }
        })
    }
}
