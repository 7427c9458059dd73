//! Searches of the autotuner in which a candidate runs out of memory, or stalls the device.

use crate::common::device_with;
use crate::fixtures::{CHURN, MIB, kernel};
use lapilli::{Arg, Error, Limit, Result, Stream};
use std::path::Path;
use std::time::Duration;

/// A candidate is a number of dependent dispatches.
const CANDIDATES: [u32; 3] = [60, 1, 50];

/// Searches as one run of a program would, with `prepare` before each trial. Returns the winner and whether it is final.
fn choose(folder: &Path, prepare: impl Fn(&Stream, u32) -> Result<()>) -> Result<(u32, bool)> {
    let device = device_with(|builder| builder.cache(true).cache_dir(folder).limit(Limit::HeapSize, 128 << 20));
    let stream = device.stream();
    let (kernel, mut state) = (kernel(&device, &CHURN), stream.upload(&[1u32])?);
    let choice = stream.tune("steps").budget(Duration::MAX).choose(&CANDIDATES, |trial, &steps| {
        prepare(&stream, steps)?;
        // SAFETY: the kernel touches one word.
        (0..steps).try_for_each(|_| unsafe { trial.launch(&kernel).args(&[Arg::write(&mut state)]).dispatch(1) })
    });
    choice.map(|choice| (*choice.candidate, choice.is_final))
}

#[test]
fn a_search_whose_fastest_candidate_lacked_memory_is_not_final() {
    let folder = tempfile::tempdir().unwrap();
    let crowded = |stream: &Stream, steps| {
        let _others = stream.zeros::<u8>(70 * MIB)?;
        stream.zeros::<u8>(if steps == 1 { 70 * MIB } else { 0 }).map(drop)
    };
    for _ in 0..2 {
        assert!(matches!(choose(folder.path(), crowded), Ok((50 | 60, false))));
    }
    assert_eq!(choose(folder.path(), |_, _| Ok(())), Ok((1, true)));
    assert_eq!(choose(folder.path(), |_, _| panic!("the search is over")), Ok((1, true)));
}

#[test]
fn a_candidate_that_timed_out_is_not_tried_in_the_next_run() {
    let folder = tempfile::tempdir().unwrap();
    let stalls = |stream: &Stream, steps| {
        if steps != 50 {
            return Ok(());
        }
        let _state = crate::fixtures::churn(stream, 1000);
        stream.flush()?.wait_timeout(Duration::ZERO)
    };
    assert!(matches!(choose(folder.path(), stalls), Err(Error::Timeout { .. })));
    assert_eq!(choose(folder.path(), stalls), Ok((1, true)));
}
