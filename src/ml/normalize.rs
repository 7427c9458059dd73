//! Operations that scale each row by a statistic of the row.

use super::{
    call::{Call, elements, groups, is_aligned, packet_len, pieces},
    shaders,
    team::{Team, Variants},
};
use crate::{Arg, Constant, Result, Stream, View, ViewMut};
use bytemuck::{Pod, Zeroable};

static SOFTMAX: Variants = Variants { subgroup: &shaders::SOFTMAX_SUBGROUP, shared: &shaders::SOFTMAX_SHARED };
static RMS_NORM: Variants = Variants { subgroup: &shaders::RMS_NORM_SUBGROUP, shared: &shaders::RMS_NORM_SHARED };

/// The packets that a lane keeps in registers.
const STEPS: u32 = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Push {
    rows: u32,
    width: u32,
    epsilon: f32,
}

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
    normalize(Call::new(stream, "ml::softmax"), &SOFTMAX, x.into(), None, out.into(), width, 0.0)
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
    normalize(call, &RMS_NORM, x.into(), Some(weight), out, weight.len(), epsilon)
}

fn normalize(
    call: Call,
    variants: &Variants,
    x: View<f32>,
    weight: Option<View<f32>>,
    out: ViewMut<f32>,
    width: usize,
    epsilon: f32,
) -> Result<()> {
    call.ensure_like_output("x", x, out.view())?;
    let rows = call.rows("x", x, width)?;
    if rows == 0 {
        return Ok(());
    }
    let step = call.rows_that_bind(x, width)?.min(call.rows_that_bind(out.view(), width)?);

    let packets = width.div_ceil(packet_len::<f32>());
    let team = Team::new(call.device().caps(), packets, STEPS, u32::MAX);
    let aligned = [x, out.view()].into_iter().chain(weight).all(|view| is_aligned(view, width));
    let constants = [Constant::new("ALIGNED", aligned), Constant::new("ONE_TILE", team.tiles(call, packets)? == 1)];
    let kernel = team.kernel(call, variants, &constants)?;

    for piece in pieces(rows, step) {
        let (x, out) = (x.slice(elements(&piece, width))?, out.slice(elements(&piece, width))?);
        let args = [Arg::read(x), Arg::write(out), weight.map_or(Arg::none(), Arg::read)];
        let args = &args[..if weight.is_some() { 3 } else { 2 }];
        let push = Push { rows: piece.len() as u32, width: width as u32, epsilon };
        // SAFETY: the kernel touches `rows` rows of `width` elements in `x` and `out`, and one in `weight`.
        unsafe { call.stream.launch(&kernel).args(args).push(&push).dispatch(groups(piece.len(), team.count()))? };
    }
    Ok(())
}
