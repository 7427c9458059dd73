//! The `ml` kernels against references in f64.

#[path = "../common/mod.rs"]
mod common;

mod argmax;
mod attention;
mod blocks;
mod elementwise;
mod gguf;
mod harness;
mod heap;
mod matvec;
mod normalize;
mod project;
mod random_calls;
mod reference;
mod rope;
mod table;
mod tensor;
