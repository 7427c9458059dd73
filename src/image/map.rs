//! The pass that changes and measures each pixel by itself, which many operations are built from.

pub use super::shaders::map::Sliders;
use super::shaders::map::{Buffers, Constants, Kernel, Push};
use super::{Image, ImageMut, call::Call, tiles::Pass};
use crate::{Result, View};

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
