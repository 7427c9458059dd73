//! The per-pixel pass, which changes each pixel and computes planes from it. Many operations are built on it.

pub use super::shaders::map::Params;
use super::shaders::map::{Buffers, Constants, Kernel, Push};
use super::{Image, ImageMut, call::Call, tiles::Pass};
use crate::{Result, View};

/// The values of `CHANGE` in `map.comp`.
#[derive(Clone, Copy, Default)]
pub enum Change {
    #[default]
    Keep,
    Correct,
    Dehaze,
    Denoise,
    ApplyFit,
}

/// The values of `MEASURE` in `map.comp`.
#[derive(Clone, Copy, Default)]
pub enum Measure {
    #[default]
    LogLuminance,
    Chroma,
    DarkestChannel,
    /// OKLab's a and b, one to each of the two measure targets.
    Opponents,
    /// The darkest channel, relative to the airlight in the parameters.
    Haze,
}

/// The arguments of one pass of `map.comp`. All its images have the same size, and each target is either disjoint from
/// the sources or identical to one of them.
#[derive(Clone, Copy, Default)]
pub struct Map<'a> {
    pub change: Change,
    pub measure: Measure,
    pub fits: [Option<Image<'a>>; 3],
    pub target: Option<ImageMut<'a>>,
    pub lightness: Option<ImageMut<'a>>,
    pub measures: [Option<ImageMut<'a>>; 2],
    /// A whole buffer with one element.
    pub params: Option<View<'a, Params>>,
}

impl Call<'_> {
    pub(super) fn map(self, source: Image, map: Map) -> Result<()> {
        let (workgroup, steps) = (self.workgroup(self.tuning.map.workgroup), self.tuning.map.steps);
        let sources = [Some(source), map.fits[0], map.fits[1], map.fits[2]];
        let targets = [map.target, map.lightness, map.measures[0], map.measures[1]];
        self.tiles(&Pass { sources: &sources, targets: &targets, footprint: &|area| area, pixel_cost: 0 }, &|tile| {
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
                params: map.params,
            };
            let kernel = Kernel::new(self.device(), constants)?;
            let launch = kernel.launch(self.stream, buffers, Push { tile: tile.header() }).work(tile.bytes(), 0);
            // SAFETY: apart from the tile's images, the kernel reads one `Params`, and every pass that needs it
            // supplies it.
            unsafe { launch.dispatch(tile.grid([workgroup * steps, 1])) }
        })
    }
}
