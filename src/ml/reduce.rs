//! Reductions along an axis.

use super::{
    DType, Tensor, TensorMut,
    call::{Call, groups, pieces},
    ids::ReduceOp as Operation,
    layout::{KERNEL_RANK, MAX_RANK},
    merger::Merger,
    shaders::reduce::{Buffers, Push},
    split::{ELEMENTS, ROWS},
    strided::{ABSENT, LAST, QUAD, access, element_access, moved, row_count, row_len, shape, strides},
    team::{Team, team_kernel},
};
use crate::{Caps, Result, Stream};
use std::ops::Range;

/// The quads that a lane has in flight.
const STEPS: u32 = 4;

/// With this many invocations, a large GPU has enough loads in flight.
const BUSY: usize = 1 << 17;

/// The largest team where there are enough of them to fill the device. Several then share a multiprocessor, and some
/// load while others reduce.
const BUSY_LANES: u32 = 256;

/// A row of this many tiles takes less time than a second dispatch would.
const SHORT_ROW_TILES: usize = 8;

/// Long rows are cut into chunks for about this many invocations, with a number of tiles between these bounds. The
/// upper one keeps rounding errors small, and loops within what lavapipe allows.
const CHUNKED_INVOCATIONS: usize = 1 << 20;
const MIN_CHUNK_TILES: usize = 4;
const MAX_CHUNK_TILES: usize = 64;

/// From this many rows that lie side by side, each invocation takes a row of its own, so that loads are coalesced.
const MIN_ROWS_ABREAST: usize = 16;

/// What [`reduce`] makes of the elements along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum, or 0 if there are none.
    Sum,
    /// Their mean, or NaN if there are none.
    Mean,
    /// The largest, or NaN if there is one.
    Max,
    /// The smallest, or NaN if there is one.
    Min,
    /// The index of the first largest, or of the first NaN, as `U32` or `I32`.
    ArgMax,
    /// The index of the first smallest, or of the first NaN, as `U32` or `I32`.
    ArgMin,
}

/// Reduces `x` along an axis. `out` has the shape of `x`, either without that axis or with the length 1 there.
///
/// Sums are kept in `f32`, in an order that follows from the layouts and the device alone, so a result is the same at
/// every call. A few long rows are cut into chunks, which takes a little scratch memory and a second dispatch. An index
/// stays on the device, where [`gather`](super::gather) can use it with no wait.
///
/// ```
/// use lapilli::{Device, ml::{self, Reduction, Tensor}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, mut sums) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?, stream.zeros::<f32>(3)?);
/// ml::reduce(&stream, Tensor::new(&x, &[2, 3])?, &mut sums, Reduction::Sum, 0)?;
/// assert_eq!(stream.to_vec(&sums)?, [5.0, 7.0, 9.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn reduce<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    reduction: Reduction,
    axis: usize,
) -> Result<()> {
    Call::new(stream, "ml::reduce").run(|call| reduce_along(call, x.into(), out.into(), reduction, axis, false))
}

/// The index of the largest score of each row, or `u32::MAX` if the row has a NaN or nothing above −∞.
pub(super) fn best_index<'a>(call: Call, scores: Tensor<'a>, out: TensorMut<'a>) -> Result<()> {
    reduce_along(call, scores, out, Reduction::ArgMax, scores.shape().len() - 1, true)
}

fn reduce_along<'a>(
    call: Call,
    x: Tensor<'a>,
    out: TensorMut<'a>,
    reduction: Reduction,
    axis: usize,
    may_find_none: bool,
) -> Result<()> {
    call.ensure_float("x", &x)?;
    call.ensure_disjoint("x", &x, &out)?;
    let (x, out) = with_axis_last(call, x, out, axis)?;
    let len = row_len(&x);

    let (operation, finds_index) = match reduction {
        Reduction::Sum | Reduction::Mean => (Operation::Sum, false),
        Reduction::Max | Reduction::ArgMax => (Operation::Largest, reduction == Reduction::ArgMax),
        Reduction::Min | Reduction::ArgMin => (Operation::Smallest, reduction == Reduction::ArgMin),
    };
    if finds_index {
        call.ensure_indices("out", &out.view())?;
        let (dtype, bits) = (out.dtype(), usize::BITS - len.leading_zeros());
        let fits = bits + u32::from(dtype == DType::I32) <= u32::BITS;
        call.ensure(fits, format_args!("the axis has {len} elements: too many for {dtype:?}"))?;
    } else {
        call.ensure_float("out", &out.view())?;
    }
    if out.is_empty() {
        return Ok(());
    }
    call.ensure(len > 0 || operation == Operation::Sum, format_args!("the axis is empty, so it has no {reduction:?}"))?;

    let factor = if reduction == Reduction::Mean { (len as f64).recip() as f32 } else { 1.0 };
    Merger::new(&[&x, &out.view()], 1).blocks(KERNEL_RANK).try_for_each(|block| {
        let (x, out) = (block.of(x)?, block.of_mut(out)?);
        let (values, indices) = if finds_index { (None, Some(out)) } else { (Some(out), None) };
        Pass { operation, factor, may_find_none, x, origins: None, values, indices }.run(call)
    })
}

