//! Transposed convolutions. One matmul multiplies each input pixel by each tap, and `conv_transposed.comp` adds up the
//! products that reach each output. So no zero of an upsampled input is ever multiplied.

use super::direct::MAX_CHANNELS;
use super::geometry::{Axis, Geometry};
use super::operands::{map_out, out_bytes, out_channels};
use super::scratch::{contiguous, reshaped};
use crate::Result;
use crate::ml::call::{Call, groups};
use crate::ml::device::{binding_room, max_terms};
use crate::ml::matmul::Epilogue;
use crate::ml::matmul::gemm::mover_width;
use crate::ml::matmul::pieces::{Need, fit, product};
use crate::ml::matmul::strategy::{MAX_STEP_BYTES, Strategy};
use crate::ml::shaders::conv_transposed::{Buffers, Constants, Kernel, Push};
use crate::ml::strided::{VEC4_LEN, format_of};
use crate::ml::{DType, Matmul, OwnedTensor, Tensor, matmul};
use std::{array, ops::Range};

/// The most terms in one dispatch.
const MAX_WORK: u64 = 1 << 31;

/// A part of the convolution. The axes of the input and the output are images, z, y, x and channels.
#[derive(Clone, Copy)]
struct Piece<'a> {
    input: Tensor<'a>,
    /// `[groups, inputs, outputs, z, y, x]`.
    filters: Tensor<'a>,
    epilogue: Epilogue<'a>,
    axes: [Axis; 3],
    /// The place of the first output, counted from the first tap of the first input pixel.
    origin: [isize; 3],
}

/// What the kernel gathers from.
struct Source<'a> {
    /// `[images, z, y, x, groups, channels, taps]`: the matmul's products, or with `filters` the input, as one tap.
    tensor: Tensor<'a>,
    filters: Option<Tensor<'a>>,
}

/// The axes of each tensor are images or input channels, z, y, x and channels.
pub fn run(
    call: Call,
    geometry: &Geometry,
    [input, filters]: [Tensor; 2],
    epilogue: Epilogue,
    strategy: Strategy,
) -> Result<()> {
    let Geometry { images, groups, group_inputs, group_outputs, axes, .. } = *geometry;
    let [z, y, x] = geometry.taps();
    let filters = filters.reshape(&[groups, group_inputs, z, y, x, group_outputs])?.permute(&[0, 1, 5, 2, 3, 4])?;
    let (all, room) = (usize::MAX, binding_room(call.device().caps()));
    let binds = input.corner_bytes([1, all, all, all, all]).max(product([4, filters.len()])) <= room;
    let is_direct = group_inputs <= MAX_CHANNELS && binds;
    let terms = product(axes.map(|axis| axis.taps.div_ceil(axis.period())));

    let needs = |[images, depth, height, width, groups, outputs]: [usize; 6]| {
        // A piece with several groups has all their channels, so that the groups keep one stride.
        let channels = if groups > 1 { groups * group_outputs } else { outputs };
        let corner = [images, depth, height, width, channels];
        let under: [_; 3] = array::from_fn(|axis| axes[axis].pixels_under(corner[1 + axis]));
        let products = if is_direct { 0 } else { product([4, images, channels, z, y, x].into_iter().chain(under)) };
        [
            Need::Binding(if is_direct { input.corner_bytes([images, all, all, all, all]) } else { products }),
            Need::Budget(products, MAX_STEP_BYTES),
            Need::Binding(out_bytes(&epilogue, corner).max(4 * channels as u64)),
            Need::Budget(product(corner).saturating_mul(terms), MAX_WORK.min(max_terms(call.device().caps()))),
        ]
    };
    let sides = [images, axes[0].output, axes[1].output, axes[2].output, groups, group_outputs];
    let steps = fit(call, sides, [1; 6], needs)?;
    let counts: [_; 6] = array::from_fn(|axis| sides[axis].div_ceil(steps[axis]));
    let whole = Piece { input, filters, epilogue, axes, origin: axes.map(|axis| axis.padding as isize) };
    (0..counts.iter().product()).try_for_each(|number: usize| {
        let piece = whole.part(array::from_fn(|axis| {
            let start = number / counts[..axis].iter().product::<usize>() % counts[axis] * steps[axis];
            start..sides[axis].min(start + steps[axis])
        }))?;
        if is_direct { piece.sum_directly(call) } else { piece.multiply(call, strategy) }
    })
}

