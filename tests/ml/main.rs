//! The `ml` kernels against references in f64.

#[path = "../common/mod.rs"]
mod common;

mod array;
mod attention;
mod blocks;
mod conv;
mod copy;
mod data;
mod elementwise;
mod errors;

mod gemm;
mod gguf;
mod grid_sample;
mod harness;
#[cfg(feature = "glsl")]
mod header;
mod heap;
mod indexed;
mod matvec;
mod normalize;
mod numbers;
mod pool;
mod program;
mod project;
mod random_calls;
mod ranks;
mod recurrent;
mod reduce;
mod reference;
mod resize;
mod rnn;
mod rope;
mod sample;
mod tensor;
mod types;
mod watchdog;
