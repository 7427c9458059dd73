//! Cumulative sums.
//!
//! A long row is split into chunks. One pass sums each chunk, an exclusive scan of those sums gives each chunk's carry,
//! and a last pass scans each chunk starting from its carry. No workgroup waits for another, since Vulkan does not
//! guarantee forward progress between workgroups.

use super::pass::{Job, Pass};
use super::plan::Plan;
use crate::ml::call::{Call, groups, pieces};
use crate::ml::ids::ReduceOp;
use crate::ml::lane_group::{LaneGroup, has_rows_abreast, lane_group_kernel};
use crate::ml::layout::KERNEL_RANK;
use crate::ml::merger::Merger;
use crate::ml::shaders::cumsum::{Buffers, Push};
use crate::ml::split::ROWS;
use crate::ml::strided::{LAST, access, moved, row_count, row_len, shape, strides, vec4_count};
use crate::ml::{DType, OwnedTensor, Tensor, TensorMut};
use crate::{Result, Stream};

/// The settings of a [`cumsum`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Cumsum {
    pub(in crate::ml) axis: usize,
    exclusive: bool,
    reverse: bool,
}

impl Cumsum {
    /// Sums along an axis, from its first element up to and including each element.
    pub fn new(axis: usize) -> Self {
        Self { axis, exclusive: false, reverse: false }
    }

    /// Whether each sum excludes its own element, so that the first sum is 0.
    pub fn exclusive(self, exclusive: bool) -> Self {
        Self { exclusive, ..self }
    }

    /// Whether the sums start from the last element.
    pub fn reverse(self, reverse: bool) -> Self {
        Self { reverse, ..self }
    }
}

/// The cumulative sums of `x` along an axis. `x` is broadcast to the shape of `out`, and may be `out`.
///
/// If `x` is an integer type or `Bool`, and `out` is an integer type, the sums are exact and wrap to the type of `out`.
/// If `out` is a float, they are accumulated in `f32`. The order of the additions depends only on the layouts and the
/// device, so the result is deterministic. If there are only a few long rows, they are read twice, and need a little
/// scratch memory.
///
/// ```
/// use lapilli::{Device, ml::{self, Cumsum}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (lengths, mut offsets) = (stream.upload(&[3u32, 1, 4, 2])?, stream.zeros::<i64>(4)?);
/// ml::cumsum(&stream, &lengths, &mut offsets, Cumsum::new(0).exclusive(true))?;
/// assert_eq!(stream.to_vec(&offsets)?, [0, 3, 4, 8]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn cumsum<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Cumsum,
) -> Result<()> {
    let (x, out, axis) = (x.into(), out.into(), options.axis);
    Call::new(stream, "ml::cumsum").run(|call| {
        call.ensure_unquantized("x", &x)?;
        if !(x.dtype().is_integer() && out.dtype().is_integer()) {
            call.ensure_float("out", &out.view())?;
        }
        call.ensure(out.dtype() != DType::Bool, format_args!("`out` is Bool, and must be an integer or a float"))?;
        let shape = out.shape();
        call.ensure(axis < shape.len(), format_args!("`out` has the shape {shape:?}, and so no axis {axis}"))?;
        let x = call.like_output("x", x, &out)?;
        if out.is_empty() {
            return Ok(());
        }
        let (x, out) = (x.transpose(axis, shape.len() - 1)?, out.transpose(axis, shape.len() - 1)?);
        let mut blocks = Merger::new(&[&out.view(), &x], 1).blocks(KERNEL_RANK);
        blocks.try_for_each(|block| scan(call, block.of(x)?, block.of_mut(out)?, options))
    })
}

/// The type in which sums are accumulated. If the output wraps to 32 bits or fewer, 32 bits are enough.
fn sum_dtype(out: DType) -> DType {
    match out {
        DType::I64 => DType::I64,
        _ if out.is_float() => DType::F32,
        _ => DType::U32,
    }
}

/// Scans along the last of four axes.
fn scan<'a>(call: Call, x: Tensor<'a>, out: TensorMut<'a>, options: Cumsum) -> Result<()> {
    let plan = Plan::new(call, &out.view(), [x, out.view()])?;
    let [outer, middle, inner, len] = x.layout.dims();
    let mut carries = None;
    if plan.chunk_len < len {
        let (dtype, shape) = (sum_dtype(out.dtype()), [outer, middle, inner, len.div_ceil(plan.chunk_len)]);
        // SAFETY: the reduction writes every element before any is read.
        let totals = carries.insert(unsafe { OwnedTensor::uninit(call.stream, dtype, &shape) }?).view_mut();
        let job = Job { is_exact: dtype.is_integer(), ..Job::new(ReduceOp::Sum) };
        Pass::new(job, x, totals).run_chunks(call, plan)?;
        scan(call, totals.view(), totals, options.exclusive(true))?;
    }

    for slab in pieces(len, plan.slab_len) {
        let carries = carries.as_ref().map(|carries| carries.view().slice(LAST, plan.chunks_of(&slab))).transpose()?;
        let (x, out) = (x.slice(LAST, slab.clone())?, out.slice(LAST, slab)?);
        for piece in call.split_rows(&x, [x, out.view()].into_iter().chain(carries).map(|tensor| (tensor, ROWS)))? {
            let carries = carries.map(|carries| piece.of(carries, ROWS)).transpose()?;
            launch(call, plan, piece.of(x, ROWS)?, carries, piece.of_mut(out, ROWS)?, options)?;
        }
    }
    Ok(())
}

fn launch(call: Call, plan: Plan, x: Tensor, carries: Option<Tensor>, out: TensorMut, options: Cumsum) -> Result<()> {
    let (lane_group, Cumsum { exclusive, reverse, .. }) = (plan.lane_group, options);
    let abreast = lane_group.lanes == 1 && has_rows_abreast(&out.view());
    let vec4_axis = if abreast { LAST - 1 } else { LAST };
    let (x_vec4s, out_vec4s) = (x.transpose(vec4_axis, LAST)?, out.view().transpose(vec4_axis, LAST)?);
    let (x_access, out_access, sum_format) = (access(&x_vec4s), access(&out_vec4s), sum_dtype(out.dtype()).id());
    let kernel =
        lane_group_kernel!(call, lane_group, cumsum { x_access, out_access, sum_format, exclusive, reverse, abreast })?;

    let buffers = Buffers { x: x.bytes(), carries: carries.as_ref().map(Tensor::bytes), out: out.bytes() };
    let push = Push {
        shape: shape(&x),
        x_strides: strides(&x),
        carry_strides: carries.as_ref().map(strides).unwrap_or_default(),
        out_strides: strides(&out.view()),
        chunk_len: plan.chunk_len as u32,
    };
    let lane_groups = if abreast { vec4_count(&x_vec4s) / row_len(&x) } else { row_count(&x) };
    let grid = [groups(lane_groups, lane_group.count()), groups(row_len(&x), push.chunk_len)];
    let launch = kernel.launch(call.stream, buffers, push).work(moved([x, out.view()]), x.len() as u64);
    // SAFETY: `x` and `out` have this shape, and the kernel accesses only their elements, each with its own strides.
    // Each access constant holds for the axis along which the kernel loads vec4s. A chunk is a whole row or has a
    // length that is a power of two, so it starts on a vec4 boundary wherever the access constant promises alignment.
    // The carries have an element for each row and for each workgroup along the grid's y axis.
    unsafe { launch.dispatch(grid) }
}
