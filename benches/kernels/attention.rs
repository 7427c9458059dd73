//! Attention. A call is timed within a graph, as a model makes it.

#[path = "../../tests/ml/attention/reference.rs"]
mod reference;

use crate::blocks::{self, dequantize, random_blocks};
use crate::kernel::{Bench, Outcome, report_flops, report_time};
use fastrand::Rng;
use lapilli::ml::{self, Attention, AttentionPlan, DType, Element, Tensor, TensorMut, f16};
use lapilli::{Buffer, Graph};
use std::thread;

/// The inputs repeat this many random numbers, rounded up to whole blocks. It is a prime, so that no two rows are alike.
const PERIOD: usize = 1_000_003;

/// The rows of the output that are checked.
const SAMPLES: usize = 12;

const ENCODERS: &str = include_str!("../peers/attentions.txt");

/// Which keys a query sees.
#[derive(Clone, Copy, PartialEq)]
enum Sight {
    Causal,
    /// An explicit mask stands in for causality, as in ggml.
    Masked,
    /// All of them, in the encoder of that name.
    Whole(&'static str),
}

/// A layer's attention. Where there is one row it is laid out as a decoder has it, and otherwise as PyTorch does.
#[derive(Clone, Copy)]
struct Case {
    heads: usize,
    kv_heads: usize,
    size: usize,
    /// If this is less than `size`, the values are the first columns of the keys, as in MLA.
    value_size: usize,
    cache: DType,
    has_sinks: bool,
    rows: usize,
    length: usize,
    capacity: usize,
    /// Each has a cache of its own, so that together they may be too large for the GPU's.
    layers: usize,
    sight: Sight,
    is_swept: bool,
}

pub fn run(bench: &Bench) -> Outcome {
    let shrunk = |len: usize| if bench.is_quick { len.div_ceil(16) } else { len };
    let token = |[heads, kv_heads, size]: [usize; 3], length, capacity, layers, is_swept| Case {
        heads,
        kv_heads,
        size,
        value_size: size,
        cache: DType::F16,
        has_sinks: false,
        rows: 1,
        length: shrunk(length),
        capacity: shrunk(capacity),
        layers: shrunk(layers),
        sight: Sight::Causal,
        is_swept,
    };
    let (small, large) = ([9, 3, 64], [32, 8, 128]);
    // lavapipe would take many minutes to compile every plan for a real head.
    let size = if bench.is_sweep { shrunk(128) } else { 128 };
    let prompt = Case { rows: shrunk(4096), ..token([shrunk(32), shrunk(32), size], 4096, 4096, 1, true) };
    let masked = Case { rows: shrunk(512), kv_heads: shrunk(8), sight: Sight::Masked, is_swept: false, ..prompt };
    // The layers of GLM-4.7-Flash and of gpt-oss.
    let mla = |length, layers| Case { value_size: 512, ..token([20, 1, 576], length, length, layers, false) };
    let sinks = |length| Case { has_sinks: true, ..token([64, 8, 64], length, length, 8, false) };
    let batch = |case: Case| Case { rows: shrunk(512), layers: 1, sight: Sight::Masked, ..case };
    let prompts = [masked, Case { cache: DType::Q8_0, ..masked }, batch(mla(2048, 1)), batch(sinks(2048))];
    let tokens = [
        token(small, 128, 128, 30, false),
        token(small, 128, 2048, 30, true),
        token(small, 400, 2048, 30, true),
        token(small, 4096, 4096, 30, false),
        token(large, 256, 256, 8, false),
        token(large, 8192, 8192, 8, true),
        Case { cache: DType::Q8_0, ..token(large, 16_384, 16_384, 8, true) },
        mla(256, 8),
        mla(8192, 16),
        sinks(4096),
    ];
    prompt.run(bench, f16::from_f32)?;
    let encoders = ENCODERS.lines().filter(|line| line.starts_with(char::is_alphabetic));
    for line in encoders.take(if bench.is_quick { 1 } else { usize::MAX }) {
        let (name, shape) = line.split_once(' ').unwrap_or_default();
        let [images, heads, rows, size] = shape.split('x').map(str::parse).collect::<Result<Vec<usize>, _>>()?[..]
        else {
            return Err(format!("`{line}` does not have four sides").into());
        };
        let heads = shrunk(images * heads);
        let case =
            Case { rows: shrunk(rows), sight: Sight::Whole(name), ..token([heads, heads, size], rows, rows, 8, true) };
        case.run(bench, f16::from_f32)?;
    }
    prompts.iter().chain(&tokens).try_for_each(|case| case.run(bench, f32::from))
}

/// Random numbers that repeat: floats from −2 to 2, or blocks that decode to numbers from −1 to 1.
struct Input {
    dtype: DType,
    period: Vec<f32>,
    buffer: Buffer<u8>,
}

impl Input {
    fn new(bench: &Bench, seed: u64, dtype: DType, len: usize) -> Outcome<Self> {
        let (mut rng, period_len) = (Rng::with_seed(seed), len.min(PERIOD.next_multiple_of(dtype.block_len())));
        let floats = std::iter::repeat_with(|| 4.0 * rng.f32() - 2.0).take(period_len);
        let bytes = match dtype {
            DType::F32 => floats.flat_map(f32::to_le_bytes).collect(),
            DType::F16 => floats.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
            _ => random_blocks(&mut rng, dtype, period_len),
        };
        let size = len / dtype.block_len() * dtype.block_bytes();
        let (source, mut buffer) = (bench.stream.upload(&bytes)?, bench.stream.zeros(size)?);
        for start in (0..size).step_by(bytes.len()) {
            let len = bytes.len().min(size - start);
            bench.stream.copy(source.slice(..len)?, buffer.slice_mut(start..start + len)?)?;
        }
        Ok(Self { dtype, period: dequantize(dtype, &bytes), buffer })
    }

