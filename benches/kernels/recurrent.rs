//! The recurrent layers of hybrid models, for one token and for a prompt.

#[path = "../../tests/ml/recurrent/reference.rs"]
mod reference;

use crate::data::measure;
use crate::kernel::{Bench, Outcome, report_time};
use fastrand::Rng;
use lapilli::ml::{self, Activation, DeltaNet, DeltaNetInputs, OwnedTensor, RecurrentState, ScanInputs, TensorMut};
use lapilli::{Buffer, Stream};
use std::ops::Range;

pub fn run(bench: &Bench) -> Outcome {
    if bench.is_sweep {
        return Ok(());
    }
    let shrunk = |len: usize| if bench.is_quick { len.div_ceil(16) } else { len };
    for tokens in [1, shrunk(512)] {
        short_conv(bench, tokens, shrunk(8192))?;
        for (name, is_scan, [heads, key_heads, rows, columns], gate_width) in [
            ("delta_net", false, [32, 16, 128, 128], 1),
            ("kimi_delta", false, [32, 32, 128, 128], 128),
            ("mamba1", true, [5120, 1, 1, 16], 16),
            ("mamba2", true, [64, 8, 64, 128], 1),
        ] {
            let (heads, key_heads) = (shrunk(heads), shrunk(key_heads));
            Recurrence { name, is_scan, tokens, heads, key_heads, rows, columns, gate_width }.run(bench)?;
        }
    }
    Ok(())
}

/// Uniform values, on the host and on the device.
struct Input {
    values: Vec<f64>,
    tensor: OwnedTensor,
}

impl Input {
    fn new(bench: &Bench, seed: u64, shape: &[usize], range: Range<f32>) -> Outcome<Self> {
        let (mut rng, len) = (Rng::with_seed(seed), shape.iter().product());
        let values: Vec<_> = (0..len).map(|_| range.start + rng.f32() * (range.end - range.start)).collect();
        let tensor = OwnedTensor::upload(&bench.stream, &values, shape)?;
        Ok(Self { values: values.into_iter().map(f64::from).collect(), tensor })
    }

    fn row(&self, index: usize) -> &[f64] {
        let width = self.tensor.shape().last().copied().unwrap_or(1);
        &self.values[index * width..][..width]
    }
}

fn short_conv(bench: &Bench, tokens: usize, channels: usize) -> Outcome {
    const WIDTH: usize = 4;
    let case = format!("short_conv_{tokens}x{channels}");
    if !bench.wants(&case) {
        return Ok(());
    }
    let x = Input::new(bench, 1, &[channels, tokens + WIDTH - 1], -1.0..1.0)?;
    let filters = Input::new(bench, 2, &[channels, WIDTH], -1.0..1.0)?;
    let work = |stream: &Stream, out: &mut Buffer<f32>| {
        let out = TensorMut::new(out, &[tokens, channels])?;
        ml::short_conv(stream, &x.tensor, &filters.tensor, None, out, Activation::Silu)
    };
    let sums = reference::short_conv(&x.values, &filters.values, &[], [1, tokens, channels, WIDTH]);
    report_time(&case, measure(bench, &case, sums.len(), work, sums.into_iter().map(reference::silu), 1e-6)?);
    Ok(())
}

struct Recurrence {
    name: &'static str,
    is_scan: bool,
    tokens: usize,
    heads: usize,
    key_heads: usize,
    rows: usize,
    columns: usize,
    gate_width: usize,
}

impl Recurrence {
    fn run(self, bench: &Bench) -> Outcome {
        let Self { name, is_scan, tokens, heads, key_heads, rows, columns, gate_width } = self;
        let case = format!("{name}_{tokens}x{heads}x{rows}x{columns}");
        if !bench.wants(&case) {
            return Ok(());
        }
        // Keys of about unit length keep the delta rule stable.
        let bound = (3.0 / columns as f32).sqrt();
        let query = Input::new(bench, 1, &[tokens, key_heads, columns], -bound..bound)?;
        let key = Input::new(bench, 2, &[tokens, key_heads, columns], -bound..bound)?;
        let value = Input::new(bench, 3, &[tokens, heads, rows], -1.0..1.0)?;
        let gate = Input::new(bench, 4, &[tokens, heads, gate_width][usize::from(is_scan)..], -0.3..-0.01)?;
        let beta = Input::new(bench, 5, &[tokens, heads], 0.0..1.0)?;
        let initial = Input::new(bench, 6, &[heads, rows, columns], -1.0..1.0)?;

        let (mut states, mut expected) = (initial.values.clone(), Vec::new());
        for at in 0..tokens * heads {
            let (state, key_at) =
                (&mut states[at % heads * rows * columns..][..rows * columns], at / (heads / key_heads));
            let vectors =
                [query.row(key_at), key.row(key_at), value.row(at), gate.row(if is_scan { at % heads } else { at })];
            expected.extend(if is_scan {
                reference::scan_step(state, vectors, beta.values[at])
            } else {
                reference::delta_step(state, vectors, beta.values[at], (columns as f64).powf(-0.5))
            });
        }
        let out_len = expected.len();
        expected.extend(states);

        let [query, key, value, gate, beta] = [&query, &key, &value, &gate, &beta].map(|input| input.tensor.view());
        let work = |stream: &Stream, packed: &mut Buffer<f32>| {
            let packed = packed.view_mut();
            let out = TensorMut::new(packed.slice(..out_len)?, value.shape())?;
            let last = TensorMut::new(packed.slice(out_len..)?, initial.tensor.shape())?;
            let state = RecurrentState::new(&initial.tensor).store(last);
            if is_scan {
                ml::selective_scan(stream, ScanInputs { x: value, dt: beta, a: gate, b: key, c: query }, state, out)
            } else {
                ml::gated_delta_net(
                    stream,
                    DeltaNetInputs { query, key, value, gate, beta },
                    state,
                    out,
                    DeltaNet::new(),
                )
            }
        };
        report_time(&case, measure(bench, &case, expected.len(), work, expected.into_iter(), 2e-4)?);
        Ok(())
    }
}
