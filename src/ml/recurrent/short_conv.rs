//! The causal depthwise convolution that precedes a recurrence.

use crate::ml::check::{ensure, ensure_floats, float_dims};
use crate::ml::{
    Activation, Tensor, TensorMut, TensorType,
    call::{Call, groups, pieces},
    lane_group::PORTABLE_WORKGROUP,
    shaders::short_conv::{Buffers, Constants, Kernel, Push},
    shaders::{CONV_TILE_CHANNELS, CONV_TILE_POSITIONS},
    split::Axes,
    strided::{access, element_access, format_of, moved},
};
use crate::{Result, Stream};

/// One invocation loops over a whole filter, and lavapipe ends its loops after 65,535 iterations in total.
const MAX_WIDTH: usize = 1 << 12;

/// The fewest tokens for the tiled kernel. With fewer, neighbouring channels of `x` share their cache lines, and most
/// of a tile would be empty.
const MIN_TILED_TOKENS: usize = 8;

/// The work's axes are sequences, channels and tokens. The windows of neighbouring tokens overlap, so `x` is sliced
/// along its last axis separately, and not by the split.
const X: Axes<3> = [Some(0), Some(1), None];
const FILTERS: Axes<3> = [None, Some(1), None];
const BIAS: Axes<3> = [None, None, Some(1)];
const OUT: Axes<3> = [Some(0), Some(2), Some(1)];

/// Checks the inputs of a [`short_conv`], and returns the shape of its output.
pub(in crate::ml) fn check_short_conv(
    x: TensorType,
    filters: TensorType,
    bias: Option<TensorType>,
) -> Result<[usize; 3]> {
    let [sequences, channels, positions] = float_dims("x", x)?;
    let [_, width] = float_dims("filters", filters)?;
    ensure_floats("filters", filters, [channels, width])?;
    bias.map_or(Ok(()), |bias| ensure_floats("bias", bias, [channels]))?;
    ensure(
        (1..=MAX_WIDTH).contains(&width),
        format_args!("`filters` has the width {width}, which must be from 1 to {MAX_WIDTH}"),
    )?;
    let history = width - 1;
    ensure(
        positions >= history,
        format_args!("`x` has {positions} positions, and must start with {history} that precede its tokens"),
    )?;
    Ok([sequences, positions - history, channels])
}

/// The causal depthwise convolution of Mamba, gated delta nets and LFM2:
/// `out[s, t, c] = activation(bias[c] + Σⱼ filters[c, j] · x[s, c, t + j])`.
///
/// `x` is `[sequences, channels, width − 1 + tokens]`, and starts with the inputs that precede the first token.
/// `filters` is `[channels, width]`, with a width of up to 4,096, and `out` is `[sequences, tokens, channels]`. Each
/// may have any float type and any strides. Stores are coalesced where the channels of `out` are contiguous.
///
/// ```
/// use lapilli::{Device, ml::{self, Activation, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, filter) = (stream.upload(&[0.0f32, 1.0, 4.0, 9.0])?, stream.upload(&[-1.0f32, 1.0])?);
/// let mut out = stream.zeros::<f32>(3)?;
/// ml::short_conv(&stream, &x, &filter, None, TensorMut::new(&mut out, &[3, 1])?, Activation::Identity)?;
/// assert_eq!(stream.to_vec(&out)?, [1.0, 3.0, 5.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn short_conv<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    filters: impl Into<Tensor<'a>>,
    bias: Option<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    activation: Activation,
) -> Result<()> {
    let (x, filters, out) = (x.into(), filters.into(), out.into());
    Call::new(stream, "ml::short_conv").run(|call| {
        let shape = check_short_conv(x.into(), filters.into(), bias.map(TensorType::from))?;
        ensure_floats("out", out.view().into(), shape)?;
        let mut inputs = [("x", x), ("filters", filters)].into_iter().chain(bias.map(|bias| ("bias", bias)));
        inputs.try_for_each(|(name, input)| call.ensure_disjoint(name, &input, &out))?;
        if out.is_empty() {
            return Ok(());
        }
        let [sequences, tokens, channels] = shape;
        let ([width], _) = filters.layout.last_axes();
        let (x, out) = (x.reshape(&[sequences, channels, tokens + width - 1])?, out.reshape(&shape)?);

        // The tokens are split into slabs, in which one channel of `x` spans at most half a binding. The other half
        // leaves room for the channels that are interleaved with it.
        let room = call.device().caps().max_view_bytes() / 2;
        let mut slab_len = tokens;
        while slab_len > 1 && x.corner_bytes([slab_len + width - 1]) > room {
            slab_len = slab_len.div_ceil(2);
        }
        for slab in pieces(tokens, slab_len) {
            let (x, out) = (x.slice(2, slab.start..slab.end + width - 1)?, out.slice(1, slab.clone())?);
            let tensors = [(x, X), (filters, FILTERS), (out.view(), OUT)].into_iter();
            let split = call.split([sequences, channels, slab.len()], tensors.chain(bias.map(|bias| (bias, BIAS))))?;
            for piece in split.shortened(|lens| lens.iter().product::<usize>().saturating_mul(width)).pieces() {
                let tokens = piece.range(2);
                let x = piece.of(x, X)?.slice(2, tokens.start..tokens.end + width - 1)?;
                let bias = bias.map(|bias| piece.of(bias, BIAS)).transpose()?;
                launch(call, x, piece.of(filters, FILTERS)?, bias, piece.of_mut(out, OUT)?, activation)?;
            }
        }
        Ok(())
    })
}

