//! Convolutions that are summed output by output, since their groups would leave most of a tile empty.

use super::operands::{Convolution, Piece};
use crate::Result;
use crate::ml::call::Call;
use crate::ml::matmul::gemm::mover_width;
use crate::ml::matmul::pieces::{Need, product};
use crate::ml::shaders::conv_direct::{Buffers, Constants, Kernel, Push};
use crate::ml::strided::format_of;

/// The most channels that a group reads or writes.
const MAX_CHANNELS: usize = 4;
/// The most terms in a sum, which keeps an invocation far from lavapipe's cap on loops.
const MAX_TERMS: u64 = 4096;
/// The most terms in one dispatch.
const MAX_WORK: u64 = 1 << 31;

fn terms(convolution: &Convolution) -> u64 {
    product(convolution.filters.layout.dims()[1..].iter().copied())
}

pub fn suits(convolution: &Convolution) -> bool {
    convolution.group_inputs().max(convolution.group_outputs()) <= MAX_CHANNELS && terms(convolution) <= MAX_TERMS
}

pub fn run(call: Call, whole: Convolution) -> Result<()> {
    let needs = |Piece { images, lines, groups, filters }| {
        let outputs = product([images, lines, whole.out().layout.dims()[2], groups, filters]);
        let none = Need::Binding(0);
        [Need::Budget(outputs.saturating_mul(terms(&whole)), MAX_WORK), none, none, none, none]
    };
    whole.for_each_piece(call, needs, |piece| launch(call, piece))
}

fn launch(call: Call, piece: Convolution) -> Result<()> {
    let (Convolution { input, filters, epilogue, window, .. }, out) = (piece, piece.out());
    let (workgroup_size_x, channels_last) = (mover_width(call), out.layout.steps()[3] == 1);
    let is_depthwise = piece.group_inputs() == 1 && piece.group_outputs() == 1;
    let runs = if channels_last { out } else { out.transpose(2, 3)? };
    let constants = Constants {
        workgroup_size_x,
        out_format: out.dtype().id(),
        source_format: input.dtype().id(),
        aligned: channels_last && is_depthwise && input.is_in_runs_of(4),
        filter_format: filters.dtype().id(),
        bias_format: format_of(epilogue.bias),
        activation: epilogue.activation.id(),
        taps_y: piece.taps()[0] as u32,
        taps_x: piece.taps()[1] as u32,
        group_inputs: piece.group_inputs() as u32,
        group_outputs: piece.group_outputs() as u32,
        channels_last,
        out_aligned: runs.is_in_runs_of(4),
    };
    let kernel = Kernel::new(call.device(), constants)?;

    let (quad, pair) =
        (|sides: [usize; 4]| sides.map(|side| side as u32), |sides: [usize; 2]| sides.map(|side| side as u32));
    let push = Push {
        out_shape: quad(out.layout.dims()),
        out_strides: quad(out.layout.steps()),
        strides: quad(input.layout.steps()),
        filter_strides: quad(filters.layout.steps()),
        size: pair([input.layout.dims()[1], input.layout.dims()[2]]),
        stride: pair(window.stride),
        padding: pair(window.padding),
        dilation: pair(window.dilation),
    };
    let bias = epilogue.bias.map(|bias| bias.bytes());
    let buffers = Buffers { source: input.bytes(), filters: filters.bytes(), bias, out: epilogue.out.bytes() };
    let quads = out.len() / runs.layout.dims()[3] * runs.layout.dims()[3].div_ceil(4);
    let (moved, flops) = ((input.bytes().len() + out.bytes().len()) as u64, 2 * out.len() as u64 * terms(&piece));
    let launch = kernel.launch(call.stream, buffers, push).work(moved, flops);
    // SAFETY: the kernel touches only outputs within `out_shape`, their filters and biases, and pixels within `size`.
    unsafe { launch.dispatch(quads.div_ceil(workgroup_size_x as usize) as u32) }
}
