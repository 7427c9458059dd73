use crate::child::{User, assert_says, files, finish, write};
use crate::common::{assert_invalid, device, device_with};
use crate::fixtures::{CHURN, affine, kernel};
use lapilli::{Arg, Buffer, DeviceBuilder, Error, Feature, Limit, Result, Stream, Tuner};
use std::path::Path;
use std::time::Duration;

const UNLIMITED: Duration = Duration::MAX;

/// A candidate is a number of dependent dispatches, and 0 is one that fails.
fn steps(stream: &Stream, count: u32, state: &mut Buffer<u32>) -> Result<()> {
    let kernel = kernel(stream.device(), &CHURN);
    stream.device().caps().check(Limit::SharedMemorySize, if count == 0 { u64::MAX } else { 0 }, "no steps")?;
    // SAFETY: the kernel touches one word.
    (0..count).try_for_each(|_| unsafe { stream.launch(&kernel).args(&[Arg::write(&mut *state)]).dispatch(1) })
}

/// The winner, whether it is final, and the candidates that were tried, in the order of their first trial.
fn choose(stream: &Stream, tuner: Tuner, candidates: &[u32]) -> (u32, bool, Vec<u32>) {
    let (mut state, mut tried) = (stream.upload(&[1u32]).unwrap(), Vec::new());
    let choice = tuner.choose(candidates, |trial, &count| {
        if !tried.contains(&count) {
            tried.push(count);
        }
        steps(trial, count, &mut state)
    });
    let choice = choice.unwrap();
    assert_eq!((stream.to_vec(&state).unwrap(), &candidates[choice.index]), (vec![1], choice.candidate));
    (*choice.candidate, choice.is_final, tried)
}

/// As one run of a program would.
fn choose_in_new_device(folder: &Path, budget: Duration, candidates: &[u32]) -> (u32, bool, Vec<u32>) {
    let device = device_with(|builder| builder.cache(true).cache_dir(folder).tuning_budget(budget));
    let stream = device.stream();
    let (winner, is_final, tried) = choose(&stream, stream.tune("steps"), candidates);
    assert_eq!(choose(&stream, stream.tune("steps"), candidates), (winner, is_final, vec![]));
    (winner, is_final, tried)
}

#[test]
fn the_fastest_candidate_wins_and_one_that_fails_is_skipped_with_or_without_timestamps() {
    for device in [device(), device_with(|builder| builder.without(Feature::Timestamps))] {
        let (stream, candidates) = (device.stream(), [0, 60, 1, 50]);
        assert_eq!(
            choose(&stream, stream.tune("steps").budget(UNLIMITED), &candidates),
            (1, true, candidates.to_vec())
        );
    }
}

#[test]
fn tuning_work_in_place_leaves_the_callers_data_and_queued_work_as_they_were() {
    let device = device();
    let stream = device.stream();
    let data: Vec<u32> = (0..10_001).collect();
    let mut buffer = stream.upload(&data).unwrap();
    let choice = stream.tune("affine").budget(UNLIMITED).choose(&[0, 1, 2], |trial, &way| {
        let (part, mut temporary) = (buffer.slice_mut(3 + way..9000)?, trial.zeros::<u32>(8997 - way)?);
        affine(trial, part.view(), 1, None, temporary.view_mut())?;
        affine(trial, part.view(), 1, Some(temporary.view()), part)?;
        if way == 1 { Err(Error::invalid_argument("way", "it fails half way")) } else { Ok(()) }
    });
    assert_ne!(choice.unwrap().index, 1);
    assert_eq!(stream.to_vec(&buffer).unwrap(), data);
}

#[test]
fn a_winner_holds_for_its_kernel_shape_class_key_and_list_alone() {
    let device = device();
    let stream = device.stream();
    let searches = |tuner, candidates: &[u32]| !choose(&stream, tuner, candidates).2.is_empty();
    assert!(searches(stream.tune("a").shape(&[1000, 3]), &[1, 2]));
    assert!(!searches(stream.tune("a").shape(&[513, 4]), &[1, 2]));
    for tuner in [
        stream.tune("b").shape(&[1000, 3]),
        stream.tune("a").shape(&[1025, 3]),
        stream.tune("a").shape(&[3, 1000]),
        stream.tune("a").shape(&[usize::MAX, 0]),
        stream.tune("a").shape(&[1000, 3]).key("f16"),
    ] {
        assert!(searches(tuner, &[1, 2]), "{tuner:?}");
    }
    assert!(searches(stream.tune("a").shape(&[1000, 3]), &[2, 1]));
}

#[test]
fn a_search_cut_short_resumes_in_the_next_run() {
    let folder = tempfile::tempdir().unwrap();
    let run = || choose_in_new_device(folder.path(), Duration::ZERO, &[0, 60, 1, 50]);
    assert_eq!(run(), (60, false, vec![0, 60]));
    assert_eq!(run(), (1, false, vec![60, 1]));
    assert_eq!(run(), (1, true, vec![1, 50]));
    assert_eq!(run(), (1, true, vec![]));
}

#[test]
fn a_changed_list_a_damaged_file_or_a_weaker_device_means_a_new_search() {
    let folder = tempfile::tempdir().unwrap();
    let run = |candidates| choose_in_new_device(folder.path(), UNLIMITED, candidates);
    assert_eq!(run(&[1, 50]).2, [1, 50]);
    write(&files(&folder, "tuning")[0], "damaged");
    assert_eq!([run(&[1, 50]).2, run(&[1, 50]).2, run(&[1, 60]).2], [vec![1, 50], vec![], vec![1, 60]]);

    let device =
        device_with(|builder| builder.cache(true).cache_dir(folder.path()).limit(Limit::SharedMemorySize, 2048));
    let stream = device.stream();
    assert_eq!(choose(&stream, stream.tune("steps").budget(UNLIMITED), &[1, 50]).2, [1, 50]);
}

