//! Operations on elements and on rows.

use crate::data::{measure, random};
use crate::kernel::{Bench, Outcome, report_bytes, report_time};
use crate::reference;
use lapilli::ml::{self, Activation, Norm, Reduction, Softmax, Tensor, TensorMut};
use lapilli::{Buffer, Result, Stream};

const WIDTH: usize = 4096;
const EPSILON: f32 = 1e-5;

/// One row in this many is checked, and the last.
const SAMPLE_STEP: usize = 61;

pub fn run(bench: &Bench) -> Outcome {
    let rows = if bench.is_quick { 256 } else { 16_384 };
    sum(bench, rows * WIDTH)?;
    if !bench.is_sweep {
        activations(bench, rows)?;
        argmax(bench, 49_152)?;
    }
    Ok(())
}

/// Times work that fills a matrix, and compares some of its rows with their references.
fn measure_rows(
    bench: &Bench,
    case: &str,
    [rows, width]: [usize; 2],
    work: impl Fn(&Stream, TensorMut) -> Result<()>,
    expected: impl Fn(usize) -> Vec<f64>,
) -> Outcome<f64> {
    let mut out = bench.stream.zeros(rows * width)?;
    bench.stream.fill(&mut out, f32::NAN)?;
    let matrix = TensorMut::new(&mut out, &[rows, width])?;
    let time = bench.time(|stream| work(stream, matrix))?;
    for row in (0..rows).step_by(SAMPLE_STEP).chain([rows - 1]) {
        let (actual, expected) = (bench.stream.to_vec(out.slice(row * width..(row + 1) * width)?)?, expected(row));
        let is_close = |&at: &usize| (f64::from(actual[at]) - expected[at]).abs() <= 1e-5 * expected[at].abs();
        if let Some(at) = (0..width).find(|at| !is_close(at)) {
            return Err(format!("{case}: [{row}, {at}] is {}, and should be {}", actual[at], expected[at]).into());
        }
    }
    Ok(time)
}

fn activations(bench: &Bench, rows: usize) -> Outcome {
    let (len, shape) = (rows * WIDTH, [rows, WIDTH]);
    let [add, gelu] = ["add", "gelu"].map(|name| format!("{name}_{}M", len >> 20));
    let [softmax, rms_norm, transpose] =
        ["softmax", "rms_norm", "transpose"].map(|name| format!("{name}_{rows}x{WIDTH}"));
    if !bench.arguments.wants(&[&add, &gelu, &softmax, &rms_norm, &transpose]) {
        return Ok(());
    }
    let ((a, on_a), (b, on_b)) = (random(bench, 1, len, f32::from)?, random(bench, 2, len, f32::from)?);
    let (weight, on_weight) = random(bench, 3, WIDTH, f32::from)?;
    let (x, y, size) = (Tensor::new(&on_a, &shape)?, Tensor::new(&on_b, &shape)?, size_of_val(&a[..]));
    let row_of = |row: usize| &a[row * WIDTH..][..WIDTH];

    let sums = |row| row_of(row).iter().zip(&b[row * WIDTH..]).map(|(&a, &b)| f64::from(a) + f64::from(b)).collect();
    report_bytes(&add, 3 * size, measure_rows(bench, &add, shape, |stream, out| ml::add(stream, x, y, out), sums)?);

    let work = |stream: &Stream, out: TensorMut| ml::unary(stream, x, out, Activation::Gelu);
    let expected = |row| row_of(row).iter().map(|&x| reference::gelu(x.into())).collect();
    report_bytes(&gelu, 2 * size, measure_rows(bench, &gelu, shape, work, expected)?);

    let work = |stream: &Stream, out: TensorMut| ml::softmax(stream, x, out, Softmax::default());
    report_time(&softmax, measure_rows(bench, &softmax, shape, work, |row| reference::softmax(row_of(row)))?);

    let work = |stream: &Stream, out: TensorMut| ml::rms_norm(stream, x, out, Norm::new(EPSILON).weight(&on_weight));
    let expected = |row| reference::rms_norm(row_of(row), &weight, EPSILON);
    report_time(&rms_norm, measure_rows(bench, &rms_norm, shape, work, expected)?);

    let work = |stream: &Stream, out: TensorMut| ml::copy(stream, x.transpose(0, 1)?, out);
    let column = |at: usize| a[at..].iter().step_by(WIDTH).map(|&x| x.into()).collect();
    report_bytes(&transpose, 2 * size, measure_rows(bench, &transpose, [WIDTH, rows], work, column)?);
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
