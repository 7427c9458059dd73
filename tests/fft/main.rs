//! Fourier transforms, against rustfft in `f64`.

#[path = "../common/mod.rs"]
mod common;

mod calls;
mod example;
mod harness;
mod lengths;
mod reference;
mod shapes;
