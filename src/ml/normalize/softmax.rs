//! Softmax and its logarithm.

use super::STEPS;
use crate::ml::call::{Call, groups};
use crate::ml::lane_group::{LaneGroup, lane_group_kernel};
use crate::ml::layout::KERNEL_RANK;
use crate::ml::merger::Merger;
use crate::ml::shaders::ALIGNED_VEC4;
use crate::ml::shaders::softmax::{Buffers, Push};
use crate::ml::split::ROWS;
use crate::ml::strided::{ABSENT, LAST, VEC4_LEN, access, element_access, moved, row_count, row_len, shape, strides};
use crate::ml::{Tensor, TensorMut};
use crate::{Caps, Result, Stream};

/// The shortest row that is *peeled*: split into a body of aligned vec4s, and a few single elements at each end. A
/// shorter row may hold no aligned vec4.
const MIN_PEELED_LEN: usize = 2 * VEC4_LEN;

/// A peeled row of up to this many vec4s gets fewer invocations with more vec4s each, since the row's ends and the
/// reductions cost every invocation time. The row keeps at least four invocations if possible, so that their loads
/// cover a cache sector.
const MAX_SHORT_VEC4S: usize = 256;
const SHORT_STEPS: usize = 8;
const MIN_SHORT_LANES: usize = 4;

/// The settings of a [`softmax`] or a [`log_softmax`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Softmax<'a> {
    scale: f32,
    mask: Option<Tensor<'a>>,
}

impl Default for Softmax<'_> {
    fn default() -> Self {
        Self { scale: 1.0, mask: None }
    }
}

impl<'a> Softmax<'a> {
    /// The plain softmax.
    pub fn new() -> Self {
        Self::default()
    }

    /// The multiplier of `x`. The default is 1.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// An additive mask, typically of 0 and −∞, which is added to the scaled `x`. It is broadcast to the shape of
    /// `out`.
    pub fn mask(self, mask: impl Into<Tensor<'a>>) -> Self {
        Self { mask: Some(mask.into()), ..self }
    }
}

/// The softmax of `x · scale + mask` along the last axis. `out` may be `x`.
///
/// An element of −∞ is masked, and a fully masked row gives zeros. A row that fits in a workgroup's registers (16,384
/// elements on most GPUs) is read once, and a longer one twice.
///
/// ```
/// use lapilli::{Device, ml::{self, Softmax}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (scores, mask) = (stream.upload(&[2.0f32, 9.0, 2.0])?, stream.upload(&[0.0, f32::NEG_INFINITY, 0.0])?);
/// let mut weights = stream.zeros::<f32>(3)?;
/// ml::softmax(&stream, &scores, &mut weights, Softmax::new().scale(0.125).mask(&mask))?;
/// assert!(stream.to_vec(&weights)?.iter().zip([0.5, 0.0, 0.5]).all(|(got, wanted)| (got - wanted).abs() < 1e-5));
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn softmax<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Softmax<'a>,
) -> Result<()> {
    Call::new(stream, "ml::softmax").run(|call| run(call, x.into(), out.into(), options, false))
}

/// The logarithm of [`softmax`]. It stays finite where the softmax itself underflows. `out` may be `x`.
///
/// A masked element gives −∞, even in a fully masked row.
///
/// ```
/// use lapilli::{Device, ml::{self, Softmax}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (logits, mut out) = (stream.upload(&[500.0f32, 0.0])?, stream.zeros::<f32>(2)?);
/// ml::log_softmax(&stream, &logits, &mut out, Softmax::new())?;
/// assert!(stream.to_vec(&out)?.iter().zip([0.0, -500.0]).all(|(got, wanted)| (got - wanted).abs() < 1e-4));
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn log_softmax<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Softmax<'a>,
) -> Result<()> {
    Call::new(stream, "ml::log_softmax").run(|call| run(call, x.into(), out.into(), options, true))
}

