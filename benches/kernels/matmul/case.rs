//! The operands of a case, its graph, and the check of samples of its output.

use super::recipe::{Kind, Recipe};
use crate::blocks::{dequantize, random_weights};
use crate::data::{POOL_BYTES, repeated};
use crate::kernel::Outcome;
use crate::reference::dot;
use fastrand::Rng;
use lapilli::ml::{self, Conv2d, DType, Matmul, MatmulPlan, Tensor, TensorMut};
use lapilli::{Buffer, Graph, Result, Stream};

/// The output is checked in this many rows, at this many places in each.
const SAMPLES: [usize; 2] = [8, 16];

/// An input repeats after this many elements, or blocks. Each is a prime, so that no two rows are alike.
const PERIODS: [usize; 2] = [65_521, 1021];

/// In a network each matmul waits for the one before it, and so does the packing of its A. To have that here, calls take
/// turns between two buffers, in each of which one call's output overlaps the next one's A by this many bytes. That spoils
/// no more than the first `SPOILED_ROWS` rows, which are not checked. A case with no more rows than that packs nothing,
/// and its calls wait for one another because all write the same output.
const OVERLAP: usize = 16;
const SPOILED_ROWS: usize = 8;

/// The values of an input.
struct Period(Vec<f32>);

impl Period {
    /// With its bytes.
    fn new(rng: &mut Rng, dtype: DType) -> (Self, Vec<u8>) {
        let (bytes, values) =
            random_weights(rng, dtype, PERIODS[usize::from(dtype.is_quantized())] * dtype.block_len());
        (Self(values), bytes)
    }

    fn at(&self, index: usize) -> f32 {
        self.0[index % self.0.len()]
    }
}

fn bytes(dtype: DType, len: usize) -> usize {
    len / dtype.block_len() * dtype.block_bytes()
}

pub struct Case {
    pub recipe: Recipe,
    pub calls: usize,
    /// Each has an output, and from `a_start` on an A.
    turns: [Buffer<u8>; 2],
    a_start: usize,
    pool: Buffer<u8>,
    matrices: usize,
    bias: Buffer<u8>,
    /// For each call, the experts of each row.
    indices: Buffer<u32>,
    columns: Vec<usize>,
    /// Rows of the last call's output, with their values in those columns.
    expected: Vec<(usize, Vec<f64>)>,
}

impl Recipe {
    /// The shapes of A, B and the output as they are stored.
    fn shapes(&self) -> [Vec<usize>; 3] {
        let (batches, [m, n, k]) = (self.batches, self.sides);
        match self.kind {
            Kind::Plain { transposed: [a, b] } => {
                [if a { [k, m] } else { [m, k] }, if b { [n, k] } else { [k, n] }, [m, n]]
                    .map(|[y, x]| vec![batches, y, x])
            }
            Kind::Experts { chosen } => [vec![m, k], vec![batches, n, k], vec![m, chosen, n]],
            Kind::Convolution { side } => {
                let maps = vec![m / side / side, side, side, n];
                [maps.clone(), vec![n, 3, 3, n], maps]
            }
        }
    }

    fn lens(&self) -> [usize; 3] {
        self.shapes().map(|shape| shape.iter().product())
    }
}

