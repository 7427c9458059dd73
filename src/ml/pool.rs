//! Pooling in two dimensions.

use super::{
    DType, OwnedTensor, Reduction, Tensor, TensorMut,
    call::{Call, groups},
    copy::with_bindable_images,
    ids::PoolOp as Operation,
    lane_group::PORTABLE_WORKGROUP,
    reduce_axes,
    shaders::pool::{Buffers, Constants, Kernel, Push},
    split::{Axes, ELEMENTS},
    strided::{VEC4_LEN, access, element_access, moved, packet_type, row_count, row_len, shape, strides},
};
use crate::{Result, Stream};
use std::array;

/// The most elements in a window. One invocation loops over a whole window, and lavapipe silently ends an invocation's
/// loops after 65,535 iterations in total.
pub const MAX_WINDOW: usize = 1 << 14;

/// The limit on strides, dilations and padded sides, so that a kernel's coordinates cannot wrap around into the image.
const MAX_LEN: usize = 1 << 28;

/// The side of the largest block of taps that `pool.comp` loads at once.
const MAX_BLOCK: usize = 3;

/// The settings of a [`pool2d`]. Each pair is a height and then a width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Pool2d {
    operation: Operation,
    window: [usize; 2],
    stride: [usize; 2],
    /// For each axis, the padding before the image and after it.
    padding: [[usize; 2]; 2],
    dilation: [usize; 2],
    ceil_mode: bool,
    /// For adaptive pooling, the size of the output, from which the windows are derived.
    adaptive: Option<[usize; 2]>,
}

impl Pool2d {
    /// The largest element of each window, or NaN if the window has a NaN. Padding counts as −∞.
    pub fn max(window: [usize; 2]) -> Self {
        Self {
            operation: Operation::Maximum,
            window,
            stride: window,
            padding: [[0; 2]; 2],
            dilation: [1; 2],
            ceil_mode: false,
            adaptive: None,
        }
    }

    /// The mean of each window. Padding counts as zeros.
    pub fn average(window: [usize; 2]) -> Self {
        Self { operation: Operation::MeanOfWindow, ..Self::max(window) }
    }

    /// The mean of the part of each window that lies in the image.
    pub fn average_without_padding(window: [usize; 2]) -> Self {
        Self { operation: Operation::MeanOfImage, ..Self::max(window) }
    }

    /// Adaptive max pooling: the windows are chosen to give an output of this size. Along an axis that shrinks from `m`
    /// elements to `n`, window `i` covers `⌊i · m / n⌋` up to, but not including, `⌈(i + 1) · m / n⌉`. Setting a
    /// stride, padding, dilation or `ceil_mode` as well is an error.
    pub fn adaptive_max(size: [usize; 2]) -> Self {
        Self { adaptive: Some(size), ..Self::max([1; 2]) }
    }

    /// Adaptive average pooling, with the windows of [`adaptive_max`](Self::adaptive_max).
    pub fn adaptive_average(size: [usize; 2]) -> Self {
        Self { operation: Operation::MeanOfImage, ..Self::adaptive_max(size) }
    }

    /// The distance between windows. The default is the size of a window.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// The padding on both sides of each axis. The default is 0.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        self.padding_by_side(padding.map(|amount| [amount; 2]))
    }

    /// As [`padding`](Self::padding), with the amounts before and after each axis: `[[top, bottom], [left, right]]`.
    pub fn padding_by_side(self, padding: [[usize; 2]; 2]) -> Self {
        Self { padding, ..self }
    }

    /// Whether the number of windows is rounded up, as in PyTorch and ONNX. The last window may then extend past the
    /// padding, and means do not count that part. A window that would start after the image is left out.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// The distance between the elements of a window. The default is 1.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// Whether there is a single window over the whole image. That case runs as a reduction.
    pub(super) fn is_global(&self) -> bool {
        self.adaptive == Some([1; 2])
    }

    /// The height and the width of the largest window in an image of this size.
    fn window_in(&self, image: [usize; 2]) -> [usize; 2] {
        let side =
            |len: usize, count: usize| (len.div_ceil(count.max(1)) + usize::from(!len.is_multiple_of(count))).min(len);
        self.adaptive.map_or(self.window, |size| [0, 1].map(|axis| side(image[axis], size[axis])))
    }

    /// The most elements that the kernel reads for one output, or 0 if a reduction runs instead.
    pub(super) fn taps(&self, image: [usize; 2]) -> usize {
        let [rows, columns] = self.window_in(image);
        if self.is_global() { 0 } else { rows.saturating_mul(columns) }
    }

    /// The height and the width of the output for an image of this size, or the reason why the settings are invalid.
    pub(super) fn output_sides(&self, [height, width]: [usize; 2]) -> Result<[usize; 2], String> {
        if self.adaptive.is_some_and(|size| *self != Self { operation: self.operation, ..Self::adaptive_max(size) }) {
            return Err("adaptive pooling takes no stride, padding, dilation or `ceil_mode`".to_owned());
        }
        Ok([self.windows(0, height)?, self.windows(1, width)?])
    }

    /// The number of windows along an axis of the image, or the reason why there is none.
    fn windows(&self, axis: usize, len: usize) -> Result<usize, String> {
        let side = ["height", "width"][axis];
        let within = |name: &str, value: usize, most: usize| match (1..=most).contains(&value) {
            true => Ok(value),
            false => Err(format!("along the {side}, the {name} is {value}, and must be from 1 to {most}")),
        };
        if let Some(size) = self.adaptive {
            // The kernel multiplies the two lengths in 32 bits.
            let len = within("image's length", len, i32::MAX as usize)?;
            return within("output's length", size[axis], i32::MAX as usize / len);
        }
        let [before, after] = self.padding[axis];
        let padded = within("padded length", len.saturating_add(before).saturating_add(after), MAX_LEN)?;
        let (stride, dilation) =
            (within("stride", self.stride[axis], MAX_LEN)?, within("dilation", self.dilation[axis], MAX_LEN)?);
        let extent = (within("window", self.window[axis], 2 * MAX_LEN)? - 1).saturating_mul(dilation).saturating_add(1);
        let room = (padded + if self.ceil_mode { stride - 1 } else { 0 }).checked_sub(extent);
        let last =
            room.ok_or_else(|| format!("the window spans {extent}, and the padded {side} is only {padded}"))? / stride;
        Ok(if self.ceil_mode && last * stride >= before + len { last } else { last + 1 })
    }
}

