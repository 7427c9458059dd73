//! The median filter.

use super::shaders::median::{Buffers, Constants, Kernel, Push};
use super::{Format, Image, ImageMut, call::Call, rect::Rect, tiles::Pass};
use crate::{Result, Stream};

/// With 32 rounds over a window, this keeps an invocation below the 65,535 after which lavapipe ends its loops.
const MAX_RADIUS: u32 = 40;

/// Makes each channel, alpha too, the median of the `2·radius + 1` pixels square around it. The radius is at most 40.
///
/// Radii of 1 and 2 load each pixel of the window once. Others load it about `log2` of its size times.
pub fn median<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    radius: u32,
) -> Result<()> {
    let (mut source, mut target) = (source.into(), target.into());
    Call::new(stream, "image::median").run(|call| {
        call.ensure(radius <= MAX_RADIUS, format_args!("`radius` is {radius}, and may be {MAX_RADIUS}"))?;
        call.ensure_filter(source, target, source.size())?;
        if source.format() == target.format() {
            (source, target) = (source.relabeled(Format::uncurved), target.relabeled(Format::uncurved));
        }

        let small_radius = if radius <= 2 { radius as i32 } else { 0 };
        let pixel_cost = u64::from(2 * radius + 1).pow(2) * if small_radius > 0 { 4 } else { 64 };
        let reach = |area: Rect| area.grown([radius; 2], source.size());
        call.tiles(&Pass { sources: &[Some(source)], targets: &[Some(target)], reach: &reach, pixel_cost }, &|tile| {
            let constants = Constants { source_format: tile.format(0), target_format: tile.format(1), small_radius };
            let buffers = Buffers { source: tile.source(0), target: tile.target(1) };
            let push = Push { tile: tile.header(), radius: radius as i32 };
            let kernel = Kernel::new(call.device(), constants)?;
            let launch = kernel.launch(stream, buffers, push).work(tile.bytes(), 0).cost(tile.cost());
            // SAFETY: it has only the tile's images, and each round of its search halves a range of 32 bits.
            unsafe { launch.dispatch(tile.grid_of(&kernel)) }
        })
    })
}
