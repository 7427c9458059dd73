//! Attention. A call is timed within a graph, as a model makes it.

#[path = "../../tests/ml/attention/reference.rs"]
mod reference;

use crate::kernel::{Bench, Outcome, report_flops, report_time};
use fastrand::Rng;
use lapilli::ml::{self, Attention, AttentionPlan, Element, Tensor, TensorMut, f16};
use lapilli::{Buffer, Graph};
use std::thread;

/// The inputs repeat this many random numbers. It is a prime, so that no two rows are alike.
const PERIOD: usize = 1_000_003;

/// The rows of the output that are checked.
const SAMPLES: usize = 12;

/// A layer's attention. Where there is one row it is laid out as a decoder has it, and otherwise as PyTorch does.
#[derive(Clone, Copy)]
struct Case {
    heads: usize,
    kv_heads: usize,
    size: usize,
    rows: usize,
    length: usize,
    capacity: usize,
    /// Each has a cache of its own, so that together they may be too large for the GPU's.
    layers: usize,
    /// Whether an explicit mask stands in for causality, as in ggml.
    is_masked: bool,
    is_swept: bool,
}

pub fn run(bench: &Bench) -> Outcome {
    let shrunk = |len: usize| if bench.is_quick { len.div_ceil(16) } else { len };
    let token = |[heads, kv_heads, size]: [usize; 3], length, capacity, layers, is_swept| Case {
        heads,
        kv_heads,
        size,
        rows: 1,
        length: shrunk(length),
        capacity: shrunk(capacity),
        layers: shrunk(layers),
        is_masked: false,
        is_swept,
    };
    let (small, large) = ([9, 3, 64], [32, 8, 128]);
    // lavapipe would take many minutes to compile every plan for a real head.
    let size = if bench.is_sweep { shrunk(128) } else { 128 };
    let prompt = Case { rows: shrunk(4096), ..token([shrunk(32), shrunk(32), size], 4096, 4096, 1, true) };
    let masked = Case { rows: shrunk(512), kv_heads: shrunk(8), is_masked: true, is_swept: false, ..prompt };
    let tokens = [
        token(small, 128, 128, 30, false),
        token(small, 128, 2048, 30, true),
        token(small, 400, 2048, 30, true),
        token(small, 4096, 4096, 30, false),
        token(large, 256, 256, 8, false),
        token(large, 8192, 8192, 8, true),
    ];
    prompt.run(bench, f16::from_f32)?;
    masked.run(bench, f32::from)?;
    tokens.iter().try_for_each(|case| case.run(bench, f32::from))
}

/// Numbers from −2 to 2, which repeat.
struct Input<T> {
    period: Vec<T>,
    buffer: Buffer<T>,
}

impl<T: Element + Into<f64>> Input<T> {
    fn new(bench: &Bench, seed: u64, len: usize, round: fn(f32) -> T) -> Outcome<Self> {
        let mut rng = Rng::with_seed(seed);
        let period: Vec<_> = (0..len.min(PERIOD)).map(|_| round(4.0 * rng.f32() - 2.0)).collect();
        let (source, mut buffer) = (bench.stream.upload(&period)?, bench.stream.zeros(len)?);
        for start in (0..len).step_by(PERIOD) {
            let len = PERIOD.min(len - start);
            bench.stream.copy(source.slice(..len)?, buffer.slice_mut(start..start + len)?)?;
        }
        Ok(Self { period, buffer })
    }

    fn row(&self, index: usize, size: usize) -> impl Iterator<Item = f64> {
        (index * size..(index + 1) * size).map(|at| self.period[at % PERIOD].into())
    }
}

impl Case {
    fn name(&self) -> String {
        let Self { heads, size, rows, length, capacity, .. } = *self;
        match (rows, self.is_masked) {
            (1, _) if length < capacity => format!("attention_decode_{heads}x{length}of{capacity}x{size}"),
            (1, _) => format!("attention_decode_{heads}x{length}x{size}"),
            (_, true) => format!("attention_masked_{heads}x{rows}of{length}x{size}"),
            (_, false) => format!("attention_causal_{heads}x{rows}x{size}"),
        }
    }

    /// The keys that a row sees.
    fn seen(&self, row: usize) -> usize {
        self.length - self.rows + row + 1
    }

