//! Random inputs, and the check of an output.

use crate::kernel::{Bench, Outcome};
use fastrand::Rng;
use lapilli::{Buffer, Stream};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{num::NonZero, thread};

/// Cases that must not find their weights in the cache go round this many bytes of them: five times an H100's cache.
pub const POOL_BYTES: usize = 256 << 20;

/// The cases whose operands are on the device, and whose pipelines are compiled, at the same time.
pub const CASES_AT_ONCE: usize = 16;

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

/// `len` bytes on the device that repeat a period.
pub fn repeated(stream: &Stream, period: &[u8], len: usize) -> lapilli::Result<Buffer<u8>> {
    let mut buffer = stream.zeros::<u8>(len)?;
    let (all, mut filled) = (buffer.view_mut(), period.len().min(len));
    stream.write(&period[..filled], all.slice(..filled)?)?;
    while filled < len {
        let more = filled.min(len - filled);
        stream.copy(all.slice(..more)?, all.slice(filled..filled + more)?)?;
        filled += more;
    }
    Ok(buffer)
}

/// Maps items on every core. Recording a graph compiles its pipelines, which takes a GPU's driver up to a second each.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], map: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let (next, results) = (AtomicUsize::new(0), Mutex::new(BTreeMap::new()));
    let work = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for index in indices.take_while(|&index| index < items.len()) {
            let result = map(&items[index]);
            results.lock().expect("no thread panics").insert(index, result);
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().map_or(1, NonZero::get)).for_each(|_| drop(scope.spawn(work)))
    });
    results.into_inner().expect("no thread panics").into_values().collect()
}
