//! Atomic replacement of a file.

#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// Calls `write` on the file `temporary`, which must be in the same folder as `path`, and then renames it to `path`. A
/// failure leaves `path` unchanged. The data is not synced to disk.
pub fn replace(path: &Path, temporary: &Path, write: impl FnOnce(File) -> io::Result<()>) -> io::Result<()> {
    let written = File::create(temporary).and_then(write).and_then(|()| fs::rename(temporary, path));
    written.inspect_err(|_| _ = fs::remove_file(temporary))
}
