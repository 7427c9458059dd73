//! Finds the size of the pieces into which a job is split, so that each fits the binding range and runs briefly.
//!
//! This is for jobs whose scratch memory depends on the piece. [`Split`](crate::ml::split::Split) handles jobs that
//! bind only their tensors.

#![forbid(unsafe_code)]

use crate::ml::{call::Call, device::binding_room};
use crate::{Error, Limit, Result};

/// A constraint on the size of a piece.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// A hard limit: a view of this many bytes must fit the binding range.
    Binding(u64),
    /// A soft limit: an amount, and the budget that it should not exceed.
    Budget(u64, u64),
}

/// Halves the sides of a job until a piece's `needs` are met. A side is cut to a multiple of its `grain`, or to 1.
///
/// # Errors
/// [`Error::Limit`] if no piece fits the binding range.
pub fn fit<const N: usize, const NEEDS: usize>(
    call: Call,
    mut sides: [usize; N],
    grain: [usize; N],
    needs: impl Fn([usize; N]) -> [Need; NEEDS],
) -> Result<[usize; N]> {
    let room = binding_room(call.device().caps());
    let excess = |sides| -> f64 {
        let over = |need| match need {
            Need::Binding(bytes) => bytes.saturating_sub(room) as f64 / room as f64,
            Need::Budget(amount, budget) => amount.saturating_sub(budget) as f64 / budget as f64,
        };
        needs(sides).into_iter().map(over).sum()
    };
    loop {
        let now = excess(sides);
        if now == 0.0 {
            return Ok(sides);
        }
        let halved = |axis: usize| {
            let mut cut = sides;
            cut[axis] = halve(sides[axis], grain[axis]);
            cut
        };
        // Among the cuts with at least half the best gain, cut the longest side, which keeps the pieces square.
        let gains: [f64; N] = std::array::from_fn(|axis| now - excess(halved(axis)));
        let best = gains.into_iter().fold(0.0, f64::max);
        let helpful = (0..N).filter(|&axis| best > 0.0 && gains[axis] >= best / 2.0);
        let Some(axis) = helpful.max_by_key(|&axis| sides[axis]) else { break };
        sides = halved(axis);
    }
    let too_large =
        |need| if let Need::Binding(bytes) = need { Some(bytes).filter(|&bytes| bytes > room) } else { None };
    match needs(sides).into_iter().find_map(too_large) {
        Some(asked) => {
            Err(Error::Limit { operation: call.name.into(), limit: Limit::StorageBufferRange, asked, allowed: room })
        }
        None => Ok(sides),
    }
}

fn halve(side: usize, grain: usize) -> usize {
    // A long side is cut at a multiple of 256, so that it stays a whole number of tiles.
    let unit = if side > 512 && 256usize.is_multiple_of(grain) { 256 } else { grain };
    if side > unit { side.div_ceil(unit).div_ceil(2) * unit } else { 1 }
}

/// Saturates on overflow, so the result then exceeds every limit.
pub fn product(factors: impl IntoIterator<Item = usize>) -> u64 {
    factors.into_iter().fold(1, |product: u64, factor| product.saturating_mul(factor as u64))
}
