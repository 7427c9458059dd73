//! Times the `ml` kernels, checks what they wrote, and prints `case value unit` lines.
//!
//! A figure is the median wall time of a batch of repeats, which are queued back to back with a barrier between them.
//! `--quick` takes small sizes for a software device, and the cases are named after the sizes taken.

#[expect(dead_code, reason = "not every operation has a case")]
#[path = "../tests/ml/reference.rs"]
mod reference;
#[path = "common/timing.rs"]
mod timing;

use fastrand::Rng;
use lapilli::{
    Buffer, Device, Stream,
    ml::{self, Attention, f16},
};
use std::{env, error::Error, process::ExitCode};
use timing::{median_seconds, report};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const WIDTH: usize = 4096;
const EPSILON: f32 = 1e-5;

/// A batch lasts this long, so that the wait at its end is under 0.2% of it.
const BATCH_SECONDS: f64 = 0.025;

struct Bench {
    stream: Stream,
    rng: Rng,
    batches: usize,
}

impl Bench {
    fn random<T: ml::Float>(&mut self, len: usize, round: fn(f32) -> T) -> Outcome<(Vec<T>, Buffer<T>)> {
        let values: Vec<_> = (0..len).map(|_| round(4.0 * self.rng.f32() - 2.0)).collect();
        let buffer = self.stream.upload(&values)?;
        Ok((values, buffer))
    }

    /// The microseconds that one call takes.
    fn time(&self, mut work: impl FnMut(&Stream) -> lapilli::Result<()>) -> Outcome<f64> {
        let mut batch = |repeats: u32| -> Outcome {
            (0..repeats).try_for_each(|_| work(&self.stream))?;
            Ok(self.stream.finish()?)
        };
        let mut repeats = 1;
        while median_seconds(1, || batch(repeats))? < BATCH_SECONDS {
            repeats *= 2;
        }
        Ok(1e6 * median_seconds(self.batches, || batch(repeats))? / f64::from(repeats))
    }

    /// Times work that fills `len` elements, and compares each with its reference.
    fn measure(
        &self,
        case: &str,
        len: usize,
        mut work: impl FnMut(&Stream, &mut Buffer<f32>) -> lapilli::Result<()>,
        mut expected: impl Iterator<Item = f64>,
        floor: f64,
    ) -> Outcome<f64> {
        let mut out = self.stream.zeros(len)?;
        self.stream.fill(&mut out, f32::NAN)?;
        let time = self.time(|stream| work(stream, &mut out))?;
        for (index, actual) in self.stream.to_vec(&out)?.into_iter().enumerate() {
            let expected = expected.next().unwrap_or(f64::NAN);
            let close = (f64::from(actual) - expected).abs() <= 1e-5 * expected.abs() + floor;
            if !close {
                return Err(format!("{case}: element {index} is {actual}, and should be {expected}").into());
            }
        }
        Ok(time)
    }

    fn activations(&mut self, rows: usize) -> Outcome {
        let len = rows * WIDTH;
        let ((a, on_a), (b, on_b)) = (self.random(len, f32::from)?, self.random(len, f32::from)?);
        let (weight, on_weight) = self.random(WIDTH, f32::from)?;

        let case = format!("add_{}M", len >> 20);
        let sums = a.iter().zip(&b).map(|(&a, &b)| f64::from(a) + f64::from(b));
        let time = self.measure(&case, len, |stream, out| ml::add(stream, &on_a, &on_b, out), sums, 0.0)?;
        print_rate(&case, 3 * size_of_val(&a[..]), time);

        let case = format!("gelu_{}M", len >> 20);
        let expected = a.iter().map(|&x| reference::gelu(x.into()));
        let time = self.measure(&case, len, |stream, out| ml::gelu(stream, &on_a, out), expected, 0.0)?;
        print_rate(&case, 2 * size_of_val(&a[..]), time);

        let case = format!("softmax_{rows}x{WIDTH}");
        let expected = a.chunks(WIDTH).flat_map(reference::softmax);
        let time = self.measure(&case, len, |stream, out| ml::softmax(stream, &on_a, out, WIDTH), expected, 0.0)?;
        print_time(&case, time);

        let case = format!("rms_norm_{rows}x{WIDTH}");
        let expected = a.chunks(WIDTH).flat_map(|row| reference::rms_norm(row, &weight, EPSILON));
        let work = |stream: &Stream, out: &mut Buffer<f32>| ml::rms_norm(stream, &on_a, &on_weight, out, EPSILON);
        print_time(&case, self.measure(&case, len, work, expected, 0.0)?);
        Ok(())
    }

