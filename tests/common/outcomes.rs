//! Random arguments for safe calls, and a tally of what came of them.

use fastrand::Rng;
use lapilli::{Error, Result};
use std::collections::BTreeMap;

/// Mostly `usual`, and otherwise a size that is near it, tiny, or at the edge of some integer type.
pub fn size(rng: &mut Rng, usual: usize) -> usize {
    match rng.u32(..24) {
        0 => rng.usize(..3),
        1 => usual.wrapping_add(1),
        2 => usual.wrapping_sub(1),
        3 => (usize::MAX >> [0, 1, 2, 3, 32, 33][rng.usize(..6)]).wrapping_add(rng.usize(..2)),
        _ => usual,
    }
}

/// For each kind of call, how many were refused and how many succeeded.
#[derive(Debug, Default)]
pub struct Outcomes(BTreeMap<&'static str, [u32; 2]>);

impl Outcomes {
    /// Fails on an error that no argument should be able to cause.
    #[track_caller]
    pub fn note<T>(&mut self, call: &'static str, result: Result<T>) -> Option<T> {
        self.0.entry(call).or_default()[usize::from(result.is_ok())] += 1;
        match result {
            Ok(value) => Some(value),
            Err(Error::InvalidArgument { .. } | Error::Limit { .. } | Error::OutOfMemory { .. }) => None,
            Err(error) => panic!("{call}: {error:?}"),
        }
    }

    /// Fails if the arguments were so wild, or so tame, that some call only ever went one way.
    #[track_caller]
    pub fn assert_mixed(&self, calls: usize) {
        assert!(self.0.len() == calls && self.0.values().all(|counts| !counts.contains(&0)), "{self:?}");
    }
}
