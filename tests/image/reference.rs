//! One pixel of each filter and map, from its definition, in f64.

use crate::picture::{Picture, Pixel};
use lapilli::image::{Channels, Filter, Orientation};
use std::{array, f64::consts::PI};

/// Places along an axis, each with its weight.
pub type Taps = Vec<(i64, f64)>;

/// The weighted mean of some pixels, with straight alpha as a further weight of their color.
pub fn mean(source: &Picture, across: &Taps, down: &Taps) -> Pixel {
    let (mut sum, mut total, is_straight) = ([0.0; 4], 0.0, source.channels == Channels::Rgba);
    for (&(x, first), &(y, second)) in down.iter().flat_map(|row| across.iter().map(move |column| (column, row))) {
        let (pixel, weight) = (source.at(x, y), first * second);
        if weight != 0.0 {
            total += weight;
            sum = array::from_fn(|c| sum[c] + weight * pixel[c] * if is_straight && c < 3 { pixel[3] } else { 1.0 });
        }
    }
    array::from_fn(|c| match is_straight && c < 3 {
        true if sum[3] == 0.0 => 0.0,
        true => sum[c] / sum[3],
        false => sum[c] / total,
    })
}

/// Each pixel of a line, as often as a window holds it.
pub fn window(center: i64, radius: u32, len: u32) -> Taps {
    let (first, last, end) = (center - i64::from(radius), center + i64::from(radius), i64::from(len) - 1);
    let extra = |at| (if at == 0 { (-first).max(0) } else { 0 }) + if at == end { (last - end).max(0) } else { 0 };
    (first.max(0)..=last.min(end)).map(|at| (at, (1 + extra(at)) as f64)).collect()
}

pub fn box_blur(source: &Picture, radius: u32, x: i64, y: i64) -> Pixel {
    mean(source, &window(x, radius, source.size[0]), &window(y, radius, source.size[1]))
}

pub fn gaussian_blur(source: &Picture, sigma: f64, x: i64, y: i64) -> Pixel {
    let radius = (4.0 * sigma).round() as i64;
    let weight =
        |offset: i64| if offset == 0 { 1.0 } else { (-(offset * offset) as f64 / (2.0 * sigma * sigma)).exp() };
    let taps = |center| (-radius..=radius).map(|offset| (center + offset, weight(offset))).collect();
    mean(source, &taps(x), &taps(y))
}

/// The Catmull–Rom cubic.
pub fn cubic(offset: f64) -> f64 {
    match offset.abs() {
        x if x < 1.0 => 1.0 - 2.5 * x * x + 1.5 * x * x * x,
        x if x < 2.0 => 2.0 - 4.0 * x + 2.5 * x * x - 0.5 * x * x * x,
        _ => 0.0,
    }
}

/// For the filters that have no jump, at which rounding would decide.
pub fn resize(source: &Picture, size: [u32; 2], filter: Filter, x: i64, y: i64) -> Pixel {
    let weight = |offset: f64| match filter {
        Filter::Bilinear => (1.0 - offset.abs()).max(0.0),
        Filter::Bicubic => cubic(offset),
        Filter::Lanczos3 if offset == 0.0 => 1.0,
        Filter::Lanczos3 if offset.abs() < 3.0 => {
            3.0 * (PI * offset).sin() * (PI * offset / 3.0).sin() / (PI * offset).powi(2)
        }
        Filter::Lanczos3 => 0.0,
        _ => unreachable!("{filter:?} is compared with Pillow's"),
    };
    let taps = |pixel: i64, axis: usize| {
        let scale = f64::from(source.size[axis]) / f64::from(size[axis]);
        let offset = |at: i64| (at as f64 + 0.5 - (pixel as f64 + 0.5) * scale) / scale.max(1.0);
        (0..source.size[axis].into()).map(|at| (at, weight(offset(at)))).filter(|tap| tap.1 != 0.0).collect()
    };
    mean(source, &taps(x, 0), &taps(y, 1))
}

pub fn subsample(source: &Picture, factor: u32, x: i64, y: i64) -> Pixel {
    let factor = i64::from(factor);
    let taps = |at: i64, len: u32| (at * factor..((at + 1) * factor).min(len.into())).map(|at| (at, 1.0)).collect();
    mean(source, &taps(x, source.size[0]), &taps(y, source.size[1]))
}

