//! Resampling of images to another height and width.

use super::{
    DType, OwnedTensor, Tensor, TensorMut,
    call::{Call, groups},
    copy::with_bindable_images,
    ids::ResizeFilter as Filter,
    lane_group::PORTABLE_WORKGROUP,
    shaders::resize::{Buffers, Constants, Kernel, Push},
    split::{Axes, ELEMENTS},
    strided::{access, element_access, moved, shape, strides, vec4_count},
};
use crate::{Result, Stream};

/// The longest side, so that a kernel's coordinates fit in 32 bits.
const MAX_LEN: usize = 1 << 28;

/// The most taps along one axis. One invocation loops over the taps of four outputs, and lavapipe silently ends an
/// invocation's loops after 65,535 iterations in total.
const MAX_TAPS: usize = 1 << 11;

/// With more taps than this for each output, two separable passes are faster than one pass over both axes.
const MAX_TAPS_IN_ONE_PASS: usize = 64;

/// The fractional bits of a fixed-point position.
const FRACTION_BITS: u32 = 32;

/// The largest scale, and the reciprocal of the smallest, so that the arithmetic of positions fits in 128 bits.
const MAX_SCALE: f32 = 1_048_576.0;

/// The position in the input of output pixel `i` of a [`resize`], along an axis that changes from `m` pixels to `n`.
/// The scale `s` is `n / m`, unless [`Resize::scales`] sets it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PixelGrid {
    /// `(i + ½) / s − ½`: both images cover the same area.
    #[default]
    HalfPixel,
    /// `i · (m − 1) / (s · m − 1)`, or 0 if `n` is 1: the corner pixels coincide.
    AlignCorners,
    /// `i / s`. By default, nearest-neighbour sampling then rounds the position down, as PyTorch's `nearest` does.
    Asymmetric,
    /// As [`HalfPixel`](Self::HalfPixel), or 0 if `n` is 1.
    PytorchHalfPixel,
    /// As [`HalfPixel`](Self::HalfPixel), shifted so that the centres of both images coincide even if `s · m` is not an
    /// integer.
    HalfPixelSymmetric,
}

/// How [`Resize::nearest`] rounds a position that lies between two pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NearestRounding {
    /// Down.
    Floor,
    /// Up.
    Ceil,
    /// To the nearest pixel, with ties rounded down.
    PreferFloor,
    /// To the nearest pixel, with ties rounded up.
    PreferCeil,
}

/// The settings of a [`resize`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Resize {
    filter: Filter,
    cubic_slope: f32,
    grid: PixelGrid,
    antialias: bool,
    rounding: Option<NearestRounding>,
    scales: Option<[f32; 2]>,
    exclude_outside: Option<bool>,
}

impl Resize {
    /// Nearest-neighbour sampling. The [rounding](Self::rounding) picks the input pixel.
    pub fn nearest() -> Self {
        Self {
            filter: Filter::Nearest,
            cubic_slope: 0.0,
            grid: PixelGrid::default(),
            antialias: false,
            rounding: None,
            scales: None,
            exclude_outside: None,
        }
    }

    /// Bilinear interpolation.
    pub fn linear() -> Self {
        Self { filter: Filter::Linear, ..Self::nearest() }
    }

    /// Bicubic interpolation with Keys' parameter `a`, from −1 to 0. PyTorch and OpenCV use −0.75, and Pillow uses
    /// −0.5.
    pub fn cubic(a: f32) -> Self {
        Self { filter: Filter::Cubic, cubic_slope: a, ..Self::nearest() }
    }

    /// Sets how output pixels map to positions in the input. The default is [`PixelGrid::HalfPixel`].
    pub fn grid(self, grid: PixelGrid) -> Self {
        Self { grid, ..self }
    }

    /// Whether a linear or cubic filter is widened along an axis that shrinks, so that every input pixel contributes.
    pub fn antialias(self, antialias: bool) -> Self {
        Self { antialias, ..self }
    }

    /// Whether taps outside the image are left out, and the weights of the others rescaled to sum to 1. Otherwise those
    /// taps read the nearest pixel. By default they are left out only with antialiasing, as in Pillow and PyTorch.
    pub fn exclude_outside(self, exclude_outside: bool) -> Self {
        Self { exclude_outside: Some(exclude_outside), ..self }
    }

    /// Sets the rounding of nearest-neighbour sampling. The default is [`NearestRounding::PreferCeil`], or
    /// [`NearestRounding::Floor`] on the [asymmetric](PixelGrid::Asymmetric) grid.
    pub fn rounding(self, rounding: NearestRounding) -> Self {
        Self { rounding: Some(rounding), ..self }
    }

    /// Sets the vertical and the horizontal scale of the [grid](PixelGrid). By default they are the ratios of the
    /// output's sides to the input's. A side of the output must not exceed the input's side times its scale, rounded to
    /// the nearest integer.
    ///
    /// A scale is interpreted as the simple fraction that rounds to it, so `1.0 / 3.0` takes exactly every third pixel.
    pub fn scales(self, scales: [f32; 2]) -> Self {
        Self { scales: Some(scales), ..self }
    }

