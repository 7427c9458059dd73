//! A finished profile, and its table.

use super::labels::{Labels, Total};
use super::{Capture, trace};
use std::{cmp::Reverse, fmt, io, sync::Arc, time::Duration};

/// GPU time by kernel and by scope, which displays as a table, and a [timeline](Self::write_trace).
///
/// A command's time runs from the end of the one before it in its frame to its own end. So it includes
/// the barrier that it waited at, and commands that overlap share the time that they took together.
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
                // The times of only some frames would pass for those of all.
                let untimed = Total { nanoseconds: 0.0, declared_nanoseconds: 0.0, ..total };
                ProfileRow { name: name.into(), total: if capture.has_times { total } else { untimed }, all }
            };
            let mut rows: Vec<_> = labels.rows().map(row).collect();
            rows.sort_by_key(|row| Reverse(row.total()));
            rows
        };
        Self { kernels: rows(&capture.kernels), scopes: rows(&capture.scopes), capture: Arc::new(capture) }
    }

    /// A row for each kernel, the longest first. Transfers count as `upload`, `download`, `copy` and
    /// `fill`; those that the host makes on unified memory take no GPU time, and do not appear.
    pub fn kernels(&self) -> &[ProfileRow] {
        &self.kernels
    }

    /// A row for each [scope](crate::Stream::scope), the longest first. Work counts only under its innermost scope.
    pub fn scopes(&self) -> &[ProfileRow] {
        &self.scopes
    }

    /// False if any of the driver's timestamps read zero or ran backwards. The counts are then right, every time is
    /// zero, and there are no rates.
    pub fn has_times(&self) -> bool {
        self.capture.has_times
    }

    /// Writes the timeline as a Chrome trace, which Perfetto opens. It holds the first half a million
    /// events, and says if there were more.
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
        // A label with a line break in it must not pass for a row.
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
    /// The nanoseconds in the whole profile.
    all: f64,
}

impl ProfileRow {
    /// The kernel's name or the scope's label.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The commands that ran.
    pub fn calls(&self) -> u64 {
        self.total.calls
    }

    /// The shader invocations in them, less those of indirect grids.
    pub fn invocations(&self) -> u64 {
        self.total.invocations
    }

    /// Their time together.
    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.total.nanoseconds as u64)
    }

    /// The mean time of one.
    pub fn mean(&self) -> Duration {
        Duration::from_nanos((self.total.nanoseconds / self.total.calls as f64) as u64)
    }

    /// Their part of the profile's time, from 0 to 1.
    pub fn share(&self) -> f64 {
        if self.all > 0.0 { self.total.nanoseconds / self.all } else { 0.0 }
    }

    /// The bytes that they [declared](crate::Launch::work), over the time of those that declared any work.
    pub fn bytes_per_second(&self) -> Option<f64> {
        self.rate(self.total.bytes)
    }

    /// The same, for floating-point operations.
    pub fn flops_per_second(&self) -> Option<f64> {
        self.rate(self.total.flops)
    }

    fn rate(&self, amount: f64) -> Option<f64> {
        Some(1e9 * amount / self.total.declared_nanoseconds).filter(|rate| rate.is_normal())
    }
}
