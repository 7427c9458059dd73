//! The boundary with ggml's C code, which no panic and no error crosses.

use crate::{ffi, library};
use lapilli::{Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs the body of a function that ggml called. A failure is logged, and becomes one of ggml's status codes.
pub fn guard<T>(doing: &str, body: impl FnOnce() -> Result<T>) -> Result<T, i32> {
    let (message, status) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error @ Error::OutOfMemory { .. })) => (error.to_string(), ffi::status::ALLOC_FAILED),
        Ok(Err(error)) => (error.to_string(), ffi::status::FAILED),
        // The panic's own message is on standard error already.
        Err(_) => ("a bug in the plug-in".to_owned(), ffi::status::FAILED),
    };
    library::log(ffi::log_level::ERROR, &format!("{doing} failed: {message}"));
    Err(status)
}

pub fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::invalid_argument("ggml", reason))
}