impl Case {
    /// A graph has at least `least_calls`.
    pub fn new(stream: &Stream, recipe: Recipe, least_calls: usize) -> Outcome<Self> {
        let (Recipe { kind, dtypes, batches, sides: [m, n, k], .. }, rng) = (recipe.clone(), &mut Rng::with_seed(1));
        let ([a_len, b_len, out_len], chosen) =
            (recipe.lens(), if let Kind::Experts { chosen } = kind { chosen } else { 0 });
        let [(a, a_period), (b, b_period), (bias, bias_period)] =
            [dtypes[0], dtypes[1], recipe.bias.unwrap_or(DType::F32)].map(|dtype| Period::new(rng, dtype));

        let b_bytes = bytes(dtypes[1], b_len);
        let matrices = if recipe.is_cold && least_calls > 2 { POOL_BYTES.div_ceil(b_bytes) } else { 1 };
        // A token reads only a few of its experts, and each call chooses anew.
        let calls = (if chosen > 0 && m == 1 { 8 * least_calls } else { least_calls }).next_multiple_of(matrices);
        let routing: Vec<u32> = (0..calls * m).flat_map(|_| rng.choose_multiple(0..batches as u32, chosen)).collect();

        let out_bytes = bytes(dtypes[2], out_len);
        let a_start = out_bytes.next_multiple_of(OVERLAP) - if m > SPOILED_ROWS { OVERLAP } else { 0 };
        let activations = repeated(stream, &a_period, bytes(dtypes[0], a_len))?;
        let turn = || -> Result<_> {
            let mut buffer = stream.zeros(a_start + activations.len())?;
            stream.copy(&activations, buffer.slice_mut(a_start..)?).map(|()| buffer)
        };

        let left = |row: usize, k_index: usize| match kind {
            Kind::Plain { transposed: [true, _] } => a.at((row / m * k + k_index) * m + row % m),
            Kind::Plain { .. } => a.at(row * k + k_index),
            Kind::Experts { .. } => a.at(row / chosen * k + k_index),
            Kind::Convolution { side } => {
                let (y, x) = (row / side % side + k_index / n / 3, row % side + k_index / n % 3);
                let is_inside = (1..=side).contains(&y) && (1..=side).contains(&x);
                if is_inside {
                    a.at(((row / side / side * side + y - 1) * side + x - 1) * n + k_index % n)
                } else {
                    0.0
                }
            }
        };
        let right = |row: usize, column: usize, k_index: usize| {
            let matrix = if chosen > 0 { routing[(calls - 1) * m * chosen + row] as usize } else { row / m };
            let within = if matches!(kind, Kind::Plain { transposed: [_, false] }) {
                k_index * n + column
            } else {
                column * k + k_index
            };
            b.at((calls - 1) % matrices * b_len + matrix * n * k + within)
        };
        // A convolution's first pixel also reaches the next image row.
        let spoiled = if let Kind::Convolution { side } = kind { 2 * side } else { SPOILED_ROWS * chosen.max(1) };
        let first_row = if m > SPOILED_ROWS { spoiled } else { 0 };
        let mut sample = |first: usize, len: usize, count| -> Vec<_> {
            [first, len - 1].into_iter().chain((2..count).map(|_| rng.usize(first..len))).collect()
        };
        let (rows, columns) = (sample(first_row, out_len / n, SAMPLES[0]), sample(0, n, SAMPLES[1]));
        let sums = |row| {
            let left: Vec<_> = (0..k).map(|k_index| left(row, k_index)).collect();
            let sum = |&column: &usize| {
                let right: Vec<_> = (0..k).map(|k_index| right(row, column, k_index)).collect();
                dot(&left, &right) + recipe.bias.map_or(0.0, |_| f64::from(bias.at(column)))
            };
            (row, columns.iter().map(sum).collect())
        };
        Ok(Self {
            calls,
            turns: [turn()?, turn()?],
            a_start,
            pool: repeated(stream, &b_period, matrices * b_bytes)?,
            matrices,
            bias: repeated(stream, &bias_period, recipe.bias.map_or(0, |dtype| bytes(dtype, n)))?,
            indices: stream.upload(&routing)?,
            expected: rows.into_iter().map(sums).collect(),
            columns,
            recipe,
        })
    }

    /// The buffer that a call writes.
    fn turn(&self, call: usize) -> usize {
        if self.recipe.sides[0] > SPOILED_ROWS { call % 2 } else { 0 }
    }

