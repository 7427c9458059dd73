//! Random inputs, and the check of an output.

use crate::kernel::{Bench, Outcome};
use fastrand::Rng;
use lapilli::{Buffer, Stream};

/// Values between −2 and 2, on the host and on the device.
pub fn random<T: bytemuck::Pod>(
    bench: &Bench,
    seed: u64,
    len: usize,
    round: fn(f32) -> T,
) -> Outcome<(Vec<T>, Buffer<T>)> {
    let mut rng = Rng::with_seed(seed);
    let values: Vec<_> = (0..len).map(|_| round(4.0 * rng.f32() - 2.0)).collect();
    let buffer = bench.stream.upload(&values)?;
    Ok((values, buffer))
}

/// Times work that fills `len` elements, and compares each with its reference.
pub fn measure(
    bench: &Bench,
    case: &str,
    len: usize,
    mut work: impl FnMut(&Stream, &mut Buffer<f32>) -> lapilli::Result<()>,
    mut expected: impl Iterator<Item = f64>,
    floor: f64,
) -> Outcome<f64> {
    let mut out = bench.stream.zeros(len)?;
    bench.stream.fill(&mut out, f32::NAN)?;
    let time = bench.time(|stream| work(stream, &mut out))?;
    for (index, actual) in bench.stream.to_vec(&out)?.into_iter().enumerate() {
        let expected = expected.next().unwrap_or(f64::NAN);
        let close = (f64::from(actual) - expected).abs() <= 1e-5 * expected.abs() + floor;
        if !close {
            return Err(format!("{case}: element {index} is {actual}, and should be {expected}").into());
        }
    }
    Ok(time)
}
