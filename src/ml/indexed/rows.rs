//! Gathers and scatters of a table's rows, by indices that are in device memory.

use super::{ensure_converts, ensure_index_type};
use crate::ml::{
    DType, Tensor, TensorMut,
    call::{Call, groups},
    lane_group::PORTABLE_WORKGROUP,
    layout::KERNEL_RANK,
    shaders::lookup::{Buffers, Constants, Push},
    shaders::{indexed, indexed_decode, indexed_encode},
    split::{Axes, Piece, ROWS},
    strided::{LAST, VEC4_LEN, access, moved, row_count, row_len, shape, strides},
};
use crate::{Result, Stream};

/// The number of elements that one invocation dequantizes, and the number that one invocation quantizes.
const DECODED_LEN: usize = 16;
const ENCODED_LEN: usize = 32;

/// The work has four axes: two batch axes, the dense tensor's rows, and the table's rows. Each piece of the dense
/// tensor is dispatched with each piece of the table, since the host cannot know where an index points.
const TABLE: Axes = [Some(0), Some(1), Some(LAST), None];
const INDICES: Axes = [None, Some(0), Some(1), Some(2)];

/// Fills row `i` of `out` from row `indices[i]` of `table`: an embedding look-up.
///
/// `table` is `[batches…, rows, width]` in any type, `out` is `[batches…, count, width]`, and `indices` is
/// `[batches…, count]` in `U32`, `I32` or `I64`. The batches of `table` and `indices` are broadcast. An index that is
/// negative or past the end of the table gives a row of NaN, or of integers with every bit set. To gather along another
/// axis, or to count negative indices from the end, use [`gather_slices`](super::gather_slices).
///
/// ```
/// use lapilli::{Device, ml::{self, Tensor, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (table, indices) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?, stream.upload(&[2u32, 0])?);
/// let mut out = stream.zeros::<f32>(4)?;
/// ml::gather(&stream, Tensor::new(&table, &[3, 2])?, &indices, TensorMut::new(&mut out, &[2, 2])?)?;
/// assert_eq!(stream.to_vec(&out)?, [5.0, 6.0, 1.0, 2.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn gather<'a>(
    stream: &Stream,
    table: impl Into<Tensor<'a>>,
    indices: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
) -> Result<()> {
    Call::new(stream, "ml::gather")
        .run(|call| gather_rows(call, ("table", table.into()), Some(indices.into()), out.into()))
}

/// Implements [`gather`]. Without indices it reads the rows in order, which dequantizes a whole tensor.
pub(in crate::ml) fn gather_rows(
    call: Call,
    (name, table): (&str, Tensor),
    indices: Option<Tensor>,
    out: TensorMut,
) -> Result<()> {
    if table.dtype().is_quantized() {
        call.ensure_float("out", &out.view())?;
    } else {
        ensure_converts(call, (name, &table), ("out", &out.view()))?;
    }
    call.ensure_disjoint(name, &table, &out)?;
    indices.map_or(Ok(()), |indices| call.ensure_disjoint("indices", &indices, &out))?;
    let lookup = Lookup::new(call, ("out", out.into()), indices, table)?;
    lookup.pieces(call)?.try_for_each(|piece| {
        lookup.launch(call, piece, false, piece.of(table, lookup.table_axes())?, piece.of_mut(out, ROWS)?)
    })
}

/// Writes row `i` of `x` to row `indices[i]` of `table`, for example to append keys and values to a KV cache.
///
/// The shapes are as in [`gather`], with `x` in place of `out`. A row whose index is negative or past the end of the
/// table is dropped. If an index occurs twice, that row of the table gets unspecified values.
///
/// The table may have any quantized type that ggml allows for a KV cache: `Q8_0`, `Q4_0`, `Q4_1`, `Q5_0`, `Q5_1` or
/// `Iq4Nl`. The rows are then quantized with the same scales and codes that ggml would choose.
///
/// ```
/// use lapilli::{Device, ml::{self, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (key, position) = (stream.upload(&[1.0f32, 2.0])?, stream.upload(&[1i64])?);
/// let mut cache = stream.zeros::<f32>(6)?;
/// ml::scatter(&stream, &key, &position, TensorMut::new(&mut cache, &[3, 2])?)?;
/// assert_eq!(stream.to_vec(&cache)?, [0.0, 0.0, 1.0, 2.0, 0.0, 0.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn scatter<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    indices: impl Into<Tensor<'a>>,
    table: impl Into<TensorMut<'a>>,
) -> Result<()> {
    Call::new(stream, "ml::scatter")
        .run(|call| scatter_rows(call, x.into(), Some(indices.into()), ("table", table.into())))
}

/// Implements [`scatter`]. Without indices it writes the rows in order, which quantizes a whole tensor.
pub(in crate::ml) fn scatter_rows(
    call: Call,
    x: Tensor,
    indices: Option<Tensor>,
    (name, table): (&str, TensorMut),
) -> Result<()> {
    let dtype = table.dtype();
    if dtype.is_quantized() {
        call.ensure(
            dtype.format().is_encodable,
            format_args!("`{name}` is {dtype:?}, which cannot be encoded on the device"),
        )?;
        call.ensure_float("x", &x)?;
    } else {
        ensure_converts(call, ("x", &x), (name, &table.view()))?;
    }
    call.ensure_disjoint("x", &x, &table)?;
    indices.map_or(Ok(()), |indices| call.ensure_disjoint("indices", &indices, &table))?;
    let lookup = Lookup::new(call, ("x", x), indices, table.into())?;
    if table.is_empty() {
        return Ok(());
    }
    lookup.pieces(call)?.try_for_each(|piece| {
        lookup.launch(call, piece, true, piece.of(x, ROWS)?, piece.of_mut(table, lookup.table_axes())?)
    })
}

