//! Convolution, pooling, resampling, the FFT, and the kernels for photographs.

use super::sum;
use crate::Result;
use crate::check::data::Data;
use crate::check::rig::{Finding, Output, Rig, Work};
use crate::fft::{Complex, Planner};
use crate::image::{self, Filter, Format, Image, ImageMut, Orientation, Warp};
use crate::ml::{self, Conv, Conv2d, DType, GridSample, Pool2d, Resize, TensorMut};
use std::f64::consts::TAU;

/// A square image and 3 × 3 filters, all in f16, with a padding of 1.
pub fn conv(rig: &Rig, [inputs, outputs, side]: [usize; 3], groups: usize) -> Result<Finding> {
    let (channels, terms) = (inputs / groups, inputs / groups * 9);
    let x = rig.random(DType::F16, &[1, inputs, side, side])?;
    let filters = rig.random(DType::F16, &[outputs, channels, 3, 3])?;
    let work = Work::Flops(2 * outputs * side * side * terms);
    rig.check(
        Output::near([1, outputs, side, side], 3e-3 * (terms as f64).sqrt()).work(work),
        |stream, out| ml::conv2d(stream, x.view(), filters.view(), out, Conv2d::new().padding([1, 1]).groups(groups)),
        |[_, filter, row, column]| {
            sum(terms, |term| {
                let channel = filter * groups / outputs * channels + term / 9;
                let [y, x_at] = [row + term / 3 % 3, column + term % 3].map(|at| at.wrapping_sub(1));
                let pixel = if y < side && x_at < side { x.at([0, channel, y, x_at]) } else { 0.0 };
                pixel * filters.flat(filter * terms + term)
            })
        },
    )
}

/// A 1-D transposed convolution with a stride of 2.
pub fn transposed_conv(rig: &Rig) -> Result<Finding> {
    let (inputs, outputs, len, taps) = (8, 5, 21, 4);
    let (x, filters) = (rig.floats(&[1, inputs, len])?, rig.floats(&[inputs, outputs, taps])?);
    rig.check(
        Output::near([1, outputs, 2 * (len - 1) + taps], 2e-5),
        |stream, out| ml::conv(stream, x.view(), filters.view(), out, Conv::transposed().stride(&[2])),
        |[_, filter, at]| {
            sum(len, |source| match at.checked_sub(2 * source).filter(|&tap| tap < taps) {
                Some(tap) => sum(inputs, |channel| x.at([0, channel, source]) * filters.at([channel, filter, tap])),
                None => 0.0,
            })
        },
    )
}

pub fn pool(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[3, 15, 21])?;
    rig.check(
        Output::exact(DType::F32, [3, 5, 7]),
        |stream, out| ml::pool2d(stream, x.view(), out, Pool2d::max([3, 3])),
        |[channel, row, column]| {
            (0..9).map(|i| x.at([channel, 3 * row + i / 3, 3 * column + i % 3])).fold(f64::MIN, f64::max)
        },
    )
}

pub fn resize(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[7, 9])?;
    // The weight of a source pixel in an output pixel, along one axis.
    let weight = |source: usize, from: f64, output: usize, to: f64| {
        let place = ((output as f64 + 0.5) * from / to - 0.5).clamp(0.0, from - 1.0);
        (1.0 - (place - source as f64).abs()).max(0.0)
    };
    rig.check(
        Output::near([17, 20], 1e-5),
        |stream, out| ml::resize(stream, x.view(), out, Resize::linear()),
        |[row, column]| sum(7 * 9, |i| x.flat(i) * weight(i / 9, 7.0, row, 17.0) * weight(i % 9, 9.0, column, 20.0)),
    )
}

/// Bilinear sampling, with zeros outside the image.
pub fn grid_sample(rig: &Rig) -> Result<Finding> {
    let (x, grid) = (rig.floats(&[1, 1, 7, 9])?, rig.floats(&[1, 5, 13, 2])?);
    let weight = |source: usize, len: f64, place: f64| {
        (1.0 - (((place + 1.0) * len - 1.0) / 2.0 - source as f64).abs()).max(0.0)
    };
    rig.check(
        Output::near([1, 1, 5, 13], 1e-5),
        |stream, out| ml::grid_sample(stream, x.view(), grid.view(), out, GridSample::linear()),
        |[_, _, row, column]| {
            let [across, down] = [0, 1].map(|axis| grid.at([0, row, column, axis]));
            sum(7 * 9, |i| x.flat(i) * weight(i / 9, 7.0, down) * weight(i % 9, 9.0, across))
        },
    )
}

