//! `Resize` and `GridSample`. Most resizes take `kernel`. Crops, integers and a few corner cases take `tables`.

mod kernel;
mod tables;

use super::movement::axes_or_all;
use super::row::{FLOAT, Input, NUMBER, PARAMETER, Row, row};
use super::{Inputs, Lowering, Reader, one};
use crate::lower::{Builder, invalid, refuse};
use lapilli::Result;
use lapilli::ml::{DType, GridPadding, GridSample, NearestRounding, Op};

const OPTIONAL: Input = PARAMETER.optional();

pub const ROWS: &[Row] = &[
    row("Resize", 11..=19, &[NUMBER, OPTIONAL, OPTIONAL, OPTIONAL], resize).limits("Integers only with `nearest`"),
    row("GridSample", 16..=22, &[FLOAT, FLOAT], grid_sample).limits("Two spatial axes"),
];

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

/// Of two scales, the one that keeps the aspect ratio.
type Choose = fn(f32, f32) -> f32;

struct Settings {
    filter: Filter,
    grid: Grid,
    rounding: NearestRounding,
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
        let roundings = [
            ("round_prefer_floor", NearestRounding::PreferFloor),
            ("round_prefer_ceil", NearestRounding::PreferCeil),
            ("floor", NearestRounding::Floor),
            ("ceil", NearestRounding::Ceil),
        ];
        let policies = [("stretch", None), ("not_larger", Some(f32::min as Choose)), ("not_smaller", Some(f32::max))];
        Ok(Self {
            filter: r.choice(
                "mode",
                &[("nearest", Filter::Nearest), ("linear", Filter::Linear), ("cubic", Filter::Cubic)],
            )?,
            grid: r.choice("coordinate_transformation_mode", &grids)?,
            rounding: r.choice("nearest_mode", &roundings)?,
            cubic_a: r.get("cubic_coeff_a", -0.75)?,
            excludes_outside: r.get("exclude_outside", false)?,
            antialiases: r.get("antialias", false)?,
            extrapolation: r.get("extrapolation_value", 0.0)?,
            axes: r.optional("axes")?,
            keeps_aspect: r.choice("keep_aspect_ratio_policy", &policies)?,
        })
    }

    /// The axes that change, in ascending order.
    fn plan(&self, b: &Builder, x: &Inputs) -> Result<Vec<Axis>> {
        let positions = axes_or_all(self.axes.as_deref(), x[0].rank())?;
        let (count, from) = (positions.len(), Vec::from_iter(positions.iter().map(|&axis| x[0].shape()[axis])));
        let given =
            |slot, len| x.get(slot).filter(|list| list.len() > 0).map(|list| b.reshape(list, &[len])).transpose();
        let scaled = |scales: &[f32], round: fn(f32) -> f32| {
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
        let mut axes: Vec<_> = axes.filter(|axis| axis.scale != 1.0 || axis.region != [0.0, 1.0]).collect();
        axes.sort_by_key(|axis| axis.position);
        Ok(axes)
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

    /// The pixel that [`Filter::Nearest`] takes for a coordinate.
    fn nearest(&self, axis: Axis, coordinate: f64) -> i64 {
        let pixel = match self.rounding {
            NearestRounding::PreferFloor => (coordinate - 0.5).ceil(),
            NearestRounding::PreferCeil => (coordinate + 0.5).floor(),
            NearestRounding::Floor => coordinate.floor(),
            NearestRounding::Ceil => coordinate.ceil(),
        };
        (pixel as i64).min(axis.from as i64 - 1).max(0)
    }
}

fn resize(r: &Reader) -> Result<Lowering> {
    let settings = Settings::read(r)?;
    if settings.filter != Filter::Nearest && r.dtype(0).is_some_and(DType::is_integer) {
        return refuse("it interpolates integers");
    }
    one(move |b, x| {
        let axes = settings.plan(b, x)?;
        // Between two passes, 16-bit floats are not rounded.
        let input = if axes.len() > 2 && x[0].dtype().is_float() { b.widen(x[0])? } else { x[0] };
        let resampled = axes.rchunks(2).try_fold(input, |x, axes| match settings.with_kernel(b, x, axes)? {
            Some(resampled) => Ok(resampled),
            None => axes.iter().try_fold(x, |x, &axis| settings.resample(b, x, axis)),
        })?;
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