fn launch(
    call: Call,
    x: Tensor,
    filters: Tensor,
    bias: Option<Tensor>,
    out: TensorMut,
    activation: Activation,
) -> Result<()> {
    let ([sequences, tokens, channels], out_strides) = out.view().layout.last_axes();
    let ([_, width], filter_strides) = filters.layout.last_axes();
    let tiled = tokens >= MIN_TILED_TOKENS && x.layout.has_dense_rows() && width <= CONV_TILE_POSITIONS as usize / 2;
    let constants = Constants {
        workgroup_size_x: PORTABLE_WORKGROUP,
        tiled,
        activation: activation.id(),
        // Only the first token's window starts on a vec4 boundary.
        x_access: if tokens == 1 { access(&x) } else { element_access(&x) },
        filter_access: access(&filters),
        bias_format: format_of(bias),
        out_format: out.dtype().id(),
        ..Constants::DEFAULT
    };
    let push = Push {
        x_strides: x.layout.last_axes().1.map(|stride| stride as u32),
        tokens: tokens as u32,
        out_strides: out_strides.map(|stride| stride as u32),
        channels: channels as u32,
        filter_strides: filter_strides.map(|stride| stride as u32),
        bias_stride: bias.map_or(0, |bias| bias.layout.last_axes::<1>().1[0] as u32),
        width: width as u32,
    };
    let grid = if tiled {
        [groups(channels, CONV_TILE_CHANNELS), groups(tokens, CONV_TILE_POSITIONS + 1 - push.width), sequences as u32]
    } else {
        [groups(tokens * channels, PORTABLE_WORKGROUP), 1, sequences as u32]
    };
    let buffers =
        Buffers { x: x.bytes(), filters: filters.bytes(), bias: bias.as_ref().map(Tensor::bytes), out: out.bytes() };
    let kernel = Kernel::new(call.device(), constants)?;
    let launch = kernel.launch(call.stream, buffers, push);
    // SAFETY: the grid's z axis has an index for each sequence. The kernel accesses each tensor with its own strides,
    // in channels below `channels`, at tokens below `tokens`, and at positions below `tokens + width - 1`, which is the
    // length of the last axis of `x`.
    unsafe { launch.work(moved([x, filters, out.view()]), 2 * (out.len() * width) as u64).dispatch(grid) }
}
