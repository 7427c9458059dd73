//! Resamples one axis by a weighted gather, whose taps the host works out. It serves what
//! [`Op::Resize`](lapilli::ml::Op) cannot.

use super::{Axis, Filter, Settings};
use crate::lower::{Builder, Tensor, refuse};
use lapilli::Result;
use lapilli::ml::{DType, Reduction};

/// The host holds an index and a weight for each tap of each output along an axis.
const MAX_TAPS: usize = 1 << 24;

impl Settings {
    fn weight(&self, distance: f32) -> f32 {
        let (a, d) = (self.cubic_a, distance.abs());
        match self.filter {
            Filter::Cubic if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            Filter::Cubic if d < 2.0 => ((a * d - 5.0 * a) * d + 8.0 * a) * d - 4.0 * a,
            _ => (1.0 - d).max(0.0),
        }
    }

    pub fn resample(&self, b: &Builder, x: Tensor, axis: Axis) -> Result<Tensor> {
        let (position, last) = (axis.position, axis.from as i64 - 1);
        let narrowing = if self.antialiases && axis.to > 0 { axis.scale.min(1.0) } else { 1.0 };
        let reach = ((if self.filter == Filter::Cubic { 2.0 } else { 1.0 }) / narrowing).ceil() as usize;
        if axis.to.saturating_mul(reach) > MAX_TAPS / 2 {
            return refuse(format!("resampling {} elements to {} takes too many taps", axis.from, axis.to));
        }
        let coordinates = (0..axis.to).map(|index| self.coordinate(axis, index));
        if self.filter == Filter::Nearest {
            let indices = coordinates.map(|at| self.nearest(axis, at.into()));
            return b.gather(x, b.tensor(DType::I32, &[axis.to], indices)?, position);
        }
        let (mut indices, mut weights) = (Vec::new(), Vec::new());
        for at in coordinates {
            let below = at.floor() as i32 as i64;
            let taps = below + 1 - reach as i64..=below + reach as i64;
            let is_left_out = |tap| self.excludes_outside && !(0..=last).contains(&tap);
            let own =
                taps.clone().map(|tap| if is_left_out(tap) { 0.0 } else { self.weight((tap as f32 - at) * narrowing) });
            let total: f32 = own.clone().sum();
            weights.extend(own.map(|weight| if total == 0.0 { 0.0 } else { weight / total }));
            indices.extend(taps.map(|tap| tap.min(last).max(0)));
        }
        let (table, inner) = ([axis.to, 2 * reach], x.shape()[position + 1..].iter().product());
        let lines = b.reshape(x, &[x.shape()[..position].iter().product(), axis.from, inner])?;
        let taps = b.gather(lines, b.tensor(DType::I32, &table, indices)?, 1)?;
        let terms = b.mul(taps, b.tensor(DType::F32, &[table[0], table[1], 1], weights)?)?;
        let shape = [&x.shape()[..position], &[axis.to], &x.shape()[position + 1..]].concat();
        b.reshape(b.reduce(terms, Reduction::Sum, [2])?, &shape)
    }

    /// Fills what a crop took from outside the input.
    pub fn extrapolate(&self, b: &Builder, x: Tensor, axis: Axis) -> Result<Tensor> {
        let inside = (0..axis.to).map(|index| (0.0..=axis.from as f32 - 1.0).contains(&self.coordinate(axis, index)));
        let inside = b.along(b.tensor(DType::Bool, &[axis.to], inside)?, axis.position, x.rank())?;
        b.select(inside, x, b.tensor(x.dtype(), &[], [self.extrapolation])?)
    }
}
