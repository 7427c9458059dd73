//! Choices that rest on measurement: the fastest of a kernel's variants, and the speed of the device.

mod search;
mod throughput;
mod tuner;

pub use tuner::{Choice, Tuner};
