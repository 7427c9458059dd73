//! Sorting and top-k: the host's side of `sort_tile.comp` and `sort_merge.comp`.
//!
//! The first pass sorts tiles in shared memory, and each later pass merges pairs of sorted sequences. No sequence keeps
//! more than its first `k` entries. For a small `k`, the kept entries of many tiles fit in one tile and are sorted
//! there again, so a few passes suffice for any row.

use super::{agree_off_axis, axis_len, ensure_converts, ensure_index_type};
use crate::ml::call::{Call, groups};
use crate::ml::device::binding_room;
use crate::ml::lane_group::widest_workgroup;
use crate::ml::layout::KERNEL_RANK;
use crate::ml::merger::Merger;
use crate::ml::shaders::sorting::{Buffers, Constants, Push};
use crate::ml::shaders::window::Window;
use crate::ml::shaders::{SORT_TILE_LEN, SORT_WORKGROUP, sort_merge, sort_tile};
use crate::ml::split::ROWS;
use crate::ml::strided::{ABSENT, LAST, VEC4_LEN, access, moved, row_count, row_len, shape, strides};
use crate::ml::{DType, OwnedTensor, Tensor, TensorMut};
use crate::{Buffer, Limit, Result, Stream, View, ViewMut};

const TILE: usize = SORT_TILE_LEN as usize;

/// Up to this `k`, sorting tiles again shortens a row at least as much as two merge passes would.
const MAX_SELECTED_IN_TILES: usize = TILE / 4;

/// The size of an entry, which is a key with its index: for keys of up to 32 bits, and for keys of 64 bits.
pub(super) const NARROW_ENTRY_BYTES: usize = 8;
const WIDE_ENTRY_BYTES: usize = 16;

/// The longest axis. Positions in a row, and twice the length of a sorted sequence, then fit in an `i32`.
const MAX_LEN: usize = 1 << 28;

/// The direction of a sort. NaN is greater than every number, −0 equals +0, and the sort is stable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum SortOrder {
    /// The smallest first, and NaN last.
    #[default]
    Ascending,
    /// NaN first, and then the largest.
    Descending,
}

/// Sorts `x` along an axis into `out`, which has the same shape. [`top_k`] also gives the indices, and its
/// documentation describes the cost.
///
/// ```
/// use lapilli::{Device, ml::{self, SortOrder}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, mut out) = (stream.upload(&[3i64, -1, 2])?, stream.zeros::<i64>(3)?);
/// ml::sort(&stream, &x, &mut out, 0, SortOrder::Ascending)?;
/// assert_eq!(stream.to_vec(&out)?, [-1, 2, 3]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn sort<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    axis: usize,
    order: SortOrder,
) -> Result<()> {
    let (x, out) = (x.into(), out.into());
    Call::new(stream, "ml::sort").run(|call| {
        ensure_same_shape(call, &x, &out)?;
        select(call, x, [Some(("out", out)), None], axis, order)
    })
}

/// The indices that sort `x` along an axis, as `U32`, `I32` or `I64`. `out` has the shape of `x`.
///
/// ```
/// use lapilli::{Device, ml::{self, SortOrder}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, mut out) = (stream.upload(&[1.0, 2.0, f32::NAN, 2.0])?, stream.zeros::<i32>(4)?);
/// ml::argsort(&stream, &x, &mut out, 0, SortOrder::Descending)?;
/// assert_eq!(stream.to_vec(&out)?, [2, 1, 3, 0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn argsort<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    axis: usize,
    order: SortOrder,
) -> Result<()> {
    let (x, out) = (x.into(), out.into());
    Call::new(stream, "ml::argsort").run(|call| {
        ensure_same_shape(call, &x, &out)?;
        select(call, x, [None, Some(("out", out))], axis, order)
    })
}

