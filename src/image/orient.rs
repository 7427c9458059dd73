//! Conversion between formats, and the eight EXIF orientations.

use super::shaders::orient::{Buffers, Constants, Kernel, Push};
use super::{Format, Image, ImageMut, call::Call, rect::Rect, tiles::Pass};
use crate::{Result, Stream};

/// The transform that makes a stored image upright. The variants are in the order of the EXIF values 1 to 8.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Orientation {
    /// No change.
    #[default]
    Upright,
    /// Swap left and right.
    FlipHorizontal,
    /// Rotate by 180°.
    Rotate180,
    /// Swap top and bottom.
    FlipVertical,
    /// Swap rows and columns.
    Transpose,
    /// Rotate by 90° clockwise.
    Rotate90,
    /// Mirror in the diagonal from the top right to the bottom left.
    Transverse,
    /// Rotate by 90° counterclockwise.
    Rotate270,
}

impl Orientation {
    /// The orientation for an EXIF value, or `None` if the value is not from 1 to 8.
    pub fn from_exif(value: u32) -> Option<Self> {
        use Orientation::*;
        let all = [Upright, FlipHorizontal, Rotate180, FlipVertical, Transpose, Rotate90, Transverse, Rotate270];
        all.get(value.checked_sub(1)? as usize).copied()
    }

    /// The size of an image after the transform.
    pub fn size(self, [width, height]: [u32; 2]) -> [u32; 2] {
        if self.transposes() { [height, width] } else { [width, height] }
    }

    fn transposes(self) -> bool {
        matches!(self, Self::Transpose | Self::Rotate90 | Self::Transverse | Self::Rotate270)
    }

    /// Whether the source's x and y axes are reversed.
    fn flips(self) -> [bool; 2] {
        match self {
            Self::Upright | Self::Transpose => [false, false],
            Self::FlipHorizontal | Self::Rotate270 => [true, false],
            Self::FlipVertical | Self::Rotate90 => [false, true],
            Self::Rotate180 | Self::Transverse => [true, true],
        }
    }
}

/// Copies an image into another format.
///
/// Gray becomes three equal channels, a missing alpha becomes 1, and alpha is dropped if the target has none. Color
/// cannot be converted to gray. Between straight and premultiplied alpha, the color is multiplied or divided by alpha.
/// Otherwise, if the sample types are equal, values are copied exactly.
pub fn convert<'a>(stream: &Stream, source: impl Into<Image<'a>>, target: impl Into<ImageMut<'a>>) -> Result<()> {
    Call::new(stream, "image::convert").run(|call| call.orient(source.into(), target.into(), Orientation::Upright))
}

/// Rotates or mirrors an image, and converts it as [`convert`] does. The target's size must be [`Orientation::size`].
pub fn orient<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    orientation: Orientation,
) -> Result<()> {
    Call::new(stream, "image::orient").run(|call| call.orient(source.into(), target.into(), orientation))
}

impl Call<'_> {
    pub(super) fn orient(self, mut source: Image, mut target: ImageMut, orientation: Orientation) -> Result<()> {
        self.ensure_size("target", target.view(), orientation.size(source.size()))?;
        self.ensure_convertible(source, target)?;
        self.ensure_disjoint("source", source, target)?;
        let (from, to) = (source.format(), target.format());
        if from.sample() == to.sample() && (from.channels() == to.channels() || from.channels().count() < 4) {
            (source, target) = (source.relabeled(Format::uncurved), target.relabeled(Format::uncurved));
        }

        let (transposes, flips, size) = (orientation.transposes(), orientation.flips(), source.size());
        let shape = if transposes { self.tuning.transpose } else { self.tuning.mirror };
        let workgroup = self.workgroup(shape.workgroup);
        let pixels = shape.workgroup * shape.steps;
        let footprint = |area: Rect| {
            let Rect { left, top, right, bottom } = if transposes { area.transposed() } else { area };
            let (left, right) = if flips[0] { (size[0] - right, size[0] - left) } else { (left, right) };
            let (top, bottom) = if flips[1] { (size[1] - bottom, size[1] - top) } else { (top, bottom) };
            Rect { left, top, right, bottom }
        };
        let pass = Pass { sources: &[Some(source)], targets: &[Some(target)], footprint: &footprint, pixel_cost: 0 };
        self.tiles_in_place(&pass, &|tile| {
            let constants = Constants {
                source_format: tile.format(0),
                target_format: tile.format(1),
                workgroup_size_x: workgroup,
                width: shape.width,
                steps: pixels / workgroup,
                transposes,
            };
            let push = Push {
                tile: tile.header(),
                corner: [0, 1].map(|axis| if flips[axis] { size[axis] as i32 - 1 } else { 0 }),
                direction: flips.map(|flips| if flips { -1 } else { 1 }),
            };
            let kernel = Kernel::new(self.device(), constants)?;
            let launch = kernel.launch(self.stream, Buffers { source: tile.source(0), target: tile.target(1) }, push);
            // SAFETY: the kernel accesses only the tile's images, and a block fits its shared memory.
            unsafe { launch.work(tile.bytes(), 0).dispatch(tile.grid([shape.width, pixels / shape.width])) }
        })
    }
}
