//! Operations on elements and on rows.

use crate::data::{measure, random};
use crate::kernel::{Bench, Outcome, report_bytes, report_time};
use crate::reference;
use lapilli::ml::{self, Activation, Norm, Reduction, Softmax, Tensor, TensorMut};
use lapilli::{Buffer, Stream};

const WIDTH: usize = 4096;
const EPSILON: f32 = 1e-5;

pub fn run(bench: &Bench) -> Outcome {
    let rows = if bench.is_quick { 256 } else { 16_384 };
    sum(bench, rows * WIDTH)?;
    if !bench.is_sweep {
        activations(bench, rows)?;
        argmax(bench, 49_152)?;
    }
    Ok(())
}

fn activations(bench: &Bench, rows: usize) -> Outcome {
    let len = rows * WIDTH;
    let [add, gelu] = ["add", "gelu"].map(|name| format!("{name}_{}M", len >> 20));
    let [softmax, rms_norm, transpose] =
        ["softmax", "rms_norm", "transpose"].map(|name| format!("{name}_{rows}x{WIDTH}"));
    if !bench.arguments.wants(&[&add, &gelu, &softmax, &rms_norm, &transpose]) {
        return Ok(());
    }
    let ((a, on_a), (b, on_b)) = (random(bench, 1, len, f32::from)?, random(bench, 2, len, f32::from)?);
    let (weight, on_weight) = random(bench, 3, WIDTH, f32::from)?;
    let shape = [rows, WIDTH];
    let matrix = Tensor::new(&on_a, &shape)?;

    let sums = a.iter().zip(&b).map(|(&a, &b)| f64::from(a) + f64::from(b));
    let time = measure(bench, &add, len, |stream, out| ml::add(stream, &on_a, &on_b, out), sums, 0.0)?;
    report_bytes(&add, 3 * size_of_val(&a[..]), time);

    let expected = a.iter().map(|&x| reference::gelu(x.into()));
    let time =
        measure(bench, &gelu, len, |stream, out| ml::unary(stream, &on_a, out, Activation::Gelu), expected, 0.0)?;
    report_bytes(&gelu, 2 * size_of_val(&a[..]), time);

    let expected = a.chunks(WIDTH).flat_map(reference::softmax);
    let work = |stream: &Stream, out: &mut Buffer<f32>| {
        ml::softmax(stream, matrix, TensorMut::new(out, &shape)?, Softmax::default())
    };
    report_time(&softmax, measure(bench, &softmax, len, work, expected, 0.0)?);

    let expected = a.chunks(WIDTH).flat_map(|row| reference::rms_norm(row, &weight, EPSILON));
    let work = |stream: &Stream, out: &mut Buffer<f32>| {
        ml::rms_norm(stream, matrix, TensorMut::new(out, &shape)?, Norm::new(EPSILON).weight(&on_weight))
    };
    report_time(&rms_norm, measure(bench, &rms_norm, len, work, expected, 0.0)?);

    let expected = (0..len).map(|index| f64::from(a[index % rows * WIDTH + index / rows]));
    let work = |stream: &Stream, out: &mut Buffer<f32>| ml::copy(stream, matrix.transpose(0, 1)?, out);
    report_bytes(&transpose, 2 * size_of_val(&a[..]), measure(bench, &transpose, len, work, expected, 0.0)?);
    Ok(())
}

/// A sweep makes the two passes that `reduce` would, with each length of a chunk.
fn sum(bench: &Bench, len: usize) -> Outcome {
    let case = format!("sum_{}M", len >> 20);
    if !bench.wants(&case) {
        return Ok(());
    }
    let (x, on_x) = random(bench, 1, len, f32::from)?;
    // Rounding errors add up like a random walk. An element that is missed costs about 1.
    let (total, floor) = (x.iter().copied().map(f64::from).sum::<f64>(), 2e-6 * (len as f64).sqrt());
    let work = |stream: &Stream, out: &mut Buffer<f32>| ml::reduce(stream, &on_x, out, Reduction::Sum, 0);
    report_bytes(&case, size_of_val(&x[..]), measure(bench, &case, 1, work, [total].into_iter(), floor)?);

    for chunk_len in (12..=17).filter(|_| bench.is_sweep).map(|bits| 1 << bits) {
        let (case, mut partials) = (format!("{case}/chunk={chunk_len}"), bench.stream.zeros::<f32>(len / chunk_len)?);
        let work = |stream: &Stream, out: &mut Buffer<f32>| {
            ml::reduce(stream, Tensor::new(&on_x, &[len / chunk_len, chunk_len])?, &mut partials, Reduction::Sum, 1)?;
            ml::reduce(stream, &partials, out, Reduction::Sum, 0)
        };
        match measure(bench, &case, 1, work, [total].into_iter(), floor) {
            Ok(time) => report_bytes(&case, size_of_val(&x[..]), time),
            Err(error) => eprintln!("{error}"),
        }
    }
    Ok(())
}

fn argmax(bench: &Bench, len: usize) -> Outcome {
    let case = format!("argmax_{len}");
    if !bench.wants(&case) {
        return Ok(());
    }
    let ((x, on_x), mut out) = (random(bench, 1, len, f32::from)?, bench.stream.upload(&[u32::MAX])?);
    let time = bench.time(|stream| ml::reduce(stream, &on_x, &mut out, Reduction::ArgMax, 0))?;
    let expected = (0..len).fold(0, |best, index| if x[index] > x[best] { index } else { best });
    let actual = bench.stream.to_vec(&out)?[0];
    if actual as usize != expected {
        return Err(format!("{case}: the index is {actual}, and should be {expected}").into());
    }
    report_time(&case, time);
    Ok(())
}