    /// `T` is the type of the query and the output.
    fn run<T: Element + Into<f64>>(&self, bench: &Bench, round: fn(f32) -> T) -> Outcome {
        let (Self { heads, kv_heads, size, rows, length, capacity, layers, .. }, name) = (*self, self.name());
        if !bench.wants(&name) || bench.is_sweep && !self.is_swept {
            return Ok(());
        }
        let (stream, shape) = (&bench.stream, [heads, rows, size]);
        let query = Input::new(bench, 1, heads * rows * size, round)?;
        let cache = |seed| Input::new(bench, seed, layers * kv_heads * capacity * size, f16::from_f32);
        let (keys, values, used) = (cache(2)?, cache(3)?, stream.upload(&[length as u32])?);
        let bias = |at| if at % capacity < self.seen(at / capacity) { f16::ZERO } else { f16::NEG_INFINITY };
        let mask =
            stream.upload(&(0..if self.is_masked { rows * capacity } else { 0 }).map(bias).collect::<Vec<_>>())?;
        let options = match (rows, self.is_masked) {
            (1, _) => Attention::new().length(&used),
            (_, true) => Attention::new().mask(Tensor::new(&mask, &[rows, capacity])?),
            (_, false) => Attention::new().causal(true),
        };

        let mut out = stream.zeros::<T>(heads * rows * size)?;
        let out = out.view_mut();
        let record = |options: Attention| {
            stream.record(|stream| {
                (0..layers).rev().try_for_each(|layer| {
                    let (keys, values) = (self.layer(&keys, layer)?, self.layer(&values, layer)?);
                    let (query, out) = (Tensor::new(&query.buffer, &shape)?, TensorMut::new(out, &shape)?);
                    ml::attention(stream, query, keys, values, out, options)
                })
            })
        };
        let expected = self.samples(&query, &keys, &values);
        let measure = |name: &str, graph: lapilli::Result<Graph>| -> Outcome {
            let graph = graph?;
            stream.fill(out, round(f32::NAN))?;
            let time = bench.time(|stream| stream.replay(&graph).map(drop))? / layers as f64;
            for (row, expected) in &expected {
                let actual = stream.to_vec(out.slice(row * size..(row + 1) * size)?)?;
                let tolerance = if rows == 1 { 1e-5 } else { 4e-3 };
                if !actual.iter().zip(expected).all(|(&actual, expected)| (actual.into() - expected).abs() <= tolerance)
                {
                    return Err(format!("{name}: row {row} of the output is wrong").into());
                }
            }
            // As PyTorch's figure does, this counts half of the square that a causal mask cuts.
            let flops = 2 * heads * rows * (2 * length - rows) * size;
            // A software device's rate would round to zero.
            if rows == 1 || bench.is_quick {
                report_time(name, time)
            } else {
                report_flops(name, flops as f64, time)
            }
            Ok(())
        };
        if !bench.is_sweep {
            return measure(&name, record(options));
        }

        // Recording compiles the pipelines, which takes longer than timing them.
        let plans = AttentionPlan::all().filter(|plan| plan.to_string().starts_with("decode") == (rows == 1));
        let graphs: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = plans.map(|plan| (plan, scope.spawn(move || record(options.plan(plan))))).collect();
            threads.into_iter().map(|(plan, thread)| (plan, thread.join().expect("recording does not panic"))).collect()
        });
        for (plan, graph) in graphs {
            if let Err(error) = measure(&format!("{name}/{plan}"), graph) {
                eprintln!("{name}/{plan}: {error}");
            }
        }
        Ok(())
    }

    fn layer<'a>(&self, cache: &'a Input<f16>, layer: usize) -> lapilli::Result<Tensor<'a>> {
        let Self { kv_heads, size, capacity, layers, .. } = *self;
        let all = match self.rows {
            1 => Tensor::new(&cache.buffer, &[layers, capacity, kv_heads, size])?.transpose(1, 2)?,
            _ => Tensor::new(&cache.buffer, &[layers, kv_heads, capacity, size])?,
        };
        all.slice(0, layer..layer + 1)
    }

    /// Rows of the output of layer 0, which runs last, from the first row to the last.
    fn samples<T: Element + Into<f64>>(
        &self,
        query: &Input<T>,
        keys: &Input<f16>,
        values: &Input<f16>,
    ) -> Vec<(usize, Vec<f64>)> {
        let Self { heads, kv_heads, size, rows, capacity, .. } = *self;
        let sample = |sample: usize| {
            let index = sample * (heads * rows - 1) / (SAMPLES - 1);
            let head = index / rows / (heads / kv_heads);
            let key = |key| {
                let at = if rows == 1 { key * kv_heads + head } else { head * capacity + key };
                let product: f64 = query.row(index, size).zip(keys.row(at, size)).map(|(a, b)| a * b).sum();
                (product / (size as f64).sqrt(), 0.0, values.row(at, size))
            };
            (index, reference::row((0..self.seen(index % rows)).map(key), None, size))
        };
        (0..SAMPLES).map(sample).collect()
    }
}
