//! Fourier transforms, against rustfft in `f64`.

#[path = "../common/mod.rs"]
mod common;

mod calls;
mod data;
mod example;
mod harness;
mod lengths;
mod planner;
mod reference;
mod shapes;
