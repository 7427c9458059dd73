//! A finished profile, and its table.

use super::labels::{Labels, Total};
use super::{Capture, trace};
use std::{cmp::Reverse, fmt, io, sync::Arc, time::Duration};

/// GPU time by kernel and by scope. It displays as a table, and can be written as a [timeline](Self::write_trace).
///
/// A command's time is measured from the end of the previous command in its submission to its own end. So it includes
/// the barrier before the command, and the times of overlapping commands add up to their combined duration.
#[derive(Clone)]
pub struct Profile {
    kernels: Vec<ProfileRow>,
    scopes: Vec<ProfileRow>,
    capture: Arc<Capture>,
}

impl Profile {
    pub(crate) fn new(capture: Capture) -> Self {
        let all = capture.kernels.rows().map(|(_, total)| total.nanoseconds).sum();
        let rows = |labels: &Labels| {
            let row = |(name, total): (&str, Total)| {
                // If only some frames have times, their sum would be mistaken for the total, so no time is reported.
                let untimed = Total { nanoseconds: 0.0, declared_nanoseconds: 0.0, ..total };
                ProfileRow { name: name.into(), total: if capture.has_times { total } else { untimed }, all }
            };
            let mut rows: Vec<_> = labels.rows().map(row).collect();
            rows.sort_by_key(|row| Reverse(row.total()));
            rows
        };
        Self { kernels: rows(&capture.kernels), scopes: rows(&capture.scopes), capture: Arc::new(capture) }
    }

    /// A row for each kernel, in descending order of time. Transfers appear as `upload`, `download`, `copy` and `fill`.
    /// Transfers that the host performs on unified memory take no GPU time, and do not appear.
    pub fn kernels(&self) -> &[ProfileRow] {
        &self.kernels
    }

    /// A row for each [scope](crate::Stream::scope), in descending order of time. A command counts only under its
    /// innermost scope.
    pub fn scopes(&self) -> &[ProfileRow] {
        &self.scopes
    }

    /// False if any of the driver's timestamps was zero or ran backwards. The counts are still correct then, but every
    /// time is zero and there are no rates.
    pub fn has_times(&self) -> bool {
        self.capture.has_times
    }

    /// Writes the timeline in Chrome's trace format, which Perfetto opens. The trace holds the first half a million
    /// events, and has a note if more were dropped.
    ///
    /// ```
    /// # let device = lapilli::Device::builder().allow_software(true).build()?;
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("trace.json");
    /// let profiler = device.profile()?;
    /// let buffer = device.stream().zeros::<f32>(1 << 20)?;
    /// profiler.finish()?.write_trace(std::fs::File::create(path)?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn write_trace(&self, out: impl io::Write) -> io::Result<()> {
        trace::write(&self.capture, out)
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile").field("kernels", &self.kernels).field("scopes", &self.scopes).finish_non_exhaustive()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Names are escaped, so that a line break in a label cannot look like another row.
        let name = |row: &ProfileRow| row.name.escape_debug().to_string();
        let giga = |rate: Option<f64>| rate.map_or_else(|| "-".to_owned(), |rate| format!("{:.2}", rate / 1e9));
        let width =
            self.kernels.iter().chain(&self.scopes).map(|row| name(row).chars().count()).fold(6, usize::max).min(200);
        for (title, rows) in
            [("kernel", &self.kernels), ("scope", &self.scopes)].into_iter().filter(|(_, rows)| !rows.is_empty())
        {
            write!(f, "{title:width$} {:>9} {:>14} ", "calls", "invocations")?;
            writeln!(f, "{:>11} {:>11} {:>6} {:>9} {:>10}", "total", "mean", "share", "GB/s", "GFLOP/s")?;
            for row in rows {
                write!(f, "{:width$} {:>9} {:>14} ", name(row), row.calls(), row.invocations())?;
                let (total, mean, share) = (row.total(), row.mean(), 100.0 * row.share());
                let (bytes, flops) = (giga(row.bytes_per_second()), giga(row.flops_per_second()));
                match self.has_times() {
                    true => writeln!(f, "{total:>11.2?} {mean:>11.2?} {share:>5.1}% {bytes:>9} {flops:>10}")?,
                    false => writeln!(f, "      not available")?,
                }
            }
        }
        Ok(())
    }
}

/// The totals of one kernel or scope.
#[derive(Clone, Debug)]
pub struct ProfileRow {
    name: String,
    total: Total,
    /// The total nanoseconds of the whole profile.
    all: f64,
}

impl ProfileRow {
    /// The kernel's name or the scope's label.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of commands that ran.
    pub fn calls(&self) -> u64 {
        self.total.calls
    }

    /// The total shader invocations of those commands, not counting indirect dispatches.
    pub fn invocations(&self) -> u64 {
        self.total.invocations
    }

    /// The total time of the commands.
    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.total.nanoseconds as u64)
    }

    /// The mean time of one command.
    pub fn mean(&self) -> Duration {
        Duration::from_nanos((self.total.nanoseconds / self.total.calls as f64) as u64)
    }

    /// The row's share of the profile's total time, from 0 to 1.
    pub fn share(&self) -> f64 {
        if self.all > 0.0 { self.total.nanoseconds / self.all } else { 0.0 }
    }

    /// The bytes that the commands [declared](crate::Launch::work), divided by the time of the commands that declared
    /// any work.
    pub fn bytes_per_second(&self) -> Option<f64> {
        self.rate(self.total.bytes)
    }

    /// Like [`bytes_per_second`](Self::bytes_per_second), for floating-point operations.
    pub fn flops_per_second(&self) -> Option<f64> {
        self.rate(self.total.flops)
    }

    fn rate(&self, amount: f64) -> Option<f64> {
        Some(1e9 * amount / self.total.declared_nanoseconds).filter(|rate| rate.is_normal())
    }
}