/// Pools the last two axes of `x`, which is `[images, channels, height, width]` or has fewer leading axes.
///
/// Along each pooled axis, `out` has `(len + padding on both sides − dilation · (window − 1) − 1) / stride + 1`
/// elements. For channels-last data, pass [permuted](Tensor::permute) tensors. A window has at most 16,384 elements,
/// except in adaptive pooling to one element.
///
/// ```
/// use lapilli::{Device, ml::{self, Pool2d, Tensor, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, mut out) = (stream.upload(&[1.0f32, 2.0, 8.0, 4.0, 5.0, 6.0, 7.0, 3.0])?, stream.zeros::<f32>(2)?);
/// ml::pool2d(&stream, Tensor::new(&x, &[2, 4])?, TensorMut::new(&mut out, &[1, 2])?, Pool2d::max([2, 2]))?;
/// assert_eq!(stream.to_vec(&out)?, [6.0, 8.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn pool2d<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Pool2d,
) -> Result<()> {
    let (x, out) = (x.into(), out.into());
    Call::new(stream, "ml::pool2d").run(|call| {
        call.ensure_four_axes([("x", x), ("out", out.view())])?;
        call.ensure_float("x", &x)?;
        call.ensure_float("out", &out.view())?;
        call.ensure_disjoint("x", &x, &out)?;
        let [images, channels, height, width] = x.layout.dims();
        let (window, taps) = (options.window_in([height, width]), options.taps([height, width]));
        call.ensure(taps <= MAX_WINDOW, format_args!("the window {window:?} has more than {MAX_WINDOW} elements"))?;
        let [rows, columns] = options.output_sides([height, width]).map_err(|reason| call.invalid(reason))?;
        let (lens, own) = ([images, channels, rows, columns], out.shape());
        call.ensure(
            out.view().layout.dims() == lens,
            format_args!("`out` has the shape {own:?}, and must have {lens:?}"),
        )?;

        let (x, out) = (x.reshape(&x.layout.dims())?, out.reshape(&lens)?);
        if options.is_global() {
            let reduction = if options.operation == Operation::Maximum { Reduction::Max } else { Reduction::Mean };
            return reduce_axes(stream, x, out, reduction, &[2, 3]);
        }
        let packed = with_bindable_images(call, x)?;
        let x = packed.as_ref().map_or(x, OwnedTensor::view);
        let steps = out.view().layout.steps();
        let channels_last = steps[1] == 1;
        let order = if channels_last { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
        // A dispatch binds whole images of the input, even if it computes only some of their windows.
        const IMAGES: Axes = [Some(0), Some(1), None, None];
        let split = call.split(lens, [(x, IMAGES), (out.into(), ELEMENTS)])?;

        for piece in split.shortened(|lens| lens.iter().product::<usize>().saturating_mul(taps)).pieces() {
            let (x, out) = (piece.of(x, IMAGES)?.permute(&order)?, piece.of_mut(out, ELEMENTS)?.permute(&order)?);
            let (packet, packet_len) =
                if channels_last { packet_type(x, [out.view()]) } else { (DType::F32, VEC4_LEN) };
            let constants = Constants {
                format: packet.id(),
                block: window[0].min(window[1]).clamp(1, MAX_BLOCK) as u32,
                workgroup_size_x: PORTABLE_WORKGROUP,
                operation: options.operation.id(),
                channels_last,
                adaptive: options.adaptive.is_some(),
                x_access: if channels_last { access(&x) } else { element_access(&x) },
                out_access: access(&out.view()),
                ..Constants::DEFAULT
            };
            let kernel = Kernel::new(call.device(), constants)?;
            let [image, window, stride, dilation] =
                [[height, width], window, options.adaptive.unwrap_or(options.stride), options.dilation]
                    .map(|pair| pair.map(|len| len as u32));
            let origin = |axis: usize| {
                (piece.range(2 + axis).start * options.stride[axis]).wrapping_sub(options.padding[axis][0])
            };
            let push = Push {
                shape: shape(&out.view()),
                x_strides: strides(&x),
                out_strides: strides(&out.view()),
                image,
                window,
                stride,
                dilation,
                origin: array::from_fn(|axis| origin(axis) as u32),
                padded_end: array::from_fn(|axis| image[axis] as i32 + options.padding[axis][1] as i32),
            };
            let launch = kernel.launch(stream, Buffers { x: x.bytes(), out: out.bytes() }, push);
            let loads = (out.len() * taps) as u64;
            let grid = groups(row_count(&out.view()) * row_len(&out.view()).div_ceil(packet_len), PORTABLE_WORKGROUP);
            // SAFETY: the kernel writes the elements of `out`. It reads `x` in the same images and channels, and only
            // at pixels that it has checked against the image's bounds.
            unsafe { launch.work(moved([x, out.view()]), loads).cost(4 * loads).dispatch(grid)? };
        }
        Ok(())
    })
}
