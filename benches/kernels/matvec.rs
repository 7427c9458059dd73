//! GEMVs: a matrix times a few vectors. Each is timed in a graph, with a barrier after every GEMV.

use crate::blocks::{QUANTIZED, name, random_weights};
use crate::data::{CASES_AT_ONCE, POOL_BYTES, in_parallel, random, repeated};
use crate::kernel::{Bench, Outcome, report_bytes, report_time};
use crate::reference;
use fastrand::Rng;
use lapilli::ml::{self, Activation, DType, Input, MatmulPlan, Projection, Tensor, TensorMut};
use lapilli::{Buffer, Graph, Stream};
use std::iter::zip;

/// The pool repeats after this many rows: a prime, so that a row from the wrong place shows.
const PERIOD: usize = 61;
/// A graph has at least this many GEMVs, so that its own start and end count for little.
const GEMVS: usize = 32;
const EPSILON: f32 = 1e-5;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A large plain GEMV, whose figure is the rate at which it reads its matrix.
    Rate,
    /// These three are steps of a model, whose figure is their time.
    Plain,
    Normed,
    Gated,
}

#[derive(Clone, Copy)]
struct Case {
    kind: Kind,
    dtype: DType,
    tokens: usize,
    rows: usize,
    width: usize,
    is_swept: bool,
}

pub fn run(bench: &Bench) -> Outcome {
    let shrink = if bench.is_quick { 32 } else { 1 };
    let large = |dtype, tokens, is_swept| Case {
        kind: Kind::Rate,
        dtype,
        tokens,
        rows: 14_336 / shrink,
        width: 4096,
        is_swept,
    };
    let small = |kind, rows, width| Case { kind, dtype: DType::F16, tokens: 1, rows, width, is_swept: true };
    let fused = |kind, dtype, rows: usize, width| Case { dtype, ..small(kind, rows / shrink, width) };
    let batch = |case| Case { tokens: 8, is_swept: false, ..case };
    let cases = [
        large(DType::F16, 1, true),
        large(DType::Q4K, 8, false),
        // The layers of SmolLM2 135M.
        small(Kind::Normed, 576, 576),
        small(Kind::Gated, 1536, 576),
        small(Kind::Plain, 576, 1536),
        small(Kind::Normed, 49_152 / shrink, 576),
        // The fused steps of Llama 3.2 1B and Llama 3 8B.
        fused(Kind::Normed, DType::Q8_0, 2048, 2048),
        fused(Kind::Gated, DType::Q8_0, 8192, 2048),
        fused(Kind::Plain, DType::Q8_0, 2048, 8192),
        fused(Kind::Normed, DType::Q4K, 4096, 4096),
        fused(Kind::Gated, DType::Q4K, 14_336, 4096),
        fused(Kind::Plain, DType::Q4K, 4096, 14_336),
        fused(Kind::Plain, DType::Q6K, 4096, 14_336),
        // Those of 8B for a batch of sequences.
        batch(fused(Kind::Normed, DType::Q4K, 4096, 4096)),
        batch(fused(Kind::Gated, DType::Q4K, 14_336, 4096)),
        batch(fused(Kind::Plain, DType::Q4K, 4096, 14_336)),
        batch(fused(Kind::Plain, DType::Q6K, 4096, 14_336)),
    ];
    let formats = QUANTIZED.into_iter().step_by(if bench.is_quick { 5 } else { 1 }).map(|dtype| large(dtype, 1, true));
    let is_wanted = |case: &Case| bench.wants(&case.name()) && (case.is_swept || !bench.is_sweep);
    let stream = &bench.stream;
    for cases in Vec::from_iter(formats.chain(cases).filter(is_wanted)).chunks(CASES_AT_ONCE) {
        let all = cases.iter().map(|&case| Operands::new(bench, case)).collect::<Outcome<Vec<_>>>()?;
        // A failure shows again when its case is timed. Holding the graphs keeps their pipelines.
        let _graphs = in_parallel(&all, |operands| operands.record(stream, None));
        all.iter().try_for_each(|operands| operands.report(bench))?;
    }
    Ok(())
}

impl Case {
    fn name(&self) -> String {
        let format = name(self.dtype);
        let tokens = if self.tokens > 1 { format!("x{}", self.tokens) } else { String::new() };
        let operation = match self.kind {
            Kind::Rate | Kind::Plain => "matvec",
            Kind::Normed => "norm_matvec",
            Kind::Gated => "norm_gated_matvec",
        };
        format!("{operation}_{format}_{}x{}{tokens}", self.rows, self.width)
    }

    fn row_bytes(&self) -> usize {
        self.width / self.dtype.block_len() * self.dtype.block_bytes()
    }

    /// The rows of the pool that one GEMV reads.
    fn pool_rows(&self) -> usize {
        self.rows * if self.kind == Kind::Gated { 2 } else { 1 }
    }
}

struct Operands {
    case: Case,
    pool: Buffer<u8>,
    matrices: usize,
    gemvs: usize,
    x: Buffer<f32>,
    norm: Buffer<f32>,
    /// For each token, its GEMV with each row of a period.
    sums: Vec<Vec<f64>>,
}

