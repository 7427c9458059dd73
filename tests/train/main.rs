//! The `train` example: its gradients and updates against the CPU, and that it learns. Also the `kernel` example.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code)]
#[path = "../../examples/kernel.rs"]
mod kernel;
#[allow(dead_code)]
#[path = "../../examples/train/main.rs"]
mod train;

mod learning;

use lapilli::Stream;
use lapilli::ml::OwnedTensor;

fn read(stream: &Stream, tensor: &OwnedTensor) -> Vec<f64> {
    tensor.to_vec::<f32>(stream).unwrap().into_iter().map(f64::from).collect()
}

#[track_caller]
fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64, case: &str) {
    assert_eq!(actual.len(), expected.len(), "{case}");
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance, "{case}: element {index} is {actual}, not {expected}");
    }
}

#[test]
fn the_example_of_a_custom_kernel_passes_its_own_check() {
    kernel::run(&common::device()).unwrap();
}