/// Complex transforms, compared with the definition of the DFT.
pub fn fft(rig: &Rig, len: usize, batch: usize) -> Result<Finding> {
    let x = rig.floats(&[batch, len, 2])?;
    let plan = Planner::new(rig.stream.device()).plan::<Complex<f32>>(&[len])?;
    let roots: Vec<_> = (0..len).map(|i| (-TAU * i as f64 / len as f64).sin_cos()).collect();
    rig.check(
        Output::near([batch, len, 2], 1e-5 * (len as f64).sqrt()).work(Work::Bytes(2 * x.bytes.len())),
        |stream, out| {
            plan.forward(stream, x.view().bytes().cast::<Complex<f32>>()?, out.bytes().cast::<Complex<f32>>()?)
        },
        |[signal, frequency, part]| {
            sum(len, |i| {
                let ((sin, cos), re, im) = (roots[i * frequency % len], x.at([signal, i, 0]), x.at([signal, i, 1]));
                if part == 0 { re * cos - im * sin } else { re * sin + im * cos }
            })
        },
    )
}

/// Views two square `f32` tensors as gray images.
fn gray<'a>(x: &'a Data, out: TensorMut<'a>) -> Result<(Image<'a>, ImageMut<'a>)> {
    let [from, to] = [x.tensor.shape()[0], out.shape()[0]].map(|side| [side as u32; 2]);
    Ok((Image::new(x.view().bytes(), from, Format::GRAY_F32)?, ImageMut::new(out.bytes(), to, Format::GRAY_F32)?))
}

/// The 5 × 5 pixels around `center`. Coordinates are clamped to the image.
fn window(x: &Data, center: [usize; 2]) -> Vec<f64> {
    let last = x.tensor.shape()[0] - 1;
    (0..25).map(|i| x.at([center[0] + i / 5, center[1] + i % 5].map(|at| at.saturating_sub(2).min(last)))).collect()
}

pub fn box_blur(rig: &Rig, side: usize) -> Result<Finding> {
    let x = rig.floats(&[side, side])?;
    rig.check(
        Output::near([side, side], 1e-5).work(Work::Bytes(2 * x.bytes.len())),
        |stream, out| gray(&x, out).and_then(|(source, target)| image::box_blur(stream, source, target, 2)),
        |center| window(&x, center).iter().sum::<f64>() / 25.0,
    )
}

pub fn median(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[45, 45])?;
    rig.check(
        Output::exact(DType::F32, [45, 45]),
        |stream, out| gray(&x, out).and_then(|(source, target)| image::median(stream, source, target, 2)),
        |center| *window(&x, center).select_nth_unstable_by(12, f64::total_cmp).1,
    )
}

pub fn halve(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[90, 90])?;
    rig.check(
        Output::near([45, 45], 1e-5),
        |stream, out| gray(&x, out).and_then(|(source, target)| image::resize(stream, source, target, Filter::Box)),
        |[row, column]| sum(4, |i| x.at([2 * row + i / 2, 2 * column + i % 2])) / 4.0,
    )
}

/// Shifts an image by half a pixel to the left. Coordinates are clamped to the image.
pub fn shift(rig: &Rig) -> Result<Finding> {
    let (x, warp) = (rig.floats(&[45, 45])?, Warp::affine([[1.0, 0.0, 0.5], [0.0, 1.0, 0.0]]).filter(Filter::Bilinear));
    rig.check(
        Output::near([45, 45], 1e-4),
        |stream, out| gray(&x, out).and_then(|(source, target)| image::warp(stream, source, target, warp)),
        |[row, column]| sum(2, |i| x.at([row, (column + i).min(44)])) / 2.0,
    )
}

pub fn rotate(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[45, 45])?;
    rig.check(
        Output::exact(DType::F32, [45, 45]),
        |stream, out| {
            gray(&x, out).and_then(|(source, target)| image::orient(stream, source, target, Orientation::Rotate90))
        },
        |[row, column]| x.at([44 - column, row]),
    )
}

pub fn log_luminance(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[45, 45])?;
    rig.check(
        Output::near([45, 45], 1e-4),
        |stream, out| gray(&x, out).and_then(|(source, target)| image::log_luminance(stream, source, target)),
        |pixel| x.at(pixel).max(2f64.powi(-16)).log2(),
    )
}
