//! Element-wise operations, reductions and norms.

use super::{ranking, sigmoid, sum};
use crate::Result;
use crate::check::data::Data;
use crate::check::rig::{Finding, Output, Rig, Work};
use crate::ml::{self, Activation, ChannelNorm, Cumsum, DType, Norm, Program, Reduction, Softmax, f16};
use std::f64::consts::PI;

const EPSILON: f32 = 1e-5;

/// Detects a driver that truncates instead of rounding to nearest even.
pub fn rounding(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[1001])?;
    rig.check(
        Output::exact(DType::F16, [1001]),
        |stream, out| ml::copy(stream, x.view(), out),
        |[i]| f16::from_f32(x.flat(i) as f32).to_f64(),
    )
}

pub fn gelu(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[1001])?;
    let gelu = |x: f64| 0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh());
    rig.check(
        Output::near([1001], 1e-5),
        |stream, out| ml::unary(stream, x.view(), out, Activation::Gelu),
        |[i]| gelu(x.flat(i)),
    )
}

/// A chain of operations that fuses into one kernel, with a broadcast.
pub fn program(rig: &Rig) -> Result<Finding> {
    let (x, bias) = (rig.floats(&[7, 45])?, rig.floats(&[45])?);
    let builder = Program::builder(rig.stream.device());
    let inputs = [builder.input(DType::F32, &[7, 45])?, builder.input(DType::F32, &[45])?];
    let gate = builder.unary(builder.add(inputs[0], inputs[1])?, Activation::Sigmoid)?;
    let result = builder.add(gate, inputs[0])?;
    let program = builder.compile(&rig.stream, &[result])?;
    rig.check(
        Output::near([7, 45], 1e-5),
        |stream, out| program.run(stream, &[x.view(), bias.view()], &[out]),
        |[row, i]| sigmoid(x.at([row, i]) + bias.flat(i)) + x.at([row, i]),
    )
}

/// Detects a driver that runs narrower subgroups than it reports.
pub fn sum_of_ones(rig: &Rig) -> Result<Finding> {
    let x = Data::from_fn(&rig.stream, DType::F32, &[4097], |_| 1.0)?;
    rig.check(
        Output::exact(DType::F32, [1]),
        |stream, out| ml::reduce(stream, x.view(), out, Reduction::Sum, 0),
        |_| 4097.0,
    )
}

pub fn argmax(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[3, 50_001])?;
    rig.check(
        Output::exact(DType::U32, [3, 1]),
        |stream, out| ml::reduce(stream, x.view(), out, Reduction::ArgMax, 1),
        |[row, _]| ranking(50_001, |i| x.at([row, i]))[0] as f64,
    )
}

pub fn cumsum(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[2, 1501])?;
    rig.check(
        Output::near([2, 1501], 1e-4),
        |stream, out| ml::cumsum(stream, x.view(), out, Cumsum::new(1)),
        |[row, last]| sum(last + 1, |i| x.at([row, i])),
    )
}

/// Detects a driver whose fast math ignores the mask's −∞.
pub fn softmax(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[3, 301])?;
    let mask = Data::from_fn(&rig.stream, DType::F32, &[301], |i| if i % 3 == 0 { f32::NEG_INFINITY } else { 0.0 })?;
    let weight = |row, i| (x.at([row, i]) + mask.flat(i)).exp();
    rig.check(
        Output::near([3, 301], 1e-7),
        |stream, out| ml::softmax(stream, x.view(), out, Softmax::new().mask(mask.view())),
        |[row, i]| weight(row, i) / sum(301, |i| weight(row, i)),
    )
}

pub fn rms_norm(rig: &Rig, shape @ [_, len]: [usize; 2]) -> Result<Finding> {
    let (x, weight) = (rig.floats(&shape)?, rig.floats(&[len])?);
    let rms = |row| (sum(len, |i| x.at([row, i]).powi(2)) / len as f64 + f64::from(EPSILON)).sqrt();
    rig.check(
        Output::near(shape, 1e-5).work(Work::Bytes(2 * x.bytes.len())),
        |stream, out| ml::rms_norm(stream, x.view(), out, Norm::new(EPSILON).weight(weight.view())),
        |[row, i]| x.at([row, i]) / rms(row) * weight.flat(i),
    )
}

pub fn group_norm(rig: &Rig) -> Result<Finding> {
    let (shape @ [_, channels, pixels], groups) = ([2, 6, 45], 3);
    let (x, len) = (rig.floats(&shape)?, channels / groups * pixels);
    rig.check(
        Output::near(shape, 1e-5),
        |stream, out| ml::group_norm(stream, x.view(), out, ChannelNorm::new(EPSILON), groups),
        |position @ [image, channel, _]| {
            let first = (image * groups + channel * groups / channels) * len;
            let mean = sum(len, |i| x.flat(first + i)) / len as f64;
            let variance = sum(len, |i| (x.flat(first + i) - mean).powi(2)) / len as f64;
            (x.at(position) - mean) / (variance + f64::from(EPSILON)).sqrt()
        },
    )
}
