//! The guided filter of He, Sun and Tang, which smooths a plane while preserving the edges of a guide.

use super::map::{Change, Map};
use super::window::{Extent, Statistic};
use super::{Channels, Format, Image, ImageBuffer, ImageMut, Sample, call::Call};
use crate::{Result, Stream};

/// Smooths `source` while preserving the edges of `guide`. All three images must be gray and of the same size, and any
/// of them may be the same image.
///
/// In each square window of `2·radius + 1` pixels, the filter fits a linear function from the guide to the source.
/// Where the guide's variance is well below `epsilon`, the result is a blur, and where it is well above, edges are
/// preserved. `epsilon` must be positive. The filter takes five passes whatever the radius, and they are cheaper if the
/// guide is the source.
pub fn guided_filter<'a>(
    stream: &Stream,
    guide: impl Into<Image<'a>>,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    radius: u32,
    epsilon: f32,
) -> Result<()> {
    let (guide, source, target) = (guide.into(), source.into(), target.into());
    Call::new(stream, "image::guided_filter").run(|call| {
        call.ensure(epsilon.is_normal() && epsilon > 0.0, format_args!("`epsilon` is {epsilon}, and must be above 0"))?;
        call.ensure_channels("target", target.view(), &[Channels::Gray])?;
        for (name, image) in [("guide", guide), ("source", source)] {
            call.ensure_channels(name, image, &[Channels::Gray])?;
            call.ensure_per_pixel(name, image, target)?;
        }
        let subject = Some(source).filter(|&source| source != guide);
        let fit = call.fit_in(Sample::F32, guide, subject, Extent::fixed(radius, epsilon))?;
        call.apply_fit(guide, fit.view(), target)
    })
}

impl Call<'_> {
    /// Computes the *fit* of a guided filter: for each pixel, the slope and the offset that map the guide to the
    /// result. The caller fuses the application of the fit into its own kernel. `subject` is the plane to smooth, and
    /// defaults to the guide.
    ///
    /// This is for the stages of an edit, whose guide is a lightness and whose epsilon is above 10⁻⁴. It stores `f16`
    /// between the passes, which halves their traffic and changes such a result by about 10⁻³. `guide.glsl` bounds the
    /// planes so that they fit `f16`.
    pub(super) fn fit(self, guide: Image, subject: Option<Image>, extent: Extent) -> Result<ImageBuffer> {
        self.fit_in(Sample::F16, guide, subject, extent)
    }

    fn fit_in(self, sample: Sample, guide: Image, subject: Option<Image>, extent: Extent) -> Result<ImageBuffer> {
        let mut fit = self.scratch(guide.size(), Format::new(Channels::Pair, sample))?;
        let target = fit.view_mut();
        // A self-guided filter must distinguish small variances, so its moments stay in `f32`. There are only two of
        // them.
        let moments = if subject.is_some() { sample } else { Sample::F32 };
        // An edit's guides are bounded and near zero. A user's guide may have any offset, and so needs central moments.
        let statistic = if sample == Sample::F32 { Statistic::CentralFit(subject) } else { Statistic::Fit(subject) };
        self.square(statistic, guide, target, extent, moments)?;
        self.square(Statistic::Mean, target.view(), target, extent, sample)?;
        Ok(fit)
    }

    pub(super) fn apply_fit(self, guide: Image, fit: Image, target: ImageMut) -> Result<()> {
        let fits = [Some(fit), None, None];
        self.map(guide, Map { change: Change::ApplyFit, fits, target: Some(target), ..Map::default() })
    }

    /// Computes an image's lightness plane, which guides the stages of an edit.
    pub(super) fn lightness(self, source: Image) -> Result<ImageBuffer> {
        let mut lightness = self.scratch(source.size(), Format::GRAY_F32)?;
        self.map(source, Map { lightness: Some(lightness.view_mut()), ..Map::default() })?;
        Ok(lightness)
    }
}