/// The first `k` elements along an axis in sorted order, their indices, or both. [`SortOrder::Descending`] gives the
/// largest.
///
/// The outputs have the shape of `x`, except along the axis. Their length along the axis is `k`, which may be up to the
/// length of `x` there. `values` either has the type of `x`, and then keeps every bit, or both are floats. `indices` is
/// `U32`, `I32` or `I64`.
///
/// An axis of up to 1,024 elements takes one dispatch. A longer one needs scratch memory: up to 16 bytes for each
/// element, or 32 for `I64`, and proportionally less for a `k` under 1,024. One row must fit in a binding, and so must
/// half of its scratch memory.
///
/// ```
/// use lapilli::{Device, ml::{self, SortOrder}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let logits = stream.upload(&[0.5f32, 3.0, -1.0, 2.0])?;
/// let (mut values, mut indices) = (stream.zeros::<f32>(2)?, stream.zeros::<i64>(2)?);
/// ml::top_k(&stream, &logits, Some((&mut values).into()), Some((&mut indices).into()), 0, SortOrder::Descending)?;
/// assert_eq!((stream.to_vec(&values)?, stream.to_vec(&indices)?), (vec![3.0, 2.0], vec![1, 3]));
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn top_k<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    values: Option<TensorMut<'a>>,
    indices: Option<TensorMut<'a>>,
    axis: usize,
    order: SortOrder,
) -> Result<()> {
    let outputs = [values.map(|values| ("values", values)), indices.map(|indices| ("indices", indices))];
    Call::new(stream, "ml::top_k").run(|call| select(call, x.into(), outputs, axis, order))
}

fn ensure_same_shape(call: Call, x: &Tensor, out: &TensorMut) -> Result<()> {
    let (shape, own) = (x.shape(), out.shape());
    call.ensure(own == shape, format_args!("`out` has the shape {own:?}, and must have {shape:?}"))
}

/// The outputs for the values and for the indices, each with its name for error messages.
type Outputs<'a> = [Option<(&'static str, TensorMut<'a>)>; 2];

/// Checks the operands, and returns `k`.
fn check(call: Call, x: &Tensor, outputs: Outputs, axis: usize) -> Result<usize> {
    call.ensure_unquantized("x", x)?;
    let (len, shape) = (axis_len(call, "x", x, axis)?, x.shape());
    call.ensure(len <= MAX_LEN, format_args!("axis {axis} of `x` has {len} elements: more than 2^28"))?;
    let [values, indices] = outputs;
    values.map_or(Ok(()), |(name, values)| ensure_converts(call, ("x", x), (name, &values.view())))?;
    indices.map_or(Ok(()), |(name, indices)| ensure_index_type(call, name, &indices.view()))?;
    for (name, out) in outputs.into_iter().flatten() {
        let own = out.shape();
        call.ensure(
            agree_off_axis(own, shape, axis) && own[axis] <= len,
            format_args!("`{name}` has the shape {own:?}, and must have {shape:?} or be shorter along axis {axis}"),
        )?;
        call.ensure_disjoint("x", x, &out)?;
    }
    if let [Some((_, values)), Some((_, indices))] = outputs {
        call.ensure(values.shape() == indices.shape(), format_args!("`values` and `indices` differ in their shapes"))?;
        call.ensure(!values.view().overlaps(&indices.view()), format_args!("`values` overlaps `indices`"))?;
    }
    let (_, out) = values.or(indices).ok_or_else(|| call.invalid("neither `values` nor `indices` is given".into()))?;
    Ok(out.shape()[axis])
}

fn select<'a>(call: Call, x: Tensor<'a>, outputs: Outputs<'a>, axis: usize, order: SortOrder) -> Result<()> {
    let k = check(call, &x, outputs, axis)?;
    if k == 0 || x.is_empty() {
        return Ok(());
    }
    let (last, outputs) = (x.shape().len() - 1, outputs.map(|output| output.map(|(_, tensor)| tensor)));
    let whole = Sort { x, outputs, k, order, window: None };
    let whole = whole.part(|x| x.transpose(axis, last), |out| out.transpose(axis, last))?;

    // The first pass leaves the most entries, so it sets the size of the scratch memory.
    let (len, caps, first) = (row_len(&whole.x), call.device().caps(), Pass::first(row_len(&whole.x), k));
    let scratch_bytes = if first.is_last() { 0 } else { first.target_len() * whole.entry_bytes() };
    caps.check(Limit::StorageBufferRange, scratch_bytes as u64, call.name)?;
    let max_rows = (binding_room(caps) as usize).checked_div(scratch_bytes).unwrap_or(usize::MAX);
    let elements = |lens: [usize; KERNEL_RANK]| match lens.iter().product::<usize>() {
        rows if rows > max_rows => usize::MAX,
        rows => rows * len,
    };

    let [values, indices] = whole.outputs.map(|output| output.map_or(whole.x, TensorMut::view));
    Merger::new(&[&whole.x, &values, &indices], 1).blocks(KERNEL_RANK).try_for_each(|block| {
        let block = whole.part(|x| block.of(x), |out| block.of_mut(out))?;
        let [outer, middle, inner, _] = block.x.layout.dims();
        let split = call.split([outer, middle, inner, 1], block.tensors().map(|tensor| (tensor, ROWS)))?;
        let mut pieces = split.shortened(elements).pieces();
        pieces.try_for_each(|piece| block.part(|x| piece.of(x, ROWS), |out| piece.of_mut(out, ROWS))?.run(call, None))
    })
}

