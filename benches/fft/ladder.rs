//! Times one batch with each algorithm, from the direct DFT to the shared-memory kernel.

use crate::case::{Arrays, Case};
use crate::kernel::{Bench, Outcome, report, report_time};
use lapilli::Stream;
use lapilli::fft::{Algorithm, Planner};

const STEPS: [(&str, Algorithm); 5] = [
    ("fft_ladder_direct", Algorithm::Direct),
    ("fft_ladder_radix2", Algorithm::Radix2),
    ("fft_ladder_radix4", Algorithm::Radix4),
    ("fft_ladder_radix8", Algorithm::Radix8),
    ("fft_ladder_shared", Algorithm::Shared),
];

/// The rate counts `5·n·log2(n)` operations for every algorithm. The share of the bandwidth is the time of a copy of
/// the data divided by the time of the transform.
pub fn run(bench: &Bench, arrays: &mut Arrays) -> Outcome {
    let steps: Vec<_> = STEPS.into_iter().filter(|(name, _)| bench.wants(name)).collect();
    if steps.is_empty() {
        return Ok(());
    }
    let (stream, planner) = (&bench.stream, Planner::new(bench.stream.device()));
    let case = if bench.is_quick { Case::signals(256, 64) } else { Case::signals(4096, 2048) };
    let (expected, flops) = (case.expected(arrays), 5.0 * case.points() as f64 * (case.len() as f64).log2());
    let copy = gpu_time(stream, 9, |stream| arrays.copy(stream, &case))?;
    for (name, algorithm) in steps {
        let work = case.plan(&case.builder(&planner).algorithm(algorithm))?;
        let error = arrays.check(stream, &case, &work, &expected)?;
        let runs = if algorithm == Algorithm::Direct { 1 } else { 9 };
        let time = gpu_time(stream, runs, |stream| arrays.run(stream, &case, &work))?;
        report_time(name, time);
        report(&format!("{name}_rate"), flops / time / 1e3, "GFLOP/s");
        report(&format!("{name}_bandwidth"), 100.0 * copy / time, "%");
        report(&format!("{name}_error"), 1e9 * error, "ppb");
    }
    Ok(())
}

/// The median GPU time of `work` in microseconds, from timestamps.
fn gpu_time(stream: &Stream, runs: usize, work: impl FnOnce(&Stream) -> lapilli::Result<()>) -> Outcome<f64> {
    let mut times = stream.measure(&stream.record(work)?, runs)?;
    times.sort_unstable();
    Ok(1e6 * times[runs / 2].as_secs_f64())
}
