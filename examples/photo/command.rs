//! Runs a picture through the stages that the flags request.

use crate::files::{Kind, Photo};
use crate::options::{Filters, Geometry, Map, Options};
use crate::scene;
use anyhow::{Context, Result, ensure};
use lapilli::Stream;
use lapilli::image::{self, Channels, Format, Haze, Image, ImageBuffer, ImageMut, Orientation, Pipeline, Sample};
use std::fs;

const JPEG_QUALITY: u8 = 92;
/// The lowest value that `image::log_luminance` writes.
const DARKEST_STOPS: f32 = -16.0;

pub fn run(stream: &Stream, options: &Options) -> Result<()> {
    let (Options { input, output, .. }, kind) = (options, Kind::of(&options.output)?);
    let mut photo =
        if input.as_os_str() == "scene" { scene::landscape() } else { Photo::read(input, kind, options.alpha)? };
    let image = ImageBuffer::upload(stream, &photo.pixels, photo.size, photo.format)?;
    let mut work = Work { stream, image, is_changed: false };

    work.orient(photo.source.orientation)?;
    work.reshape(&options.geometry)?;
    work.filter(&options.filters)?;
    let (edit, stored) = (options.edit(), kind.sample(photo.format.sample(), options.show.is_some()));
    if edit.is_some() || options.show.is_some() {
        work.set_fourth_plane_aside()?;
    }
    if let Some(edit) = &edit {
        let channels = if work.channels() == Channels::Gray { Channels::Rgb } else { work.channels() };
        // The pipeline dithers as it encodes, so it writes the file's sample type directly unless `--show` follows.
        let format = Format::new(channels, if options.show.is_some() { Sample::F32 } else { stored });
        work.step(work.size(), format, |from, to| Pipeline::new(stream, from, to, edit)?.run(stream, edit).map(drop))?;
    }
    if let Some(map) = options.show {
        work.show(map, options)?;
        photo.source.profile = None;
        if matches!(map, Map::LogLuminance) && kind != Kind::Npy {
            work.shade_stops()?;
        }
    }

    // Copy an unchanged file, because re-encoding a JPEG or passing doubles through f32 would alter it.
    let must_encode = work.is_changed || (options.quality.is_some() && kind != Kind::Npy);
    if !must_encode && photo.source.kind == Some(kind) {
        return fs::write(output, fs::read(input)?).with_context(|| format!("cannot write {}", output.display()));
    }
    if let Some(value) = photo.source.largest_rounded {
        ensure!((value as f32).is_finite(), "the array holds {value:e}, which is beyond the range of float32");
        eprintln!("warning: precision is lost, because the stages compute in float32");
    }
    if kind == Kind::Jpeg && work.channels() == Channels::Rgba {
        work.convert(Format::new(Channels::Premultiplied, Sample::F32))?;
        work.convert(Format::new(Channels::Rgb, stored))?;
    }
    work.convert(Format::new(work.channels(), stored))?;
    let (size, format, pixels) = (work.size(), work.image.format(), work.image.to_vec(stream)?);
    Photo { size, format, pixels, ..photo }.write(output, options.quality.unwrap_or(JPEG_QUALITY))
}

/// The picture after the stages so far.
struct Work<'a> {
    stream: &'a Stream,
    image: ImageBuffer,
    is_changed: bool,
}

