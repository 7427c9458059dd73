//! The context of one image operation, and the checks of its arguments.

use super::{Channels, Format, Image, ImageBuffer, ImageMut, tuning::Tuning};
use crate::Result;
use crate::kit::{PORTABLE_WORKGROUP, TunedCall};

/// The channel layouts that can be read as a color.
const READS_COLOR: &[Channels] = &[Channels::Gray, Channels::Rgb, Channels::Rgba, Channels::Premultiplied];

pub type Call<'a> = TunedCall<'a, Tuning>;

impl Call<'_> {
    /// Returns `wanted` if the device allows a workgroup of that size, and otherwise a size that every device allows.
    pub(super) fn workgroup(self, wanted: u32) -> u32 {
        if wanted <= self.device().caps().max_workgroup_size()[0] { wanted } else { PORTABLE_WORKGROUP }
    }

    /// Runs a part of the operation under a profile scope.
    pub(super) fn scoped<T>(self, label: &str, part: impl FnOnce(Call) -> T) -> T {
        part(Call { stream: &self.stream.scope(label), ..self })
    }

    /// An uninitialized image, for one pass to write and later passes to read.
    pub(super) fn scratch(self, size: [u32; 2], format: Format) -> Result<ImageBuffer> {
        // SAFETY: every caller first uses it as the target of a pass, and a pass writes every pixel of its targets.
        unsafe { ImageBuffer::uninit(self.stream, size, format) }
    }

    pub(super) fn ensure_size(self, name: &str, image: Image, size: [u32; 2]) -> Result<()> {
        let ([width, height], [wanted_width, wanted_height]) = (image.size(), size);
        let reason = format_args!("`{name}` is {width}×{height}, and must be {wanted_width}×{wanted_height}");
        self.ensure(image.size() == size, reason)
    }

    pub(super) fn ensure_channels(self, name: &str, image: Image, allowed: &[Channels]) -> Result<()> {
        let channels = image.format().channels();
        self.ensure(
            allowed.contains(&channels),
            format_args!("`{name}` is {channels:?}, and must be one of {allowed:?}"),
        )
    }

    pub(super) fn ensure_disjoint(self, name: &str, source: Image, target: ImageMut) -> Result<()> {
        self.ensure(!target.bytes().overlaps(source.bytes()), format_args!("`{name}` overlaps the target"))
    }

    /// Checks the images of a per-pixel operation. They must have the same size, and be either disjoint or identical.
    pub(super) fn ensure_per_pixel(self, name: &str, source: Image, target: ImageMut) -> Result<()> {
        self.ensure_size("target", target.view(), source.size())?;
        let allowed = source == target.view() || !target.bytes().overlaps(source.bytes());
        self.ensure(allowed, format_args!("`{name}` overlaps the target, and is not the same image"))
    }

    /// Checks the images of a filter. The target must have this size and the source's channels, and must not overlap
    /// the source.
    pub(super) fn ensure_filter(self, source: Image, target: ImageMut, size: [u32; 2]) -> Result<()> {
        self.ensure_size("target", target.view(), size)?;
        self.ensure_channels("target", target.view(), &[source.format().channels()])?;
        self.ensure_disjoint("source", source, target)
    }

    /// Checks that `pixel.glsl` can convert the source's channels to the target's.
    pub(super) fn ensure_convertible(self, source: Image, target: ImageMut) -> Result<()> {
        use Channels::*;
        let allowed: &[_] = match source.format().channels() {
            Gray => &[Gray, Rgb, Rgba, Premultiplied],
            Pair => &[Pair],
            Rgb | Rgba | Premultiplied => &[Rgb, Rgba, Premultiplied],
        };
        self.ensure_channels("target", target.view(), allowed)
    }

    /// Checks that the target can store the source's color and alpha without changing the kind of alpha.
    pub(super) fn ensure_colors(self, source: Image, target: ImageMut) -> Result<()> {
        self.ensure_channels("source", source, READS_COLOR)?;
        let is_premultiplied = source.format().channels() == Channels::Premultiplied;
        let allowed: &[_] =
            if is_premultiplied { &[Channels::Premultiplied] } else { &[Channels::Rgb, Channels::Rgba] };
        self.ensure_channels("target", target.view(), allowed)
    }

    pub(super) fn ensure_color_map(self, source: Image, target: ImageMut) -> Result<()> {
        self.ensure_colors(source, target)?;
        self.ensure_per_pixel("source", source, target)
    }

    pub(super) fn ensure_measure(self, source: Image, target: ImageMut) -> Result<()> {
        self.ensure_channels("source", source, READS_COLOR)?;
        self.ensure_channels("target", target.view(), &[Channels::Gray])?;
        self.ensure_per_pixel("source", source, target)
    }
}