/// Sorts each row of `indices` by the positions that they select in a window of the table. Each element of the result
/// is two words: the position, or `u32::MAX` for an index outside the window, and the column that the index came from.
/// The indices and the result must each fit in a binding.
pub(super) fn sorted_positions(call: Call, indices: Tensor, window: Window) -> Result<OwnedTensor> {
    // SAFETY: the last pass writes every element.
    let mut entries = unsafe { OwnedTensor::uninit(call.stream, DType::I64, indices.shape()) }?;
    let sort = Sort {
        x: indices,
        outputs: [None; 2],
        k: row_len(&indices),
        order: SortOrder::Ascending,
        window: Some(window),
    };
    sort.run(call, Some(entries.view_mut().bytes()))?;
    Ok(entries)
}

/// The size of a workgroup that sorts, or that scans a sorted row.
pub(in crate::ml) fn sort_workgroup(call: Call) -> u32 {
    widest_workgroup(call.device().caps()).min(SORT_WORKGROUP)
}

/// One dispatch. It splits each row of `len` entries into groups, sorts each group, and keeps the first `k` entries of
/// each.
#[derive(Clone, Copy, Debug)]
struct Pass {
    len: usize,
    group_len: usize,
    k: usize,
    /// Whether a group consists of two sorted sequences to be merged. Otherwise it fits in a tile.
    merges: bool,
}

impl Pass {
    fn first(len: usize, k: usize) -> Self {
        Self { len, group_len: len.clamp(VEC4_LEN, TILE).next_power_of_two(), k, merges: false }
    }

    fn next(self) -> Self {
        match self.k {
            ..=MAX_SELECTED_IN_TILES => Self::first(self.target_len(), self.k),
            _ => Self { len: self.target_len(), group_len: 2 * self.kept_len(), merges: true, ..self },
        }
    }

    fn is_last(self) -> bool {
        self.len <= self.group_len
    }

    fn kept_len(self) -> usize {
        self.group_len.min(self.k)
    }

    fn target_len(self) -> usize {
        self.len / self.group_len * self.kept_len() + (self.len % self.group_len).min(self.k)
    }

    fn workgroups(self, rows: usize) -> u32 {
        let group_count = rows * self.len.div_ceil(self.group_len);
        if self.merges {
            (group_count * self.kept_len().div_ceil(TILE)) as u32
        } else {
            groups(group_count, (TILE / self.group_len) as u32)
        }
    }
}

/// Rows to be sorted.
#[derive(Clone, Copy)]
struct Sort<'a> {
    x: Tensor<'a>,
    /// The values and the indices.
    outputs: [Option<TensorMut<'a>>; 2],
    k: usize,
    order: SortOrder,
    /// If `x` holds indices into a table, the window of the table. The keys are then the positions in that window.
    window: Option<Window>,
}