    fn tensor(&self, shape: &[usize]) -> lapilli::Result<Tensor<'_>> {
        Tensor::from_bytes(&self.buffer, self.dtype, shape)
    }

    fn row(&self, index: usize, size: usize) -> impl Iterator<Item = f64> {
        (index * size..(index + 1) * size).map(|at| self.period[at % self.period.len()].into())
    }
}

impl Case {
    fn name(&self) -> String {
        let Self { heads, size, rows, length, capacity, .. } = *self;
        let shape = match (rows, self.sight) {
            (_, Sight::Whole(name)) => return name.to_owned(),
            (1, _) if length < capacity => format!("decode_{heads}x{length}of{capacity}x{size}"),
            (1, _) => format!("decode_{heads}x{length}x{size}"),
            (_, Sight::Masked) => format!("masked_{heads}x{rows}of{length}x{size}"),
            (_, Sight::Causal) => format!("causal_{heads}x{rows}x{size}"),
        };
        let cache = if self.cache.is_quantized() { format!("_{}", blocks::name(self.cache)) } else { String::new() };
        let [mla, sinks] =
            [(self.is_mla(), "_mla"), (self.has_sinks, "_sinks")].map(|(has, word)| if has { word } else { "" });
        format!("attention_{shape}{cache}{mla}{sinks}")
    }

    fn is_encoder(&self) -> bool {
        matches!(self.sight, Sight::Whole(_))
    }

    fn is_mla(&self) -> bool {
        self.value_size < self.size
    }

    /// A head's sink, which takes a share of the softmax that the check can see.
    fn sink(&self, head: usize) -> f32 {
        (self.length as f32).ln() + (head % 5) as f32 - 2.0
    }

    /// The keys that a row sees.
    fn seen(&self, row: usize) -> usize {
        if self.is_encoder() { self.length } else { self.length - self.rows + row + 1 }
    }

