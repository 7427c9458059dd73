//! `Resize` and `GridSample`. The common resizes are one kernel. Any other is a weighted gather along each axis, whose taps the host works out.

use super::movement::axes_or_all;
use super::row::{FLOAT, Input, NUMBER, PARAMETER, Row, row};
use super::{Inputs, Lowering, Reader, one};
use crate::lower::{Builder, Tensor, invalid, refuse};
use lapilli::Result;
use lapilli::ml::{DType, GridPadding, GridSample, Op, PixelGrid, Reduction, Resize};

const OPTIONAL: Input = PARAMETER.optional();

pub const ROWS: &[Row] = &[
    row("Resize", 11..=19, &[NUMBER, OPTIONAL, OPTIONAL, OPTIONAL], resize).limits("Integers only with `nearest`"),
    row("GridSample", 16..=22, &[FLOAT, FLOAT], grid_sample).limits("Two spatial axes"),
];

/// The host holds an index and a weight for each tap of each output along an axis.
const MAX_TAPS: usize = 1 << 24;

#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Nearest,
    Linear,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Grid {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    Crop,
}

type Rounding = fn(f32) -> f32;
/// Of two scales, the one that keeps the aspect ratio.
type Choose = fn(f32, f32) -> f32;

struct Settings {
    filter: Filter,
    grid: Grid,
    round: Rounding,
    cubic_a: f32,
    excludes_outside: bool,
    antialiases: bool,
    extrapolation: f32,
    axes: Option<Vec<i64>>,
    keeps_aspect: Option<Choose>,
}

/// How one axis changes.
#[derive(Clone, Copy)]
struct Axis {
    position: usize,
    from: usize,
    to: usize,
    scale: f32,
    /// The part of the input that [`Grid::Crop`] takes, from 0 to 1.
    region: [f32; 2],
}

impl Settings {
    fn read(r: &Reader) -> Result<Self> {
        let grids = [
            ("half_pixel", Grid::HalfPixel),
            ("half_pixel_symmetric", Grid::HalfPixelSymmetric),
            ("pytorch_half_pixel", Grid::PytorchHalfPixel),
            ("align_corners", Grid::AlignCorners),
            ("asymmetric", Grid::Asymmetric),
            ("tf_crop_and_resize", Grid::Crop),
        ];
        let roundings: [(_, Rounding); 4] = [
            ("round_prefer_floor", |x| (x - 0.5).ceil()),
            ("round_prefer_ceil", |x| (x + 0.5).floor()),
            ("floor", f32::floor),
            ("ceil", f32::ceil),
        ];
        let policies = [("stretch", None), ("not_larger", Some(f32::min as Choose)), ("not_smaller", Some(f32::max))];
        Ok(Self {
            filter: r.choice(
                "mode",
                &[("nearest", Filter::Nearest), ("linear", Filter::Linear), ("cubic", Filter::Cubic)],
            )?,
            grid: r.choice("coordinate_transformation_mode", &grids)?,
            round: r.choice("nearest_mode", &roundings)?,
            cubic_a: r.get("cubic_coeff_a", -0.75)?,
            excludes_outside: r.get("exclude_outside", false)?,
            antialiases: r.get("antialias", false)?,
            extrapolation: r.get("extrapolation_value", 0.0)?,
            axes: r.optional("axes")?,
            keeps_aspect: r.choice("keep_aspect_ratio_policy", &policies)?,
        })
    }

    /// The axes that change.
    fn plan(&self, b: &Builder, x: &Inputs) -> Result<Vec<Axis>> {
        let positions = axes_or_all(self.axes.as_deref(), x[0].rank())?;
        let (count, from) = (positions.len(), Vec::from_iter(positions.iter().map(|&axis| x[0].shape()[axis])));
        let given =
            |slot, len| x.get(slot).filter(|list| list.len() > 0).map(|list| b.reshape(list, &[len])).transpose();
        let scaled = |scales: &[f32], round: Rounding| {
            Vec::from_iter(from.iter().zip(scales).map(|(&len, scale)| round(len as f32 * scale) as usize))
        };
        let (to, scales) = match (given(2, count)?, given(3, count)?) {
            (Some(scales), None) => b.floats(scales).map(|scales| (scaled(&scales, f32::floor), scales))?,
            (None, Some(sizes)) => {
                let to = b.lengths(sizes)?;
                let scales =
                    to.iter().zip(&from).map(|(&to, &from)| if to == from { 1.0 } else { to as f32 / from as f32 });
                match self.keeps_aspect.and_then(|choose| scales.clone().reduce(choose)) {
                    Some(scale) => (scaled(&vec![scale; count], f32::round), vec![scale; count]),
                    None => (to.clone(), scales.collect()),
                }
            }
            _ => return invalid("it needs either scales or sizes"),
        };
        if !scales.iter().all(|scale| scale.is_finite() && *scale >= 0.0) {
            return invalid(format!("the scales are {scales:?}"));
        }
        let regions =
            if self.grid == Grid::Crop { given(1, 2 * count)?.map(|all| b.floats(all)).transpose()? } else { None };
        let axes = (0..count).map(|index| Axis {
            position: positions[index],
            from: from[index],
            to: to[index],
            scale: scales[index],
            region: regions.as_ref().map_or([0.0, 1.0], |all| [all[index], all[count + index]]),
        });
        Ok(axes.filter(|axis| axis.scale != 1.0 || axis.region != [0.0, 1.0]).collect())
    }