    /// How the vertical and the horizontal axis are sampled to resize an image from one `[height, width]` to another,
    /// or the reason why the settings are invalid.
    pub(super) fn axes(self, from: [usize; 2], to: [usize; 2]) -> Result<[Axis; 2], String> {
        if !(-1.0..=0.0).contains(&self.cubic_slope) {
            return Err(format!("the cubic filter's parameter is {}, and must be from −1 to 0", self.cubic_slope));
        } else if from.contains(&0) && !to.contains(&0) || from.iter().chain(&to).any(|&len| len > MAX_LEN) {
            return Err(format!("an image of {from:?} cannot become {to:?}: it is empty, or a side passes {MAX_LEN}"));
        }
        let axis = |axis: usize| {
            let (from, to) = (from[axis].max(1) as i128, to[axis].max(1) as i128);
            let Some(scale) = self.scales.map(|scales| scales[axis]) else {
                return Ok(self.axis(from, to, [to, from]));
            };
            let fraction = (MAX_SCALE.recip()..=MAX_SCALE).contains(&scale).then(|| as_fraction(scale));
            let fraction = fraction
                .filter(|&[numerator, denominator]| to == 1 || (2 * to - 1) * denominator <= 2 * from * numerator);
            let refusal = || format!("a scale of {scale} is out of range, or too small to make {to} pixels of {from}");
            // If the scaled side is under half a pixel, and was rounded up to 1, that pixel would sample outside the
            // image. The scale is raised to prevent that.
            let reaching = |[numerator, denominator]: [i128; 2]| [numerator, denominator.min(2 * from * numerator)];
            fraction.map(|fraction| self.axis(from, to, reaching(fraction))).ok_or_else(refusal)
        };
        let axes = [axis(0)?, axis(1)?];
        match axes.iter().all(|axis| axis.taps <= MAX_TAPS) {
            true => Ok(axes),
            false => Err(format!("from {from:?} to {to:?}, the filter is wider than {MAX_TAPS} pixels")),
        }
    }

    /// The sampling of one axis, with the scale `p / q`.
    fn axis(self, from: i128, to: i128, [p, q]: [i128; 2]) -> Axis {
        // Output `i` lies at `(start + i · step) / divisor`. The three terms are reduced to lowest terms, and then
        // doubled so that the divisor is even.
        let terms = match self.grid {
            PixelGrid::PytorchHalfPixel if to == 1 => [0, q, p],
            PixelGrid::HalfPixel | PixelGrid::PytorchHalfPixel => [q - p, 2 * q, 2 * p],
            PixelGrid::HalfPixelSymmetric => [q - p + from * p - to * q, 2 * q, 2 * p],
            PixelGrid::AlignCorners => [0, (from - 1) * q, (from * p).max(to.max(2) * q) - q],
            PixelGrid::Asymmetric => [0, q, p],
        };
        let common = terms.into_iter().fold(0, gcd);
        let [start, step, divisor] = terms.map(|term| term / common * 2);
        let width = if self.antialias && self.filter != Filter::Nearest { step.max(divisor) } else { divisor };
        let (stretch, radius) =
            ((width as f64 / divisor as f64) as f32, if self.filter == Filter::Cubic { 2 } else { 1 });
        let usual =
            if self.grid == PixelGrid::Asymmetric { NearestRounding::Floor } else { NearestRounding::PreferCeil };
        let to_first_tap = match self.rounding.unwrap_or(usual) {
            _ if self.filter != Filter::Nearest => divisor - radius * width,
            NearestRounding::Floor => 0,
            NearestRounding::Ceil => divisor - 2,
            NearestRounding::PreferFloor => (divisor / 2 - 1) / 2 * 2,
            NearestRounding::PreferCeil => divisor / 4 * 2,
        };
        // Rounding up keeps a position that is exactly on a pixel from falling to the previous pixel.
        let fixed = |numerator: i128| -(-numerator << FRACTION_BITS).div_euclid(divisor) as i64;
        let taps = if self.filter == Filter::Nearest { 1 } else { (2.0 * radius as f32 * stretch).ceil() as usize };
        Axis { start: fixed(start + to_first_tap), step: fixed(step), stretch, taps }
    }
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

/// The numerator and the denominator of the first convergent of the scale's continued fraction that rounds to the
/// scale.
fn as_fraction(scale: f32) -> [i128; 2] {
    // Any scale in range is a multiple of 2⁻⁴⁴.
    let (mut top, mut bottom) = ((f64::from(scale) * 2f64.powi(44)) as i128, 1 << 44);
    let (mut earlier, mut fraction) = ([0, 1], [1, 0]);
    while (fraction[0] as f64 / fraction[1] as f64) as f32 != scale {
        (earlier, fraction) = (fraction, [0, 1].map(|part| top / bottom * fraction[part] + earlier[part]));
        (top, bottom) = (bottom, top % bottom);
    }
    fraction
}

/// How one axis is sampled. `start` and `step` are in fixed point, and the first tap of output `i` is the integer part
/// of `start + i · step`.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    start: i64,
    step: i64,
    stretch: f32,
    taps: usize,
}