    /// `T` is the type of the query and the output.
    fn run<T: Element + Into<f64>>(&self, bench: &Bench, round: fn(f32) -> T) -> Outcome {
        let Self { heads, kv_heads, size, value_size, rows, length, capacity, layers, .. } = *self;
        let name = self.name();
        if !bench.wants(&name) || bench.is_sweep && !self.is_swept {
            return Ok(());
        }
        let stream = &bench.stream;
        let query = Input::new(bench, 1, T::DTYPE, heads * rows * size)?;
        let cache = |seed| Input::new(bench, seed, self.cache, layers * kv_heads * capacity * size);
        let (keys, own_values) = (cache(2)?, (!self.is_mla()).then(|| cache(3)).transpose()?);
        let (values, used) = (own_values.as_ref().unwrap_or(&keys), stream.upload(&[length as u32])?);
        let sinks = stream.upload(&Vec::from_iter((0..heads).map(|head| self.sink(head))))?;
        let bias = |at| if at % capacity < self.seen(at / capacity) { f16::ZERO } else { f16::NEG_INFINITY };
        let mask_len = if self.sight == Sight::Masked { rows * capacity } else { 0 };
        let mask = stream.upload(&Vec::from_iter((0..mask_len).map(bias)))?;
        let options = match (rows, self.sight) {
            (_, Sight::Whole(_)) => Attention::new(),
            (1, _) => Attention::new().length(&used),
            (_, Sight::Masked) => Attention::new().mask(Tensor::new(&mask, &[rows, capacity])?),
            (_, Sight::Causal) => Attention::new().causal(true),
        };
        let options = if self.has_sinks { options.sinks(&sinks) } else { options };

        let mut out = stream.zeros::<T>(heads * rows * value_size)?;
        let out = out.view_mut();
        let record = |options: Attention| {
            stream.record(|stream| {
                (0..layers).rev().try_for_each(|layer| {
                    // An encoder's keys were just computed, so they are in the GPU's cache, as PyTorch's are.
                    let layer = if self.is_encoder() { 0 } else { layer };
                    let (keys, values) =
                        (self.layer(&keys, layer)?, self.layer(values, layer)?.slice(3, ..value_size)?);
                    let out = TensorMut::new(out, &[heads, rows, value_size])?;
                    ml::attention(stream, query.tensor(&[heads, rows, size])?, keys, values, out, options)
                })
            })
        };
        let expected = self.samples(&query, &keys, values);
        let measure = |name: &str, graph: lapilli::Result<Graph>| -> Outcome {
            let graph = graph?;
            stream.fill(out, round(f32::NAN))?;
            let time = bench.time(|stream| stream.replay(&graph).map(drop))? / layers as f64;
            for (row, expected) in &expected {
                let actual = stream.to_vec(out.slice(row * value_size..(row + 1) * value_size)?)?;
                let tolerance = if rows == 1 { 1e-5 } else { 4e-3 };
                if !actual.iter().zip(expected).all(|(&actual, expected)| (actual.into() - expected).abs() <= tolerance)
                {
                    return Err(format!("{name}: row {row} of the output is wrong").into());
                }
            }
            // As PyTorch's figure does, this counts half of the square that a causal mask cuts.
            let flops = heads * rows * (2 * length - rows) * (size + value_size);
            // A software device's rate would round to zero.
            if rows == 1 || self.is_encoder() || bench.is_quick {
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

    fn layer<'a>(&self, cache: &'a Input, layer: usize) -> lapilli::Result<Tensor<'a>> {
        let Self { kv_heads, size, capacity, layers, .. } = *self;
        let all = match self.rows {
            1 => cache.tensor(&[layers, capacity, kv_heads, size])?.transpose(1, 2)?,
            _ => cache.tensor(&[layers, kv_heads, capacity, size])?,
        };
        all.slice(0, layer..layer + 1)
    }

    /// Rows of the output of layer 0, which runs last, from the first row to the last.
    fn samples(&self, query: &Input, keys: &Input, values: &Input) -> Vec<(usize, Vec<f64>)> {
        let Self { heads, kv_heads, size, rows, capacity, .. } = *self;
        let sample = |sample: usize| {
            let index = sample * (heads * rows - 1) / (SAMPLES - 1);
            let head = index / rows / (heads / kv_heads);
            let key = |key| {
                let at = if rows == 1 { key * kv_heads + head } else { head * capacity + key };
                let product: f64 = query.row(index, size).zip(keys.row(at, size)).map(|(a, b)| a * b).sum();
                (product / (size as f64).sqrt(), 0.0, values.row(at, size))
            };
            // A sink is a key whose score is all bias, and that has no values.
            let sink = self.has_sinks.then(|| (0.0, self.sink(index / rows).into(), values.row(0, 0)));
            (index, reference::row((0..self.seen(index % rows)).map(key).chain(sink), None, self.value_size))
        };
        (0..SAMPLES).map(sample).collect()
    }
}
