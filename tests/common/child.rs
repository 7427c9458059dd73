//! Running the calling test again, in a process of its own.

#![allow(dead_code, reason = "each test executable uses a part of this")]

use std::{env, process::Command, thread};

const MARK: &str = "LAPILLI_TEST_CHILD";

/// Whether [`command`] started this process.
pub fn is_child() -> bool {
    env::var_os(MARK).is_some()
}

pub fn command() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env(MARK, "1");
    command
}

/// Runs `body` in a process of its own, with these environment variables.
pub fn in_own_process(variables: &[(&str, &str)], body: impl FnOnce()) {
    if is_child() {
        return body();
    }
    let output = command().envs(variables.iter().copied()).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && text.contains("1 passed"), "{}: {text}", output.status);
}

/// Runs `body` in a process of its own, and gives what it printed on standard error. In that process, it gives `None`.
pub fn stderr_of(body: impl FnOnce()) -> Option<String> {
    if is_child() {
        body();
        return None;
    }
    let output = command().output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{}: {text}", output.status);
    Some(text)
}
