//! The `train` example: its kernels and gradients against the CPU, and that it learns.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code)]
#[path = "../../examples/train/main.rs"]
mod train;

mod fusion;
mod learning;
mod product;

use fastrand::Rng;
use lapilli::{Result, Stream};
use train::tensor::{Shape, Tensor};

/// A tensor of numbers from -1 to 1, and the same on the host.
fn random_tensor(stream: &Stream, shape: Shape, random: &mut Rng) -> (Tensor, Vec<f64>) {
    let values: Vec<_> = (0..shape[0] * shape[1]).map(|_| 2.0 * random.f32() - 1.0).collect();
    (Tensor::upload(stream, shape, &values).unwrap(), values.into_iter().map(f64::from).collect())
}

fn read(stream: &Stream, tensor: &Tensor) -> Vec<f64> {
    stream.to_vec(tensor.view()).unwrap().into_iter().map(f64::from).collect()
}

/// Leaves NaNs in the memory that the next tensor of this shape will get.
fn soil(stream: &Stream, shape: Shape) {
    stream.fill(&mut Tensor::zeros(stream, shape).unwrap().buffer(), f32::NAN).unwrap();
}

#[track_caller]
fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64, case: &str) {
    assert_eq!(actual.len(), expected.len(), "{case}");
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance, "{case}: element {index} is {actual}, not {expected}");
    }
}

#[track_caller]
fn assert_fails_with<T>(result: Result<T>, expected: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(expected), "{message:?} does not say {expected:?}");
}
