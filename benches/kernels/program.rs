//! Programs: a fused optimizer step, and the host's time for a decoder at a new batch size.

use crate::kernel::{Bench, Outcome, report, report_bytes};
use lapilli::ml::{Activation, Attention, DType, Op, OwnedTensor, Program, ProgramBuilder, Rope, Unary, Value, f16};
use lapilli::{Result, Stream};
use std::time::Instant;

pub fn run(bench: &Bench) -> Outcome {
    if !bench.is_sweep {
        adamw(bench, if bench.is_quick { 1 << 20 } else { 64 << 20 })?;
        new_shape(bench, "program_new_shape", if bench.is_quick { 100 } else { 1000 })?;
        new_shape(bench, "program_new_shape_10x", if bench.is_quick { 1000 } else { 10_000 })?;
    }
    Ok(())
}

/// Values from `-bound` to `bound`.
fn random(seed: u64, len: usize, bound: f32) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| (2.0 * rng.f32() - 1.0) * bound).collect()
}

/// PyTorch's defaults, at the first step.
const RATE: f32 = 1e-3;
const DECAYS: [f32; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-8;
const WEIGHT_DECAY: f32 = 1e-2;

fn adamw(bench: &Bench, len: usize) -> Outcome {
    let (case, stream) = (format!("adamw_{}M", len >> 20), &bench.stream);
    if !bench.wants(&case) {
        return Ok(());
    }
    let [start, gradients] = [1, 2].map(|seed| random(seed, len, 1.0));
    let mut weights = OwnedTensor::upload(stream, &start, &[len])?;
    let p = Program::builder(stream.device());
    let (weight, gradient) =
        (p.variable(&mut weights)?, p.variable(&mut OwnedTensor::upload(stream, &gradients, &[len])?)?);
    let times = |x, factor: f32| p.mul(x, p.scalar(factor));
    let average = |decay: f32, sample| {
        let average = p.variable(&mut OwnedTensor::zeros(stream, DType::F32, &[len])?)?;
        p.assign(average, p.add(times(average, decay)?, times(sample, 1.0 - decay)?)?).map(|()| average)
    };
    let (mean, square) = (average(DECAYS[0], gradient)?, average(DECAYS[1], p.mul(gradient, gradient)?)?);
    let spread = p.add(p.unary(times(square, (1.0 - DECAYS[1]).recip())?, Unary::Sqrt)?, p.scalar(EPSILON))?;
    let change = times(p.div(mean, spread)?, RATE / (1.0 - DECAYS[0]))?;
    p.assign(weight, p.sub(times(weight, 1.0 - RATE * WEIGHT_DECAY)?, change)?)?;
    let program = p.compile(stream, &[])?;

    program.run(stream, &[], &[])?;
    let expected =
        start.iter().zip(gradients).map(|(w, g)| w * (1.0 - RATE * WEIGHT_DECAY) - RATE * g / (g.abs() + EPSILON));
    if program.step_count() != 1
        || !weights.to_vec::<f32>(stream)?.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6)
    {
        return Err(format!("{case}: wrong weights, or more than one step, from\n{program}").into());
    }
    // It reads four tensors, and writes three.
    report_bytes(&case, 7 * 4 * len, bench.time(|stream| program.run(stream, &[], &[]))?);
    Ok(())
}

const WIDTH: usize = 128;
const HEAD: usize = 64;
const CACHE: usize = 256;
const NODES_IN_A_LAYER: usize = 20;
/// The batch sizes that are timed, each once. They take the same pipelines as the first of them, which warms those.
const BATCHES: [usize; 8] = [24, 17, 18, 19, 20, 21, 22, 23];

/// All the layers share these, since their values do not matter to the host.
struct Decoder {
    matrix: OwnedTensor,
    row: OwnedTensor,
    caches: [OwnedTensor; 2],
    inputs: OwnedTensor,
    positions: OwnedTensor,
    outputs: OwnedTensor,
}