/// At a place between the pixels' centers, with a filter that reaches 2 pixels at most.
pub fn sample(source: &Picture, weight: fn(f64) -> f64, place: [f64; 2]) -> Pixel {
    let [across, down] = place
        .map(|at| at.clamp(-1e9, 1e9) - 0.5)
        .map(|at| (at.floor() as i64 - 1..=at.floor() as i64 + 2).map(|tap| (tap, weight(tap as f64 - at))).collect());
    mean(source, &across, &down)
}

pub fn median(source: &Picture, radius: u32, x: i64, y: i64) -> Pixel {
    let offsets = || -i64::from(radius)..=radius.into();
    array::from_fn(|c| {
        let mut window: Vec<_> = offsets().flat_map(|v| offsets().map(move |u| source.at(x + u, y + v)[c])).collect();
        let middle = window.len() / 2;
        *window.select_nth_unstable_by(middle, f64::total_cmp).1
    })
}

pub fn orient(source: &Picture, orientation: Orientation, x: i64, y: i64) -> Pixel {
    let [right, bottom] = source.size.map(|side| i64::from(side) - 1);
    match orientation {
        Orientation::Upright => source.at(x, y),
        Orientation::FlipHorizontal => source.at(right - x, y),
        Orientation::Rotate180 => source.at(right - x, bottom - y),
        Orientation::FlipVertical => source.at(x, bottom - y),
        Orientation::Transpose => source.at(y, x),
        Orientation::Rotate90 => source.at(y, bottom - x),
        Orientation::Transverse => source.at(right - y, bottom - x),
        Orientation::Rotate270 => source.at(right - y, x),
    }
}

pub fn white_balance([red, green, blue, alpha]: Pixel, gains: [f32; 3]) -> Pixel {
    [red * f64::from(gains[0]), green * f64::from(gains[1]), blue * f64::from(gains[2]), alpha]
}

pub fn luminance([red, green, blue, _]: Pixel) -> f64 {
    0.2126 * red + 0.7152 * green + 0.0722 * blue
}

pub fn log_luminance(pixel: Pixel) -> Pixel {
    [luminance(pixel).max(0.0).log2().max(-16.0); 4]
}

const TO_CONES: [[f64; 3]; 3] = [
    [0.412_221_470_8, 0.536_332_536_3, 0.051_445_992_9],
    [0.211_903_498_2, 0.680_699_545_1, 0.107_396_956_6],
    [0.088_302_461_9, 0.281_718_837_6, 0.629_978_700_5],
];
const TO_OKLAB: [[f64; 3]; 3] = [
    [0.210_454_255_3, 0.793_617_785_0, -0.004_072_046_8],
    [1.977_998_495_1, -2.428_592_205_0, 0.450_593_709_9],
    [0.025_904_037_1, 0.782_771_766_2, -0.808_675_766_0],
];

fn times(matrix: [[f64; 3]; 3], vector: [f64; 3]) -> [f64; 3] {
    matrix.map(|row| row.iter().zip(vector).map(|(a, b)| a * b).sum())
}

pub fn oklab([red, green, blue, _]: Pixel) -> [f64; 3] {
    times(TO_OKLAB, times(TO_CONES, [red, green, blue]).map(f64::cbrt))
}

/// By Cramer's rule.
fn solve(matrix: [[f64; 3]; 3], result: [f64; 3]) -> [f64; 3] {
    let determinant = |[a, b, c]: [[f64; 3]; 3]| {
        (0..3).map(|i| a[i] * (b[(i + 1) % 3] * c[(i + 2) % 3] - b[(i + 2) % 3] * c[(i + 1) % 3])).sum::<f64>()
    };
    let with =
        |column| array::from_fn(|row| array::from_fn(|at| if at == column { result[row] } else { matrix[row][at] }));
    array::from_fn(|column| determinant(with(column)) / determinant(matrix))
}

pub fn from_oklab(lab: [f64; 3]) -> [f64; 3] {
    solve(TO_CONES, solve(TO_OKLAB, lab).map(|cone| cone.powi(3)))
}

pub fn chroma(pixel: Pixel) -> Pixel {
    let [_, a, b] = oklab(pixel);
    [a.hypot(b); 4]
}
