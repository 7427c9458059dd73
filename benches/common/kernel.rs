//! The harness for the benchmarks of the kernel libraries. Each case checks its output, and then prints a
//! `case value unit` line.
//!
//! A figure is the median wall time of a batch of repeats, which are queued back to back with a barrier between them.
//! `--quick` uses small sizes that suit a software device, and a case's name shows the size that it used. `--sweep`
//! times every configuration that a case can run with.

#![allow(dead_code, reason = "each benchmark uses a part")]

mod arguments;
mod timing;

use arguments::Arguments;
use lapilli::{Device, Stream};
use std::process::ExitCode;
pub use timing::report;
use timing::{median_seconds, wake};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub struct Bench<'a> {
    pub stream: Stream,
    pub arguments: &'a Arguments,
    pub is_quick: bool,
    pub is_sweep: bool,
}

/// Runs `cases`. The benchmark accepts its own `flags`, besides `--quick` and `--sweep`.
pub fn main(flags: &[&str], cases: impl FnOnce(&Bench) -> Outcome) -> ExitCode {
    arguments::conclude(Arguments::run(&[&["--quick", "--sweep"], flags].concat(), |arguments| {
        let device = Device::builder().allow_software(true).build()?;
        eprintln!("{}", device.adapter().name());
        let (is_quick, is_sweep) = (arguments.has("--quick"), arguments.has("--sweep"));
        cases(&Bench { stream: device.stream(), arguments, is_quick, is_sweep })
    }))
}

impl Bench<'_> {
    pub fn wants(&self, case: &str) -> bool {
        self.arguments.wants(&[case])
    }

    /// Warms up: runs `work` once, and then repeats it until the GPU is at its full clock.
    pub fn wake(&self, mut work: impl FnMut(&Stream) -> lapilli::Result<()>) -> Outcome {
        let mut once = || Ok(work(&self.stream).and_then(|()| self.stream.finish())?);
        once()?;
        if self.is_quick { Ok(()) } else { wake(once) }
    }

    /// The time of one call of `work`, in microseconds.
    pub fn time(&self, mut work: impl FnMut(&Stream) -> lapilli::Result<()>) -> Outcome<f64> {
        // The wait at the end of a batch is under 0.2% of the batch's time, or 1% in a sweep.
        let (seconds, batches) = if self.is_quick || self.is_sweep { (0.004, 3) } else { (0.02, 7) };
        self.wake(&mut work)?;
        let mut batch = |repeats: u32| -> Outcome {
            (0..repeats).try_for_each(|_| work(&self.stream))?;
            Ok(self.stream.finish()?)
        };
        let mut repeats = 1;
        while median_seconds(1, || batch(repeats))? < seconds {
            repeats *= 2;
        }
        Ok(1e6 * median_seconds(batches, || batch(repeats))? / f64::from(repeats))
    }
}

pub fn report_time(case: &str, microseconds: f64) {
    report(case, microseconds, "us");
}

pub fn report_bytes(case: &str, bytes: usize, microseconds: f64) {
    report(case, bytes as f64 / microseconds / 1e3, "GB/s");
}

pub fn report_flops(case: &str, flops: f64, microseconds: f64) {
    report(case, flops / microseconds / 1e6, "TFLOP/s");
}
