//! The order of a search, apart from any device: each candidate in turn challenges the fastest so far.

use crate::device::Progress;
use crate::error::{Error, Result};
use std::time::Duration;

/// Goes on from `start` until all `count` candidates are tried or the budget `is_spent`, but always
/// tries one more, and as many as it takes to find one that works. `count` is above `start.tried`.
///
/// `time` takes a candidate and the time to beat. If every candidate fails, the error is the first's.
pub fn search(
    start: Option<Progress>,
    count: u32,
    mut time: impl FnMut(u32, Option<Duration>) -> Result<Duration>,
    is_spent: impl Fn() -> bool,
) -> Result<Progress> {
    let mut first_failure = None;
    let mut attempt = |index, to_beat| match time(index, to_beat) {
        // After these, no other candidate could run.
        Err(error) if error.is_fatal() || matches!(error, Error::Timeout { .. }) => Err(error),
        result => Ok(result.map_err(|error| _ = first_failure.get_or_insert(error)).ok()),
    };

    // If the old leader fails now, those that it beat are in the running again.
    let (mut tried, mut leader) = (0, None);
    if let Some(start) = start
        && let Some(time) = attempt(start.leader, None)?
    {
        (tried, leader) = (start.tried, Some((start.leader, time)));
    }
    while tried < count {
        if let Some(time) = attempt(tried, leader.map(|(_, best)| best))? {
            // A GPU speeds up as it gets work, which favours late candidates. So a leader gets a second chance.
            if let Some((index, best)) = &mut leader
                && time < *best
            {
                *best = attempt(*index, Some(time))?.map_or(*best, |again| again.min(*best));
            }
            leader = leader.filter(|&(_, best)| best <= time).or(Some((tried, time)));
        }
        tried += 1;
        if leader.is_some() && is_spent() {
            break;
        }
    }
    let progress = leader.map(|(leader, _)| Progress { tried, leader });
    progress.ok_or_else(|| first_failure.expect("a candidate was tried, and it either leads or failed"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A time of zero stands for a failure.
    fn step(start: Option<Progress>, times: &[u64], is_spent: bool) -> Result<Progress> {
        let time = |index: u32, _| match times[index as usize] {
            0 => Err(Error::invalid_argument("candidate", index.to_string())),
            time => Ok(Duration::from_micros(time)),
        };
        search(start, times.len() as u32, time, || is_spent)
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
            assert_eq!(step(None, &times, false), Ok(Progress { tried: count, leader }));

            let mut progress = step(None, &times, true).unwrap();
            while progress.tried < count {
                let scale = random.u64(1..100);
                let next = step(Some(progress), &times.iter().map(|time| time * scale).collect::<Vec<_>>(), true);
                assert_eq!(next.as_ref().unwrap().tried, progress.tried + 1);
                progress = next.unwrap();
            }
            assert_eq!(progress.leader, leader);
        }
    }

    #[test]
    fn a_leader_that_fails_on_resuming_starts_the_search_again() {
        let start = Progress { tried: 2, leader: 1 };
        assert_eq!(step(Some(start), &[2, 0, 3], false), Ok(Progress { tried: 3, leader: 0 }));
    }

    #[test]
    fn a_candidate_does_not_lose_for_having_run_on_a_cold_device() {
        let mut slowdown = [10].into_iter();
        let time = |index: u32, _| Ok(Duration::from_micros([1, 2][index as usize] * slowdown.next().unwrap_or(1)));
        assert_eq!(search(None, 2, time, || false).unwrap().leader, 0);
    }

    #[test]
    fn a_lost_or_stuck_device_ends_the_search() {
        for error in [
            Error::lost("a test"),
            Error::WorkDropped { work: String::new() },
            Error::Timeout { waited: Duration::ZERO, work: None },
        ] {
            let time = |index, _| if index == 1 { Err(error.clone()) } else { Ok(Duration::from_micros(1)) };
            assert_eq!(search(None, 3, time, || false), Err(error));
        }
    }
}
