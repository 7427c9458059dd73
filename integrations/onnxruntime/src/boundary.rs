//! The boundary with ONNX Runtime's C code. No panic crosses it, and an error becomes a status.

use crate::ort::api::{self, Status};
use lapilli::{Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `body`, and turns a panic into an error.
pub fn catch<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::unimplemented("a bug in the plug-in", message.unwrap_or("it panicked")))
    })
}

/// Runs the body of a function that returns a status.
pub fn guard(body: impl FnOnce() -> Result<()>) -> Status {
    let Err(error) = catch(body) else { return api::OK };
    let code = match error {
        Error::InvalidArgument { .. } => api::code::INVALID_ARGUMENT,
        Error::Unimplemented { .. } | Error::Limit { .. } => api::code::NOT_IMPLEMENTED,
        _ => api::code::EP_FAIL,
    };
    api::status(code, &format!("lapilli: {error}"))
}

/// Drops an object that ONNX Runtime has released.
///
/// # Safety
/// The pointer is null, or came from `Box::<T>::into_raw` and is not used again.
pub unsafe fn release<T>(object: *mut T) {
    if !object.is_null() {
        // SAFETY: by the caller's promise. A panic's message is on standard error, and there is no status to return.
        _ = catch_unwind(AssertUnwindSafe(|| drop(unsafe { Box::from_raw(object) })));
    }
}
