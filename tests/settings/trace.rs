//! `LAPILLI_PROFILE`, in programs that never close their device.

#[cfg(feature = "profile")]
#[path = "../common/trace.rs"]
mod reader;

use crate::child::{self, User};
use lapilli::Device;

fn fill_three_times() {
    let stream = Device::builder().allow_software(true).build().unwrap().stream();
    let _buffers = [(); 3].map(|()| stream.zeros::<u32>(1 << 20).unwrap());
    stream.finish().unwrap();
    std::mem::forget(stream);
}

#[cfg(feature = "profile")]
fn fills_in(path: impl AsRef<std::path::Path>) -> Option<usize> {
    let json = std::fs::read(path).ok().filter(|json| !json.is_empty())?;
    Some(reader::Trace::parse(json).named("fill").len())
}

/// On Windows, `process::exit` runs no exit handlers.
#[cfg(all(feature = "profile", unix))]
#[test]
fn processes_that_exit_with_the_device_open_each_leave_a_whole_trace() {
    let user = User::of(fill_three_times);
    let children = [(); 2].map(|()| user.start(&[("LAPILLI_PROFILE", &user.path("trace.json"))]));
    let said = children.map(child::finish).concat();
    for path in [user.path("trace.json"), user.path("trace.2.json")] {
        child::assert_says(&said, &format!("the trace goes to {path}"));
        assert_eq!(fills_in(path), Some(3));
    }
}

#[cfg(feature = "profile")]
#[test]
fn a_process_that_is_killed_leaves_the_trace_as_it_was_last_saved() {
    use std::{thread::sleep, time::Duration};
    let user = User::of(|| {
        fill_three_times();
        sleep(Duration::from_secs(120));
    });
    child::write(user.config_file(), r#"{"profile": "trace.json"}"#);
    let (mut program, path) = (user.start(&[]), user.config_file().with_file_name("trace.json"));
    while fills_in(&path) != Some(3) && program.try_wait().unwrap().is_none() {
        sleep(Duration::from_millis(20));
    }
    program.kill().unwrap();
    assert!(!program.wait().unwrap().success());
    assert_eq!(fills_in(&path), Some(3));
}

#[cfg(not(feature = "profile"))]
#[test]
fn without_the_feature_the_setting_warns() {
    let user = User::of(fill_three_times);
    let said = user.run(&[("LAPILLI_PROFILE", &user.path("trace.json")), ("LAPILLI_VERBOSE", "0")]);
    child::assert_says(&said, "without its `profile` feature");
    assert!(child::files(user.path(""), "json").is_empty());
}
