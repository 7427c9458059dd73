//! The states in which a process cannot use the driver: after a fork, during its exit, and under Windows's loader lock.

pub mod fork;
pub mod gate;
pub mod windows;

/// Registers a handler that `exit` calls before those that were registered earlier. A failure is ignored.
pub fn at_exit(handler: extern "C" fn()) {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    }
    atexit(handler);
}
