//! ONNX Runtime's C interface, and helpers for calling it.

pub mod api;
pub mod read;
pub mod tables;

use crate::graph;
use api::Status;
use lapilli::ml::TensorType;
use lapilli::{Error, Result};
use std::ffi::{CStr, c_char};
use std::{mem::MaybeUninit, ptr, slice};

/// Takes over a status that ONNX Runtime returned.
///
/// # Safety
/// The status is not used again.
pub unsafe fn check(status: Status) -> Result<()> {
    if status.is_null() {
        return Ok(());
    }
    // SAFETY: the status is alive until it is released, and its message is copied first.
    unsafe {
        let message = text(api::GetErrorMessage(status));
        api::ReleaseStatus(status);
        Err(Error::invalid_argument("ONNX Runtime", message))
    }
}

/// The result of a call that has one output parameter.
///
/// # Safety
/// `T` is a number, a `bool` or a raw pointer, and `call` returns a status as for [`check`].
pub unsafe fn get<T>(call: impl FnOnce(*mut T) -> Status) -> Result<T> {
    let mut out = MaybeUninit::zeroed();
    // SAFETY: zero is a value of each of those types.
    unsafe { check(call(out.as_mut_ptr())).map(|()| out.assume_init()) }
}

/// # Safety
/// The pointer is null, which gives the empty string, or a C string.
pub unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: by the caller's promise.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned() }
}

/// # Safety
/// As for [`slice::from_raw_parts`], except that an empty array may have any pointer.
pub unsafe fn array<'a, T>(pointer: *const T, len: usize) -> &'a [T] {
    // SAFETY: by the caller's promise.
    if len == 0 { &[] } else { unsafe { slice::from_raw_parts(pointer, len) } }
}

/// The address of a tensor's elements, on whichever device it is, and their size.
///
/// # Safety
/// The value is a tensor that is alive.
pub unsafe fn extent(value: *const api::Value) -> Result<(*const u8, usize)> {
    // SAFETY: by the caller's promise.
    unsafe {
        Ok((get(|out| api::GetTensorData(value, out))?.cast(), get(|out| api::GetTensorSizeInBytes(value, out))?))
    }
}

/// # Safety
/// The value is a tensor that is alive.
pub unsafe fn tensor_type(value: *const api::Value) -> Result<TensorType> {
    let (mut element, mut shape, mut rank) = (0, ptr::null(), 0);
    // SAFETY: the shape belongs to the value, and is copied here.
    let shape: Vec<_> = unsafe {
        check(api::GetTensorElementTypeAndShapeDataReference(value, &mut element, &mut shape, &mut rank))?;
        array(shape, rank).iter().map(|&len| len as usize).collect()
    };
    let lacking = || Error::unimplemented("a tensor", format!("no kernel takes {}", graph::element_name(element)));
    TensorType::new(graph::dtype(element).ok_or_else(lacking)?, &shape)
}

/// `OrtLoggingLevel`.
#[derive(Clone, Copy)]
pub enum Level {
    Verbose = 0,
    Info = 1,
    Warning = 2,
}

/// One of ONNX Runtime's loggers.
#[derive(Clone, Copy)]
pub struct Log(*const api::Logger);

impl Log {
    /// # Safety
    /// The logger outlives every copy of the result.
    pub unsafe fn new(logger: *const api::Logger) -> Self {
        Self(logger)
    }

    pub fn write(self, level: Level, message: &str) {
        let (message, file) = (api::c_string(message), b"lapilli\0".map(api::PathChar::from));
        // SAFETY: the logger is alive, and may be used from any thread. The strings end in zeros.
        _ = unsafe {
            check(api::Logger_LogMessage(self.0, level as i32, message.as_ptr(), file.as_ptr(), 0, c"".as_ptr()))
        };
    }
}