impl<'a> Sort<'a> {
    fn part(
        mut self,
        of: impl FnOnce(Tensor<'a>) -> Result<Tensor<'a>>,
        of_mut: impl Fn(TensorMut<'a>) -> Result<TensorMut<'a>>,
    ) -> Result<Self> {
        for output in self.outputs.iter_mut().flatten() {
            *output = of_mut(*output)?;
        }
        Ok(Self { x: of(self.x)?, ..self })
    }

    fn tensors(&self) -> impl Iterator<Item = Tensor<'a>> + use<'a> {
        self.outputs.into_iter().flatten().map(TensorMut::view).chain([self.x])
    }

    fn entry_bytes(&self) -> usize {
        if self.x.dtype() == DType::I64 && self.window.is_none() { WIDE_ENTRY_BYTES } else { NARROW_ENTRY_BYTES }
    }

    /// Queues every pass over a piece that fits in its bindings. The last pass writes to `entries` if that is given,
    /// and otherwise to the outputs.
    fn run(self, call: Call, entries: Option<ViewMut<u8>>) -> Result<()> {
        let mut pass = Pass::first(row_len(&self.x), self.k);
        let (mut source, mut spare): (Option<Buffer<u8>>, _) = (None, None);
        while !pass.is_last() {
            let bytes = row_count(&self.x) * pass.target_len() * self.entry_bytes();
            // SAFETY: a pass writes every entry that the next pass reads. A reused buffer is large enough, since no
            // pass leaves more entries than an earlier one.
            let mut target = spare.map_or_else(|| unsafe { call.stream.uninit(bytes) }, Ok)?;
            self.launch(call, pass, source.as_ref().map(Buffer::view), Some(target.view_mut()))?;
            spare = source.replace(target);
            pass = pass.next();
        }
        self.launch(call, pass, source.as_ref().map(Buffer::view), entries)
    }

    fn launch(self, call: Call, pass: Pass, source: Option<View<u8>>, target: Option<ViewMut<u8>>) -> Result<()> {
        let (Self { x, outputs, .. }, workgroup) = (self, sort_workgroup(call));
        let [values_access, indices_access] = outputs.map(|output| output.map_or(ABSENT, |out| access(&out.view())));
        let constants = Constants {
            workgroup_size_x: workgroup,
            steps: SORT_TILE_LEN / workgroup,
            x_access: access(&x),
            values_access,
            indices_access,
            sorts_positions: self.window.is_some(),
        };
        let [value_strides, index_strides] = outputs.map(|output| output.map_or([0; 4], |out| strides(&out.view())));
        let mut push = Push {
            shape: shape(&x),
            x_strides: strides(&x),
            value_strides,
            index_strides,
            window: self.window.unwrap_or_default(),
            group_len: pass.group_len as u32,
            kept_len: pass.kept_len() as u32,
            target_len: pass.target_len() as u32,
            inversion: if self.order == SortOrder::Descending { u32::MAX } else { 0 },
        };
        push.shape[LAST] = pass.len as u32;
        let [values, indices] = outputs.map(|output| output.filter(|_| target.is_none()).map(|out| out.bytes()));
        let buffers = Buffers { x: x.bytes(), source, target, values, indices };

        let (device, stream, rows) = (call.device(), call.stream, row_count(&x));
        let read = if source.is_some() { (rows * pass.len * self.entry_bytes()) as u64 } else { moved([x]) };
        let (bytes, grid) = (read + (rows * pass.target_len() * self.entry_bytes()) as u64, pass.workgroups(rows));
        // SAFETY: for each row, the kernel reads `len` entries of the source, or the elements of `x` if there is no
        // source. It writes `target_len` entries of the target. If there is no target, `target_len` is `k`, and it
        // writes that many elements of each output. When it reads `x` again by index, that index is a column which the
        // first pass recorded.
        unsafe {
            if pass.merges {
                sort_merge::Kernel::new(device, constants)?.launch(stream, buffers, push).work(bytes, 0).dispatch(grid)
            } else {
                sort_tile::Kernel::new(device, constants)?.launch(stream, buffers, push).work(bytes, 0).dispatch(grid)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(len: usize, k: usize) -> Vec<Pass> {
        std::iter::successors(Some(Pass::first(len, k)), |pass| (!pass.is_last()).then(|| pass.next())).collect()
    }

    #[test]
    fn the_passes_end_with_k_entries_and_never_add_any() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let len = (rng.usize(1..=MAX_LEN) >> rng.u32(..28)).max(1);
            let k = (rng.usize(1..=len) >> rng.u32(..16)).max(1);
            let passes = passes(len, k);
            assert!(passes.iter().all(|pass| pass.target_len() <= pass.len), "{passes:?}");
            assert!(passes.len() <= 20 && passes[passes.len() - 1].target_len() == k, "{passes:?}");
        }
    }

    #[test]
    fn the_top_50_of_a_vocabulary_take_three_dispatches() {
        assert_eq!(Vec::from_iter(passes(128_256, 50).iter().map(|pass| pass.len)), [128_256, 6300, 350]);
    }
}
