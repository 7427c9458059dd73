//! Products of a matrix and a vector.

use super::{
    Float,
    call::{Call, bytes, elements, groups, is_aligned, packet_len, pieces},
    shaders::matvec::{Buffers, Push},
    team::{Team, team_kernel},
};
use crate::{Device, DeviceKind, Result, Stream, View, ViewMut};

/// `out = matrix · x`, where `matrix` has `out.len()` rows of `x.len()` elements: the layout of a linear layer's weight
/// in PyTorch. Sums are kept in `f32`, and the matrix is read once.
pub fn matvec<'a, T: Float>(
    stream: &Stream,
    matrix: impl Into<View<'a, T>>,
    x: impl Into<View<'a, f32>>,
    out: impl Into<ViewMut<'a, f32>>,
) -> Result<()> {
    multiply(Call::new(stream, "ml::matvec"), matrix.into(), x.into(), None, out.into())
}

/// `out = matrix · x + addend`: [`matvec`] with a bias or a residual, in one dispatch. `out` may be `addend`.
pub fn matvec_add<'a, T: Float>(
    stream: &Stream,
    matrix: impl Into<View<'a, T>>,
    x: impl Into<View<'a, f32>>,
    addend: impl Into<View<'a, f32>>,
    out: impl Into<ViewMut<'a, f32>>,
) -> Result<()> {
    multiply(Call::new(stream, "ml::matvec_add"), matrix.into(), x.into(), Some(addend.into()), out.into())
}

fn multiply<T: Float>(
    call: Call,
    matrix: View<T>,
    x: View<f32>,
    addend: Option<View<f32>>,
    out: ViewMut<f32>,
) -> Result<()> {
    let (rows, width) = (out.len(), x.len());
    call.ensure(
        rows.checked_mul(width) == Some(matrix.len()),
        format_args!("`matrix` has {} elements, and must have {rows} rows of {width}", matrix.len()),
    )?;
    call.ensure_apart("matrix", matrix, out.view())?;
    call.ensure_apart("x", x, out.view())?;
    let mut step = call.rows_that_bind(matrix, width)?.min(call.rows_that_bind(out.view(), 1)?);
    if let Some(addend) = addend {
        call.ensure_like_output("addend", addend, out.view())?;
        step = step.min(call.rows_that_bind(addend, 1)?);
    }
    if rows == 0 {
        return Ok(());
    }

    let packets = width.div_ceil(packet_len::<T>());
    let (team, team_rows) = plan(call.device(), rows, packets);
    team.tiles(call, packets)?;
    let aligned = is_aligned(matrix, width) && is_aligned(x, width);
    let kernel = team_kernel!(call, team, matvec { aligned, format: T::FORMAT, rows: team_rows })?;

    for piece in pieces(rows, step) {
        let addend = addend.map(|addend| addend.slice(piece.clone())).transpose()?;
        let buffers =
            Buffers { matrix: matrix.slice(elements(&piece, width))?, x, addend, out: out.slice(piece.clone())? };
        let moved = bytes(buffers.matrix) + bytes(x) + addend.map_or(0, bytes) + bytes(buffers.out);
        let flops = 2 * buffers.matrix.len() as u64;
        let push = Push { rows: piece.len() as u32, width: width as u32 };
        let grid = groups(piece.len(), team.count() * team_rows);
        // SAFETY: the kernel reads that many rows of that width, `width` elements of `x`, and touches one element for
        // each row in `addend` and `out`.
        unsafe { kernel.launch(call.stream, buffers, push).work(moved, flops).dispatch(grid)? };
    }
    Ok(())
}

/// The team, and the number of rows that it takes at once.
fn plan(device: &Device, rows: usize, packets: usize) -> (Team, u32) {
    // On a CPU a reduction costs more than a short row, so a lane takes whole rows where they fill a workgroup. For
    // 3072 × 576 in f16, lavapipe on two cores takes 0.7 ms this way and 5.0 ms the other (Mesa 22.3: 1.8 and 3.7).
    if device.adapter().kind() == DeviceKind::Software && rows >= 512 && packets <= 1024 {
        return (Team::new(device.caps(), packets, 2, 1), 4);
    }
    // A GPU needs many loads in flight. Rows share their loads of the vector only once there are enough to fill it.
    (Team::new(device.caps(), packets, 4, 128), if rows >= 4096 { 2 } else { 1 })
}
