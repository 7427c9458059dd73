//! The autotuner's search, independent of any device. Each candidate in turn is timed against the *leader*, which is
//! the fastest so far.

use crate::device::Progress;
use crate::error::{Error, Result};
use crate::names::Limit;
use std::collections::VecDeque;
use std::time::Duration;

/// A run of this length warms up the GPU by itself, so a leader that took this long needs no second timing.
const WARM_UP: Duration = Duration::from_millis(100);

/// A search among candidates, which are identified by their indices.
pub struct Search {
    count: u32,
    /// The candidates before this index have been tried.
    tried: u32,
    /// The fastest so far, and its time.
    leader: Option<(u32, Duration)>,
    /// The candidates whose failure may be transient. Those from earlier runs of the program come first.
    postponed: VecDeque<u32>,
    first_failure: Option<Error>,
}

impl Search {
    pub fn new(count: u32) -> Self {
        Self { count, tried: 0, leader: None, postponed: VecDeque::new(), first_failure: None }
    }

    /// Resumes from `start`, which must not be final, and tries the untried candidates and then the postponed ones. It
    /// stops early once `is_spent` says that the budget has run out, but it always tries at least one candidate, and
    /// continues until one works.
    ///
    /// `time` takes a candidate and the time to beat. If every candidate fails, the first failure is returned.
    pub fn run(
        &mut self,
        start: Option<&Progress>,
        mut time: impl FnMut(u32, Option<Duration>) -> Result<Duration>,
        is_spent: impl Fn() -> bool,
    ) -> Result<Progress> {
        // If the previous leader fails now, the search restarts, so that the candidates that it beat are tried again.
        if let Some(start) = start
            && let Ok(time) = unless_stuck(time(start.leader, None))?
        {
            self.tried = start.tried;
            self.leader = Some((start.leader, time));
            self.postponed = start.postponed.iter().copied().collect();
        }
        let retries = Vec::from(self.postponed.clone());
        for index in (self.tried..self.count).chain(retries) {
            if index < self.tried {
                self.postponed.pop_front();
            } else {
                self.tried += 1;
            }
            self.challenge(index, &mut time)?;
            if self.leader.is_some() && is_spent() {
                break;
            }
        }
        self.progress().ok_or_else(|| self.first_failure.take().expect("a candidate was tried, and leads or failed"))
    }

    /// Returns `None` until a candidate has worked. A candidate whose error ended the search counts as having lost.
    pub fn progress(&self) -> Option<Progress> {
        let (leader, _) = self.leader?;
        Some(Progress { tried: self.tried, leader, postponed: self.postponed.iter().copied().collect() })
    }

    fn challenge(&mut self, index: u32, mut time: impl FnMut(u32, Option<Duration>) -> Result<Duration>) -> Result<()> {
        let own = match unless_stuck(time(index, self.leader.map(|(_, best)| best)))? {
            Ok(own) => own,
            Err(error) => {
                self.postponed.extend(is_transient(&error).then_some(index));
                self.first_failure.get_or_insert(error);
                return Ok(());
            }
        };
        let Some((leader, mut best)) = self.leader.replace((index, own)) else { return Ok(()) };
        // A GPU's clock rises under load, which favours later candidates. So a beaten leader is timed once more.
        if own < best && best < WARM_UP {
            best = unless_stuck(time(leader, Some(own)))?.map_or(best, |again| again.min(best));
        }
        if best <= own {
            self.leader = Some((leader, best));
        }
        Ok(())
    }
}

/// Returns a fatal error or a timeout as the outer error, because no other candidate could run after it. Any other
/// error stays the inner one.
fn unless_stuck(timing: Result<Duration>) -> Result<Result<Duration>> {
    match timing {
        Err(error) if error.is_fatal() || matches!(error, Error::Timeout { .. }) => Err(error),
        timing => Ok(timing),
    }
}

