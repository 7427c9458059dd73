//! `lapilli-check`, and the function behind it.

mod common;

use common::{device, device_with};
use lapilli::{DeviceKind, Fault, check};
use std::process::Command;

/// The exit status, and the report in the file.
fn command(arguments: &[&str], fault: &str) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_lapilli-check"));
    command.args(arguments).current_dir(&folder).env("LAPILLI_FAULT", fault).env("LAPILLI_CACHE", "0");
    let output = command.output().unwrap();
    let report = std::fs::read_to_string(folder.path().join("lapilli-check.txt")).unwrap_or_default();
    assert_eq!(report.as_bytes(), output.stdout);
    (output.status.code(), report)
}

#[test]
fn every_case_passes() {
    // A software device takes most of a minute over them all.
    let device = device();
    let is_sampled = device.adapter().kind() == DeviceKind::Software && common::setting("LAPILLI_TEST_ALL") != Some(1);
    let (filter, mut report) = (if is_sampled { "rms_norm" } else { "" }, Vec::new());
    let summary = check::run(&device, filter, &mut report).unwrap();
    let report = String::from_utf8(report).unwrap();
    println!("{report}");
    assert!(summary.failed.is_empty() && summary.skipped.is_empty());
    assert!(summary.passed >= if is_sampled { 3 } else { 50 });
    assert_eq!(report.matches("% of the peak").count(), report.matches("\nspeed of ").count());
}

#[test]
fn the_command_fails_on_a_wrong_result_and_on_bad_arguments() {
    let (status, report) = command(&["softmax"], "");
    assert!(status == Some(0) && report.contains("device_entry") && report.contains("1 passed, 0 failed"), "{report}");

    // Short uploads are dispatches too. Whichever is skipped, the result is wrong.
    let (status, report) = command(&["softmax"], "skipped_dispatch@1");
    assert!(status == Some(1) && report.contains("FAILED   element"), "{report}");

    for arguments in [&["no such case"][..], &["--report"], &["--report", "."], &["--fast"], &["gemm", "fft"]] {
        assert_eq!(command(arguments, "").0, Some(2), "{arguments:?}");
    }
}

#[test]
fn an_error_of_the_device_fails_its_case_and_the_next_case_runs() {
    let device = device_with(|builder| builder.fault(Fault::FailedPipeline, 1));
    let summary = check::run(&device, "sum", std::io::sink()).unwrap();
    assert_eq!((summary.failed, summary.passed), (vec!["sum of 4,097 ones"], 1));
}

/// lavapipe then reports 32 lanes and runs 16. Other drivers ignore the variable.
#[test]
fn a_driver_that_misreports_its_subgroups_still_sums_right_and_is_checked_once() {
    let folder = tempfile::tempdir().unwrap();
    for is_first in [true, false] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lapilli-check"));
        command.arg("sum of").current_dir(&folder).env("LAPILLI_CACHE_DIR", folder.path()).env("LAPILLI_CACHE", "1");
        command.env("LP_NATIVE_VECTOR_WIDTH", "1024").env("LAPILLI_VERBOSE", "1");
        let output = command.output().unwrap();
        let [report, log] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(output.status.success(), "{report}{log}");
        if report.contains("llvmpipe") && report.contains("32..=32") {
            assert_eq!(log.contains("checked the subgroup size"), is_first, "{log}");
            assert!(log.contains("reports subgroups of 32 and runs others"), "{log}");
        }
    }
}
