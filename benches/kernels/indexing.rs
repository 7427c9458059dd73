//! Gathers, scatters, rearrangements and fills, all of which memory should bound.

use crate::data::{measure, random};
use crate::kernel::{Bench, Outcome, report_bytes};
use crate::philox;
use fastrand::Rng;
use lapilli::ml::{self, Combine, OwnedTensor, Padding, Random, Tensor, TensorMut};
use lapilli::{Buffer, Result, Stream};

const NAMES: [&str; 13] = [
    "gather_slices",
    "scatter_slices",
    "scatter_add",
    "gather_elements",
    "scatter_elements",
    "concat",
    "pad",
    "flip",
    "triu",
    "fill",
    "arange",
    "uniform",
    "normal",
];

/// Every case fills a square matrix of `f32`, most of them from another.
struct Square<'a> {
    bench: &'a Bench<'a>,
    side: usize,
    x: Vec<f32>,
    on_x: Buffer<f32>,
}

pub fn run(bench: &Bench) -> Outcome {
    let side = if bench.is_quick { 1024 } else { 8192 };
    if bench.is_sweep || !NAMES.iter().any(|name| bench.wants(&case_name(name, side))) {
        return Ok(());
    }
    let (x, on_x) = random(bench, 1, side * side, f32::from)?;
    let square = Square { bench, side, x, on_x };
    square.slices()?;
    square.elements()?;
    square.rearrangements()?;
    square.fills()
}

fn case_name(name: &str, side: usize) -> String {
    format!("{name}_{}M", (side * side) >> 20)
}

/// A random permutation, and its inverse.
fn permutation(len: usize) -> [Vec<usize>; 2] {
    let (mut forward, mut inverse) = (Vec::from_iter(0..len), vec![0; len]);
    Rng::with_seed(2).shuffle(&mut forward);
    forward.iter().enumerate().for_each(|(from, &to)| inverse[to] = from);
    [forward, inverse]
}

impl Square<'_> {
    fn tensor(&self) -> Result<Tensor<'_>> {
        Tensor::new(&self.on_x, &[self.side; 2])
    }

    fn at(&self, row: usize, column: usize) -> f64 {
        self.x[row * self.side + column].into()
    }

    /// As `I64`, which is the type that PyTorch takes.
    fn indices(&self, indices: impl Iterator<Item = usize>, shape: &[usize]) -> Result<OwnedTensor> {
        OwnedTensor::upload(&self.bench.stream, &Vec::from_iter(indices.map(|index| index as i64)), shape)
    }

    /// `bytes` are those that the operation must move for each element. `expected` is called in row-major order.
    fn case(
        &self,
        name: &str,
        bytes: usize,
        work: impl Fn(&Stream, TensorMut) -> Result<()>,
        mut expected: impl FnMut(usize, usize) -> f64,
    ) -> Outcome {
        let (case, side, len) = (case_name(name, self.side), self.side, self.x.len());
        if self.bench.wants(&case) {
            let work = |stream: &Stream, out: &mut Buffer<f32>| work(stream, TensorMut::new(out, &[side; 2])?);
            let expected = (0..len).map(|at| expected(at / side, at % side));
            report_bytes(&case, bytes * len, measure(self.bench, &case, len, work, expected, 1e-5)?);
        }
        Ok(())
    }

    fn slices(&self) -> Outcome {
        let (x, [forward, inverse]) = (self.tensor()?, permutation(self.side));
        let rows = self.indices(forward.iter().copied(), &[self.side])?;
        let work = |stream: &Stream, out: TensorMut| ml::gather_slices(stream, x, &rows, out, 0);
        self.case("gather_slices", 8, work, |row, column| self.at(forward[row], column))?;
        let work = |stream: &Stream, out: TensorMut| ml::scatter_slices(stream, x, &rows, out, 0, Combine::Replace);
        self.case("scatter_slices", 8, work, |row, column| self.at(inverse[row], column))?;

        // The gradient of an embedding, from zeros. Half of the table's rows get two rows each.
        let tokens = self.indices(forward.iter().map(|row| row / 2), &[self.side])?;
        let work = |stream: &Stream, out: TensorMut| {
            ml::fill(stream, out, 0)?;
            ml::scatter_slices(stream, x, &tokens, out, 0, Combine::Add)
        };
        let sum = |row: usize, column| inverse.iter().skip(2 * row).take(2).map(|&from| self.at(from, column)).sum();
        self.case("scatter_add", 12, work, sum)
    }

    /// Every row has the same permutation, though each has a copy of it.
    fn elements(&self) -> Outcome {
        let (x, [forward, inverse]) = (self.tensor()?, permutation(self.side));
        let columns = self.indices(forward.iter().copied().cycle().take(x.len()), x.shape())?;
        let work = |stream: &Stream, out: TensorMut| ml::gather_elements(stream, x, &columns, out, 1);
        self.case("gather_elements", 16, work, |row, column| self.at(row, forward[column]))?;
        let work =
            |stream: &Stream, out: TensorMut| ml::scatter_elements(stream, x, &columns, out, 1, Combine::Replace);
        self.case("scatter_elements", 16, work, |row, column| self.at(row, inverse[column]))
    }

    fn rearrangements(&self) -> Outcome {
        let (x, side, half) = (self.tensor()?, self.side, self.side / 2);
        let halves = [x.slice(1, half..)?, x.slice(1, ..half)?];
        let work = |stream: &Stream, out: TensorMut| ml::concat(stream, &halves, out, 1);
        self.case("concat", 8, work, |row, column| self.at(row, (column + half) % side))?;

        let inner = x.slice(0, 1..side - 1)?.slice(1, 1..side - 1)?;
        let work = |stream: &Stream, out: TensorMut| ml::pad(stream, inner, out, &[[1, 1]; 2], Padding::Reflect);
        let reflected = |at: usize| if at == side - 1 { side - 3 } else { 1 + at.abs_diff(1) };
        self.case("pad", 8, work, |row, column| self.at(reflected(row), reflected(column)))?;

        let work = |stream: &Stream, out: TensorMut| ml::flip(stream, x, out, &[1]);
        self.case("flip", 8, work, |row, column| self.at(row, side - 1 - column))?;

        // Only the triangle that is kept need be read.
        let work = |stream: &Stream, out: TensorMut| ml::triu(stream, x, out, 0);
        self.case("triu", 6, work, |row, column| if column >= row { self.at(row, column) } else { 0.0 })
    }

    fn fills(&self) -> Outcome {
        self.case("fill", 4, |stream, out| ml::fill(stream, out, 1.5), |_, _| 1.5)?;
        let work = |stream: &Stream, out: TensorMut| ml::arange(stream, out.reshape(&[out.len()])?, 0, 1);
        self.case("arange", 4, work, |row, column| (row * self.side + column) as f64)?;

        let (mut uniform, mut normal) = (philox::uniform(0, 0), philox::normal(0, 0));
        let work = |stream: &Stream, out: TensorMut| ml::random(stream, None, out, Random::uniform(0.0, 1.0));
        self.case("uniform", 4, work, |_, _| uniform.next().unwrap_or(f64::NAN))?;
        let work = |stream: &Stream, out: TensorMut| ml::random(stream, None, out, Random::normal(0.0, 1.0));
        self.case("normal", 4, work, |_, _| normal.next().unwrap_or(f64::NAN))
    }
}
