//! Threads that compile pipelines.

use std::thread;

/// Drivers' compilers are written for a main thread's stack, which is four times that of Rust's threads.
const COMPILER_STACK: usize = 8 << 20;

pub fn compiler_thread() -> thread::Builder {
    thread::Builder::new().name("lapilli-compile".into()).stack_size(COMPILER_STACK)
}
