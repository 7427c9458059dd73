//! A bounded table of names, with the totals of the commands that have each name.

use super::capture::Sample;
use std::collections::BTreeMap;

/// The most distinct names in a table. Any further names are merged under [`OTHERS`].
pub const MAX_LABELS: usize = 4096;
/// A longer name is truncated to this many bytes.
const MAX_LEN: usize = 256;
const OTHERS: &str = "(others)";

/// An index into a table.
#[derive(Clone, Copy)]
pub struct Label(u16);

#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub calls: u64,
    pub invocations: u64,
    pub nanoseconds: f64,
    pub bytes: f64,
    pub flops: f64,
    /// The time of the commands that declared their work.
    pub declared_nanoseconds: f64,
}

#[derive(Clone, Default)]
pub struct Labels {
    positions: BTreeMap<Box<str>, Label>,
    rows: Vec<(Box<str>, Total)>,
    /// The number of commands that were counted under [`OTHERS`] because the table was full.
    pub merged: u64,
}

impl Labels {
    /// Counts a command under a name.
    pub fn add(&mut self, name: &str, sample: &Sample) -> Label {
        let label = self.find(&name[..name.floor_char_boundary(MAX_LEN)]);
        let total = &mut self.rows[usize::from(label.0)].1;
        total.calls += 1;
        total.invocations = total.invocations.saturating_add(sample.invocations);
        total.nanoseconds += sample.nanoseconds;
        if sample.effort.is_declared() {
            total.bytes += sample.effort.bytes as f64;
            total.flops += sample.effort.flops as f64;
            total.declared_nanoseconds += sample.nanoseconds;
        }
        label
    }

    pub fn name(&self, label: Label) -> &str {
        &self.rows[usize::from(label.0)].0
    }

    pub fn rows(&self) -> impl Iterator<Item = (&str, Total)> {
        self.rows.iter().map(|(name, total)| (&**name, *total))
    }

    fn find(&mut self, name: &str) -> Label {
        if let Some(&label) = self.positions.get(name) {
            return label;
        } else if self.rows.len() >= MAX_LABELS && name != OTHERS {
            self.merged += 1;
            return self.find(OTHERS);
        }
        let label = Label(self.rows.len() as u16);
        self.rows.push((name.into(), Total::default()));
        self.positions.insert(name.into(), label);
        label
    }
}
