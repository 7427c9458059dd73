//! Reading and writing the rows of a table by indices that are on the device.

use super::{
    DType, Tensor, TensorMut,
    call::{Call, groups},
    layout::MAX_RANK,
    shaders::indexed::{Buffers, Constants, Kernel, Push},
    split::{Axes, Piece, ROWS},
    strided::{LAST, access, moved, quad_count, shape, strides},
    team::PORTABLE_WORKGROUP,
};
use crate::{Result, Stream};

/// The work has two axes of batches, the dense rows, and the table's rows. Each piece of the dense rows meets each
/// piece of the table, since the host cannot know where an index points.
const TABLE: Axes = [Some(0), Some(1), Some(LAST), None];
const INDICES: Axes = [None, Some(0), Some(1), Some(2)];

/// Fills row `i` of `out` from row `indices[i]` of `table`: an embedding look-up.
///
/// `table` is `[batches…, rows, width]` in any type, `out` is `[batches…, count, width]`, and `indices` is
/// `[batches…, count]`. The batches of `table` and `indices` are broadcast. An index past the end of the table gives a
/// row of NaN, or of `u32::MAX`.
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
    let (table, indices, out) = (table.into(), indices.into(), out.into());
    Call::new(stream, "ml::gather").run(|call| {
        if table.dtype().is_quantized() {
            call.ensure_float("out", &out.view())?;
        } else {
            call.ensure_converts(("table", &table), ("out", &out.view()))?;
        }
        call.ensure_disjoint("table", &table, &out)?;
        call.ensure_disjoint("indices", &indices, &out)?;
        let lookup = Lookup::new(call, ("out", out.into()), indices, table)?;
        lookup
            .pieces(call)?
            .try_for_each(|piece| lookup.launch(call, piece, false, piece.of(table, TABLE)?, piece.of_mut(out, ROWS)?))
    })
}

/// Writes row `i` of `x` to row `indices[i]` of `table`. This is how keys and values get into a cache.
///
/// The shapes are those of [`gather`], with `x` for `out`, and the table is not quantized. A row whose index is past
/// the end of the table is dropped. A row of the table that is named twice gets unspecified values.
pub fn scatter<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    indices: impl Into<Tensor<'a>>,
    table: impl Into<TensorMut<'a>>,
) -> Result<()> {
    let (x, indices, table) = (x.into(), indices.into(), table.into());
    Call::new(stream, "ml::scatter").run(|call| {
        call.ensure_converts(("x", &x), ("table", &table.view()))?;
        call.ensure_disjoint("x", &x, &table)?;
        call.ensure_disjoint("indices", &indices, &table)?;
        let lookup = Lookup::new(call, ("x", x), indices, table.into())?;
        if table.is_empty() {
            return Ok(());
        }
        lookup
            .pieces(call)?
            .try_for_each(|piece| lookup.launch(call, piece, true, piece.of(x, ROWS)?, piece.of_mut(table, TABLE)?))
    })
}

/// Dense rows, one index for each, and the table that the indices point into.
struct Lookup<'a> {
    dense: Tensor<'a>,
    indices: Tensor<'a>,
    table: Tensor<'a>,
}

impl<'a> Lookup<'a> {
    fn new(call: Call, (name, dense): (&str, Tensor<'a>), indices: Tensor<'a>, table: Tensor<'a>) -> Result<Self> {
        let (lens, own) = (dense.layout.dims, table.layout.dims);
        call.ensure(
            own[LAST] == lens[LAST] && (0..2).all(|axis| own[axis] == lens[axis] || own[axis] == 1),
            format_args!(
                "`table` has the shape {:?}, and `{name}` has {:?}: their rows or batches differ",
                table.shape(),
                dense.shape()
            ),
        )?;
        call.ensure(u32::try_from(own[2]).is_ok(), format_args!("`table` has {} rows: too many for a `u32`", own[2]))?;
        call.ensure_dtype("indices", &indices, DType::U32)?;
        let first_axis = (MAX_RANK - dense.shape().len()).min(LAST);
        Ok(Self { dense, indices: call.broadcast("indices", indices, &lens[first_axis..LAST])?, table })
    }

    /// An empty table is one piece.
    fn pieces(&self, call: Call) -> Result<impl Iterator<Item = Piece> + use<>> {
        let ([outer, inner, count, width], rows) = (self.dense.layout.dims, self.table.layout.dims[2]);
        let lens = [outer, inner, count, if width == 0 { 0 } else { rows.max(1) }];
        let split = call.split(lens, [(self.dense, ROWS), (self.indices, INDICES), (self.table, TABLE)])?;
        Ok(split.shortened(|[outer, inner, count, _]| outer * inner * count * width).pieces())
    }

    fn launch(&self, call: Call, piece: Piece, scatters: bool, source: Tensor, target: TensorMut) -> Result<()> {
        let (dense, table) = if scatters { (&source, &target.view()) } else { (&target.view(), &source) };
        let (indices, dtype) = (piece.of(self.indices, INDICES)?, source.dtype());
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            scatters,
            source_access: if dtype.is_quantized() { 0 } else { access(&source) },
            target_access: access(&target.view()),
            quantized: if dtype.is_quantized() { dtype.format() } else { 0 },
            ..Constants::DEFAULT
        };
        let kernel = Kernel::new(call.device(), constants)?;
        let buffers = Buffers { source: source.bytes(), indices: indices.bytes(), target: target.bytes() };
        let push = Push {
            shape: shape(dense),
            dense_strides: strides(dense),
            index_strides: strides(&indices),
            table_strides: strides(table),
            first_row: piece.range(LAST).start as u32,
            bound_rows: shape(table)[2],
            table_rows: shape(&self.table)[2],
        };
        // It touches far less of the table than it binds.
        let touched = table.dtype().bytes(dense.len()).unwrap_or_default() as u64;
        let launch = kernel.launch(call.stream, buffers, push).work(moved([*dense]) + touched, 0);
        // SAFETY: the kernel touches the dense rows and one index for each. It touches a row of the table, which is as
        // long, only after it has found the index among the `bound_rows`. A batch that the table lacks has the stride
        // 0.
        unsafe { launch.dispatch(groups(quad_count(dense), PORTABLE_WORKGROUP)) }
    }
}
