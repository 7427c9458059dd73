//! Running the calling test again, in a process of its own.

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
