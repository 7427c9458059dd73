//! Medians, and the form of a result.

use super::Outcome;
use std::time::Instant;

pub fn report(case: &str, value: f64, unit: &str) {
    println!("{case} {value:.3} {unit}");
}

/// The median of `repeats` samples, taken after one that is thrown away.
pub fn median(repeats: usize, mut sample: impl FnMut() -> Outcome<f64>) -> Outcome<f64> {
    sample()?;
    let mut samples = (0..repeats).map(|_| sample()).collect::<Outcome<Vec<_>>>()?;
    samples.sort_by(f64::total_cmp);
    Ok(samples[repeats / 2])
}

/// The median wall time of `work`, which runs `repeats + 1` times.
pub fn median_seconds(repeats: usize, mut work: impl FnMut() -> Outcome) -> Outcome<f64> {
    median(repeats, || {
        let start = Instant::now();
        work()?;
        Ok(start.elapsed().as_secs_f64())
    })
}
