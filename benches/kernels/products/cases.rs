//! The operands of each case, and samples of what it must give.

use crate::blocks::{dequantize, random_blocks};
use crate::kernel::Outcome;
use crate::reference::dot;
use fastrand::Rng;
use lapilli::ml::{self, Conv2d, DType, Matmul, MatmulPlan, Precision, Tensor, TensorMut, f16};
use lapilli::{Buffer, Result, Stream};

/// The output is checked in this many rows, at this many places in each.
const SAMPLES: [usize; 2] = [24, 32];

/// An input repeats after this many blocks. It is a prime, so that no two rows are alike.
const PERIOD: usize = 65_521;

#[derive(Clone, Copy)]
pub enum Recipe {
    /// Three row-major matrices with one side.
    Square(DType, usize),
    /// M, N and K, with `f32` activations and outputs.
    Linear { weight: DType, sides: [usize; 3] },
    /// Images, channels and side, in `f16` with channels last, under as many filters of 3×3.
    Conv([usize; 3]),
}

impl Recipe {
    pub fn name(self) -> String {
        let of = |dtype: DType| format!("{dtype:?}").to_lowercase().replace('k', "_k");
        match self {
            Self::Square(dtype, side) => format!("matmul_{}_{side}", of(dtype)),
            Self::Linear { weight, sides: [m, n, k] } => format!("linear_{}_{m}x{n}x{k}", of(weight)),
            Self::Conv([32, 256, 56]) => "conv3x3".to_owned(),
            Self::Conv([images, channels, side]) => format!("conv3x3_{images}x{channels}x{side}"),
        }
    }

    pub fn flops(self) -> f64 {
        2.0 * self.sides().iter().product::<usize>() as f64
    }

    /// M, N and K of the product that it amounts to.
    fn sides(self) -> [usize; 3] {
        match self {
            Self::Square(_, side) => [side; 3],
            Self::Linear { sides, .. } => sides,
            Self::Conv([images, channels, side]) => [images * side * side, channels, 9 * channels],
        }
    }

    /// Those of the left factor and the output, and of the right factor.
    fn dtypes(self) -> [DType; 2] {
        match self {
            Self::Square(dtype, _) => [dtype; 2],
            Self::Linear { weight, .. } => [DType::F32, weight],
            Self::Conv(_) => [DType::F16; 2],
        }
    }
}

/// Random values within ±1.
struct Input {
    period: Vec<f32>,
    buffer: Buffer<u8>,
}

impl Input {
    fn new(stream: &Stream, rng: &mut Rng, dtype: DType, len: usize) -> Result<Self> {
        // Blocks are many times longer than elements, and so need a shorter period.
        let count = if dtype.is_quantized() { 1021 * dtype.block_len() } else { PERIOD };
        let mut value = || 2.0 * rng.f32() - 1.0;
        let bytes: Vec<u8> = match dtype {
            DType::F32 => (0..count).flat_map(|_| value().to_le_bytes()).collect(),
            DType::F16 => (0..count).flat_map(|_| f16::from_f32(value()).to_le_bytes()).collect(),
            _ => random_blocks(rng, dtype, count),
        };
        let all = bytes.repeat(len.div_ceil(count));
        let buffer = stream.upload(&all[..len / dtype.block_len() * dtype.block_bytes()])?;
        Ok(Self { period: widen(dtype, &bytes), buffer })
    }

    fn at(&self, index: usize) -> f32 {
        self.period[index % self.period.len()]
    }
}

fn widen(dtype: DType, bytes: &[u8]) -> Vec<f32> {
    match dtype {
        DType::F32 => bytemuck::pod_collect_to_vec(bytes),
        DType::F16 => bytemuck::pod_collect_to_vec(bytes).into_iter().map(f16::to_f32).collect(),
        _ => dequantize(dtype, bytes),
    }
}

pub struct Case {
    pub recipe: Recipe,
    a: Input,
    b: Input,
    out: Buffer<u8>,
    columns: Vec<usize>,
    /// Rows, with their values in those columns.
    expected: Vec<(usize, Vec<f64>)>,
}

