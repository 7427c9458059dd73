//! A transform or a convolution to time, its data, and the check of its output.

use crate::kernel::{Bench, Outcome};
use crate::reference::{self, Exact, Number, random, relative_error, widen};
use lapilli::fft::{Complex, Convolution, Plan, PlanBuilder, Planner};
use lapilli::{Buffer, Stream};
use std::{f64::consts::TAU, fmt};

pub type C32 = Complex<f32>;

/// The buffers that all cases share. Each case uses a prefix of them, and a convolution's response is the first input
/// signal.
pub struct Arrays {
    pub values: Vec<C32>,
    input: Buffer<C32>,
    output: Buffer<C32>,
    result: Vec<C32>,
}

pub struct Case {
    pub name: String,
    pub shape: Vec<usize>,
    pub batch: usize,
    pub convolves: bool,
}

pub enum Work {
    Transform(Plan<C32>),
    Convolve(Convolution<C32>),
}

/// The reference values for a sample of a case's output.
pub struct Expected {
    indices: Vec<usize>,
    values: Vec<Exact>,
    /// The energy of a transform's whole output, by Parseval's theorem.
    energy: Option<f64>,
}

impl Case {
    pub fn signals(len: usize, batch: usize) -> Self {
        Self { name: format!("fft_{len}x{batch}"), shape: vec![len], batch, convolves: false }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn points(&self) -> usize {
        self.batch * self.len()
    }

    pub fn builder<'a>(&self, planner: &'a Planner) -> PlanBuilder<'a, C32> {
        planner.builder(&self.shape)
    }

    pub fn plan(&self, builder: &PlanBuilder<C32>) -> lapilli::Result<Work> {
        if self.convolves {
            builder.build_convolution().map(Work::Convolve)
        } else {
            builder.build().map(Work::Transform)
        }
    }

    /// Computes the reference for a sample: two columns of a 2-D transform, or else the last signal and up to three
    /// more if they are short.
    pub fn expected(&self, arrays: &Arrays) -> Expected {
        let (input, len) = (&arrays.values[..self.points()], self.len());
        let (mut indices, mut values) = (Vec::new(), Vec::new());
        if let [height, width] = self.shape[..] {
            for column in [1, width - 3] {
                let angles = (0..width).map(|x| -TAU * (x * column % width) as f64 / width as f64);
                let roots: Vec<_> = angles.map(Exact::cis).collect();
                let sum = |row: &[C32]| row.iter().zip(&roots).map(|(point, root)| point.widen() * root).sum();
                values
                    .extend(reference::forward::<Exact>(&input.chunks(width).map(sum).collect::<Vec<_>>(), &[height]));
                indices.extend((column..len).step_by(width));
            }
        } else {
            for signal in (0..self.batch).rev().step_by(self.batch.div_ceil(4)).take((1usize << 18).div_ceil(len)) {
                let range = signal * len..(signal + 1) * len;
                values.extend(match self.convolves {
                    true => reference::convolve(&input[range.clone()], &input[..len], &[len]),
                    false => reference::forward(&input[range.clone()], &[len]),
                });
                indices.extend(range);
            }
        }
        Expected { indices, values, energy: (!self.convolves).then(|| energy(input) * len as f64) }
    }
}

impl Arrays {
    pub fn new(bench: &Bench) -> Outcome<Self> {
        let values = random(1, if bench.is_quick { 1 << 16 } else { 1 << 24 });
        let (input, output) = (bench.stream.upload(&values)?, bench.stream.zeros(values.len())?);
        Ok(Self { result: values.clone(), values, input, output })
    }

    pub fn run(&mut self, stream: &Stream, case: &Case, work: &Work) -> lapilli::Result<()> {
        let (input, output) = (self.input.slice(..case.points())?, self.output.slice_mut(..case.points())?);
        match work {
            Work::Transform(plan) => plan.forward(stream, input, output),
            Work::Convolve(convolution) => convolution.run(stream, input, input.slice(..case.len())?, output),
        }
    }

    pub fn copy(&mut self, stream: &Stream, case: &Case) -> lapilli::Result<()> {
        stream.copy(self.input.slice(..case.points())?, self.output.slice_mut(..case.points())?)
    }

    /// Runs once into a buffer of NaNs, and returns the relative error. Fails if the error is too large.
    pub fn check(&mut self, stream: &Stream, case: &Case, work: &Work, expected: &Expected) -> Outcome<f64> {
        stream.fill(self.output.view_mut().cast()?, f32::NAN)?;
        self.run(stream, case, work)?;
        let result = &mut self.result[..case.points()];
        stream.read_into(self.output.slice(..result.len())?, result)?;
        expected.check(&case.name, result)
    }

    /// Checks the output, and returns the time of one run in microseconds.
    pub fn measure(&mut self, bench: &Bench, case: &Case, work: &Work, expected: &Expected) -> Outcome<f64> {
        self.check(&bench.stream, case, work, expected)?;
        bench.time(|stream| self.run(stream, case, work))
    }
}

impl Expected {
    /// Returns the relative error of the sampled points. Fails if it is too large, or if the total energy is wrong.
    pub fn check(&self, name: &str, result: &[C32]) -> Outcome<f64> {
        let samples: Vec<_> = self.indices.iter().map(|&index| result[index]).collect();
        let (error, energy) = (relative_error(&widen(&samples), &self.values), energy(result));
        let has_its_energy = (energy / self.energy.unwrap_or(energy) - 1.0).abs() < 1e-6;
        if error < C32::TOLERANCE && has_its_energy {
            return Ok(error);
        }
        Err(format!("{name}: the error is {error:.1e}, and the energy {energy:e} for {:?}", self.energy).into())
    }
}

fn energy(values: &[C32]) -> f64 {
    values.iter().map(|value| value.widen().norm_sqr()).sum()
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Transform(plan) => plan.fmt(f),
            Self::Convolve(convolution) => convolution.fmt(f),
        }
    }
}
