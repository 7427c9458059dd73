//! Threads that compile pipelines.

use std::thread;

/// Drivers' compilers expect the stack of a main thread, which is four times as large as a Rust thread's default.
const COMPILER_STACK: usize = 8 << 20;

pub fn compiler_thread() -> thread::Builder {
    thread::Builder::new().name("lapilli-compile".into()).stack_size(COMPILER_STACK)
}
