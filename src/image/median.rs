//! The median filter.

use super::shaders::median::{Buffers, Constants, Kernel, Push};
use super::{Format, Image, ImageMut, call::Call, rect::Rect, tiles::Pass};
use crate::{Result, Stream};

/// lavapipe ends an invocation's loops after 65,535 iterations. At this radius, 32 rounds of bisection over the window
/// stay below that.
const MAX_RADIUS: u32 = 40;

/// Replaces each channel, including alpha, with its median over the square window of `2·radius + 1` pixels. The radius
/// may be at most 40.
///
/// With a radius of 1 or 2, each pixel of the window is loaded once. With any other radius, it is loaded about
/// `log2(n)` times for a window of `n` pixels.
pub fn median<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    radius: u32,
) -> Result<()> {
    let (mut source, mut target) = (source.into(), target.into());
    Call::new(stream, "image::median").run(|call| {
        call.ensure(radius <= MAX_RADIUS, format_args!("`radius` is {radius}, but the limit is {MAX_RADIUS}"))?;
        call.ensure_filter(source, target, source.size())?;
        if source.format() == target.format() {
            (source, target) = (source.relabeled(Format::uncurved), target.relabeled(Format::uncurved));
        }

        let small_radius = if radius <= 2 { radius as i32 } else { 0 };
        let pixel_cost = u64::from(2 * radius + 1).pow(2) * if small_radius > 0 { 4 } else { 64 };
        let footprint = |area: Rect| area.grown([radius; 2], source.size());
        call.tiles(
            &Pass { sources: &[Some(source)], targets: &[Some(target)], footprint: &footprint, pixel_cost },
            &|tile| {
                let constants =
                    Constants { source_format: tile.format(0), target_format: tile.format(1), small_radius };
                let buffers = Buffers { source: tile.source(0), target: tile.target(1) };
                let push = Push { tile: tile.header(), radius: radius as i32 };
                let kernel = Kernel::new(call.device(), constants)?;
                let launch = kernel.launch(stream, buffers, push).work(tile.bytes(), 0).cost(tile.cost());
                // SAFETY: the kernel accesses only the tile's images. It terminates, because each round of its search
                // halves a 32-bit range.
                unsafe { launch.dispatch(tile.grid_of(&kernel)) }
            },
        )
    })
}