fn run<'a>(call: Call, x: Tensor<'a>, out: TensorMut<'a>, options: Softmax<'a>, logarithm: bool) -> Result<()> {
    let scale = options.scale;
    call.ensure(scale.is_finite(), format_args!("the scale is {scale}, and must be finite"))?;
    call.ensure_float("out", &out.view())?;
    let x = call.float_like_output("x", x, &out)?;
    let mask = options.mask.map(|mask| call.float_like_output("mask", mask, &out)).transpose()?;

    for block in Merger::new(&[&out.view(), &x, mask.as_ref().unwrap_or(&x)], 1).blocks(KERNEL_RANK) {
        let (x, mask, out) = (block.of(x)?, mask.map(|mask| block.of(mask)).transpose()?, block.of_mut(out)?);
        for piece in call.split_rows(&x, [x, out.into()].into_iter().chain(mask).map(|tensor| (tensor, ROWS)))? {
            let mask = mask.map(|mask| piece.of(mask, ROWS)).transpose()?;
            launch(call, piece.of(x, ROWS)?, piece.of_mut(out, ROWS)?, Softmax { scale, mask }, logarithm)?;
        }
    }
    Ok(())
}

fn launch(call: Call, x: Tensor, out: TensorMut, Softmax { scale, mask }: Softmax, logarithm: bool) -> Result<()> {
    let (target, len) = (out.view(), row_len(&x));
    // Rows that are not aligned to vec4s are peeled, so that all but a few elements at each end use vector loads and
    // stores.
    let peeled = target.layout.has_dense_rows() && !target.has_rows_in_multiples_of(VEC4_LEN) && len >= MIN_PEELED_LEN;
    let vec4s = if peeled { len / VEC4_LEN } else { len.div_ceil(VEC4_LEN) };
    let lane_group = lane_group_for(call.device().caps(), vec4s, peeled);
    let one_tile = lane_group.tiles(call, vec4s)? == 1;
    let access = |tensor: &Tensor| if peeled { body_access(tensor, &target) } else { access(tensor) };
    let (x_access, mask_access, out_access) = (access(&x), mask.as_ref().map_or(ABSENT, access), access(&target));
    let kernel = lane_group_kernel!(
        call,
        lane_group,
        softmax { one_tile, x_access, mask_access, out_access, logarithm, peeled }
    )?;

    let buffers = Buffers { x: x.bytes(), mask: mask.as_ref().map(Tensor::bytes), out: out.bytes() };
    let push = Push {
        shape: shape(&x),
        x_strides: strides(&x),
        mask_strides: mask.as_ref().map(strides).unwrap_or_default(),
        out_strides: strides(&target),
        scale,
    };
    let launch = kernel.launch(call.stream, buffers, push).work(moved([x, target].into_iter().chain(mask)), 0);
    // SAFETY: all the tensors have this shape, and the kernel accesses only their elements, each with its own strides.
    // Each access constant holds for whole rows, or for their bodies if they are peeled.
    unsafe { launch.dispatch(groups(row_count(&x), lane_group.count())) }
}

/// Chooses the lane group that shares a row. A peeled row gets at least two invocations, one for each end.
fn lane_group_for(caps: &Caps, vec4s: usize, peeled: bool) -> LaneGroup {
    let is_short = peeled && vec4s <= MAX_SHORT_VEC4S;
    let steps = if is_short { 1 << (vec4s / MIN_SHORT_LANES).clamp(1, SHORT_STEPS).ilog2() } else { STEPS };
    LaneGroup::new(caps, vec4s, steps, u32::MAX)
}

/// The access constant for the bodies of peeled rows. Vector access is allowed if each row of `tensor` starts at the
/// same offset within a vec4 as that row of the output.
fn body_access(tensor: &Tensor, out: &Tensor) -> u32 {
    let phases = |tensor: &Tensor| {
        let mut distances = tensor.layout.steps();
        distances[LAST] = (tensor.bytes().byte_offset() / tensor.dtype().block_bytes() as u64) as usize;
        distances.map(|elements| elements % VEC4_LEN)
    };
    let is_in_phase = tensor.layout.has_dense_rows() && phases(tensor) == phases(out);
    element_access(tensor) + if is_in_phase { ALIGNED_VEC4 } else { 0 }
}
