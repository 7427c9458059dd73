//! Direct convolution, for groups with so few channels that a GEMM's tiles would be mostly empty.

use super::operands::{Convolution, Piece};
use crate::ml::call::{Call, groups};
use crate::ml::device::max_terms;
use crate::ml::matmul::gemm::mover_width;
use crate::ml::matmul::pieces::{Need, product};
use crate::ml::shaders::conv::{Buffers, Constants, Push};
use crate::ml::shaders::conv_depthwise::{FilterRows, Rounding};
use crate::ml::shaders::{DEPTHWISE_SLICES, conv_depthwise, conv_direct};
use crate::ml::strided::{VEC4_LEN, format_of};
use crate::ml::{DType, Tensor};
use crate::{Feature, Result};

/// The most channels that a group reads or writes.
pub const MAX_CHANNELS: usize = 4;
/// The most terms in a sum, which keeps an invocation far from lavapipe's cap on loops.
const MAX_TERMS: u64 = 4096;
/// The most terms in one dispatch.
const MAX_WORK: u64 = 1 << 31;

/// The input pixels that an invocation of `conv_depthwise.comp` can hold.
const MAX_SPAN: usize = 24;
/// The output pixels that it may compute, largest first, each with the fewest invocations that must remain.
const DEPTHWISE_PIXELS: [(usize, usize); 2] = [(8, 1 << 16), (4, 0)];

/// A filter's rows are divided among invocations if it has at least this many, and the outputs would otherwise take
/// fewer invocations than this. At that size an invocation always has four pixels, as the parallel variant requires.
const MIN_PARALLEL_FILTER_ROWS: usize = 5;
const MIN_SERIAL_INVOCATIONS: usize = 1 << 15;

fn terms(convolution: &Convolution) -> u64 {
    product(convolution.filters.layout.dims()[1..].iter().copied())
}

pub fn suits(convolution: &Convolution) -> bool {
    convolution.group_inputs().max(convolution.group_outputs()) <= MAX_CHANNELS && terms(convolution) <= MAX_TERMS
}

pub fn run(call: Call, whole: Convolution) -> Result<()> {
    let needs = |Piece { images, sides, groups, filters }| {
        let outputs = product([images, sides[0], sides[1], groups, filters]);
        let none = Need::Binding(0);
        [
            Need::Budget(outputs.saturating_mul(terms(&whole)), MAX_WORK.min(max_terms(call.device().caps()))),
            none,
            none,
            none,
            none,
        ]
    };
    whole.for_each_piece(call, needs, |piece| launch(call, piece))
}

/// The output pixels for each invocation of `conv_depthwise.comp`, or `None` if their windows do not overlap or do not
/// fit its registers.
fn depthwise_pixels(piece: &Convolution) -> Option<usize> {
    let (stride, reach) = (piece.window.stride[1], piece.reach(1));
    let fits = |&(pixels, invocations): &(usize, usize)| {
        (pixels - 1) * stride + reach < MAX_SPAN && piece.out().len() / VEC4_LEN / pixels >= invocations
    };
    DEPTHWISE_PIXELS.into_iter().find(fits).filter(|_| stride <= reach).map(|(pixels, _)| pixels)
}

fn launch<'a>(call: Call, piece: Convolution<'a>) -> Result<()> {
    let (Convolution { input, filters, epilogue, window, .. }, out) = (piece, piece.out());
    let (workgroup_size_x, channels_last) = (mover_width(call), out.layout.steps()[3] == 1);
    let is_depthwise = piece.group_inputs() == 1 && piece.group_outputs() == 1;
    let as_stored = |tensor: Tensor<'a>| if channels_last { Ok(tensor) } else { tensor.transpose(2, 3) };
    let out_aligned = as_stored(out)?.has_rows_in_multiples_of(VEC4_LEN)
        && as_stored(epilogue.residual.unwrap_or(out))?.has_rows_in_multiples_of(VEC4_LEN);
    let aligned = channels_last && is_depthwise && input.has_rows_in_multiples_of(VEC4_LEN);
    let constants = Constants {
        workgroup_size_x,
        out_format: out.dtype().id(),
        source_format: input.dtype().id(),
        filter_format: filters.dtype().id(),
        bias_format: format_of(epilogue.bias),
        residual_format: format_of(epilogue.residual),
        residual_use: epilogue.residual_use.id(),
        activation: epilogue.activation.id(),
        taps_y: piece.taps()[0] as u32,
        taps_x: piece.taps()[1] as u32,
        group_inputs: piece.group_inputs() as u32,
        group_outputs: piece.group_outputs() as u32,
        channels_last,
        aligned,
        out_aligned,
        ..Constants::DEFAULT
    };

    let (vec, pair) =
        (|sides: [usize; 4]| sides.map(|side| side as u32), |sides: [usize; 2]| sides.map(|side| side as u32));
    let push = Push {
        out_shape: vec(out.layout.dims()),
        out_strides: vec(out.layout.steps()),
        strides: vec(input.layout.steps()),
        filter_strides: vec(filters.layout.steps()),
        size: pair([input.layout.dims()[1], input.layout.dims()[2]]),
        stride: pair(window.stride),
        padding: pair(window.padding),
        dilation: pair(window.dilation),
    };
    let [bias, residual] = [epilogue.bias, epilogue.residual].map(|addend| addend.map(|addend| addend.bytes()));
    let buffers =
        Buffers { source: input.bytes(), filters: filters.bytes(), bias, residual, out: epilogue.out.bytes() };
    let (moved, flops) = ((input.bytes().len() + out.bytes().len()) as u64, 2 * out.len() as u64 * terms(&piece));
    // The grid, if each invocation takes `count` outputs from a row of `len`.
    let grid = |outputs: usize, len: usize, count| groups(outputs / len * len.div_ceil(count), workgroup_size_x);

    let Some(pixels) = depthwise_pixels(&piece).filter(|_| aligned && out_aligned) else {
        let kernel = conv_direct::Kernel::new(call.device(), constants)?;
        let launch = kernel.launch(call.stream, buffers, push).work(moved, flops);
        // SAFETY: the kernel touches only outputs in `out_shape`, their filters and addends, and pixels in `size`.
        return unsafe { launch.dispatch(grid(out.len(), as_stored(out)?.shape()[3], VEC4_LEN)) };
    };
    let constants = Constants {
        pixels: pixels as u32,
        stride_x: window.stride[1] as u32,
        dilation_x: window.dilation[1] as u32,
        filters_aligned: filters.transpose(0, 3)?.has_rows_in_multiples_of(VEC4_LEN),
        ..constants
    };
    let is_native = out.dtype() == DType::F16 && call.device().caps().has(Feature::Float16);
    let rounding = if is_native { Rounding::Native } else { Rounding::Emulated };
    let is_parallel =
        piece.taps()[0] >= MIN_PARALLEL_FILTER_ROWS && out.len() / VEC4_LEN / pixels < MIN_SERIAL_INVOCATIONS;
    let (filter_rows, slices) =
        if is_parallel { (FilterRows::Parallel, DEPTHWISE_SLICES as usize) } else { (FilterRows::Serial, 1) };
    let kernel = conv_depthwise::Kernel::new(call.device(), rounding, filter_rows, constants)?;
    let launch = kernel.launch(call.stream, buffers, push).work(moved, flops);
    // SAFETY: as for the other kernel. The channels are whole, aligned vec4s, and the span fits the kernel's array.
    unsafe { launch.dispatch(grid(out.len() / VEC4_LEN * slices, out.shape()[2], pixels)) }
}
