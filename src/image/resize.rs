//! The operations that are a separable filter: resizing, subsampling and the Gaussian blur.

use super::{Filter, Format, Image, ImageMut, call::Call, resample::Resampling, view::MAX_SIDE, weights::Axis};
use crate::{Result, Stream};

/// The largest deviation of a Gaussian blur, in pixels.
const MAX_SIGMA: f32 = 10_000.0;

/// The weights for resizing from one size to another, kept on the device for many images.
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
    /// Works out and uploads the weights.
    ///
    /// # Errors
    /// A side above 2²⁰, an empty source for a target that is not empty, and a reduction so steep that one
    /// column of the target would span more than 131,072 of the source's, or 8 rows in a run more than 131,072 rows.
    pub fn new(stream: &Stream, from: [u32; 2], to: [u32; 2], filter: Filter) -> Result<Self> {
        Call::new(stream, "image::resize").run(|call| Self::planned(call, from, to, filter))
    }

    pub(super) fn planned(call: Call, from: [u32; 2], to: [u32; 2], filter: Filter) -> Result<Self> {
        let reason = format_args!("{}×{} cannot be resized to {}×{}", from[0], from[1], to[0], to[1]);
        let are_sides = from.iter().chain(&to).all(|&side| side <= MAX_SIDE);
        call.ensure(are_sides && (to.contains(&0) || !from.contains(&0)), reason)?;
        // An empty target takes no weights, and its source may have no pixels to weigh.
        let axis = |at: usize| match to.contains(&0) {
            true => Axis::identity(to[at]),
            false => Axis::resize(from[at], to[at], filter),
        };
        Ok(Self { resampling: call.resampling(from, [0, 1].map(axis))?, filter })
    }

    /// As [`resize`], for images of the sizes that this was made for.
    pub fn run<'a>(
        &self,
        stream: &Stream,
        source: impl Into<Image<'a>>,
        target: impl Into<ImageMut<'a>>,
    ) -> Result<()> {
        Call::new(stream, "image::resize").run(|call| call.resize(self, source.into(), target.into()))
    }
}

/// Scales an image to the size of the target, as Pillow does but in linear light.
///
/// The filter widens when shrinking, so nothing aliases, and at the edges it is cut short and scaled up to a sum of 1.
/// The weights are worked out at each call: keep a [`Resize`] to do that once.
pub fn resize<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    filter: Filter,
) -> Result<()> {
    let (source, target) = (source.into(), target.into());
    Resize::new(stream, source.size(), target.size(), filter)?.run(stream, source, target)
}

/// Makes each pixel the mean of a square of `factor` by `factor`, as Pillow's `reduce` does.
///
/// The target's sides are the source's divided by `factor` and rounded up. The last squares may be cut short.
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

/// Blurs with a Gaussian of deviation `sigma`, from 0 to 10,000 pixels, that is cut off at `4·sigma` as SciPy's is.
///
/// The cost grows with `sigma`. Three box blurs come close to a wide one, at a fixed cost.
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
    pub fn resize(self, resize: &Resize, mut source: Image, mut target: ImageMut) -> Result<()> {
        let [from, to] = resize.resampling.sizes();
        self.ensure_size("source", source, from)?;
        self.ensure_filter(source, target, to)?;
        if resize.filter == Filter::Nearest {
            (source, target) = (source.relabeled(Format::unweighted), target.relabeled(Format::unweighted));
        }
        self.resample(&resize.resampling, source, target)
    }

    pub fn subsampling(self, size: [u32; 2], factor: u32) -> Result<Resampling> {
        self.resampling(size, size.map(|side| Axis::scaled(side, side.div_ceil(factor), factor.into(), Filter::Box)))
    }
}
