//! The last stage: tone, color, detail, effects and encoding, in one kernel.

pub use super::shaders::finish::Params;
use super::shaders::finish::{Amounts, Buffers, Constants, Kernel, Push};
use super::window::{Extent, Statistic};
use super::{Adjustments, Channels, Finish, Format, Image, ImageMut, Sample, call::Call, rect::Rect, tiles::Pass};
use crate::{Result, Stream, View};

/// The most masks that an edit can have.
pub const MAX_MASKS: usize = 8;
// Checks at compile time that the kernel has room for that many.
const _: fn(Params) -> [Amounts; 1 + MAX_MASKS] = |params| params.amounts;

/// Applies a [`Finish`], and encodes the result in the target's format. The target may be the source.
///
/// Each of up to 8 `locals` pairs a gray mask of the source's size with adjustments. Those are added to the whole
/// image's adjustments, weighted by the mask. Alpha is unchanged.
pub fn finish<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    finish: &Finish,
    locals: &[(Image<'a>, Adjustments)],
) -> Result<()> {
    let (source, target) = (source.into(), target.into());
    Call::new(stream, "image::finish").run(|call| {
        call.ensure_color_map(source, target)?;
        for &(mask, _) in locals {
            call.ensure_size("mask", mask, source.size())?;
            call.ensure_channels("mask", mask, &[Channels::Gray])?;
            call.ensure_disjoint("mask", mask, target)?;
        }
        let params = stream.upload(&[finish.params(call, locals.iter().map(|local| local.1))?])?;
        let lightness = call.lightness(source)?;
        let finishing = Finishing {
            lightness: lightness.view(),
            extents: finish.windows().map(Extent::from),
            masks: std::array::from_fn(|index| locals.get(index).map(|local| local.0)),
            params: params.view(),
        };
        call.finish(source, target, finishing)
    })
}

/// The inputs of the last stage, apart from its source.
pub struct Finishing<'a> {
    pub lightness: Image<'a>,
    /// The windows of the base layer and of the texture blur.
    pub extents: [Extent<'a>; 2],
    /// Each mask is a gray plane, or a guided filter's fit (a slope and an offset) whose guide is the lightness.
    pub masks: [Option<Image<'a>>; MAX_MASKS],
    /// A whole buffer with one element.
    pub params: View<'a, Params>,
}

impl Call<'_> {
    pub(super) fn finish(self, source: Image, target: ImageMut, finishing: Finishing) -> Result<()> {
        let (Finishing { lightness, extents: [base, texture], masks, params }, size) = (finishing, source.size());
        let base = self.fit(lightness, None, base)?;
        let mut blurred = self.scratch(size, Format::GRAY_F32)?;
        self.square(Statistic::Mean, lightness, blurred.view_mut(), texture, Sample::F32)?;

        let sources = [&[source, lightness, base.view(), blurred.view()].map(Some)[..], &masks].concat();
        let footprint = |area: Rect| area.grown([1, 1], size);
        self.tiles(
            &Pass { sources: &sources, targets: &[Some(target)], footprint: &footprint, pixel_cost: 0 },
            &|tile| {
                let constants = Constants {
                    source_format: tile.format(0),
                    lightness_format: tile.format(1),
                    base_format: tile.format(2),
                    blurred_format: tile.format(3),
                    mask_0_format: tile.format(4),
                    mask_1_format: tile.format(5),
                    mask_2_format: tile.format(6),
                    mask_3_format: tile.format(7),
                    mask_4_format: tile.format(8),
                    mask_5_format: tile.format(9),
                    mask_6_format: tile.format(10),
                    mask_7_format: tile.format(11),
                    target_format: tile.format(12),
                };
                let buffers = Buffers {
                    source: tile.source(0),
                    lightness: tile.source(1),
                    base: tile.source(2),
                    blurred: tile.source(3),
                    mask_0: tile.source(4),
                    mask_1: tile.source(5),
                    mask_2: tile.source(6),
                    mask_3: tile.source(7),
                    mask_4: tile.source(8),
                    mask_5: tile.source(9),
                    mask_6: tile.source(10),
                    mask_7: tile.source(11),
                    target: tile.target(12),
                    settings: params,
                };
                let kernel = Kernel::new(self.device(), constants)?;
                let launch =
                    kernel.launch(self.stream, buffers, Push { tile: tile.header(), size: size.map(u32::cast_signed) });
                // SAFETY: apart from the tile's images, the kernel reads one `Params`, and clamps every index into it.
                unsafe { launch.work(tile.bytes(), 0).dispatch(tile.grid_of(&kernel)) }
            },
        )
    }
}
