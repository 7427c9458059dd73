//! Gray planes that are computed from a picture: its luminance, its chroma and its dark channel.

use super::map::{Map, Measure};
use super::window::{Extent, Statistic};
use super::{Format, Image, ImageMut, Sample, call::Call};
use crate::{Result, Stream};

/// Writes the base-2 logarithm of the Rec. 709 luminance, clamped to at least −16, to a gray image.
pub fn log_luminance<'a>(stream: &Stream, source: impl Into<Image<'a>>, target: impl Into<ImageMut<'a>>) -> Result<()> {
    Call::new(stream, "image::log_luminance")
        .run(|call| call.measure(source.into(), target.into(), Measure::LogLuminance))
}

/// Writes the OKLab chroma to a gray image. It is 0 for gray, and about 0.3 for the most saturated colors.
pub fn chroma<'a>(stream: &Stream, source: impl Into<Image<'a>>, target: impl Into<ImageMut<'a>>) -> Result<()> {
    Call::new(stream, "image::chroma").run(|call| call.measure(source.into(), target.into(), Measure::Chroma))
}

/// Writes the minimum of red, green and blue over the square window of `2·radius + 1` pixels around each pixel, to a
/// gray image.
///
/// The cost does not grow with the radius.
pub fn dark_channel<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    radius: u32,
) -> Result<()> {
    let (source, target) = (source.into(), target.into());
    Call::new(stream, "image::dark_channel").run(|call| {
        call.ensure_measure(source, target)?;
        let mut darkest = call.scratch(source.size(), Format::GRAY_F32)?;
        let measures = [Some(darkest.view_mut()), None];
        call.map(source, Map { measure: Measure::DarkestChannel, measures, ..Map::default() })?;
        call.square(Statistic::Minimum, darkest.view(), target, Extent::fixed(radius, 0.0), Sample::F32)
    })
}

impl Call<'_> {
    fn measure(self, source: Image, target: ImageMut, measure: Measure) -> Result<()> {
        self.ensure_measure(source, target)?;
        self.map(source, Map { measure, measures: [Some(target), None], ..Map::default() })
    }
}
