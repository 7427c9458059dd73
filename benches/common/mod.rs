//! The workloads, their timing and their checks, shared by `benches/runtime` and `benches/peers`.
//!
//! A benchmark prints one `case value unit` line for each case, and only after checking the case's
//! output. `benches/peers/cuda_runtime.cu` has the same workloads in C++.

mod arguments;
mod options;
mod timing;
mod workloads;

pub use options::{Options, main};
pub use timing::{median, median_seconds, report};
pub use workloads::*;

/// A benchmark ends at its first error, of whatever type.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
