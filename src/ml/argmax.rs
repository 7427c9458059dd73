//! The place of each row's largest element.

use super::{
    call::{Call, bytes, elements, groups, is_aligned, packet_len, pieces},
    shaders::argmax::{Buffers, Push},
    team::{Team, team_kernel},
};
use crate::{Result, Stream, View, ViewMut};

/// The packets that a lane has in flight.
const STEPS: u32 = 4;

/// Cuts `x` into `out.len()` rows, and writes the index within its row of each row's largest element.
///
/// Of equal elements the first wins, and NaN is larger than any number, as in NumPy. Empty rows are an error. The
/// result stays on the device, where [`gather`](super::gather) can use it with no wait.
pub fn argmax<'a>(stream: &Stream, x: impl Into<View<'a, f32>>, out: impl Into<ViewMut<'a, u32>>) -> Result<()> {
    let (call, x, out) = (Call::new(stream, "ml::argmax"), x.into(), out.into());
    let width = call.width("x", x, out.len())?;
    if out.is_empty() {
        return Ok(());
    }
    call.ensure(width > 0, format_args!("`x` is empty, and so has no largest element"))?;
    call.ensure_apart("x", x, out.view())?;
    let step = call.rows_that_bind(x, width)?.min(call.rows_that_bind(out.view(), 1)?);

    let packets = width.div_ceil(packet_len::<f32>());
    let team = Team::new(call.device().caps(), packets, STEPS, u32::MAX);
    team.tiles(call, packets)?;
    let kernel = team_kernel!(call, team, argmax { aligned: is_aligned(x, width) })?;

    for piece in pieces(out.len(), step) {
        let buffers = Buffers { x: x.slice(elements(&piece, width))?, out: out.slice(piece.clone())? };
        let moved = bytes(buffers.x) + bytes(buffers.out);
        let push = Push { rows: piece.len() as u32, width: width as u32 };
        // SAFETY: the kernel reads that many rows of that width, and writes one index for each.
        unsafe { kernel.launch(stream, buffers, push).work(moved, 0).dispatch(groups(piece.len(), team.count()))? };
    }
    Ok(())
}
