//! Checks a device: compares every family of built-in kernels with a reference on the CPU, and times the main ones.
//!
//! The command `lapilli-check` calls [`run`]. An application can do the same on a user's GPU, to get a report that can
//! be attached to a bug report.
//!
//! ```
//! let device = lapilli::Device::builder().allow_software(true).build()?;
//! let mut report = Vec::new();
//! let summary = lapilli::check::run(&device, "softmax", &mut report)?;
//! assert!(summary.passed > 0 && summary.failed.is_empty(), "{}", String::from_utf8_lossy(&report));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod cases;
mod data;
mod rig;

use crate::{Device, Error, Throughput};
use rig::{Finding, Rig, Work};
use std::io::{self, Write};
use std::time::Instant;

/// The outcome of [`run`]. The report has the details.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The number of cases whose results were correct.
    pub passed: usize,
    /// The names of the cases that gave a wrong result or an error.
    pub failed: Vec<&'static str>,
    /// The names of the cases that ran out of device memory, or exceeded a limit of the device.
    pub skipped: Vec<&'static str>,
}

/// Runs each case whose name contains `filter`, and writes a report in plain text. An empty filter selects every case.
///
/// The report describes the device, and then has a line for each case. A case's name is written and flushed before the
/// case runs, so that the report names the kernel even if the driver crashes. The cases whose names start with `speed`
/// use the sizes of real models, take about 1 GiB of device memory, and give their rate as a share of the device's
/// [measured peak](Device::measure_throughput).
///
/// # Errors
/// Fails only if writing to `report` fails. An error from the device is recorded as the outcome of its case.
pub fn run(device: &Device, filter: &str, mut report: impl Write) -> io::Result<Summary> {
    let (start, mut summary) = (Instant::now(), Summary::default());
    let (version, system, processor) = (env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH);
    let adapter = device.adapter();
    writeln!(report, "lapilli {version} on {system}, {processor}")?;
    writeln!(report, "{adapter}, {:04x}:{:04x}\n{}", adapter.vendor_id(), adapter.device_id(), device.caps())?;

    for &(name, case) in cases::RESULTS.iter().filter(|(name, _)| name.contains(filter)) {
        summary.note(name, &mut report, || case(&Rig::new(device, None)), None)?;
    }
    let speeds: Vec<_> = cases::SPEEDS.iter().filter(|(name, _)| name.contains(filter)).collect();
    if !speeds.is_empty() {
        let peak = summary.measure_peak(device, &mut report)?;
        for &&(name, case) in speeds.iter().filter(|_| peak.is_some()) {
            summary.note(name, &mut report, || case(&Rig::new(device, peak)), peak)?;
        }
    }

    let Summary { passed, failed, skipped } = &summary;
    let seconds = start.elapsed().as_secs_f64();
    writeln!(report, "\n{passed} passed, {} failed, {} skipped, in {seconds:.0} s", failed.len(), skipped.len())?;
    report.flush()?;
    Ok(summary)
}

fn begin(name: &str, report: &mut impl Write) -> io::Result<()> {
    write!(report, "{name:36} ")?;
    report.flush()
}

impl Summary {
    fn measure_peak(&mut self, device: &Device, report: &mut impl Write) -> io::Result<Option<Throughput>> {
        const NAME: &str = "speed at the peak";
        writeln!(report)?;
        begin(NAME, report)?;
        let peak = device.measure_throughput();
        match &peak {
            Ok(peak) => {
                self.passed += 1;
                let [flops, bytes] = [peak.flops_per_second, peak.bytes_per_second].map(|rate| rate / 1e9);
                writeln!(
                    report,
                    "ok       {flops:.1} GFLOP/s in f32 with no cooperative matrices, {bytes:.1} GB/s read"
                )?;
            }
            Err(error) => {
                self.failed.push(NAME);
                writeln!(report, "FAILED   {error}")?;
            }
        }
        Ok(peak.ok())
    }

    /// Runs one case, counts it, and writes its line.
    fn note(
        &mut self,
        name: &'static str,
        report: &mut impl Write,
        case: impl FnOnce() -> crate::Result<Finding>,
        peak: Option<Throughput>,
    ) -> io::Result<()> {
        begin(name, report)?;
        match case() {
            Ok(Finding::Right { error, tolerance, timing }) => {
                self.passed += 1;
                write!(report, "ok       error {error:7.1e} of {tolerance:7.1e}")?;
                if let Some(((work, time), peak)) = timing.zip(peak) {
                    let (amount, unit, peak) = match work {
                        Work::Bytes(bytes) => (bytes, "GB/s", peak.bytes_per_second),
                        Work::Flops(flops) => (flops, "GFLOP/s", peak.flops_per_second),
                    };
                    let rate = amount as f64 / time.as_secs_f64();
                    write!(report, " {:10.1} {unit:7} {:4.0}% of the peak", rate / 1e9, 100.0 * rate / peak)?;
                }
                writeln!(report)
            }
            Ok(Finding::Wrong { index, got, expected }) => {
                self.failed.push(name);
                writeln!(report, "FAILED   element {index} is {got}, and should be {expected}")
            }
            Err(error @ (Error::OutOfMemory { .. } | Error::Limit { .. })) => {
                self.skipped.push(name);
                writeln!(report, "skipped  {error}")
            }
            Err(error) => {
                self.failed.push(name);
                writeln!(report, "FAILED   {error}")
            }
        }
    }
}