/// Checks the shapes, and gives both tensors with the reduced axis last.
fn with_axis_last<'a>(
    call: Call,
    x: Tensor<'a>,
    out: TensorMut<'a>,
    axis: usize,
) -> Result<(Tensor<'a>, TensorMut<'a>)> {
    let (shape, own, rank) = (x.shape(), out.shape(), x.shape().len());
    call.ensure(axis < rank, format_args!("`x` has the shape {shape:?}, and so no axis {axis}"))?;
    let (mut kept, _) = x.layout.last_axes::<MAX_RANK>();
    let kept = &mut kept[MAX_RANK - rank..];
    kept[axis] = 1;
    call.ensure(
        own == kept || own.iter().eq(shape[..axis].iter().chain(&shape[axis + 1..])),
        format_args!("`out` has the shape {own:?}, and must have {kept:?}, with or without axis {axis}"),
    )?;
    Ok((x.transpose(axis, rank - 1)?, out.reshape(kept)?.transpose(axis, rank - 1)?))
}

/// Rows, and outputs that have an element for each chunk of a row.
#[derive(Clone, Copy)]
struct Pass<'a> {
    operation: Operation,
    /// What a sum is multiplied by.
    factor: f32,
    /// Whether a winner that is NaN or −∞ has the index `u32::MAX`.
    may_find_none: bool,
    x: Tensor<'a>,
    /// Where `x` holds the winners of an earlier pass, their indices, in the same layout.
    origins: Option<Tensor<'a>>,
    values: Option<TensorMut<'a>>,
    indices: Option<TensorMut<'a>>,
}