/// Resamples the last two axes of `x` to the height and width of `out`. `x` is `[images, channels, height, width]`, or
/// has fewer leading axes.
///
/// For channels-last data, pass [permuted](Tensor::permute) tensors. Positions are exact for sides of up to 46,340
/// pixels. An antialiasing filter may be up to 2,048 pixels wide.
///
/// ```
/// use lapilli::{Device, ml::{self, Resize}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, mut out) = (stream.upload(&[0.0f32, 4.0])?, stream.zeros::<f32>(4)?);
/// ml::resize(&stream, &x, &mut out, Resize::linear())?;
/// assert_eq!(stream.to_vec(&out)?, [0.0, 1.0, 3.0, 4.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn resize<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Resize,
) -> Result<()> {
    let (x, out) = (x.into(), out.into());
    Call::new(stream, "ml::resize").run(|call| {
        call.ensure_four_axes([("x", x), ("out", out.view())])?;
        call.ensure_float("x", &x)?;
        call.ensure_float("out", &out.view())?;
        call.ensure_disjoint("x", &x, &out)?;
        let (from @ [images, channels, height, width], to @ [.., rows, columns]) =
            (x.layout.dims(), out.view().layout.dims());
        call.ensure(
            from[..2] == to[..2],
            format_args!(
                "`x` has the shape {:?} and `out` has {:?}, which may differ only in two axes",
                x.shape(),
                out.shape()
            ),
        )?;
        let [down, across] = options.axes([height, width], [rows, columns]).map_err(|reason| call.invalid(reason))?;
        let (x, out) = (x.reshape(&from)?, out.reshape(&to)?);
        let packed = with_bindable_images(call, x)?;
        let x = packed.as_ref().map_or(x, OwnedTensor::view);
        if down.taps * across.taps <= MAX_TAPS_IN_ONE_PASS || out.is_empty() {
            return resample(call, x, out, options, [down, across]);
        }
        // The axis that shrinks more goes first, so that the intermediate image is smaller than the input.
        let unchanged = options.grid(PixelGrid::HalfPixel).axis(1, 1, [1, 1]);
        let (sides, passes) = match rows * width <= height * columns {
            true => ([rows, width], [[down, unchanged], [unchanged, across]]),
            false => ([height, columns], [[unchanged, across], [down, unchanged]]),
        };
        // SAFETY: the first pass writes every element.
        let mut between = unsafe { OwnedTensor::uninit(stream, DType::F32, &[images, channels, sides[0], sides[1]]) }?;
        resample(call, x, between.view_mut(), options, passes[0])?;
        resample(call, between.view(), out, options, passes[1])
    })
}

fn resample(call: Call, x: Tensor, out: TensorMut, options: Resize, axes: [Axis; 2]) -> Result<()> {
    let ([.., height, width], taps) = (x.layout.dims(), axes[0].taps * axes[1].taps);
    let channels_last = out.view().layout.steps()[1] == 1;
    let order = if channels_last { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
    // A dispatch binds whole images of the input, even if it reads only a part of each.
    const IMAGES: Axes = [Some(0), Some(1), None, None];
    let split = call.split(out.view().layout.dims(), [(x, IMAGES), (out.into(), ELEMENTS)])?;

    for piece in split.shortened(|lens| lens.iter().product::<usize>().saturating_mul(taps)).pieces() {
        let (x, out) = (piece.of(x, IMAGES)?.permute(&order)?, piece.of_mut(out, ELEMENTS)?.permute(&order)?);
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            filter: options.filter.id(),
            cubic_slope: options.cubic_slope,
            excludes_outside: options.exclude_outside.unwrap_or(options.antialias),
            channels_last,
            x_access: if channels_last { access(&x) } else { element_access(&x) },
            out_access: access(&out.view()),
            ..Constants::DEFAULT
        };
        let words = |[y, x]: [i64; 2]| [y >> FRACTION_BITS, x >> FRACTION_BITS, y, x].map(|word| word as u32);
        let push = Push {
            image: [height as u32, width as u32],
            shape: shape(&out.view()),
            x_strides: strides(&x),
            out_strides: strides(&out.view()),
            start: words([0, 1].map(|axis| axes[axis].start + piece.range(2 + axis).start as i64 * axes[axis].step)),
            step: words(axes.map(|axis| axis.step)),
            stretch: axes.map(|axis| axis.stretch),
        };
        let kernel = Kernel::new(call.device(), constants)?;
        let launch = kernel.launch(call.stream, Buffers { x: x.bytes(), out: out.bytes() }, push);
        let (loads, grid) = ((out.len() * taps) as u64, groups(vec4_count(&out.view()), PORTABLE_WORKGROUP));
        // SAFETY: the kernel writes the elements of `out`. It reads `x` in the same images and channels, and clamps
        // every coordinate to the image, which is not empty.
        unsafe { launch.work(moved([x, out.view()]), 2 * loads).cost(4 * loads).dispatch(grid)? };
    }
    Ok(())
}
