//! Replacing a file so that no reader sees a part of it.

#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// Has `write` fill `temporary`, which is in the same folder, and renames that to `path`. A failure leaves `path` as it
/// was. It does not wait for the disk.
pub fn replace(path: &Path, temporary: &Path, write: impl FnOnce(File) -> io::Result<()>) -> io::Result<()> {
    let written = File::create(temporary).and_then(write).and_then(|()| fs::rename(temporary, path));
    written.inspect_err(|_| _ = fs::remove_file(temporary))
}
