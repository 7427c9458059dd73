//! Messages about settings, caches and tuning. They go to `tracing`, and in verbose mode also to standard error.

#![forbid(unsafe_code)]

use std::fmt::Arguments;
use std::io::{self, Write};

#[derive(Clone, Copy, Debug, Default)]
pub struct Log {
    pub verbose: bool,
}

impl Log {
    pub fn info(self, message: Arguments) {
        tracing::info!("{message}");
        if self.verbose {
            to_stderr(message);
        }
    }

    pub fn warn(self, message: Arguments) {
        tracing::warn!("{message}");
        if self.verbose {
            to_stderr(format_args!("warning: {message}"));
        }
    }
}

/// Unlike `eprintln!`, this does not panic when the pipe is closed.
pub fn to_stderr(message: Arguments) {
    _ = io::stderr().write_all(format!("lapilli: {message}\n").as_bytes());
}
