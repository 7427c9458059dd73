//! Matrix products and convolutions.

mod conv;
mod matmul;
mod operand;

use crate::harness::{Shared, WITHOUT_MATRICES, on_the_device};
use lapilli::{Feature, Stream};
use std::thread;

/// Runs a test for each path that the device has, by taking away what the earlier ones need.
fn on_every_path(test: impl Fn(&Stream) + Sync) {
    static WORKGROUP_MATRICES: Shared = Shared::new(|builder| builder.without(Feature::FullSubgroups));
    on_the_device(|stream| {
        let others =
            [(Feature::CooperativeMatrix2, &WORKGROUP_MATRICES), (Feature::CooperativeMatrix, &WITHOUT_MATRICES)];
        thread::scope(|scope| {
            for (_, device) in others.into_iter().filter(|&(feature, _)| stream.device().caps().has(feature)) {
                scope.spawn(|| device.run(&test));
            }
            test(stream);
        });
    });
}
