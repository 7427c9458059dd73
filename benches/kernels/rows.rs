//! Operations on elements and on rows.

use crate::data::{measure, random};
use crate::kernel::{Bench, Outcome, report_bytes, report_time};
use crate::reference;
use lapilli::{Buffer, Stream, ml};

const WIDTH: usize = 4096;
const EPSILON: f32 = 1e-5;

pub fn run(bench: &Bench) -> Outcome {
    if !bench.is_sweep {
        activations(bench, if bench.is_quick { 256 } else { 16_384 })?;
        argmax(bench, 49_152)?;
    }
    Ok(())
}

fn activations(bench: &Bench, rows: usize) -> Outcome {
    let len = rows * WIDTH;
    let [add, gelu] = ["add", "gelu"].map(|name| format!("{name}_{}M", len >> 20));
    let [softmax, rms_norm] = ["softmax", "rms_norm"].map(|name| format!("{name}_{rows}x{WIDTH}"));
    if !bench.arguments.wants(&[&add, &gelu, &softmax, &rms_norm]) {
        return Ok(());
    }
    let ((a, on_a), (b, on_b)) = (random(bench, 1, len, f32::from)?, random(bench, 2, len, f32::from)?);
    let (weight, on_weight) = random(bench, 3, WIDTH, f32::from)?;

    let sums = a.iter().zip(&b).map(|(&a, &b)| f64::from(a) + f64::from(b));
    let time = measure(bench, &add, len, |stream, out| ml::add(stream, &on_a, &on_b, out), sums, 0.0)?;
    report_bytes(&add, 3 * size_of_val(&a[..]), time);

    let expected = a.iter().map(|&x| reference::gelu(x.into()));
    let time = measure(bench, &gelu, len, |stream, out| ml::gelu(stream, &on_a, out), expected, 0.0)?;
    report_bytes(&gelu, 2 * size_of_val(&a[..]), time);

    let expected = a.chunks(WIDTH).flat_map(reference::softmax);
    let time = measure(bench, &softmax, len, |stream, out| ml::softmax(stream, &on_a, out, WIDTH), expected, 0.0)?;
    report_time(&softmax, time);

    let expected = a.chunks(WIDTH).flat_map(|row| reference::rms_norm(row, &weight, EPSILON));
    let work = |stream: &Stream, out: &mut Buffer<f32>| ml::rms_norm(stream, &on_a, &on_weight, out, EPSILON);
    report_time(&rms_norm, measure(bench, &rms_norm, len, work, expected, 0.0)?);
    Ok(())
}

fn argmax(bench: &Bench, len: usize) -> Outcome {
    let case = format!("argmax_{len}");
    if !bench.wants(&case) {
        return Ok(());
    }
    let ((x, on_x), mut out) = (random(bench, 1, len, f32::from)?, bench.stream.upload(&[u32::MAX])?);
    let time = bench.time(|stream| ml::argmax(stream, &on_x, &mut out))?;
    let expected = (0..len).fold(0, |best, index| if x[index] > x[best] { index } else { best });
    let actual = bench.stream.to_vec(&out)?[0];
    if actual as usize != expected {
        return Err(format!("{case}: the index is {actual}, and should be {expected}").into());
    }
    report_time(&case, time);
    Ok(())
}
