//! Processes that load the plug-in. `scripts/llama --test` installs llama.cpp, and runs these tests.

#![allow(dead_code, reason = "each test executable uses a part of this")]

use std::env::{self, consts};
use std::path::PathBuf;
use std::process::Command;

/// The folder that holds llama.cpp's `bin` and `lib`.
pub fn prefix() -> PathBuf {
    env::var_os("LAPILLI_LLAMA").expect("LAPILLI_LLAMA names llama.cpp's folder; scripts/llama --test sets it").into()
}

/// Cargo builds it beside the tests. `scripts/package --check` names the one that it made instead.
pub fn plugin() -> PathBuf {
    let name = format!("{}lapilli_ggml{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    env::var_os("LAPILLI_TEST_PLUGIN").map_or_else(|| env::current_exe().unwrap().with_file_name(name), PathBuf::from)
}

pub fn use_plugin(command: &mut Command) -> &mut Command {
    let validation = env::var("LAPILLI_TEST_VALIDATION").unwrap_or("1".into());
    command.env("GGML_BACKEND_PATH", plugin()).env("GGML_DISABLE_VULKAN", "1");
    command.env("LAPILLI_ALLOW_SOFTWARE", "1").env("LAPILLI_VALIDATION", validation)
}

#[track_caller]
pub fn assert_no_validation_message(log: &str) {
    let messages: Vec<_> = log.lines().filter(|line| line.contains("lapilli: validation")).collect();
    assert!(messages.is_empty(), "{}", messages.join("\n"));
}
