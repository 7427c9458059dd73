//! Resamples up to two axes at a time with [`Op::Resize`], where that gives the CPU provider's results.

use super::{Axis, Filter, Grid, Settings};
use crate::lower::{Builder, Tensor};
use lapilli::Result;
use lapilli::ml::{Op, PixelGrid, Resize};

/// Up to this length, the kernel's positions are exact.
const MAX_EXACT_LEN: usize = 46_340;

/// The error of a coordinate in `f32`, over the length of the input.
const COORDINATE_ERROR: f64 = 4.0 * f32::EPSILON as f64;

impl Axis {
    fn has_ratio_for_scale(self) -> bool {
        self.scale == self.to as f32 / self.from as f32
    }
}

impl Settings {
    /// Resamples one axis or two, which are in ascending order. `None` if the kernel does not take them.
    pub fn with_kernel(&self, b: &Builder, x: Tensor, axes: &[Axis]) -> Result<Option<Tensor>> {
        let unchanged = |position: usize| {
            let len = x.shape()[position];
            Axis { position, from: len, to: len, scale: 1.0, region: [0.0, 1.0] }
        };
        let pair = match *axes {
            [first, second] => [first, second],
            [axis] if axis.position + 1 < x.rank() => [axis, unchanged(axis.position + 1)],
            [axis] if axis.position > 0 => [unchanged(axis.position - 1), axis],
            _ => return Ok(None),
        };
        let Some(resize) = self.options(pair) else { return Ok(None) };
        let (moved, size) = (pair.map(|axis| axis.position), pair.map(|axis| axis.to));
        let order: Vec<_> = (0..x.rank()).filter(|axis| !moved.contains(axis)).chain(moved).collect();
        let (mut images, outer) = (b.permute(x, &order)?, x.rank() - 2);
        let shape = [&images.shape()[..outer], &size].concat();
        if outer > 2 {
            images = b.regroup(images, 0..outer, &[shape[..outer].iter().product()])?;
        }
        let op = Op::Resize { size, resize };
        if !b.takes(&op, &[Some(images)]) {
            return Ok(None);
        }
        let mut back: Vec<_> = (0..x.rank()).collect();
        back.sort_by_key(|&axis| order[axis]);
        b.permute(b.reshape(b.apply(op, [images])?, &shape)?, &back).map(Some)
    }

    fn options(&self, axes: [Axis; 2]) -> Option<Resize> {
        let widens = self.antialiases && axes.iter().any(|axis| axis.scale < 1.0);
        let options = match self.filter {
            Filter::Nearest if axes.iter().all(|&axis| self.has_same_ties(axis)) => {
                Resize::nearest().rounding(self.rounding)
            }
            Filter::Nearest => return None,
            Filter::Linear => Resize::linear().antialias(widens).exclude_outside(self.excludes_outside),
            Filter::Cubic => Resize::cubic(self.cubic_a).antialias(widens).exclude_outside(self.excludes_outside),
        };
        let grid = match self.grid {
            Grid::HalfPixel => PixelGrid::HalfPixel,
            Grid::HalfPixelSymmetric => PixelGrid::HalfPixelSymmetric,
            Grid::PytorchHalfPixel => PixelGrid::PytorchHalfPixel,
            Grid::Asymmetric => PixelGrid::Asymmetric,
            // ONNX Runtime takes this grid from the lengths alone, but the width of an antialiasing filter from the
            // scale.
            Grid::AlignCorners => return (!widens).then(|| options.grid(PixelGrid::AlignCorners)),
            Grid::Crop => return None,
        };
        let (options, scales) = (options.grid(grid), axes.map(|axis| axis.scale));
        Some(if axes.iter().all(|axis| axis.has_ratio_for_scale()) { options } else { options.scales(scales) })
    }

    /// Whether exact coordinates, which the kernel has, pick the same pixels as the CPU provider's rounded ones.
    fn has_same_ties(&self, axis: Axis) -> bool {
        let (from, to) = (axis.from as f64, axis.to as f64);
        let agrees = |index: usize| {
            let (rounded, at) = (f64::from(self.coordinate(axis, index)), index as f64);
            // One division is correctly rounded, so a tie stays a tie.
            let exact = match self.grid {
                Grid::PytorchHalfPixel | Grid::AlignCorners if axis.to == 1 => [0.0; 2],
                Grid::AlignCorners => [at * (from - 1.0) / (to - 1.0); 2],
                _ if !axis.has_ratio_for_scale() => [-1.0, 1.0].map(|sign| rounded + sign * from * COORDINATE_ERROR),
                Grid::Asymmetric => [at * from / to; 2],
                _ => [((2.0 * at + 1.0) * from - to) / (2.0 * to); 2],
            };
            exact.iter().all(|&exact| self.nearest(axis, exact) == self.nearest(axis, rounded))
        };
        axis.from.max(axis.to) <= MAX_EXACT_LEN && (0..axis.to).all(agrees)
    }
}