    fn matvec(&mut self, rows: usize, width: usize) -> Outcome {
        let ((matrix, on_matrix), (x, on_x)) =
            (self.random(rows * width, f16::from_f32)?, self.random(width, f32::from)?);
        let case = format!("matvec_f16_{rows}x{width}");
        let expected = matrix.chunks(width).map(|row| reference::dot(row, &x));
        let time =
            self.measure(&case, rows, |stream, out| ml::matvec(stream, &on_matrix, &on_x, out), expected, 1e-3)?;
        print_rate(&case, size_of_val(&matrix[..]), time);
        Ok(())
    }

    /// The heads of SmolLM2-135M.
    fn attention(&mut self, length: usize) -> Outcome {
        let (heads, kv_heads, size) = (9, 3, 64);
        let (query, on_query) = self.random(heads * size, f32::from)?;
        let (keys, on_keys) = self.random(length * kv_heads * size, f16::from_f32)?;
        let (values, on_values) = self.random(keys.len(), f16::from_f32)?;
        let on_length = self.stream.upload(&[length as u32])?;
        let mut attention = Attention::builder(heads, size).kv_heads(kv_heads).scale(0.125).build(&self.stream)?;

        let case = format!("attention_decode_{heads}x{length}x{size}");
        let expected = reference::attention(&query, (&keys, &values), kv_heads * size, size, 0.125);
        let work = |stream: &Stream, out: &mut Buffer<f32>| {
            ml::attention(stream, &on_query, &on_keys, &on_values, &on_length, out, &mut attention)
        };
        print_time(&case, self.measure(&case, query.len(), work, expected.into_iter(), 1e-5)?);
        Ok(())
    }

    fn argmax(&mut self, len: usize) -> Outcome {
        let ((x, on_x), mut out) = (self.random(len, f32::from)?, self.stream.upload(&[u32::MAX])?);
        let (case, time) = (format!("argmax_{len}"), self.time(|stream| ml::argmax(stream, &on_x, &mut out))?);
        let expected = (0..len).fold(0, |best, index| if x[index] > x[best] { index } else { best });
        let actual = self.stream.to_vec(&out)?[0];
        if actual as usize != expected {
            return Err(format!("{case}: the index is {actual}, and should be {expected}").into());
        }
        print_time(&case, time);
        Ok(())
    }
}

fn print_rate(case: &str, bytes: usize, microseconds: f64) {
    report(case, bytes as f64 / microseconds / 1e3, "GB/s");
}

fn print_time(case: &str, microseconds: f64) {
    report(case, microseconds, "us");
}

fn run() -> Outcome {
    let mut quick = false;
    for argument in env::args_os().skip(1) {
        match argument.to_str() {
            Some("--quick") => quick = true,
            // `cargo bench` passes this.
            Some("--bench") => {}
            _ => return Err(format!("unknown argument {argument:?}; the only option is --quick").into()),
        }
    }
    let device = Device::builder().allow_software(true).build()?;
    eprintln!("{}", device.adapter().name());

    let mut bench = Bench { stream: device.stream(), rng: Rng::with_seed(1), batches: if quick { 3 } else { 9 } };
    bench.activations(if quick { 256 } else { 16_384 })?;
    bench.matvec(if quick { 448 } else { 14_336 }, WIDTH)?;
    bench.attention(128)?;
    bench.attention(4096)?;
    bench.argmax(49_152)
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
