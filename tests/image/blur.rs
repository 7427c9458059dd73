use crate::harness::*;
use crate::picture::Picture;
use crate::{common, reference};
use lapilli::image::{self, Channels, sweep::Candidate};

#[test]
fn a_box_blur_is_the_mean_of_its_window_at_any_size_and_radius() {
    let device = common::device();
    let stream = &device.stream();
    for channels in [GRAY, Channels::Pair, RGB, RGBA] {
        for size in SIZES {
            let source = Picture::random(1, size, channels);
            for radius in [0, 1, 3, 4, 7, 8, 13, 70, 150, u32::MAX] {
                let blurred = apply(stream, &source, |source, target| image::box_blur(stream, source, target, radius));
                check((channels, radius), &blurred, 2e-6, |x, y| reference::box_blur(&source, radius, x, y));
            }
        }
    }
}

#[test]
fn windows_of_many_spans_are_bridged_by_totals() {
    let device = common::device();
    let stream = &device.stream();
    for size in [[2, 1500], [1100, 3]] {
        let source = Picture::random(2, size, GRAY);
        for radius in [128, 129, 256, 321, 384, 700, 5000] {
            let blurred = apply(stream, &source, |source, target| image::box_blur(stream, source, target, radius));
            check(radius, &blurred, 2e-6, |x, y| reference::box_blur(&source, radius, x, y));
        }
    }
}

#[test]
fn a_wild_pixel_changes_only_the_windows_that_hold_it() {
    let device = common::device();
    let stream = &device.stream();
    for wild in [f32::NAN, f32::INFINITY, 1e30] {
        let mut source = Picture::random(3, [70, 60], GRAY);
        source.values[25 * 70 + 30] = wild;
        for radius in [2, 11] {
            let blurred = apply(stream, &source, |source, target| image::box_blur(stream, source, target, radius));
            check((wild, radius), &blurred, 2e-6, |x, y| reference::box_blur(&source, radius, x, y));
        }
        let blurred = apply(stream, &source, |source, target| image::gaussian_blur(stream, source, target, 1.0));
        check(wild, &blurred, 2e-6, |x, y| reference::gaussian_blur(&source, 1.0, x, y));
    }
}

#[test]
fn the_narrowest_and_the_widest_shape_of_the_box_blur_agree() {
    let device = common::device();
    let stream = &device.stream();
    let (source, candidates) = (Picture::random(4, [40, 150], GRAY), Candidate::windows(1));
    for candidate in [candidates.first().unwrap(), candidates.last().unwrap()] {
        for radius in [2, 9, 67] {
            let blurred = apply(stream, &source, |source, target| candidate.box_blur(stream, source, target, radius));
            check(&candidate.name, &blurred, 2e-6, |x, y| reference::box_blur(&source, radius, x, y));
        }
    }
}

#[test]
fn a_gaussian_blur_matches_its_definition_at_any_size() {
    let device = common::device();
    let stream = &device.stream();
    let small = SIZES.into_iter().flat_map(|size| [0.0, 0.7, 2.5].map(|sigma| (size, sigma)));
    for (size, sigma) in small.chain([([7, 5], 30.0), ([150, 2], 19.0)]) {
        for channels in [GRAY, RGBA] {
            let source = Picture::random(5, size, channels);
            let blurred = apply(stream, &source, |source, target| image::gaussian_blur(stream, source, target, sigma));
            check((channels, sigma), &blurred, 2e-6, |x, y| reference::gaussian_blur(&source, sigma.into(), x, y));
        }
    }
}

#[test]
fn the_median_is_the_middle_of_its_window_at_any_size_and_radius() {
    let device = common::device();
    let stream = &device.stream();
    let small = SIZES.into_iter().flat_map(|size| [0, 1, 2, 3].map(|radius| (size, radius)));
    for (size, radius) in small.chain([([7, 5], 40), ([20, 13], 11)]) {
        let mut source = Picture::random(6, size, RGBA);
        // Both signs, with ties in one channel and a wide range in another.
        for pixel in source.values.chunks_mut(4) {
            [pixel[0], pixel[1], pixel[2]] =
                [pixel[0] - 0.5, (4.0 * pixel[1]).floor(), (80.0 * pixel[2] - 40.0).sinh()];
        }
        source.values[3] = f32::NAN;
        let median = apply(stream, &source, |source, target| image::median(stream, source, target, radius));
        check(radius, &median, 0.0, |x, y| reference::median(&source, radius, x, y));
    }
}
