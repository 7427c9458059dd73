//! Operations that scale each row by a statistic of the row.

use super::{
    call::{Call, bytes, elements, groups, is_aligned, packet_len, pieces},
    shaders::{rms_norm, softmax},
    team::{Team, team_kernel},
};
use crate::{Result, Stream, View, ViewMut};

/// The packets that a lane keeps in registers.
const STEPS: u32 = 4;

/// The softmax of each row of `width` elements. `out` may be `x`.
///
/// An element of −∞ is masked, and a row that is masked whole gives zeros. A row that fits in a workgroup's registers
/// (16,384 elements on most GPUs) is read once, and a longer one twice.
pub fn softmax<'a>(
    stream: &Stream,
    x: impl Into<View<'a, f32>>,
    out: impl Into<ViewMut<'a, f32>>,
    width: usize,
) -> Result<()> {
    let call = Call::new(stream, "ml::softmax");
    let Some(plan) = Plan::new(call, x.into(), out.into(), width)? else { return Ok(()) };
    let kernel = team_kernel!(call, plan.team, softmax { aligned: plan.aligned, one_tile: plan.one_tile })?;
    plan.for_each_piece(|x, out, rows, grid| {
        let push = softmax::Push { rows, width: width as u32, epsilon: 0.0 };
        // SAFETY: the kernel touches `rows` rows of `width` elements in `x` and `out`.
        unsafe { kernel.launch(stream, softmax::Buffers { x, out }, push).work(2 * bytes(x), 0).dispatch(grid) }
    })
}

/// `out = x / √(mean(x²) + epsilon) · weight`, for each row of `weight.len()` elements. `out` may be `x`.
///
/// It reads its rows as [`softmax`] does.
pub fn rms_norm<'a>(
    stream: &Stream,
    x: impl Into<View<'a, f32>>,
    weight: impl Into<View<'a, f32>>,
    out: impl Into<ViewMut<'a, f32>>,
    epsilon: f32,
) -> Result<()> {
    let (call, weight, out) = (Call::new(stream, "ml::rms_norm"), weight.into(), out.into());
    let valid = epsilon.is_finite() && epsilon >= 0.0;
    call.ensure(valid, format_args!("`epsilon` is {epsilon}, and must be finite and not negative"))?;
    call.ensure_apart("weight", weight, out.view())?;
    let Some(plan) = Plan::new(call, x.into(), out, weight.len())? else { return Ok(()) };
    let aligned = plan.aligned && is_aligned(weight, plan.width);
    let kernel = team_kernel!(call, plan.team, rms_norm { aligned, one_tile: plan.one_tile })?;
    plan.for_each_piece(|x, out, rows, grid| {
        let (buffers, moved) = (rms_norm::Buffers { x, out, weight }, 2 * bytes(x) + bytes(weight));
        let push = rms_norm::Push { rows, width: plan.width as u32, epsilon };
        // SAFETY: the kernel touches `rows` rows of `width` elements in `x` and `out`, and one in `weight`.
        unsafe { kernel.launch(stream, buffers, push).work(moved, 0).dispatch(grid) }
    })
}

/// Checked rows, and how a kernel that includes `normalize.glsl` takes them.
struct Plan<'a> {
    x: View<'a, f32>,
    out: ViewMut<'a, f32>,
    width: usize,
    /// The rows in a piece.
    step: usize,
    team: Team,
    aligned: bool,
    one_tile: bool,
}

impl<'a> Plan<'a> {
    /// `None` if there is nothing to do.
    fn new(call: Call, x: View<'a, f32>, out: ViewMut<'a, f32>, width: usize) -> Result<Option<Self>> {
        call.ensure_like_output("x", x, out.view())?;
        if call.rows("x", x, width)? == 0 {
            return Ok(None);
        }
        let step = call.rows_that_bind(x, width)?.min(call.rows_that_bind(out.view(), width)?);
        let packets = width.div_ceil(packet_len::<f32>());
        let team = Team::new(call.device().caps(), packets, STEPS, u32::MAX);
        let aligned = is_aligned(x, width) && is_aligned(out.view(), width);
        Ok(Some(Self { x, out, width, step, team, aligned, one_tile: team.tiles(call, packets)? == 1 }))
    }

    /// Calls `launch` with each piece's input, output, number of rows and grid.
    fn for_each_piece(&self, launch: impl Fn(View<f32>, ViewMut<f32>, u32, u32) -> Result<()>) -> Result<()> {
        pieces(self.x.len() / self.width, self.step).try_for_each(|piece| {
            let (range, grid) = (elements(&piece, self.width), groups(piece.len(), self.team.count()));
            launch(self.x.slice(range.clone())?, self.out.slice(range)?, piece.len() as u32, grid)
        })
    }
}
