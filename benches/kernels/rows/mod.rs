//! Operations on elements and on rows.

mod channels;
mod networks;
mod reductions;

use crate::data::random;
use crate::kernel::{Bench, Outcome, report_bytes, report_time};
use crate::reference;
use lapilli::ml::{self, Activation, Norm, Softmax, Tensor, TensorMut, f16};
use lapilli::{Result, Stream};

const WIDTH: usize = 4096;
const EPSILON: f32 = 1e-5;

/// One row in this many is checked, and the last.
const SAMPLE_STEP: usize = 61;

pub fn run(bench: &Bench) -> Outcome {
    let rows = if bench.is_quick { 256 } else { 16_384 };
    reductions::run(bench, rows)?;
    if !bench.is_sweep {
        activations(bench, rows)?;
        short_softmax(bench, if bench.is_quick { 1182 } else { 75_648 }, 197)?;
        channels::run(bench, rows * WIDTH)?;
        networks::run(bench)?;
    }
    Ok(())
}

/// A batch of images with `len` elements in all.
fn images(len: usize) -> [usize; 4] {
    [len >> 20, 256, 64, 64]
}

/// The rows that are checked.
fn sampled(rows: usize) -> impl Iterator<Item = usize> {
    (0..rows).step_by(SAMPLE_STEP).chain([rows - 1])
}

/// Each element of a row must be within `relative · |expected| + absolute`.
fn ensure_close(case: &str, row: usize, actual: &[f64], expected: &[f64], relative: f64, absolute: f64) -> Outcome {
    let is_close = |&at: &usize| (actual[at] - expected[at]).abs() <= relative * expected[at].abs() + absolute;
    match (0..actual.len()).find(|at| !is_close(at)) {
        Some(at) => Err(format!("{case}: [{row}, {at}] is {}, and should be {}", actual[at], expected[at]).into()),
        None => Ok(()),
    }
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
    for row in sampled(rows) {
        let actual = bench.stream.to_vec(out.slice(row * width..(row + 1) * width)?)?;
        ensure_close(case, row, &reference::widen(&actual), &expected(row), 1e-5, 0.0)?;
    }
    Ok(time)
}

fn activations(bench: &Bench, rows: usize) -> Outcome {
    let (len, shape) = (rows * WIDTH, [rows, WIDTH]);
    let [add, gelu, log_softmax] = ["add", "gelu", "log_softmax"].map(|name| format!("{name}_{}M", len >> 20));
    let [softmax, rms_norm, transpose] =
        ["softmax", "rms_norm", "transpose"].map(|name| format!("{name}_{rows}x{WIDTH}"));
    if !bench.arguments.wants(&[&add, &gelu, &softmax, &log_softmax, &rms_norm, &transpose]) {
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

    let work = |stream: &Stream, out: TensorMut| ml::log_softmax(stream, x, out, Softmax::default());
    let expected = |row| reference::log_softmax(row_of(row));
    report_bytes(&log_softmax, 2 * size, measure_rows(bench, &log_softmax, shape, work, expected)?);

    let work = |stream: &Stream, out: TensorMut| ml::rms_norm(stream, x, out, Norm::new(EPSILON).weight(&on_weight));
    let expected = |row| reference::rms_norm(row_of(row), &weight, EPSILON);
    report_time(&rms_norm, measure_rows(bench, &rms_norm, shape, work, expected)?);

    let work = |stream: &Stream, out: TensorMut| ml::copy(stream, x.transpose(0, 1)?, out);
    let column = |at: usize| a[at..].iter().step_by(WIDTH).map(|&x| x.into()).collect();
    report_bytes(&transpose, 2 * size, measure_rows(bench, &transpose, [WIDTH, rows], work, column)?);
    Ok(())
}

/// The attention scores of a vision transformer, in f16. The rows start anywhere in a word.
fn short_softmax(bench: &Bench, rows: usize, width: usize) -> Outcome {
    let case = format!("softmax_{rows}x{width}");
    if !bench.wants(&case) {
        return Ok(());
    }
    let ((x, on_x), mut out) =
        (random(bench, 1, rows * width, f16::from_f32)?, bench.stream.zeros::<f16>(rows * width)?);
    let (scores, weights) = (Tensor::new(&on_x, &[rows, width])?, TensorMut::new(&mut out, &[rows, width])?);
    let time = bench.time(|stream| ml::softmax(stream, scores, weights, Softmax::default()))?;
    let actual = bench.stream.to_vec(&out)?;
    for row in sampled(rows) {
        let [actual, scores] = [&actual, &x].map(|all| &all[row * width..][..width]);
        ensure_close(&case, row, &reference::widen(actual), &reference::softmax(scores), 6e-4, 0.0)?;
    }
    report_time(&case, time);
    Ok(())
}