#[test]
fn a_remembered_winner_needs_no_disk() {
    let folder = tempfile::tempdir().unwrap();
    choose_in_new_device(folder.path(), UNLIMITED, &[1]);
    let device = device_with(|builder| builder.cache(true).cache_dir(folder.path()));
    let stream = device.stream();
    assert_eq!(choose(&stream, stream.tune("steps"), &[1]), (1, true, vec![]));
    std::fs::remove_dir_all(&folder).unwrap();
    assert_eq!(choose(&stream, stream.tune("steps"), &[1]), (1, true, vec![]));
}

#[test]
fn a_search_that_ends_later_but_got_less_far_does_not_replace_a_finished_one() {
    let folder = tempfile::tempdir().unwrap();
    let device = device_with(|builder| builder.cache(true).cache_dir(folder.path()));
    let (stream, candidates) = (device.stream(), [50, 1]);
    let mut state = stream.upload(&[1u32]).unwrap();
    let choice = stream.tune("steps").budget(Duration::ZERO).choose(&candidates, |trial, &count| {
        choose_in_new_device(folder.path(), UNLIMITED, &candidates);
        steps(trial, count, &mut state)
    });
    assert!(!choice.unwrap().is_final);
    assert_eq!(choose_in_new_device(folder.path(), Duration::ZERO, &candidates), (1, true, vec![]));
}

#[test]
fn processes_that_tune_at_once_lose_no_result() {
    let user = User::of(|| {
        let device = device_with(|builder| builder.cache(true));
        let stream = device.stream();
        for name in std::env::var("KERNELS").unwrap().split(' ') {
            choose(&stream, stream.tune(name), &[1]);
        }
    });
    let children = ["a b c", "c d a", "e c f", "g h c"].map(|names| user.start(&[("KERNELS", names)]));
    assert!(!children.map(finish).concat().contains("warning"));
    assert_eq!(user.run(&[("KERNELS", "a b c d e f g h")]).matches("the cache has 1").count(), 8);
}

#[test]
fn the_environment_sets_the_budget() {
    let user = User::of(|| {
        let device = device();
        let stream = device.stream();
        choose(&stream, stream.tune("steps"), &[1, 2, 3]);
    });
    assert_says(&user.run(&[("LAPILLI_TUNING_BUDGET", "0")]), "1 of 3 candidates");
    assert_says(&user.run(&[("LAPILLI_TUNING_BUDGET", "1 h")]), "3 of 3 candidates");
}

#[test]
fn with_no_candidate_that_works_the_cause_is_given_and_nothing_is_remembered() {
    let device = device();
    let stream = device.stream();
    assert_invalid(stream.tune("steps").choose(&[0u32; 0], |_, _| Ok(())), "steps: there are 0 candidates");
    let fail = |_: &Stream, count: &u32| Err(Error::invalid_argument("steps", format!("not {count}")));
    assert_invalid(stream.tune("steps").choose(&[1, 2], fail), "not 1");
    assert_eq!(choose(&stream, stream.tune("steps").budget(UNLIMITED), &[1, 2]).2, [1, 2]);
}

#[test]
fn a_search_within_a_recording_adds_nothing_to_the_graph_and_cannot_use_its_temporaries() {
    let device = device();
    let stream = device.stream();
    let mut state = stream.upload(&[1u32]).unwrap();
    let graph = stream.record(|recording| {
        let (tuner, mut temporary) = (recording.tune("steps").budget(UNLIMITED), recording.zeros(1)?);
        let on_temporary = tuner.choose(&[50, 1], |trial, &count| steps(trial, count, &mut temporary));
        assert_invalid(on_temporary, "exists only within that graph");
        let choice = tuner.choose(&[50, 1], |trial, &count| steps(trial, count, &mut state))?;
        steps(recording, *choice.candidate, &mut state)
    });
    // Clearing the temporary, and the winner's one step.
    assert_eq!((graph.unwrap().command_count(), stream.to_vec(&state).unwrap()), (2, vec![1]));
    assert_eq!(choose(&stream, stream.tune("steps"), &[50, 1]), (1, true, vec![]));
}

/// A small heap keeps the measurement quick on a software device.
fn small(builder: DeviceBuilder) -> DeviceBuilder {
    builder.limit(Limit::HeapSize, 64 << 20)
}

#[test]
fn throughput_is_measured_once_and_then_comes_from_the_cache() {
    let folder = tempfile::tempdir().unwrap();
    let open = || device_with(|builder| small(builder).cache(true).cache_dir(folder.path()));
    let first = open().throughput().unwrap();
    assert!(
        (1e6..1e16).contains(&first.flops_per_second) && (1e6..1e14).contains(&first.bytes_per_second),
        "{first:?}"
    );

    let device = open();
    assert_eq!((device.throughput().unwrap(), device.memory().allocations), (first, open().memory().allocations));
    let again = device.measure_throughput().unwrap();
    assert_eq!([device.throughput().unwrap(), open().throughput().unwrap()], [again; 2]);
    assert_eq!(device.memory().in_use, 0);
}

#[test]
fn throughput_is_measured_on_the_weakest_device() {
    let weakest = [(Limit::StorageBufferRange, 1024), (Limit::WorkgroupCount, 2), (Limit::WorkgroupInvocations, 64)];
    let device = device_with(|builder| {
        weakest.into_iter().fold(small(builder).without(Feature::Timestamps), |b, (limit, value)| b.limit(limit, value))
    });
    let throughput = device.throughput().unwrap();
    assert!(throughput.flops_per_second.is_normal() && throughput.bytes_per_second.is_normal(), "{throughput:?}");
}