impl Work<'_> {
    fn size(&self) -> [u32; 2] {
        self.image.size()
    }

    fn channels(&self) -> Channels {
        self.image.format().channels()
    }

    fn step(
        &mut self,
        size: [u32; 2],
        format: Format,
        stage: impl FnOnce(Image, ImageMut) -> lapilli::Result<()>,
    ) -> Result<()> {
        let mut next = ImageBuffer::zeros(self.stream, size, format)?;
        stage(self.image.view(), next.view_mut())?;
        (self.image, self.is_changed) = (next, true);
        Ok(())
    }

    /// Runs a stage into an `f32` image with the same channels.
    fn linear(&mut self, size: [u32; 2], stage: impl FnOnce(Image, ImageMut) -> lapilli::Result<()>) -> Result<()> {
        self.step(size, Format::new(self.channels(), Sample::F32), stage)
    }

    fn convert(&mut self, format: Format) -> Result<()> {
        let (stream, is_needed) = (self.stream, format != self.image.format());
        if is_needed { self.step(self.size(), format, |from, to| image::convert(stream, from, to)) } else { Ok(()) }
    }

    fn orient(&mut self, orientation: Orientation) -> Result<()> {
        if orientation == Orientation::Upright {
            return Ok(());
        }
        let (stream, format) = (self.stream, self.image.format());
        self.step(orientation.size(self.size()), format, |from, to| image::orient(stream, from, to, orientation))
    }

    fn reshape(&mut self, geometry: &Geometry) -> Result<()> {
        let stream = self.stream;
        self.orient(geometry.orient.unwrap_or_default())?;
        if let Some(warp) = geometry.warp(self.size()) {
            self.linear(self.size(), |from, to| image::warp(stream, from, to, warp))?;
        }
        if let Some([size, corner]) = geometry.crop {
            self.image.view().crop(corner, size).context("--crop")?;
            self.linear(size, |from, to| image::convert(stream, from.crop(corner, size)?, to))?;
        }
        if let Some(factor) = geometry.subsample {
            let size = self.size().map(|side| side.div_ceil(factor));
            self.linear(size, |from, to| image::subsample(stream, from, to, factor))?;
        }
        if let Some(size) = geometry.resize {
            self.linear(size, |from, to| image::resize(stream, from, to, geometry.filter))?;
        }
        Ok(())
    }

    fn filter(&mut self, filters: &Filters) -> Result<()> {
        let (stream, size) = (self.stream, self.size());
        if let Some(radius) = filters.median {
            self.linear(size, |from, to| image::median(stream, from, to, radius))?;
        }
        if let Some(radius) = filters.box_blur {
            self.linear(size, |from, to| image::box_blur(stream, from, to, radius))?;
        }
        if let Some(sigma) = filters.gaussian_blur {
            self.linear(size, |from, to| image::gaussian_blur(stream, from, to, sigma))?;
        }
        if let Some(radius) = filters.guided {
            self.linear(size, |from, to| image::guided_filter(stream, from, from, to, radius, filters.epsilon))?;
        }
        Ok(())
    }

    /// Relabels a fourth plane that is not alpha as straight alpha, which an edit passes through. Otherwise the edit
    /// would divide the other three planes by it.
    fn set_fourth_plane_aside(&mut self) -> Result<()> {
        if self.channels() == Channels::Premultiplied {
            let format = Format::new(Channels::Rgba, self.image.format().sample());
            let mut straight = ImageBuffer::zeros(self.stream, self.size(), format)?;
            self.stream.copy(self.image.bytes(), straight.bytes_mut())?;
            self.image = straight;
        }
        Ok(())
    }

    /// Log luminance is negative below white, which a picture cannot store. This maps its range linearly onto the gray
    /// levels.
    fn shade_stops(&mut self) -> Result<()> {
        let shade = |stops: f32| (255.0 * (1.0 - stops / DARKEST_STOPS)).round() as u8;
        let grays: Vec<_> = self.image.to_vec(self.stream)?.into_iter().map(shade).collect();
        self.image = ImageBuffer::upload(self.stream, &grays, self.size(), Format::new(Channels::Gray, Sample::Srgb8))?;
        Ok(())
    }

    fn show(&mut self, map: Map, options: &Options) -> Result<()> {
        let (stream, mask) = (self.stream, options.effects.local.first().map(|local| &local.mask));
        self.step(self.size(), Format::GRAY_F32, |from, to| match (map, mask) {
            (Map::LogLuminance, _) => image::log_luminance(stream, from, to),
            (Map::Chroma, _) => image::chroma(stream, from, to),
            (Map::DarkChannel, _) => image::dark_channel(stream, from, to, Haze::new(0.0).radius),
            (Map::Mask, Some(mask)) => image::draw_mask(stream, from, to, mask),
            (Map::Mask, None) => Err(lapilli::Error::invalid_argument("--show mask", "it needs a --local")),
        })
    }
}
