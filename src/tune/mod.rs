//! The autotuner, which finds the fastest of a kernel's variants, and the measurement of a device's speed.

mod search;
mod throughput;
mod tuner;

pub use tuner::{Choice, Tuner};