/// Whether an error comes from the state of the machine, so that the same candidate may work in another run.
fn is_transient(error: &Error) -> bool {
    match error {
        Error::OutOfMemory { .. } | Error::Vulkan { .. } | Error::System { .. } => true,
        Error::Limit { limit, .. } => matches!(limit, Limit::HeapSize | Limit::AllocationSize | Limit::AllocationCount),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In a list of times, these stand for a permanent failure and for a transient one.
    const INVALID: u64 = 0;
    const NO_MEMORY: u64 = u64::MAX;

    fn step(start: Option<&Progress>, times: &[u64], is_spent: bool) -> Result<Progress> {
        let time = |index: u32, _| match times[index as usize] {
            INVALID => Err(Error::invalid_argument("candidate", index.to_string())),
            NO_MEMORY => Err(Error::OutOfMemory { on_device: true, asked: None, free: None }),
            time => Ok(Duration::from_micros(time)),
        };
        Search::new(times.len() as u32).run(start, time, || is_spent)
    }

    fn progress(tried: u32, leader: u32, postponed: &[u32]) -> Progress {
        Progress { tried, leader, postponed: postponed.to_vec() }
    }

    #[test]
    fn candidates_that_lacked_memory_are_retried_in_turn_after_the_untried_ones() {
        let mut times = [NO_MEMORY, NO_MEMORY, 5, 9];
        assert_eq!(step(None, &times, true), Ok(progress(3, 2, &[0, 1])));
        times[1] = 1;
        let runs = [progress(3, 2, &[0, 1]), progress(4, 2, &[0, 1]), progress(4, 2, &[1, 0]), progress(4, 1, &[0])];
        for [before, after] in runs.windows(2).map(|pair| [&pair[0], &pair[1]]) {
            assert_eq!(step(Some(before), &times, true).as_ref(), Ok(after));
        }
    }

    #[test]
    fn a_slow_leader_is_timed_only_once() {
        let mut trials = Vec::new();
        let time = |index: u32, _| {
            trials.push(index);
            Ok(Duration::from_secs([2, 1][index as usize]))
        };
        assert_eq!((Search::new(2).run(None, time, || false), trials), (Ok(progress(2, 1, &[])), vec![0, 1]));
    }

    #[test]
    fn a_search_finds_the_first_of_the_fastest_whether_or_not_it_is_cut_short_and_the_shape_changes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let times: Vec<_> = (0..random.usize(1..9)).map(|_| random.u64(..5)).collect();
            let count = times.len() as u32;
            let Some(leader) = (0..count).filter(|&i| times[i as usize] > 0).min_by_key(|&i| times[i as usize]) else {
                assert_eq!(step(None, &times, true), Err(Error::invalid_argument("candidate", "0")));
                continue;
            };
            assert_eq!(step(None, &times, false), Ok(progress(count, leader, &[])));

            let mut progress = step(None, &times, true).unwrap();
            while progress.tried < count {
                let scale = random.u64(1..100);
                let next = step(Some(&progress), &times.iter().map(|time| time * scale).collect::<Vec<_>>(), true);
                assert_eq!(next.as_ref().unwrap().tried, progress.tried + 1);
                progress = next.unwrap();
            }
            assert_eq!(progress.leader, leader);
        }
    }

    #[test]
    fn a_leader_that_fails_on_resuming_starts_the_search_again() {
        let start = progress(2, 1, &[]);
        assert_eq!(step(Some(&start), &[2, INVALID, 3], false), Ok(progress(3, 0, &[])));
    }

    #[test]
    fn a_candidate_does_not_lose_for_having_run_on_a_cold_device() {
        let mut slowdown = [10].into_iter();
        let time = |index: u32, _| Ok(Duration::from_micros([1, 2][index as usize] * slowdown.next().unwrap_or(1)));
        assert_eq!(Search::new(2).run(None, time, || false).unwrap().leader, 0);
    }

    #[test]
    fn a_lost_or_stuck_device_ends_the_search() {
        for error in [
            Error::lost("a test"),
            Error::WorkDropped { work: String::new() },
            Error::Timeout { waited: Duration::ZERO, work: None },
        ] {
            let time = |index, _| if index == 1 { Err(error.clone()) } else { Ok(Duration::from_micros(1)) };
            assert_eq!(Search::new(3).run(None, time, || false), Err(error));
        }
    }
}
