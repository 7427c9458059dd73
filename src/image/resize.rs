//! The operations that are separable filters: resizing, subsampling and the Gaussian blur.

use super::{Filter, Format, Image, ImageMut, call::Call, resample::Resampling, view::MAX_SIDE, weights::Axis};
use crate::{Result, Stream};

/// The largest standard deviation of a Gaussian blur, in pixels.
const MAX_SIGMA: f32 = 10_000.0;

/// The weights for resizing from one size to another, kept on the device for use with many images.
///
/// ```
/// use lapilli::Device;
/// use lapilli::image::{Filter, Format, ImageBuffer, Resize};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let halve = Resize::new(&stream, [4, 1], [2, 1], Filter::Box)?;
/// let mut small = ImageBuffer::zeros(&stream, [2, 1], Format::GRAY_F32)?;
///
/// for (pixels, means) in [([1.0f32, 3.0, 5.0, 7.0], [2.0, 6.0]), ([0.0, 1.0, 1.0, 1.0], [0.5, 1.0])] {
///     let frame = ImageBuffer::upload(&stream, &pixels, [4, 1], Format::GRAY_F32)?;
///     halve.run(&stream, &frame, &mut small)?;
///     assert_eq!(small.to_vec::<f32>(&stream)?, means);
/// }
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Debug)]
pub struct Resize {
    resampling: Resampling,
    filter: Filter,
}

impl Resize {
    /// Computes and uploads the weights.
    ///
    /// # Errors
    /// Fails if a side exceeds 2²⁰, or if the source is empty and the target is not. It also fails for an extreme
    /// reduction, in which one target column would span more than 131,072 source columns, or 8 consecutive target rows
    /// more than 131,072 source rows.
    pub fn new(stream: &Stream, from: [u32; 2], to: [u32; 2], filter: Filter) -> Result<Self> {
        Call::new(stream, "image::resize").run(|call| Self::planned(call, from, to, filter))
    }

    pub(super) fn planned(call: Call, from: [u32; 2], to: [u32; 2], filter: Filter) -> Result<Self> {
        let reason = format_args!("{}×{} cannot be resized to {}×{}", from[0], from[1], to[0], to[1]);
        let are_sides = from.iter().chain(&to).all(|&side| side <= MAX_SIDE);
        call.ensure(are_sides && (to.contains(&0) || !from.contains(&0)), reason)?;
        // An empty target needs no weights, and its source may be empty too.
        let axis = |at: usize| match to.contains(&0) {
            true => Axis::identity(to[at]),
            false => Axis::resize(from[at], to[at], filter),
        };
        Ok(Self { resampling: call.resampling(from, [0, 1].map(axis))?, filter })
    }

    /// Like [`resize`], for images of the sizes that were given to [`new`](Self::new).
    pub fn run<'a>(
        &self,
        stream: &Stream,
        source: impl Into<Image<'a>>,
        target: impl Into<ImageMut<'a>>,
    ) -> Result<()> {
        Call::new(stream, "image::resize").run(|call| call.resize(self, source.into(), target.into()))
    }
}

/// Scales an image to the size of the target, with Pillow's filters but in linear light.
///
/// When shrinking, the filter is widened to prevent aliasing. At the edges it is truncated and renormalized. Each call
/// computes the weights, so keep a [`Resize`] to compute them only once.
pub fn resize<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    filter: Filter,
) -> Result<()> {
    let (source, target) = (source.into(), target.into());
    Resize::new(stream, source.size(), target.size(), filter)?.run(stream, source, target)
}

/// Replaces each block of `factor` × `factor` pixels with its mean, like Pillow's `reduce`.
///
/// The target's sides must be the source's divided by `factor`, rounded up. The blocks at the right and bottom edges
/// may be partial.
pub fn subsample<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    factor: u32,
) -> Result<()> {
    let (source, target) = (source.into(), target.into());
    Call::new(stream, "image::subsample").run(|call| {
        call.ensure(factor > 0, format_args!("`factor` is 0"))?;
        call.ensure_filter(source, target, source.size().map(|side| side.div_ceil(factor)))?;
        call.resample(&call.subsampling(source.size(), factor)?, source, target)
    })
}

/// Blurs with a Gaussian whose standard deviation `sigma` is from 0 to 10,000 pixels. As in SciPy, it is truncated at
/// `4·sigma`.
///
/// The cost grows with `sigma`. Three box blurs approximate a wide Gaussian at a fixed cost.
pub fn gaussian_blur<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    sigma: f32,
) -> Result<()> {
    let (source, target) = (source.into(), target.into());
    Call::new(stream, "image::gaussian_blur").run(|call| {
        call.ensure_within("sigma", sigma, 0.0, MAX_SIGMA)?;
        call.ensure_filter(source, target, source.size())?;
        let axes = source.size().map(|side| Axis::gaussian(side, sigma.into()));
        call.resample(&call.resampling(source.size(), axes)?, source, target)
    })
}

impl Call<'_> {
    pub(super) fn resize(self, resize: &Resize, mut source: Image, mut target: ImageMut) -> Result<()> {
        let [from, to] = resize.resampling.sizes();
        self.ensure_size("source", source, from)?;
        self.ensure_filter(source, target, to)?;
        if resize.filter == Filter::Nearest {
            (source, target) = (source.relabeled(Format::unweighted), target.relabeled(Format::unweighted));
        }
        self.resample(&resize.resampling, source, target)
    }

    pub(super) fn subsampling(self, size: [u32; 2], factor: u32) -> Result<Resampling> {
        self.resampling(size, size.map(|side| Axis::scaled(side, side.div_ceil(factor), factor.into(), Filter::Box)))
    }
}
