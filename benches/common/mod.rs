//! The workloads, their timing and their checks, shared by `benches/runtime` and `benches/peers`.
//!
//! A benchmark checks each case's output, and only then prints its `case value unit` line.
//! `benches/peers/cuda_runtime.cu` has the same workloads in C++.

mod arguments;
mod options;
mod timing;
mod workloads;

pub use options::{Options, main};
pub use timing::{median, median_seconds, report, wake};
pub use workloads::*;

/// A benchmark stops at its first error, of any type.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