impl Case {
    pub fn new(stream: &Stream, recipe: Recipe) -> Outcome<Self> {
        let ([m, n, k], [dtype, weight], mut rng) = (recipe.sides(), recipe.dtypes(), Rng::with_seed(1));
        let a = Input::new(stream, &mut rng, dtype, m * if let Recipe::Conv(_) = recipe { n } else { k })?;
        let b = Input::new(stream, &mut rng, weight, n * k)?;

        let left = |row: usize, depth: usize| {
            let Recipe::Conv([_, _, side]) = recipe else { return a.at(row * k + depth) };
            let (y, x) = (row / side % side + depth / n / 3, row % side + depth / n % 3);
            let is_inside = (1..=side).contains(&y) && (1..=side).contains(&x);
            if is_inside { a.at(((row / side / side * side + y - 1) * side + x - 1) * n + depth % n) } else { 0.0 }
        };
        let right = |column: usize, depth: usize| {
            b.at(if let Recipe::Square(..) = recipe { depth * n + column } else { column * k + depth })
        };
        let mut sample =
            |len: usize, count| [0, len - 1].into_iter().chain((2..count).map(|_| rng.usize(..len))).collect();
        let (rows, columns): (Vec<_>, Vec<_>) = (sample(m, SAMPLES[0]), sample(n, SAMPLES[1]));
        let rights: Vec<Vec<_>> = columns.iter().map(|&column| (0..k).map(|at| right(column, at)).collect()).collect();
        let sums = |row| {
            let left: Vec<_> = (0..k).map(|at| left(row, at)).collect();
            (row, rights.iter().map(|right| dot(&left, right)).collect())
        };
        let expected = rows.into_iter().map(sums).collect();
        Ok(Self { recipe, a, b, out: stream.zeros(m * n * dtype.block_bytes())?, columns, expected })
    }

    pub fn plans(&self, stream: &Stream) -> Vec<MatmulPlan> {
        let [a, b] = self.recipe.dtypes();
        MatmulPlan::candidates(stream.device(), a, b, Precision::Mixed)
    }

    pub fn run(&self, stream: &Stream, plan: MatmulPlan) -> Result<()> {
        let ([m, n, k], [dtype, weight], mut out) = (self.recipe.sides(), self.recipe.dtypes(), self.out.share());
        let Recipe::Conv([images, _, side]) = self.recipe else {
            let (a, b) = (
                Tensor::from_bytes(&self.a.buffer, dtype, &[m, k])?,
                Tensor::from_bytes(&self.b.buffer, weight, &[n, k])?,
            );
            let options = if let Recipe::Square(..) = self.recipe { Matmul::new() } else { Matmul::linear() };
            return ml::matmul(stream, a, b, TensorMut::from_bytes(&mut out, dtype, &[m, n])?, options.plan(plan));
        };
        let (maps, axes) = ([images, side, side, n], [0, 3, 1, 2]);
        let input = Tensor::from_bytes(&self.a.buffer, dtype, &maps)?.permute(&axes)?;
        let filters = Tensor::from_bytes(&self.b.buffer, weight, &[n, 3, 3, n])?.permute(&axes)?;
        let out = TensorMut::from_bytes(&mut out, dtype, &maps)?.permute(&axes)?;
        ml::conv2d(stream, input, filters, out, Conv2d::new().padding([1, 1]).plan(plan))
    }

    pub fn poison(&self, stream: &Stream) -> Result<()> {
        stream.fill(&mut self.out.share(), 0xff)
    }

    pub fn check(&self, stream: &Stream) -> Outcome {
        let ([_, n, k], [dtype, weight]) = (self.recipe.sides(), self.recipe.dtypes());
        // A sum is about a third of √K, and anything but a product in `f32` rounds something to `f16`.
        let tolerance = (k as f64).sqrt() * if weight == DType::F32 { 1e-5 } else { 1e-3 };
        let row_bytes = n * dtype.block_bytes();
        for (row, sums) in &self.expected {
            let values = widen(dtype, &stream.to_vec(self.out.slice(row * row_bytes..(row + 1) * row_bytes)?)?);
            for (&column, &expected) in self.columns.iter().zip(sums) {
                let (name, actual) = (self.recipe.name(), values[column]);
                let is_close = (f64::from(actual) - expected).abs() <= tolerance;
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