    /// Where an output lies in the input. It is rounded as on the CPU, so that both pick the same nearest pixel.
    fn coordinate(&self, axis: Axis, index: usize) -> f32 {
        let (index, from, to, [start, end]) = (index as f32, axis.from as f32, axis.to as f32, axis.region);
        let centered = (index + 0.5) / axis.scale - 0.5;
        match self.grid {
            Grid::PytorchHalfPixel | Grid::AlignCorners if axis.to == 1 => 0.0,
            Grid::HalfPixel | Grid::PytorchHalfPixel => centered,
            Grid::HalfPixelSymmetric => {
                let offset = from / 2.0 * (1.0 - to / (axis.scale * from));
                (f64::from(offset) + f64::from(index + 0.5) / f64::from(axis.scale) - 0.5) as f32
            }
            Grid::AlignCorners => index * (from - 1.0) / (to - 1.0),
            Grid::Asymmetric => index / axis.scale,
            Grid::Crop if axis.to == 1 => 0.5 * (start + end) * (from - 1.0),
            Grid::Crop => start * (from - 1.0) + index * (end - start) * (from - 1.0) / (to - 1.0),
        }
    }

    fn weight(&self, distance: f32) -> f32 {
        let (a, d) = (self.cubic_a, distance.abs());
        match self.filter {
            Filter::Cubic if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            Filter::Cubic if d < 2.0 => ((a * d - 5.0 * a) * d + 8.0 * a) * d - 4.0 * a,
            _ => (1.0 - d).max(0.0),
        }
    }

    /// lapilli's own kernel, where its grid is the same.
    fn kernel(&self, x: Tensor, axes: &[Axis]) -> Option<Op> {
        let (options, first) = match self.filter {
            Filter::Linear => (Resize::linear(), x.rank().checked_sub(2)?),
            Filter::Cubic if !self.excludes_outside => (Resize::cubic(self.cubic_a), x.rank().checked_sub(2)?),
            _ => return None,
        };
        let grid = match self.grid {
            Grid::HalfPixel => PixelGrid::HalfPixel,
            Grid::PytorchHalfPixel if axes.iter().all(|axis| axis.to > 1) => PixelGrid::HalfPixel,
            Grid::AlignCorners => PixelGrid::AlignCorners,
            Grid::Asymmetric => PixelGrid::Asymmetric,
            _ => return None,
        };
        let mut size = [x.shape()[first], x.shape()[first + 1]];
        for axis in axes {
            let is_plain = axis.scale == axis.to as f32 / axis.from as f32 && !(self.antialiases && axis.scale < 1.0);
            size[axis.position.checked_sub(first).filter(|_| is_plain)?] = axis.to;
        }
        Some(Op::Resize { size, resize: options.grid(grid) })
    }

    fn resample(&self, b: &Builder, x: Tensor, axis: Axis) -> Result<Tensor> {
        let (position, last) = (axis.position, axis.from as i64 - 1);
        let narrowing = if self.antialiases && axis.to > 0 { axis.scale.min(1.0) } else { 1.0 };
        let reach = ((if self.filter == Filter::Cubic { 2.0 } else { 1.0 }) / narrowing).ceil() as usize;
        if axis.to.saturating_mul(reach) > MAX_TAPS / 2 {
            return refuse(format!("resampling {} elements to {} takes too many taps", axis.from, axis.to));
        }
        let coordinates = (0..axis.to).map(|index| self.coordinate(axis, index));
        if self.filter == Filter::Nearest {
            let indices = coordinates.map(|at| ((self.round)(at) as i64).min(last).max(0));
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
    fn extrapolate(&self, b: &Builder, x: Tensor, axis: Axis) -> Result<Tensor> {
        let inside = (0..axis.to).map(|index| (0.0..=axis.from as f32 - 1.0).contains(&self.coordinate(axis, index)));
        let inside = b.along(b.tensor(DType::Bool, &[axis.to], inside)?, axis.position, x.rank())?;
        b.select(inside, x, b.tensor(x.dtype(), &[], [self.extrapolation])?)
    }
}

fn resize(r: &Reader) -> Result<Lowering> {
    let settings = Settings::read(r)?;
    if settings.filter != Filter::Nearest && r.dtype(0).is_some_and(DType::is_integer) {
        return refuse("it interpolates integers");
    }
    one(move |b, x| {
        let axes = settings.plan(b, x)?;
        if let Some(op) = settings.kernel(x[0], &axes).filter(|op| b.takes(op, &[Some(x[0])])) {
            return b.apply(op, [x[0]]);
        }
        let resampled = axes.iter().try_fold(x[0], |x, &axis| settings.resample(b, x, axis))?;
        let mut cropped = axes.iter().filter(|_| settings.grid == Grid::Crop);
        cropped.try_fold(resampled, |x, &axis| settings.extrapolate(b, x, axis))
    })
}

fn grid_sample(r: &Reader) -> Result<Lowering> {
    if r.version() > 16 && r.rank(0).or(r.rank(1)) != Some(4) {
        return refuse("it is not known to have two spatial axes");
    }
    let (linear, cubic) = (GridSample::linear(), GridSample::cubic());
    let modes = [
        ("linear", linear),
        ("bilinear", linear),
        ("nearest", GridSample::nearest()),
        ("cubic", cubic),
        ("bicubic", cubic),
    ];
    let paddings =
        [("zeros", GridPadding::Zeros), ("border", GridPadding::Border), ("reflection", GridPadding::Reflection)];
    let options = r.choice("mode", &modes)?.padding(r.choice("padding_mode", &paddings)?);
    let op = Op::GridSample(options.align_corners(r.get("align_corners", false)?));
    one(move |b, x| b.apply(op.clone(), x.all()))
}