impl Decoder {
    fn layer(&mut self, p: &ProgramBuilder, x: Value, positions: Value) -> Result<Value> {
        let (matrix, row, tokens) = (p.constant(&self.matrix)?, p.constant(&self.row)?, p.type_of(x)?.shape()[0]);
        let norm = |x| p.mul(p.apply(Op::RmsNorm { epsilon: 1e-5 }, [x])?, row);
        let heads = |x, rows| p.reshape(x, &[rows, WIDTH / HEAD, HEAD]);
        let rotated = |x| p.apply(Op::Rope(Rope::builder(HEAD)), [heads(p.linear(x, matrix)?, tokens)?, positions]);
        let cached = |cache, x| {
            let cache = p.variable(cache)?;
            p.apply_into(Op::Scatter, [cache, p.reshape(x, &[tokens, WIDTH])?, positions], cache)?;
            p.transpose(heads(cache, CACHE)?, 0, 1)
        };
        let (normed, [keys, values]) = (norm(x)?, &mut self.caches);
        let inputs = [
            p.transpose(rotated(normed)?, 0, 1)?,
            cached(keys, rotated(normed)?)?,
            cached(values, p.linear(normed, matrix)?)?,
        ];
        let mixed = p.transpose(p.apply(Op::Attention(Attention::new()), inputs)?, 0, 1)?;
        let x = p.add(x, p.linear(p.reshape(mixed, &[tokens, WIDTH])?, matrix)?)?;
        let normed = norm(x)?;
        p.add(
            x,
            p.linear(p.mul(p.unary(p.linear(normed, matrix)?, Activation::Silu)?, p.linear(normed, matrix)?)?, matrix)?,
        )
    }

    /// Builds, compiles, queues and submits a program.
    fn submit(&mut self, stream: &Stream, nodes: usize, tokens: usize, fuses: bool) -> Result<()> {
        let p = Program::builder(stream.device());
        p.passes(fuses, fuses);
        let (x, positions) =
            (p.input(DType::F32, &[tokens, WIDTH])?, p.slice(p.constant(&self.positions)?, 0, ..tokens)?);
        let y = (0..nodes / NODES_IN_A_LAYER).try_fold(x, |x, _| self.layer(&p, x, positions))?;
        let (x, out) = (self.inputs.view().slice(0, ..tokens)?, self.outputs.view_mut().slice(0, ..tokens)?);
        p.compile(stream, &[y])?.run(stream, &[x], &[out])?;
        stream.flush().map(drop)
    }
}

fn new_shape(bench: &Bench, case: &str, nodes: usize) -> Outcome {
    if !bench.wants(case) {
        return Ok(());
    }
    let (stream, most) = (&bench.stream, BATCHES[0]);
    let cache = || OwnedTensor::zeros(stream, DType::F16, &[CACHE, WIDTH]);
    let mut decoder = Decoder {
        matrix: OwnedTensor::upload(
            stream,
            &Vec::from_iter(random(1, WIDTH * WIDTH, 0.02).into_iter().map(f16::from_f32)),
            &[WIDTH; 2],
        )?,
        row: OwnedTensor::upload(stream, &random(2, WIDTH, 1.0), &[WIDTH])?,
        caches: [cache()?, cache()?],
        inputs: OwnedTensor::upload(stream, &random(3, most * WIDTH, 1.0), &[most, WIDTH])?,
        positions: OwnedTensor::upload(stream, &Vec::from_iter(0..most as u32), &[most])?,
        outputs: OwnedTensor::zeros(stream, DType::F32, &[most, WIDTH])?,
    };
    let mut results =
        |fuses| decoder.submit(stream, nodes, most, fuses).and_then(|()| decoder.outputs.to_vec::<f32>(stream));
    if !results(true)?.iter().zip(results(false)?).all(|(fused, plain)| (fused - plain).abs() < 2e-2) {
        return Err(format!("{case}: the fused program and the plain one differ").into());
    }
    let mut times = Vec::new();
    for tokens in &BATCHES[1..if bench.is_quick { 2 } else { BATCHES.len() }] {
        let start = Instant::now();
        decoder.submit(stream, nodes, *tokens, true)?;
        times.push(start.elapsed());
        stream.finish()?;
    }
    times.sort();
    report(case, 1e3 * times[times.len() / 2].as_secs_f64(), "ms");
    Ok(())
}
