use crate::common::{device, device_with};
use crate::fixtures::*;
use lapilli::{Error, Feature, ProfileRow};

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
