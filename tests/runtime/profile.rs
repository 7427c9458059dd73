use crate::common::{assert_invalid, device, device_with};
use crate::fixtures::*;
use lapilli::{Arg, Error, Feature, ProfileRow};

fn counts(rows: &[ProfileRow]) -> Vec<(&str, u64)> {
    let mut counts: Vec<_> = rows.iter().map(|row| (row.name(), row.calls())).collect();
    counts.sort();
    counts
}

#[test]
fn a_profile_counts_each_dispatch_and_transfer_under_its_kernel_and_scope() {
    let device = device_with(|builder| builder.without(Feature::UnifiedMemory));
    let stream = device.stream();
    let mut buffer = stream.zeros::<u32>(200).unwrap();
    let (front, back) = buffer.view_mut().split_at(100).unwrap();

    let profiler = device.profile().unwrap();
    let layer = stream.scope("layer\n1");
    // More than the frames in flight hold.
    (0..2000).for_each(|_| affine(&layer.scope("inner"), front.view(), 1, None, back).unwrap());
    layer.copy(back, front).unwrap();
    stream.fill(back, 2).unwrap();
    assert_eq!(stream.to_vec(&churn(&stream, 20)).unwrap(), [churn_on_cpu(20)]);
    let profile = profiler.finish().unwrap();

    let kernels = [("affine", 2000), ("churn", 20), ("copy", 1), ("download", 1), ("fill", 1), ("upload", 1)];
    assert_eq!(counts(profile.kernels()), kernels);
    assert_eq!(counts(profile.scopes()), [("layer\n1", 1), ("layer\n1/inner", 2000)]);
    let affine = profile.kernels().iter().find(|row| row.name() == "affine").unwrap();
    assert_eq!(affine.invocations(), 2000 * 128);
    assert!(!affine.total().is_zero() && (affine.total() / 2000).abs_diff(affine.mean()).as_nanos() <= 1);
    assert!((profile.kernels().iter().map(ProfileRow::share).sum::<f64>() - 1.0).abs() < 1e-9);
    assert!(profile.kernels().is_sorted_by(|a, b| a.total() >= b.total()));
    assert_eq!(profile.to_string().lines().count(), 1 + 6 + 1 + 2);
}

#[test]
fn rates_come_from_declared_work_and_the_time_of_the_commands_that_declared_it() {
    let device = device_with(|builder| builder.without(Feature::UnifiedMemory));
    let (stream, kernel) = (device.stream().scope("all"), kernel(&device, &CHURN));
    let profiler = device.profile().unwrap();
    let mut state = stream.upload(&vec![1u32; 1 << 16]).unwrap();
    // Beside the upload, the fill could end first, and would then have no time of its own.
    stream.finish().unwrap();
    let mut copy = stream.zeros(1 << 16).unwrap();
    stream.copy(&state, &mut copy).unwrap();
    let args = [Arg::write(&mut state)];
    for _ in 0..3 {
        // SAFETY: the kernel touches one word.
        unsafe { stream.launch(&kernel).args(&args).work(8, 300_000).dispatch(1) }.unwrap();
    }
    affine(&stream, state.view(), 1, None, copy.view_mut()).unwrap();
    let profile = profiler.finish().unwrap();

    let row = |name| profile.kernels().iter().find(|row| row.name() == name).unwrap();
    let amounts = |row: &ProfileRow, seconds: f64| {
        [row.bytes_per_second(), row.flops_per_second()].map(|rate| rate.map_or(0.0, |rate| rate * seconds))
    };
    let is_near = |got: [f64; 2], wanted: [f64; 2]| (0..2).all(|i| (got[i] - wanted[i]).abs() <= wanted[i] * 0.01);
    let size = f64::from(4 << 16);
    for (name, wanted) in
        [("churn", [24.0, 9e5]), ("upload", [size, 0.0]), ("fill", [size, 0.0]), ("copy", [2.0 * size, 0.0])]
    {
        assert!(is_near(amounts(row(name), row(name).total().as_secs_f64()), wanted), "{name}: {profile}");
    }
    assert_eq!((row("affine").bytes_per_second(), row("fill").flops_per_second()), (None, None));
    let all = &profile.scopes()[0];
    assert!(is_near(amounts(all, (all.total() - row("affine").total()).as_secs_f64()), [4.0 * size + 24.0, 9e5]));
    assert!(profile.to_string().contains(&format!("{:.2}", row("copy").bytes_per_second().unwrap() / 1e9)));
}

#[test]
fn one_profile_is_taken_at_a_time_and_each_starts_empty() {
    let device = device();
    let profiler = device.profile().unwrap();
    assert_invalid(device.profile(), "already");
    churn(&device.stream(), 100);
    device.stream().flush().unwrap();
    drop(profiler);
    assert!(device.profile().unwrap().finish().unwrap().kernels().is_empty());
}

#[test]
fn a_device_with_no_timestamps_says_so() {
    let device = device_with(|builder| builder.without(Feature::Timestamps));
    assert!(matches!(device.profile(), Err(Error::Unsupported { feature: Feature::Timestamps, .. })));
}

#[test]
fn a_profile_sees_every_stream_and_the_kernels_inside_a_replay() {
    let device = device_with(|builder| builder.streams(2));
    let stream = device.stream();
    let mut buffer = stream.zeros::<u32>(64).unwrap();
    let view = buffer.view_mut();
    let graph = stream
        .record(|recording| (0..3).try_for_each(|_| affine(&recording.scope("step"), view.view(), 1, None, view)))
        .unwrap();
    let profiler = device.profile().unwrap();
    device.streams().for_each(|stream| _ = stream.replay(&graph).unwrap());
    let profile = profiler.finish().unwrap();
    assert_eq!((counts(profile.kernels()), counts(profile.scopes())), (vec![("affine", 6)], vec![("step", 6)]));
    assert_eq!(stream.to_vec(&buffer).unwrap(), [364; 64]);
}
