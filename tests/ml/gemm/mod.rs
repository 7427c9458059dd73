//! Matmuls and convolutions.

mod conv;
mod experts;
mod matmul;
mod operand;

use crate::harness::{WITHOUT_MATRICES, on_the_device};
use lapilli::{Feature, Stream};
use std::thread;

/// Runs a test on the device as it is, and without cooperative matrices if it has them.
pub fn on_every_path(test: impl Fn(&Stream) + Sync) {
    on_the_device(|stream| {
        thread::scope(|scope| {
            if stream.device().caps().has(Feature::CooperativeMatrix) {
                scope.spawn(|| WITHOUT_MATRICES.run(&test));
            }
            test(stream);
        });
    });
}
