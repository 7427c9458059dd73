#[path = "../common/trace.rs"]
mod reader;

use crate::common::{assert_invalid, builder, device, device_with};
use crate::fixtures::*;
use lapilli::{Device, Feature};
use reader::{Event, Trace};
use std::fs;

fn trace_of(device: &Device, work: impl FnOnce()) -> Trace {
    let (profiler, mut json) = (device.profile().unwrap(), Vec::new());
    work();
    profiler.finish().unwrap().write_trace(&mut json).unwrap();
    Trace::parse(json)
}

#[test]
fn each_frame_runs_after_its_submission_and_before_the_wait_for_it_ends() {
    for device in [device_with(|b| b.streams(2)), device_with(|b| b.streams(2).without(Feature::CalibratedTimestamps))]
    {
        let trace = trace_of(&device, || {
            for stream in device.streams().chain(device.streams()) {
                churn(&stream, 30);
                stream.finish().unwrap();
            }
        });
        let calibrated = device.caps().has(Feature::CalibratedTimestamps);
        assert_eq!(trace.clock, if calibrated { "calibrated" } else { "measured" });
        for stream in 0..2 {
            let track = format!("stream {stream}");
            assert_eq!(trace.named("churn").iter().filter(|event| event.track == track).count(), 60);
            let frames: Vec<_> = trace.named("frame").into_iter().filter(|frame| frame.track == track).collect();
            let is_for = |event: &&Event, frame: &Event| {
                event.args["stream"] == stream && event.args["frame"] == frame.args["frame"]
            };
            let mut waits = 0;
            for frame in frames {
                assert!(
                    trace.named("submit").into_iter().find(|event| is_for(event, frame)).unwrap().start <= frame.start
                );
                for wait in trace.named("wait").into_iter().filter(|event| is_for(event, frame)) {
                    assert!(frame.end <= wait.end, "{frame:?} and {wait:?}");
                    waits += 1;
                }
            }
            assert!(waits > 0);
        }
    }
}

#[test]
fn a_replay_shows_its_kernels_barriers_and_scopes_under_their_own_names() {
    const LABEL: &str = "a \"layer\" \\ \n\t\0\u{1b} é𝄞";
    let device = device();
    let stream = device.stream();
    let mut buffer = stream.zeros::<u32>(64).unwrap();
    let view = buffer.view_mut();
    let graph = stream.record(|recording| {
        let layer = recording.scope(LABEL);
        (0..100)
            .try_for_each(|step| affine(&layer.scope(["first", "second"][step / 50]), view.view(), 1, None, view))?;
        recording.fill(view, 0)
    });
    let graph = graph.unwrap();
    let trace = trace_of(&device, || _ = stream.replay(&graph).unwrap());

    let (kernels, fill) = (trace.named("affine"), trace.named("fill")[0]);
    assert!(kernels.len() == 100 && kernels.iter().all(|kernel| kernel.args["invocations"] == 64));
    assert_eq!((&*fill.track, fill.depth, &fill.args["bytes"]), ("stream 0", 1, &256.into()));
    // The first command of a frame needs none.
    assert_eq!(trace.named("barrier").len() + trace.named("frame").len(), 101);
    let time = |events: &[&Event]| events.iter().map(|event| event.end - event.start).sum::<u64>();
    for (scope, depth, kernels) in
        [(LABEL, 0, &kernels[..]), ("first", 1, &kernels[..50]), ("second", 1, &kernels[50..])]
    {
        let slices = trace.named(scope);
        assert!(slices.iter().all(|slice| slice.track == "stream 0 scopes" && slice.depth == depth));
        assert_eq!((slices[0].start, time(&slices)), (kernels[0].start, time(kernels)));
    }
}

#[test]
fn each_device_gets_a_file_of_its_own_that_a_profiler_does_not_disturb() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let [first, second] = [(); 2].map(|()| device_with(|builder| builder.profile(path("trace.json"))));
    churn(&second.stream(), 2);
    churn(&first.stream(), 3);
    assert_eq!(trace_of(&first, || _ = churn(&first.stream(), 5)).named("churn").len(), 5);
    churn(&first.stream(), 7);
    drop((first, second));
    let count = |name| Trace::parse(fs::read(path(name)).unwrap()).named("churn").len();
    assert_eq!((count("trace.json"), count("trace.2.json"), fs::read_dir(&folder).unwrap().count()), (15, 2, 2));
}

#[test]
fn a_file_from_a_device_with_no_timestamps_has_the_host_and_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace");
    churn(&device_with(|builder| builder.profile(&path).without(Feature::Timestamps)).stream(), 3);
    let trace = Trace::parse(fs::read(path).unwrap());
    assert!(trace.named("churn").is_empty() && !trace.named("submit").is_empty());
    assert!(trace.events.iter().any(|event| event.category == "note" && event.name.contains("not available")));
}

#[test]
fn a_path_that_cannot_be_written_is_named_when_the_device_opens() {
    let folder = tempfile::tempdir().unwrap();
    for path in [folder.path().join("missing").join("trace.json"), folder.path().to_owned()] {
        assert_invalid(builder().allow_software(true).profile(&path).build(), path.to_str().unwrap());
    }
}
