//! One call of an operation, and the checks of its arguments.

use super::{Channels, Format, Image, ImageBuffer, ImageMut, tuning::Tuning};
use crate::{Device, Error, Result, Stream};
use std::fmt;

/// The invocations that a workgroup can have on any device.
const PORTABLE_WORKGROUP: u32 = 128;

/// The channels that a color can be read from.
const READS_COLOR: &[Channels] = &[Channels::Gray, Channels::Rgb, Channels::Rgba, Channels::Premultiplied];

/// Its errors carry the operation's name.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub stream: &'a Stream,
    pub name: &'static str,
    pub tuning: Tuning,
}

impl<'a> Call<'a> {
    pub fn new(stream: &'a Stream, name: &'static str) -> Self {
        Self { stream, name, tuning: Tuning::DEFAULT }
    }

    /// Runs the body of a public operation. Every error from it names this call, whichever kernel it arose in.
    pub fn run<T>(self, body: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        body(self).map_err(|error| error.in_call(self.name))
    }

    pub fn device(self) -> &'a Device {
        self.stream.device()
    }

    /// A workgroup of the size wanted, or else one that any device allows.
    pub fn workgroup(self, wanted: u32) -> u32 {
        if wanted <= self.device().caps().max_workgroup_size()[0] { wanted } else { PORTABLE_WORKGROUP }
    }

    /// Runs a part of the call under a label, for profiles.
    pub fn scoped<T>(self, label: &str, part: impl FnOnce(Call) -> T) -> T {
        part(Call { stream: &self.stream.scope(label), ..self })
    }

    /// An image for a pass to fill, and for later ones to read.
    pub fn scratch(self, size: [u32; 2], format: Format) -> Result<ImageBuffer> {
        // SAFETY: every caller first makes it the target of a pass, and a pass writes all of its targets.
        unsafe { ImageBuffer::uninit(self.stream, size, format) }
    }

    pub fn ensure(self, holds: bool, reason: fmt::Arguments) -> Result<()> {
        if holds { Ok(()) } else { Err(Error::invalid_argument(self.name, reason.to_string())) }
    }

    pub fn ensure_finite(self, name: &str, values: &[f32]) -> Result<()> {
        self.ensure(values.iter().all(|value| value.is_finite()), format_args!("`{name}` is not finite: {values:?}"))
    }

    pub fn ensure_within(self, name: &str, value: f32, least: f32, most: f32) -> Result<()> {
        let reason = format_args!("`{name}` is {value}, and must be from {least} to {most}");
        self.ensure((least..=most).contains(&value), reason)
    }

    pub fn ensure_size(self, name: &str, image: Image, size: [u32; 2]) -> Result<()> {
        let ([width, height], [wanted_width, wanted_height]) = (image.size(), size);
        let reason = format_args!("`{name}` is {width}×{height}, and must be {wanted_width}×{wanted_height}");
        self.ensure(image.size() == size, reason)
    }

    pub fn ensure_channels(self, name: &str, image: Image, allowed: &[Channels]) -> Result<()> {
        let channels = image.format().channels();
        self.ensure(
            allowed.contains(&channels),
            format_args!("`{name}` is {channels:?}, and must be one of {allowed:?}"),
        )
    }

    pub fn ensure_apart(self, name: &str, source: Image, target: ImageMut) -> Result<()> {
        self.ensure(!target.bytes().overlaps(source.bytes()), format_args!("`{name}` overlaps the target"))
    }

    /// Checks the source of an operation that reads a pixel only to write the same one.
    pub fn ensure_in_step(self, name: &str, source: Image, target: ImageMut) -> Result<()> {
        self.ensure_size("target", target.view(), source.size())?;
        let allowed = source == target.view() || !target.bytes().overlaps(source.bytes());
        self.ensure(allowed, format_args!("`{name}` overlaps the target, and is not the same image"))
    }

    /// Checks the images of a filter, whose target has this size and the source's channels.
    pub fn ensure_filter(self, source: Image, target: ImageMut, size: [u32; 2]) -> Result<()> {
        self.ensure_size("target", target.view(), size)?;
        self.ensure_channels("target", target.view(), &[source.format().channels()])?;
        self.ensure_apart("source", source, target)
    }

    /// Checks that `pixel.glsl` can make the target's channels of the source's.
    pub fn ensure_convertible(self, source: Image, target: ImageMut) -> Result<()> {
        use Channels::*;
        let allowed: &[_] = match source.format().channels() {
            Gray => &[Gray, Rgb, Rgba, Premultiplied],
            Pair => &[Pair],
            Rgb | Rgba | Premultiplied => &[Rgb, Rgba, Premultiplied],
        };
        self.ensure_channels("target", target.view(), allowed)
    }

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
}
