//! Resampling of images to another height and width.

use super::{
    DType, OwnedTensor, Tensor, TensorMut,
    call::{Call, groups},
    ids::ResizeFilter as Filter,
    shaders::resize::{Buffers, Constants, Kernel, Push},
    split::{Axes, ELEMENTS},
    strided::{access, element_access, moved, quad_count, shape, strides},
    team::PORTABLE_WORKGROUP,
};
use crate::{Result, Stream};

/// No side is longer, so that a kernel's coordinates fit in 32 bits.
const MAX_LEN: usize = 1 << 28;

/// One invocation loops over the taps of four outputs, and lavapipe ends its loops after 65,535 iterations in all.
const MAX_TAPS: usize = 1 << 11;

/// With more taps than this for each output, a pass for each axis is faster than one for both.
const MAX_TAPS_IN_ONE_PASS: usize = 64;

/// The bits of a position's fraction.
const FRACTION_BITS: u32 = 32;

/// Where output `i` of a [`resize`] lies in the input, along an axis that goes from `m` pixels to `n`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PixelGrid {
    /// `(i + ½) · m / n − ½`: both images cover the same area.
    #[default]
    HalfPixel,
    /// `i · (m − 1) / (n − 1)`, or 0 if `n` is 1: the corner pixels coincide.
    AlignCorners,
    /// `i · m / n`. The nearest pixel is then the one at or before that place, as in PyTorch's `nearest`.
    Asymmetric,
}

/// The settings of a [`resize`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Resize {
    filter: Filter,
    cubic_slope: f32,
    grid: PixelGrid,
    antialias: bool,
}

impl Resize {
    /// Each output is the nearest pixel, or of two the later.
    pub fn nearest() -> Self {
        Self { filter: Filter::Nearest, cubic_slope: 0.0, grid: PixelGrid::default(), antialias: false }
    }

    /// Bilinear interpolation.
    pub fn linear() -> Self {
        Self { filter: Filter::Linear, ..Self::nearest() }
    }

    /// Bicubic interpolation with Keys' parameter `a`, from −1 to 0. PyTorch and OpenCV have −0.75, and Pillow has −0.5.
    pub fn cubic(a: f32) -> Self {
        Self { filter: Filter::Cubic, cubic_slope: a, ..Self::nearest() }
    }

    /// The default is [`PixelGrid::HalfPixel`].
    pub fn grid(self, grid: PixelGrid) -> Self {
        Self { grid, ..self }
    }

    /// Whether a linear or cubic filter widens along an axis that shrinks, so that every pixel counts. Taps outside the image are
    /// then left out, as in Pillow. Without it they take the nearest pixel.
    pub fn antialias(self, antialias: bool) -> Self {
        Self { antialias, ..self }
    }

    /// The sampling of the rows and of the columns for these heights and widths, or why there is none.
    pub(super) fn axes(self, from: [usize; 2], to: [usize; 2]) -> Result<[Axis; 2], String> {
        if !(-1.0..=0.0).contains(&self.cubic_slope) {
            return Err(format!("the cubic filter's parameter is {}, and must be from −1 to 0", self.cubic_slope));
        } else if from.contains(&0) && !to.contains(&0) || from.iter().chain(&to).any(|&len| len > MAX_LEN) {
            return Err(format!("an image of {from:?} cannot become {to:?}: it is empty, or a side passes {MAX_LEN}"));
        }
        let axes = [0, 1].map(|axis| self.axis(from[axis].max(1) as i128, to[axis].max(1) as i128));
        match axes.iter().all(|axis| axis.taps <= MAX_TAPS) {
            true => Ok(axes),
            false => Err(format!("from {from:?} to {to:?}, the filter is wider than {MAX_TAPS} pixels")),
        }
    }

    fn axis(self, from: i128, to: i128) -> Axis {
        // Output `i` lies at `(start + i · step) / divisor`.
        let [start, step, divisor] = match self.grid {
            PixelGrid::HalfPixel => [from - to, 2 * from, 2 * to],
            PixelGrid::AlignCorners => [0, 2 * (from - 1), 2 * (to - 1).max(1)],
            PixelGrid::Asymmetric => [0, 2 * from, 2 * to],
        };
        let width = if self.antialias && self.filter != Filter::Nearest { step.max(divisor) } else { divisor };
        let (stretch, radius) =
            ((width as f64 / divisor as f64) as f32, if self.filter == Filter::Cubic { 2 } else { 1 });
        let to_first_tap = match (self.filter, self.grid) {
            (Filter::Nearest, PixelGrid::Asymmetric) => 0,
            (Filter::Nearest, _) => divisor / 2,
            _ => divisor - radius * width,
        };
        // Rounding up keeps a position that is exactly a pixel's from falling to the pixel before.
        let fixed = |numerator: i128| -(-numerator << FRACTION_BITS).div_euclid(divisor) as i64;
        let taps = if self.filter == Filter::Nearest { 1 } else { (2.0 * radius as f32 * stretch).ceil() as usize };
        Axis { start: fixed(start + to_first_tap), step: fixed(step), stretch, taps }
    }
}

/// How one axis is sampled. The first tap of output `i` is the integer part of `start + i · step`, which are in fixed point.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    start: i64,
    step: i64,
    stretch: f32,
    taps: usize,
}

/// Resamples the last two axes of `x`, which is `[images, channels, height, width]` or has fewer leading axes, to those of `out`.
///
/// For channels that are last in memory, pass [permuted](Tensor::permute) tensors. Positions are exact for sides of up to 46,340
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
        if down.taps * across.taps <= MAX_TAPS_IN_ONE_PASS || out.is_empty() {
            return resample(call, x, out, options, [down, across]);
        }
        // SAFETY: the first pass writes every element.
        let mut between = unsafe { OwnedTensor::uninit(stream, DType::F32, &[images, channels, rows, width]) }?;
        let unchanged = options.grid(PixelGrid::HalfPixel).axis(1, 1);
        resample(call, x, between.view_mut(), options, [down, unchanged])?;
        resample(call, between.view(), out, options, [unchanged, across])
    })
}

fn resample(call: Call, x: Tensor, out: TensorMut, options: Resize, axes: [Axis; 2]) -> Result<()> {
    let ([.., height, width], taps) = (x.layout.dims(), axes[0].taps * axes[1].taps);
    let channels_last = out.view().layout.steps()[1] == 1;
    let order = if channels_last { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
    // A dispatch binds whole images, of which it may need only a part.
    const IMAGES: Axes = [Some(0), Some(1), None, None];
    let split = call.split(out.view().layout.dims(), [(x, IMAGES), (out.into(), ELEMENTS)])?;

    for piece in split.shortened(|lens| lens.iter().product::<usize>().saturating_mul(taps)).pieces() {
        let (x, out) = (piece.of(x, IMAGES)?.permute(&order)?, piece.of_mut(out, ELEMENTS)?.permute(&order)?);
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            filter: options.filter.id(),
            cubic_slope: options.cubic_slope,
            excludes_outside: options.antialias,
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
        let (loads, grid) = ((out.len() * taps) as u64, groups(quad_count(&out.view()), PORTABLE_WORKGROUP));
        // SAFETY: the kernel writes the elements of `out`. It reads `x` in the same images and channels, and clamps every
        // place to the image, which is not empty.
        unsafe { launch.work(moved([x, out.view()]), 2 * loads).cost(4 * loads).dispatch(grid)? };
    }
    Ok(())
}
