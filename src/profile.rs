//! Where the GPU's time goes, by kernel and by scope.

#![forbid(unsafe_code)]

use crate::caps::Feature;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::queue::{Tally, Total};
use std::{cmp::Reverse, collections::BTreeMap, fmt, time::Duration};

/// A profile that is being taken. From [`Device::profile`]. Dropping it discards the profile.
///
/// ```
/// # let device = lapilli::Device::builder().allow_software(true).build()?;
/// let profiler = device.profile()?;
/// let buffer = device.stream().scope("set-up").zeros::<f32>(1 << 20)?;
/// let profile = profiler.finish()?;
/// assert_eq!((profile.kernels()[0].name(), profile.scopes()[0].name()), ("fill", "set-up"));
/// println!("{profile}");
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping it ends the profile"]
pub struct Profiler {
    /// Taken by `finish`.
    device: Option<Device>,
}

impl Device {
    /// Waits for the work queued so far, and then times every dispatch and transfer that the GPU runs.
    ///
    /// # Errors
    /// If the device lacks [`Feature::Timestamps`], or a profile is being taken already.
    pub fn profile(&self) -> Result<Profiler> {
        self.caps().require(Feature::Timestamps, "profiling")?;
        if !self.shared.scheduler.start_timing()? {
            return Err(Error::invalid_argument("profile", "a profile of this device is being taken already"));
        }
        Ok(Profiler { device: Some(self.clone()) })
    }
}

impl Profiler {
    /// Waits for the work queued so far, and returns its times.
    pub fn finish(mut self) -> Result<Profile> {
        self.device.iter().try_for_each(|device| device.shared.scheduler.finish())?;
        let Tally { kernels, scopes } = self.stop()?;
        let all = kernels.values().map(|total| total.nanoseconds).sum();
        let rows = |totals: BTreeMap<String, Total>| {
            let mut rows: Vec<_> = totals.into_iter().map(|(name, total)| ProfileRow { name, total, all }).collect();
            rows.sort_by_key(|row| Reverse(row.total()));
            rows
        };
        Ok(Profile { kernels: rows(kernels), scopes: rows(scopes) })
    }

    fn stop(&mut self) -> Result<Tally> {
        self.device.take().map_or_else(|| Ok(Tally::default()), |device| device.shared.scheduler.stop_timing())
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        _ = self.stop();
    }
}

/// GPU time by kernel and by scope. It displays as a table.
///
/// A command's time runs from the end of the one before it in its frame to its own end. So it includes
/// the barrier that it waited at, and commands that overlap share the time that they took together.
#[derive(Clone, Debug)]
pub struct Profile {
    kernels: Vec<ProfileRow>,
    scopes: Vec<ProfileRow>,
}

impl Profile {
    /// A row for each kernel, the longest first. Transfers count as `upload`, `download`, `copy` and
    /// `fill`; those that the host makes on unified memory take no GPU time, and do not appear.
    pub fn kernels(&self) -> &[ProfileRow] {
        &self.kernels
    }

    /// A row for each [scope](crate::Stream::scope), the longest first. Work counts only under its innermost scope.
    pub fn scopes(&self) -> &[ProfileRow] {
        &self.scopes
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A label with a line break in it must not pass for a row.
        let name = |row: &ProfileRow| row.name.escape_debug().to_string();
        let width =
            self.kernels.iter().chain(&self.scopes).map(|row| name(row).chars().count()).fold(6, usize::max).min(200);
        for (title, rows) in
            [("kernel", &self.kernels), ("scope", &self.scopes)].into_iter().filter(|(_, rows)| !rows.is_empty())
        {
            writeln!(
                f,
                "{title:width$} {:>9} {:>14} {:>11} {:>11} {:>6}",
                "calls", "invocations", "total", "mean", "share"
            )?;
            for row in rows {
                let (total, mean, share) = (row.total(), row.mean(), 100.0 * row.share());
                writeln!(
                    f,
                    "{:width$} {:>9} {:>14} {total:>11.2?} {mean:>11.2?} {share:>5.1}%",
                    name(row),
                    row.calls(),
                    row.invocations()
                )?;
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
}
