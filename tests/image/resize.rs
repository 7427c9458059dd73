use crate::harness::*;
use crate::picture::Picture;
use crate::{common, reference};
use lapilli::Stream;
use lapilli::image::{self, Filter};

const FILTERS: [Filter; 5] = [Filter::Nearest, Filter::Box, Filter::Bilinear, Filter::Bicubic, Filter::Lanczos3];

pub fn resized(stream: &Stream, source: &Picture, size: [u32; 2], filter: Filter) -> Picture {
    apply_into(stream, source, (size, source.channels), |source, target| image::resize(stream, source, target, filter))
}

#[test]
fn resizing_matches_its_definition_between_any_two_sizes() {
    let device = common::device();
    let stream = &device.stream();
    let pairs = SIZES.into_iter().flat_map(|from| SIZES.map(|to| (from, to)));
    for (from, to) in pairs.chain([([300, 40], [150, 20]), ([700, 30], [41, 9]), ([40_000, 2], [2, 1])]) {
        for (channels, filter) in [(GRAY, Filter::Lanczos3), (RGB, Filter::Bilinear), (FOUR, Filter::Bicubic)] {
            let source = Picture::random(1, from, channels);
            let resized = resized(stream, &source, to, filter);
            check((from, filter), &resized, 1e-5, |x, y| reference::resize(&source, to, filter, x, y));
        }
    }
}

#[test]
fn a_constant_stays_constant_and_a_transparent_edge_has_no_fringe() {
    let device = common::device();
    let stream = &device.stream();
    let color = [0.8, 0.4, 0.1, 1.0];
    let edge = Picture::from_fn([40, 30], RGBA, |x, y| if x + y < 33 { color } else { [0.0, 1.0, 0.0, 0.0] });
    for filter in FILTERS {
        for size in [[1, 1], [17, 13], [91, 77]] {
            for from in [[1, 1], [40, 30]] {
                let constant = Picture::from_fn(from, RGBA, |_, _| color);
                check(filter, &resized(stream, &constant, size, filter), 4e-6, |_, _| color);
            }
            let edge = resized(stream, &edge, size, filter);
            let visible = |x, y| edge.at(x, y)[3].abs() > 1e-3;
            let expected = |x, y| if visible(x, y) { [0.8, 0.4, 0.1, edge.at(x, y)[3]] } else { edge.at(x, y) };
            check(filter, &edge, 1e-4, expected);
        }
    }
}

#[test]
fn the_nearest_pixels_may_lie_far_apart() {
    let device = common::device();
    let source = Picture::random(3, [200_000, 1], GRAY);
    let picked = resized(&device.stream(), &source, [64, 1], Filter::Nearest);
    check("nearest", &picked, 0.0, |x, _| source.at(3125 * x + 1562, 0));
}

#[test]
fn subsampling_takes_the_mean_of_each_square() {
    let device = common::device();
    let stream = &device.stream();
    for size in SIZES {
        for factor in [1, 2, 3, 8, 1000, u32::MAX] {
            let (source, target) = (Picture::random(2, size, RGBA), (size.map(|side| side.div_ceil(factor)), RGBA));
            let small = apply_into(stream, &source, target, |from, to| image::subsample(stream, from, to, factor));
            check(factor, &small, 2e-6, |x, y| reference::subsample(&source, factor, x, y));
        }
    }
}