impl Operands {
    fn new(bench: &Bench, case: Case) -> Outcome<Self> {
        let (stream, size) = (&bench.stream, case.pool_rows() * case.row_bytes());
        // The one case that cuBLAS also has takes a single matrix there too.
        let is_single = bench.is_quick || (case.kind, case.dtype) == (Kind::Rate, DType::F16);
        let matrices = if is_single { 1 } else { POOL_BYTES.div_ceil(size) };
        let gemvs = if bench.is_quick { 1 } else { GEMVS.next_multiple_of(matrices) };

        let (period, weights) = random_weights(&mut Rng::with_seed(1), case.dtype, PERIOD * case.width);
        let pool = repeated(stream, &period, matrices * size)?;

        let (tokens, x) = random(bench, 2, case.tokens * case.width, f32::from)?;
        let (factors, norm) = random(bench, 3, case.width, f32::from)?;
        let sums = tokens.chunks(case.width).map(|x| {
            let is_normed = matches!(case.kind, Kind::Normed | Kind::Gated);
            let x = if is_normed { reference::rms_norm(x, &factors, EPSILON) } else { reference::widen(x) };
            weights.chunks(case.width).map(|row| reference::dot(row, &x)).collect()
        });
        Ok(Self { case, pool, matrices, gemvs, x, norm, sums: sums.collect() })
    }

    fn report(&self, bench: &Bench) -> Outcome {
        let (Case { kind, dtype, rows, .. }, stream) = (self.case, &bench.stream);
        let mut plans = vec![None];
        if bench.is_sweep {
            let is_for_blocks = |name: &str| name.contains("resident");
            let suits = |name: String| {
                let has_wide_loads = dtype.block_len() == 32 || !name.contains("wide");
                name.starts_with("gemv") && is_for_blocks(&name) == dtype.is_quantized() && has_wide_loads
            };
            let all = MatmulPlan::all(stream.device()).into_iter().filter(|plan| suits(plan.to_string()));
            plans.extend(all.map(Some).step_by(if bench.is_quick { 8 } else { 1 }));
        }
        let graphs = in_parallel(&plans, |&plan| self.record(stream, plan));
        for (plan, graph) in zip(plans, graphs) {
            let case = self.case.name() + &plan.map_or(String::new(), |plan| format!("/{plan}"));
            match graph.and_then(|(graph, out)| self.time(bench, &graph, &out)) {
                Ok(time) if kind == Kind::Rate => {
                    report_bytes(&case, rows * self.case.row_bytes(), time);
                    report_time(&format!("time_{case}"), time);
                }
                Ok(time) => report_time(&case, time),
                Err(error) if bench.is_sweep => eprintln!("{case}: {error}"),
                Err(error) => return Err(format!("{case}: {error}").into()),
            }
        }
        Ok(())
    }

    /// The graph, and its output.
    fn record(&self, stream: &Stream, plan: Option<MatmulPlan>) -> Outcome<(Graph, Buffer<f32>)> {
        let Case { kind, dtype, tokens, rows, width, .. } = self.case;
        let mut results = stream.upload(&vec![f32::NAN; tokens * rows])?;
        let out = TensorMut::new(&mut results, &[tokens, rows])?;
        let x = Input::new(Tensor::new(&self.x, &[tokens, width])?).plan(plan);
        let normed = x.rms_norm(&self.norm, EPSILON);
        let pool = Tensor::from_bytes(&self.pool, dtype, &[self.matrices * self.case.pool_rows(), width])?;

        let graph = stream.record(|stream| {
            (0..self.gemvs).try_for_each(|gemv| {
                let first = gemv % self.matrices * self.case.pool_rows();
                let matrix = |first: usize| pool.slice(0, first..first + rows);
                match kind {
                    Kind::Rate | Kind::Plain => ml::project(stream, x, matrix(first)?, out, Projection::new()),
                    Kind::Normed => ml::project(stream, normed, matrix(first)?, out, Projection::new()),
                    Kind::Gated => {
                        ml::project_gated(stream, normed, matrix(first + rows)?, matrix(first)?, out, Activation::Silu)
                    }
                }
            })
        })?;
        Ok((graph, results))
    }

    /// The microseconds for one GEMV, if the last is right.
    fn time(&self, bench: &Bench, graph: &Graph, out: &Buffer<f32>) -> Outcome<f64> {
        let time = bench.time(|stream| stream.replay(graph).map(drop))? / self.gemvs as f64;
        let (Case { kind, rows, .. }, first) = (self.case, (self.matrices - 1) * self.case.pool_rows());
        for (index, actual) in bench.stream.to_vec(out)?.into_iter().enumerate() {
            let sum = |skip: usize| self.sums[index / rows][(first + skip + index % rows) % PERIOD];
            let expected = if kind == Kind::Gated { reference::silu(sum(rows)) * sum(0) } else { sum(0) };
            // The error of each of a gate's two sums is multiplied by the other.
            let scale = if kind == Kind::Gated { 1.0 + sum(rows).abs() + sum(0).abs() } else { 1.0 };
            let is_close = (f64::from(actual) - expected).abs() <= 1e-5 * expected.abs() + 3e-3 * scale;
            if !is_close {
                return Err(format!("element {index} is {actual}, and should be {expected}").into());
            }
        }
        Ok(time)
    }
}
