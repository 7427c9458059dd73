//! Reading and writing the rows of a table by indices that are on the device.

use super::{
    Float, Rope,
    call::{Call, elements, groups, is_aligned, packet_len, pieces},
    shaders::scatter,
    team::PORTABLE_WORKGROUP,
};
use crate::{Result, Stream, View, ViewMut};
use std::ops::Range;

/// Dense rows, one index for each, and the table that the indices point into.
struct Shape {
    count: usize,
    width: usize,
    table_rows: usize,
    dense_step: usize,
    table_step: usize,
    aligned: bool,
}

impl Shape {
    /// `None` if there is nothing to do.
    fn new<T: Float>(
        call: Call,
        (name, dense): (&str, View<f32>),
        indices: View<u32>,
        table: View<T>,
    ) -> Result<Option<Self>> {
        let width = call.width(name, dense, indices.len())?;
        if width == 0 {
            return Ok(None);
        }
        let table_rows = call.rows("table", table, width)?;
        let reachable = u32::try_from(table_rows).is_ok();
        call.ensure(reachable, format_args!("`table` has {table_rows} rows, and a `u32` must count them"))?;
        Ok(Some(Self {
            count: indices.len(),
            width,
            table_rows,
            dense_step: call.rows_that_bind(dense, width)?.min(call.rows_that_bind(indices, 1)?),
            table_step: call.rows_that_bind(table, width)?,
            aligned: is_aligned(dense, width) && is_aligned(table, width),
        }))
    }

    /// Each piece of the dense rows with each piece of the table, since the host cannot know where an index points.
    /// An empty table is one piece.
    fn pieces(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let table = || pieces(self.table_rows, self.table_step).chain((self.table_rows == 0).then_some(0..0));
        table().flat_map(|rows| pieces(self.count, self.dense_step).map(move |dense| (dense, rows.clone())))
    }

    /// The block of `table.glsl`.
    fn push(&self, dense: &Range<usize>, rows: &Range<usize>) -> scatter::Push {
        scatter::Push {
            count: dense.len() as u32,
            width: self.width as u32,
            first_row: rows.start as u32,
            bound_rows: rows.len() as u32,
            table_rows: self.table_rows as u32,
            head_size: 0,
        }
    }

    /// The workgroups for some dense rows, where an invocation takes `each` elements of a row.
    fn grid(&self, dense: &Range<usize>, each: usize) -> u32 {
        groups(dense.len() * self.width.div_ceil(each), PORTABLE_WORKGROUP)
    }

    /// The bytes that a dispatch touches, which are far fewer than it binds.
    fn moved<T>(&self, dense: &Range<usize>) -> u64 {
        (dense.len() * self.width) as u64 * (size_of::<f32>() + size_of::<T>()) as u64
    }
}

/// [`rope`](super::rope()) and then [`scatter`](super::scatter), in one dispatch: turns each row of `x` to its
/// position, and writes it to the row of `table` that has that position as its index.
pub fn rope_scatter<'a, T: Float>(
    stream: &Stream,
    x: impl Into<View<'a, f32>>,
    positions: impl Into<View<'a, u32>>,
    table: impl Into<ViewMut<'a, T>>,
    rope: &Rope,
) -> Result<()> {
    store(Call::new(stream, "ml::rope_scatter"), x.into(), ("positions", positions.into()), table.into(), Some(rope))
}

fn store<T: Float>(
    call: Call,
    x: View<f32>,
    (indices_name, indices): (&str, View<u32>),
    table: ViewMut<T>,
    rope: Option<&Rope>,
) -> Result<()> {
    call.ensure_apart("x", x, table.view())?;
    call.ensure_apart(indices_name, indices, table.view())?;
    let Some(shape) = Shape::new(call, ("x", x), indices, table.view())? else { return Ok(()) };
    rope.map_or(Ok(()), |rope| rope.ensure_whole_heads(call, shape.width))?;

    let constants = scatter::Constants {
        workgroup_size_x: PORTABLE_WORKGROUP,
        aligned: shape.aligned,
        format: T::FORMAT,
        rotate: rope.is_some(),
        adjacent: rope.is_some_and(Rope::is_adjacent),
        ..Default::default()
    };
    let kernel = scatter::Kernel::new(call.device(), constants)?;
    for (dense, rows) in shape.pieces() {
        let buffers = scatter::Buffers {
            x: x.slice(elements(&dense, shape.width))?,
            indices: indices.slice(dense.clone())?,
            frequencies: rope.map(Rope::frequencies),
            table: table.slice(elements(&rows, shape.width))?,
        };
        let head_size = rope.map_or(0, Rope::head_size) as u32;
        let push = scatter::Push { head_size, ..shape.push(&dense, &rows) };
        let grid = shape.grid(&dense, packet_len::<f32>());
        // SAFETY: the kernel reads `count` indices, as many rows of whole heads, and the frequencies of one head. It
        // writes a row of the table only after it has found the index among the `bound_rows` that are bound.
        unsafe { kernel.launch(call.stream, buffers, push).work(shape.moved::<T>(&dense), 0).dispatch(grid)? };
    }
    Ok(())
}
