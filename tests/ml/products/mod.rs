//! Matrix products and convolutions.

mod conv;
mod matmul;
mod operand;

use crate::common;
use lapilli::{Feature, Stream};

/// Runs a test once for each path that the device has, by taking away the features of the faster ones.
fn on_every_path(test: impl Fn(&Stream)) {
    let full = common::device();
    test(&full.stream());
    for feature in [Feature::CooperativeMatrix2, Feature::CooperativeMatrix] {
        if full.caps().has(feature) {
            test(&common::device_with(|builder| builder.without(feature)).stream());
        }
    }
}

fn is_software(stream: &Stream) -> bool {
    stream.device().adapter().kind() == lapilli::DeviceKind::Software
}
