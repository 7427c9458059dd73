//! Runs a part of a test in other processes, each a program of a user who has only a temporary home.

use crate::common::child;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::{env, fs};
use tempfile::TempDir;

pub struct User {
    home: TempDir,
}

impl User {
    /// In a process that [`start`](Self::start) began, this runs `program` and exits instead.
    pub fn of(program: impl FnOnce()) -> Self {
        if child::is_child() {
            program();
            std::process::exit(0);
        }
        Self { home: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> String {
        self.home.path().join(name).to_str().unwrap().to_owned()
    }

    /// Where the platform's conventions put the settings file.
    pub fn config_file(&self) -> PathBuf {
        let folder = if cfg!(target_vendor = "apple") { "Library/Application Support" } else { ".config" };
        self.home.path().join(folder).join("lapilli/config.json")
    }

    pub fn cache_dir(&self) -> PathBuf {
        self.home.path().join(if cfg!(target_vendor = "apple") { "Library/Caches" } else { ".cache" }).join("lapilli")
    }

    pub fn start(&self, variables: &[(&str, &str)]) -> Child {
        let mut command = child::command();
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("XDG_C") || text.starts_with("LAPILLI_") && !text.starts_with("LAPILLI_TEST_") {
                command.env_remove(&name);
            }
        }
        command
            .env("HOME", self.home.path())
            .env("APPDATA", self.path(".config"))
            .env("LOCALAPPDATA", self.path(".cache"));
        command.env("LAPILLI_VERBOSE", "1").envs(variables.iter().copied());
        command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn run(&self, variables: &[(&str, &str)]) -> String {
        finish(self.start(variables))
    }
}

/// What the process wrote to standard error. It must succeed.
pub fn finish(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{}: {text}", output.status);
    text
}

pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

/// The files of a folder that have an extension, in the order of their names.
pub fn files(folder: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect();
    paths.sort();
    paths
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