/// The dense tensor, whose rows are accessed in order; an index for each of those rows; and the table that the indices
/// point into. Without indices, the dense tensor and the table have the same shape.
struct Lookup<'a> {
    dense: Tensor<'a>,
    indices: Option<Tensor<'a>>,
    table: Tensor<'a>,
}

impl<'a> Lookup<'a> {
    fn new(
        call: Call,
        (name, dense): (&str, Tensor<'a>),
        indices: Option<Tensor<'a>>,
        table: Tensor<'a>,
    ) -> Result<Self> {
        call.ensure_four_axes([(name, dense), ("table", table)])?;
        let (lens, own) = (dense.layout.dims(), table.layout.dims());
        call.ensure(
            own[LAST] == lens[LAST] && (0..2).all(|axis| own[axis] == lens[axis] || own[axis] == 1),
            format_args!(
                "`table` has the shape {:?}, and `{name}` has {:?}: their rows or batches differ",
                table.shape(),
                dense.shape()
            ),
        )?;
        call.ensure(u32::try_from(own[2]).is_ok(), format_args!("`table` has {} rows: too many for a `u32`", own[2]))?;
        let first_axis = (KERNEL_RANK - dense.shape().len()).min(LAST);
        let checked = |indices: Tensor<'a>| {
            ensure_index_type(call, "indices", &indices)?;
            call.broadcast("indices", indices, &lens[first_axis..LAST])
        };
        Ok(Self { dense, indices: indices.map(checked).transpose()?, table })
    }

    fn table_axes(&self) -> Axes {
        if self.indices.is_some() { TABLE } else { ROWS }
    }

    /// Splits the work. An empty table still gives a piece, so that a gather from it writes its output.
    fn pieces(&self, call: Call) -> Result<impl Iterator<Item = Piece> + use<>> {
        let [outer, inner, count, width] = self.dense.layout.dims();
        let rows = self.indices.map_or(1, |_| self.table.layout.dims()[2].max(1));
        let tensors = [(self.dense, ROWS), (self.table, self.table_axes())];
        let tensors = tensors.into_iter().chain(self.indices.map(|indices| (indices, INDICES)));
        let split = call.split([outer, inner, count, if width == 0 { 0 } else { rows }], tensors)?;
        Ok(split.shortened(|[outer, inner, count, _]| outer * inner * count * width).pieces())
    }

    fn launch(&self, call: Call, piece: Piece, scatters: bool, source: Tensor, target: TensorMut) -> Result<()> {
        let (dense, table) = if scatters { (&source, &target.view()) } else { (&target.view(), &source) };
        let (indices, dtype) = (self.indices.map(|indices| piece.of(indices, INDICES)).transpose()?, table.dtype());
        let access = |tensor: &Tensor| if tensor.dtype().is_quantized() { 0 } else { access(tensor) };
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            scatters,
            has_indices: indices.is_some(),
            has_i64_indices: indices.is_some_and(|indices| indices.dtype() == DType::I64),
            source_access: access(&source),
            target_access: access(&target.view()),
            quant_format: dtype.id(),
            ..Constants::DEFAULT
        };
        let buffers =
            Buffers { source: source.bytes(), indices: indices.map(|indices| indices.bytes()), target: target.bytes() };
        let push = Push {
            shape: shape(dense),
            dense_strides: strides(dense),
            index_strides: indices.as_ref().map(strides).unwrap_or_default(),
            table_strides: strides(table),
            first_row: piece.range(LAST).start as u32,
            bound_rows: shape(table)[2],
            table_rows: shape(&self.table)[2],
        };
        // The kernel accesses far less of the table than it binds, so only the rows that are moved count as work.
        let bytes = moved([*dense]) + dtype.bytes(dense.len()).unwrap_or_default() as u64;
        let grid = |item_len: usize| groups(row_count(dense) * row_len(dense).div_ceil(item_len), PORTABLE_WORKGROUP);
        let (device, stream) = (call.device(), call.stream);
        // SAFETY: the kernel accesses the dense rows, and one index for each. It accesses a row of the table, which has
        // the same length, only after checking that the index is among the `bound_rows`. If the table's batches are
        // broadcast, their stride is 0.
        unsafe {
            if !dtype.is_quantized() {
                indexed::Kernel::new(device, constants)?
                    .launch(stream, buffers, push)
                    .work(bytes, 0)
                    .dispatch(grid(VEC4_LEN))
            } else if scatters {
                let kernel = indexed_encode::Kernel::new(device, constants)?;
                kernel.launch(stream, buffers, push).work(bytes, 0).dispatch(grid(ENCODED_LEN))
            } else {
                use indexed_decode::Codebook::{Large, Small};
                let kernel = indexed_decode::Kernel::new(device, dtype.codebook_variant(Small, Large), constants)?;
                kernel.launch(stream, buffers, push).work(bytes, 0).dispatch(grid(DECODED_LEN))
            }
        }
    }
}
