//! Takes medians, and prints results.

use super::Outcome;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A GPU that has been idle for `IDLE` may have lowered its clock, and needs `WAKING` of work to raise it again.
const IDLE: Duration = Duration::from_secs(1);
const WAKING: Duration = Duration::from_millis(300);

pub fn report(case: &str, value: f64, unit: &str) {
    println!("{case} {value:.3} {unit}");
}

/// The median of `repeats` samples, after a discarded warm-up sample.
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

/// Repeats `work` until the GPU is at its full clock. It does nothing if it was called within the last `IDLE`.
pub fn wake(mut work: impl FnMut() -> Outcome) -> Outcome {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let (mut last, start) = (LAST.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
    if last.is_none_or(|last| last.elapsed() > IDLE) {
        while start.elapsed() < WAKING {
            work()?;
        }
    }
    *last = Some(Instant::now());
    Ok(())
}