    /// Gives `run` the operands and the options of one call.
    fn with_operands<T>(
        &self,
        call: usize,
        run: impl FnOnce(Tensor, Tensor, TensorMut, Matmul) -> Result<T>,
    ) -> Result<T> {
        let (Recipe { kind, dtypes, sides: [m, n, _], .. }, [a_shape, b_shape, out_shape]) =
            (&self.recipe, self.recipe.shapes());
        let (b_bytes, mut out) = (self.pool.len() / self.matrices, self.turns[self.turn(call)].share());
        let a = Tensor::from_bytes(self.turns[1 - self.turn(call)].slice(self.a_start..)?, dtypes[0], &a_shape)?;
        let b = Tensor::from_bytes(
            self.pool.slice(call % self.matrices * b_bytes..)?.slice(..b_bytes)?,
            dtypes[1],
            &b_shape,
        )?;
        let out =
            TensorMut::from_bytes(out.slice_mut(..bytes(dtypes[2], self.recipe.lens()[2]))?, dtypes[2], &out_shape)?;
        let mut options =
            if matches!(kind, Kind::Plain { transposed: [_, false] }) { Matmul::new() } else { Matmul::linear() };
        options = options.precision(self.recipe.precision);
        if let Some(dtype) = self.recipe.bias {
            options = options.bias(Tensor::from_bytes(&self.bias, dtype, &[*n])?);
        }
        match *kind {
            Kind::Plain { transposed: [true, _] } => run(a.transpose(1, 2)?, b, out, options),
            Kind::Experts { chosen } => {
                let indices =
                    Tensor::new(&self.indices, &[self.calls * m, chosen])?.slice(0, call * m..(call + 1) * m)?;
                run(a, b, out, options.experts(indices))
            }
            _ => run(a, b, out, options),
        }
    }

    /// The plans that suit, with the default first, less those whose estimates are over `slack` times its own.
    pub fn plans(&self, stream: &Stream, slack: f32) -> Result<Vec<MatmulPlan>> {
        if let Kind::Convolution { .. } = self.recipe.kind {
            let is_plain =
                |name: String| name.starts_with("shared_1") && (name.ends_with("whole") || name.contains("stream"));
            return Ok(MatmulPlan::all(stream.device())
                .into_iter()
                .filter(|plan| is_plain(plan.to_string()))
                .collect());
        }
        let ranked = self.with_operands(0, |a, b, out, options| options.plans(stream, a, b, out))?;
        Ok(ranked.iter().filter(|(_, estimate)| *estimate <= slack * ranked[0].1).map(|&(plan, _)| plan).collect())
    }

    pub fn queue(&self, stream: &Stream, call: usize, plan: Option<MatmulPlan>) -> Result<()> {
        self.with_operands(call, |a, b, out, options| {
            let Kind::Convolution { .. } = self.recipe.kind else {
                return ml::matmul(stream, a, b, out, options.plan(plan));
            };
            let axes = [0, 3, 1, 2];
            ml::conv2d(
                stream,
                a.permute(&axes)?,
                b.permute(&axes)?,
                out.permute(&axes)?,
                Conv2d::new().padding([1, 1]).plan(plan),
            )
        })
    }

    pub fn record(&self, stream: &Stream, plan: Option<MatmulPlan>) -> Result<Graph> {
        stream.record(|stream| (0..self.calls).try_for_each(|call| self.queue(stream, call, plan)))
    }

    /// Fills the last call's output with NaN, but for the overlap.
    pub fn poison(&self, stream: &Stream) -> Result<()> {
        stream.fill(self.turns[self.turn(self.calls - 1)].share().slice_mut(..self.a_start)?, 0xff)
    }

    pub fn check(&self, stream: &Stream) -> Outcome {
        let (Recipe { name, dtypes, sides: [_, n, k], .. }, out) =
            (&self.recipe, &self.turns[self.turn(self.calls - 1)]);
        // A sum is about a third of √K, and anything but a matmul in `f32` rounds something to 16 bits.
        let unit = match dtypes[1] {
            DType::F32 => 1e-5,
            DType::Bf16 => 8e-3,
            _ if self.recipe.precision == ml::Precision::Fast => 8e-3,
            _ => 1e-3,
        };
        let row_bytes = bytes(dtypes[2], *n);
        for (row, sums) in &self.expected {
            let values = stream.to_vec(out.slice(row * row_bytes..(row + 1) * row_bytes)?)?;
            for (&column, &expected) in self.columns.iter().zip(sums) {
                let actual = dequantize(dtypes[2], &values[bytes(dtypes[2], column)..bytes(dtypes[2], column + 1)])[0];
                let is_close = (f64::from(actual) - expected).abs() <= unit * (expected.abs() + (*k as f64).sqrt());
                if !is_close {
                    return Err(
                        format!("{name}: element [{row}, {column}] is {actual}, and should be {expected}").into()
                    );
                }
            }
        }
        Ok(())
    }
}