impl Pass<'_> {
    /// Reduces whole rows, through partial results if they are long.
    fn run(self, call: Call) -> Result<()> {
        let (dims, len) = (self.x.layout.dims(), row_len(&self.x));
        let inputs = [self.x].into_iter().chain(self.origins).map(|tensor| (tensor, ELEMENTS));
        let slab_len = call.split(dims, inputs)?.shortened(|lens| lens.iter().product()).piece_lens()[LAST];
        let (team, chunk_len) = plan(call.device().caps(), &self.x);
        let chunk_len = chunk_len.min(slab_len);
        if chunk_len == len {
            return self.launch_in_pieces(call, team, len.max(1), 0);
        }

        let shape = [dims[0], dims[1], dims[2], len.div_ceil(chunk_len)];
        // SAFETY: this pass writes every element before the next reads it.
        let scratch = || unsafe { call.stream.uninit::<u8>(shape.iter().product::<usize>().saturating_mul(4)) };
        let (mut values, mut indices) = (scratch()?, self.indices.map(|_| scratch()).transpose()?);
        let values = TensorMut::from_bytes(&mut values, DType::F32, &shape)?;
        let indices = indices.as_mut().map(|bytes| TensorMut::from_bytes(bytes, DType::U32, &shape)).transpose()?;

        // A row that cannot bind is taken in slabs. Their length is a power of two, and so whole chunks.
        for slab in pieces(len, slab_len) {
            let partial = Pass { factor: 1.0, values: Some(values), indices, ..self };
            partial.columns(&slab, chunk_len)?.launch_in_pieces(call, team, chunk_len, slab.start)?;
        }
        Pass { x: values.into(), origins: indices.map(Tensor::from), ..self }.run(call)
    }

    fn columns(self, range: &Range<usize>, chunk_len: usize) -> Result<Self> {
        let chunks = range.start / chunk_len..range.end.div_ceil(chunk_len);
        Ok(Self {
            x: self.x.slice(LAST, range.clone())?,
            origins: self.origins.map(|origins| origins.slice(LAST, range.clone())).transpose()?,
            values: self.values.map(|values| values.slice(LAST, chunks.clone())).transpose()?,
            indices: self.indices.map(|indices| indices.slice(LAST, chunks)).transpose()?,
            ..self
        })
    }

    fn outputs(&self) -> impl Iterator<Item = Tensor<'_>> {
        self.values.into_iter().chain(self.indices).map(TensorMut::view)
    }

    fn launch_in_pieces(self, call: Call, team: Team, chunk_len: usize, first_index: usize) -> Result<()> {
        let [outer, middle, inner, len] = self.x.layout.dims();
        let tensors = [self.x].into_iter().chain(self.origins).chain(self.outputs()).map(|tensor| (tensor, ROWS));
        let split = call.split([outer, middle, inner, 1], tensors)?;
        split.shortened(|lens| lens.iter().product::<usize>() * len.max(1)).pieces().try_for_each(|piece| {
            let part = Self {
                x: piece.of(self.x, ROWS)?,
                origins: self.origins.map(|origins| piece.of(origins, ROWS)).transpose()?,
                values: self.values.map(|values| piece.of_mut(values, ROWS)).transpose()?,
                indices: self.indices.map(|indices| piece.of_mut(indices, ROWS)).transpose()?,
                ..self
            };
            part.launch(call, team, chunk_len as u32, first_index as u32)
        })
    }

    fn launch(self, call: Call, team: Team, chunk_len: u32, first_index: u32) -> Result<()> {
        let Self { operation, factor, may_find_none, x, origins, values, indices } = self;
        let (operation, x_access, finds_index) = (operation.id(), access(&x), indices.is_some());
        let values_access = values.map_or(ABSENT, |values| element_access(&values.view()));
        let kernel =
            team_kernel!(call, team, reduce { operation, x_access, values_access, finds_index, may_find_none })?;
        let buffers = Buffers {
            x: x.bytes(),
            origins: origins.as_ref().map(Tensor::bytes),
            values: values.as_ref().map(TensorMut::bytes),
            indices: indices.as_ref().map(TensorMut::bytes),
        };
        let out_strides = self.outputs().next().as_ref().map(strides).unwrap_or_default();
        let push = Push { shape: shape(&x), x_strides: strides(&x), out_strides, chunk_len, first_index, factor };
        let grid = [groups(row_count(&x), team.count()), groups(row_len(&x), chunk_len).max(1)];
        let launch = kernel.launch(call.stream, buffers, push).work(moved(self.outputs().chain([x])), x.len() as u64);
        // SAFETY: the kernel reads the elements of `x`, and of `origins` by the same strides. A chunk is a whole row or
        // a power of two, and so starts on a quad where the access says so. Both outputs have one layout, with an
        // element for each workgroup along the grid's second side.
        unsafe { launch.dispatch(grid) }
    }
}

/// The team, and the length of a chunk: a power of two, or at least a row.
fn plan(caps: &Caps, x: &Tensor) -> (Team, usize) {
    let (rows, quads, steps) = (row_count(x), row_len(x).div_ceil(QUAD), x.layout.steps());
    let abreast = (1..steps[LAST]).contains(&steps[LAST - 1]) && x.layout.dims()[LAST - 1] >= MIN_ROWS_ABREAST;
    let team_of = |max_lanes| {
        let team = Team::new(caps, quads, STEPS, if abreast { 1 } else { max_lanes });
        let tile = (team.lanes * team.steps) as usize;
        (team, tile * QUAD, quads.div_ceil(tile))
    };

    let (team, tile_len, tiles) = team_of(BUSY_LANES);
    let invocations = rows.saturating_mul(team.lanes as usize);
    if invocations >= BUSY && tiles <= MAX_CHUNK_TILES {
        return (team, usize::MAX);
    }
    if let (widest, _, ..=SHORT_ROW_TILES) = team_of(u32::MAX) {
        return (widest, usize::MAX);
    }
    let chunk_tiles = (invocations.saturating_mul(tiles) / CHUNKED_INVOCATIONS).clamp(MIN_CHUNK_TILES, MAX_CHUNK_TILES);
    (team, tile_len * chunk_tiles.next_power_of_two())
}
