//! The short-time Fourier transform, as a matmul of the frames with the transform's matrix.

use super::matmul::scaled_matmul;
use super::row::{FLOAT, PARAMETER, Row, row};
use super::{Lowering, Reader, one};
use crate::lower::{invalid, refuse};
use lapilli::Result;
use lapilli::ml::{Binary, Unary};
use std::f32::consts::TAU;

pub const ROWS: &[Row] = &[row("STFT", 17..=17, &[FLOAT, PARAMETER, FLOAT.optional(), PARAMETER.optional()], stft)
    .limits("One-sided, and so of a real signal. The time grows with the square of a frame's length.")];

fn stft(r: &Reader) -> Result<Lowering> {
    if !r.get("onesided", true)? {
        return refuse("it is two-sided");
    }
    one(|b, x| {
        let (step, samples) = (b.integer(x[1])?, x[0].shape()[x[0].axis(1)?]);
        let size = x
            .get(3)
            .map_or_else(|| Ok(x.get(2).map_or(samples, |window| window.len()) as i64), |size| b.integer(size))?;
        if step < 1 || !(1..=samples as i64).contains(&size) {
            return invalid(format!("{samples} samples have no frames of {size} that are {step} apart"));
        }
        let (count, bins) = ((samples - size as usize) / step as usize + 1, size as usize / 2 + 1);
        let times = b.arange(0, 1, size as usize)?;
        let places = b.add(b.along(b.arange(0, step, count)?, 0, 2)?, times)?;
        let frames = b.gather(b.widen(b.reshape(x[0], &x[0].shape()[..2])?)?, places, 1)?;
        let frames = x.get(2).map_or(Ok(frames), |window| b.mul(frames, b.reshape(window, times.shape())?))?;
        // Whole turns are dropped exactly, before the angle is rounded.
        let turns = b.binary(b.mul(b.along(times, 0, 3)?, b.positions(bins, 1, 3)?)?, Binary::Mod, size)?;
        let angles = b.mul(turns, -TAU / size as f32)?;
        // The first bin is real, and so is the last of an even size. Noise there would give its phase a random sign.
        let is_real = b.binary(b.binary(b.add(turns, turns)?, Binary::Mod, size)?, Binary::Equal, 0)?;
        let matrix =
            b.concat([b.unary(angles, Unary::Cos)?, b.select(is_real, 0.0, b.unary(angles, Unary::Sin)?)?], 2)?;
        b.regroup(scaled_matmul(b, frames, b.flatten_from(matrix, 1)?, 1.0)?, 2..3, &[bins, 2])
    })
}