impl Piece<'_> {
    /// The part for these ranges of the output: images, z, y, x, groups, and the channels of a group.
    fn part(mut self, [images, z, y, x, groups, outputs]: [Range<usize>; 6]) -> Result<Self> {
        let [_, inputs, group_outputs, ..] = self.filters.layout.last_axes::<6>().0;
        let channels = groups.start * group_outputs + outputs.start..(groups.end - 1) * group_outputs + outputs.end;
        self.input = self.input.slice(0, images.clone())?.slice(4, groups.start * inputs..groups.end * inputs)?;
        self.filters = self.filters.slice(0, groups)?.slice(2, outputs)?;
        self.epilogue = out_channels(map_out!(self.epilogue, slice(0, images.clone())), channels)?;
        for (number, range) in [z, y, x].into_iter().enumerate() {
            let axis @ Axis { input, stride, padding, .. } = self.axes[number];
            let end = ((range.end - 1 + padding) / stride + 1).min(input);
            let first = (range.start + padding).saturating_sub(axis.reach()).div_ceil(stride).min(end);
            self.input = self.input.slice(1 + number, first..end)?;
            self.origin[number] += range.start as isize - (first * stride) as isize;
            self.epilogue = map_out!(self.epilogue, slice(1 + number, range.clone()));
        }
        Ok(self)
    }

    fn has_channels_last(&self) -> bool {
        self.epilogue.out.strides()[4] == 1
    }

    fn sum_directly(&self, call: Call) -> Result<()> {
        let ([images, z, y, x, _], mut copy) = (self.input.layout.last_axes().0, None);
        let tensor = self.input.reshape(&[images, z, y, x, self.filters.shape()[0], self.filters.shape()[1], 1])?;
        self.gather(call, Source { tensor, filters: Some(contiguous(call, self.filters, &mut copy)?) })
    }

    /// Runs the matmul and then the gather. Like the output, the products have the channels or the pixels innermost.
    fn multiply(&self, call: Call, strategy: Strategy) -> Result<()> {
        let [images, z, y, x, _] = self.input.layout.last_axes().0;
        let [groups, inputs, outputs, taps @ ..] = self.filters.layout.last_axes::<6>().0;
        let (pixels, taps) = (z * y * x, taps.iter().product::<usize>());
        let (filter_axes, shape, axes) = match self.has_channels_last() {
            true => ([0, 1, 3, 4, 5, 2], [images, z, y, x, groups, taps, outputs], [0, 1, 2, 3, 4, 6, 5]),
            false => ([0, 1, 2, 3, 4, 5], [images, groups, outputs, taps, z, y, x], [0, 4, 5, 6, 1, 2, 3]),
        };
        let (columns, mut input_copy, mut filter_copy) = (taps * outputs, None, None);
        let rows = reshaped(call, self.input, &[images, pixels, groups, inputs], &mut input_copy)?.transpose(1, 2)?;
        let filters =
            reshaped(call, self.filters.permute(&filter_axes)?, &[1, groups, inputs, columns], &mut filter_copy)?;

        // SAFETY: the matmul writes every element.
        let mut products = unsafe { OwnedTensor::uninit(call.stream, DType::F32, &shape) }?;
        let options = Matmul::new().precision(strategy.precision).tune(strategy.tune);
        if self.has_channels_last() {
            let out = products.view_mut().reshape(&[images, pixels, groups, columns])?.transpose(1, 2)?;
            matmul(call.stream, rows, filters, out, options)?;
        } else {
            let out = products.view_mut().reshape(&[images, groups, columns, pixels])?;
            matmul(call.stream, filters.transpose(2, 3)?, rows.transpose(2, 3)?, out, options)?;
        }
        self.gather(call, Source { tensor: products.view().permute(&axes)?, filters: None })
    }

    fn gather(&self, call: Call, Source { tensor: source, filters }: Source) -> Result<()> {
        let (Epilogue { out, bias, residual, .. }, channels_last) = (self.epilogue, self.has_channels_last());
        let (inner, group_outputs) = (if channels_last { 4 } else { 3 }, self.filters.shape()[2]);
        let is_in_vec4s =
            |tensor: Tensor| tensor.transpose(inner, 4).is_ok_and(|stored| stored.has_rows_in_multiples_of(VEC4_LEN));
        let along = |value: fn(Axis) -> usize| self.axes.map(|axis| value(axis) as u32);
        let ([taps_z, taps_y, taps_x], [stride_z, stride_y, stride_x]) =
            (along(|axis| axis.taps), along(|axis| axis.stride));
        let [dilation_z, dilation_y, dilation_x] = along(|axis| axis.dilation);
        let ([period_z, period_y, period_x], [inverse_z, inverse_y, inverse_x]) =
            (along(|axis| axis.period()), along(inverse));
        #[rustfmt::skip]
        let constants = Constants {
            workgroup_size_x: mover_width(call),
            source_format: source.dtype().id(),
            filter_format: format_of(filters),
            out_format: out.dtype().id(),
            bias_format: format_of(bias),
            residual_format: format_of(residual),
            residual_use: self.epilogue.residual_use.id(),
            activation: self.epilogue.activation.id(),
            group_inputs: filters.map_or(0, |filters| filters.shape()[1] as u32),
            aligned: channels_last && filters.is_none() && group_outputs.is_multiple_of(VEC4_LEN),
            out_aligned: residual.into_iter().chain([out.view()]).all(is_in_vec4s),
            channels_last,
            taps_z, taps_y, taps_x, stride_z, stride_y, stride_x, dilation_z, dilation_y, dilation_x,
            period_z, period_y, period_x, inverse_z, inverse_y, inverse_x,
        };
        let kernel = Kernel::new(call.device(), constants)?;

        let (shape, steps) = out.view().layout.last_axes::<5>();
        let ([images, out_shape @ ..], [out_image_stride, out_strides @ ..]) =
            (shape.map(|len| len as u32), steps.map(|step| step as u32));
        let [image_stride, z, y, x, group_stride, channel, tap] = source.layout.last_axes().1.map(|step| step as u32);
        let push = Push {
            out_shape,
            out_strides,
            strides: [z, y, x, channel],
            size: array::from_fn(|axis| source.shape()[1 + axis] as u32),
            images,
            origin: self.origin.map(|place| place as i32),
            group_outputs: group_outputs as u32,
            out_image_stride,
            image_stride,
            group_stride,
            term_stride: if filters.is_some() { group_outputs as u32 * taps_z * taps_y * taps_x } else { tap },
        };
        let [filters, bias, residual] = [filters, bias, residual].map(|tensor| tensor.map(|tensor| tensor.bytes()));
        let buffers = Buffers { source: source.bytes(), filters, bias, residual, out: out.bytes() };
        let grid = groups(out.len() / shape[inner] * shape[inner].div_ceil(VEC4_LEN), constants.workgroup_size_x);
        let launch =
            kernel.launch(call.stream, buffers, push).work((source.bytes().len() + out.bytes().len()) as u64, 0);
        // SAFETY: the kernel touches only outputs within `out_shape`, their addends and filters, and pixels within
        // `size`. `run` checked that all of those fit the binding range.
        unsafe { launch.dispatch(grid) }
    }
}

/// The inverse of `dilation / gcd(stride, dilation)` modulo the period.
fn inverse(axis: Axis) -> usize {
    let (period, dilation) = (axis.period(), axis.dilation % axis.stride);
    (0..period).find(|tap| tap * dilation % axis.stride == axis.stride / period).unwrap_or(0)
}
