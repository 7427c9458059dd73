//! Reductions and cumulative sums.

use super::{WIDTH, images, measure_rows};
use crate::data::{measure, random};
use crate::kernel::{Bench, Outcome, report_bytes, report_time};
use crate::reference;
use lapilli::ml::{self, Cumsum, DType, Reduction, Tensor, TensorMut};
use lapilli::{Buffer, Stream};

/// The length of the many short rows of a cumulative sum.
const SHORT_WIDTH: usize = 64;

pub fn run(bench: &Bench, rows: usize) -> Outcome {
    let len = rows * WIDTH;
    sum(bench, len)?;
    if bench.is_sweep {
        return Ok(());
    }
    argmax(bench, 49_152)?;
    statistic(bench, "variance", len, Reduction::Variance, |x| reference::mean_and_variance(x).1)?;
    statistic(bench, "l1", len, Reduction::L1, |x| x.iter().map(|x| f64::from(x.abs())).sum())?;
    statistic(bench, "l2", len, Reduction::L2, |x| reference::dot(x, x).sqrt())?;
    statistic(bench, "sum_of_squares", len, Reduction::SumOfSquares, |x| reference::dot(x, x))?;
    statistic(bench, "log_sum_exp", len, Reduction::LogSumExp, reference::log_sum_exp)?;
    sum_axes(bench, images(len))?;
    product(bench, rows)?;
    sum_i32(bench, rows)?;
    any(bench, rows)?;
    cumsum(bench, "cumsum", [1, len], 1)?;
    cumsum(bench, "cumsum_rows", [len / SHORT_WIDTH, SHORT_WIDTH], 1)?;
    cumsum(bench, "cumsum_columns", [rows, WIDTH], 0)
}

/// The name of a case over `len` elements, if it is wanted.
fn wanted(bench: &Bench, name: &str, len: usize) -> Option<String> {
    Some(format!("{name}_{}M", len >> 20)).filter(|case| bench.wants(case))
}

/// A sweep makes the two passes that `reduce` would, with each length of a chunk.
fn sum(bench: &Bench, len: usize) -> Outcome {
    let Some(case) = wanted(bench, "sum", len) else { return Ok(()) };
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

/// One number from all the elements.
fn statistic(bench: &Bench, name: &str, len: usize, reduction: Reduction, expected: fn(&[f32]) -> f64) -> Outcome {
    let Some(case) = wanted(bench, name, len) else { return Ok(()) };
    let (x, on_x) = random(bench, 1, len, f32::from)?;
    let work = |stream: &Stream, out: &mut Buffer<f32>| ml::reduce(stream, &on_x, out, reduction, 0);
    report_bytes(&case, size_of_val(&x[..]), measure(bench, &case, 1, work, [expected(&x)].into_iter(), 0.0)?);
    Ok(())
}

/// The sum of each channel of a batch of images.
fn sum_axes(bench: &Bench, shape: [usize; 4]) -> Outcome {
    let (len, channels, pixels) = (shape.iter().product(), shape[1], shape[2] * shape[3]);
    let Some(case) = wanted(bench, "sum_axes", len) else { return Ok(()) };
    let (x, on_x) = random(bench, 1, len, f32::abs)?;
    let maps = Tensor::new(&on_x, &shape)?;
    let work = |stream: &Stream, out: &mut Buffer<f32>| ml::reduce_axes(stream, maps, out, Reduction::Sum, &[0, 2, 3]);
    let total = |channel| x.chunks(pixels).skip(channel).step_by(channels).flatten().copied().map(f64::from).sum();
    report_bytes(&case, size_of_val(&x[..]), measure(bench, &case, channels, work, (0..channels).map(total), 0.0)?);
    Ok(())
}

fn product(bench: &Bench, rows: usize) -> Outcome {
    let Some(case) = wanted(bench, "product", rows * WIDTH) else { return Ok(()) };
    let (x, on_x) = random(bench, 1, rows * WIDTH, |noise| 1.0 + noise / 256.0)?;
    let matrix = Tensor::new(&on_x, &[rows, WIDTH])?;
    let work = |stream: &Stream, out: &mut Buffer<f32>| ml::reduce(stream, matrix, out, Reduction::Product, 1);
    let products = x.chunks(WIDTH).map(|row| row.iter().copied().map(f64::from).product());
    report_bytes(&case, size_of_val(&x[..]), measure(bench, &case, rows, work, products, 1e-4)?);
    Ok(())
}

fn sum_i32(bench: &Bench, rows: usize) -> Outcome {
    let Some(case) = wanted(bench, "sum_i32", rows * WIDTH) else { return Ok(()) };
    let (x, on_x) = random(bench, 1, rows * WIDTH, |noise| (1e9 * noise) as i32)?;
    let (matrix, mut out) = (Tensor::new(&on_x, &[rows, WIDTH])?, bench.stream.zeros::<i64>(rows)?);
    let time = bench.time(|stream| ml::reduce(stream, matrix, &mut out, Reduction::Sum, 1))?;
    let sums = x.chunks(WIDTH).map(|row| row.iter().copied().map(i64::from).sum::<i64>());
    if !sums.eq(bench.stream.to_vec(&out)?) {
        return Err(format!("{case}: a sum is wrong").into());
    }
    report_bytes(&case, size_of_val(&x[..]), time);
    Ok(())
}

/// About two rows in three have a value that is true.
fn any(bench: &Bench, rows: usize) -> Outcome {
    let Some(case) = wanted(bench, "any", rows * WIDTH) else { return Ok(()) };
    let (x, on_x) = random(bench, 1, rows * WIDTH, |noise| u8::from(noise > 1.999))?;
    let (matrix, mut out) = (Tensor::from_bytes(&on_x, DType::Bool, &[rows, WIDTH])?, bench.stream.zeros::<u8>(rows)?);
    let flags = TensorMut::from_bytes(&mut out, DType::Bool, &[rows])?;
    let time = bench.time(|stream| ml::reduce(stream, matrix, flags, Reduction::Max, 1))?;
    if !x.chunks(WIDTH).map(|row| u8::from(row.contains(&1))).eq(bench.stream.to_vec(&out)?) {
        return Err(format!("{case}: a result is wrong").into());
    }
    report_bytes(&case, x.len(), time);
    Ok(())
}

fn cumsum(bench: &Bench, name: &str, shape @ [rows, width]: [usize; 2], axis: usize) -> Outcome {
    let Some(case) = wanted(bench, name, rows * width) else { return Ok(()) };
    let (x, on_x) = random(bench, 1, rows * width, f32::abs)?;
    let (matrix, mut sums) = (Tensor::new(&on_x, &shape)?, reference::widen(&x));
    for index in 0..sums.len() {
        let previous = if axis == 0 { index.checked_sub(width) } else { (index % width > 0).then(|| index - 1) };
        sums[index] += previous.map_or(0.0, |previous| sums[previous]);
    }
    let work = |stream: &Stream, out: TensorMut| ml::cumsum(stream, matrix, out, Cumsum::new(axis));
    let time = measure_rows(bench, &case, shape, work, |row| sums[row * width..][..width].to_vec())?;
    report_bytes(&case, 2 * size_of_val(&x[..]), time);
    Ok(())
}
