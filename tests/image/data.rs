//! The error bounds on constant, one-signed and offset images, where rounding errors do not cancel.

use crate::editing::drawn;
use crate::harness::*;
use crate::picture::Picture;
use crate::resize::resized;
use crate::{common, reference, stages};
use lapilli::image::{self, Channels, Filter, Finish, Haze, Mask, Noise, Shape};

/// `offset` plus noise from 0 to `amplitude`.
fn shifted(seed: u64, size: [u32; 2], channels: Channels, (offset, amplitude): (f32, f32)) -> Picture {
    let noise = Picture::random(seed, size, channels);
    Picture { values: noise.values.iter().map(|noise| offset + amplitude * noise).collect(), ..noise }
}

const KINDS: [(f32, f32); 5] = [(0.7, 0.0), (1.1, 0.0), (0.0, 1.0), (-1.0, 0.01), (1000.0, 1.0)];

#[test]
fn a_steep_resize_keeps_its_bound() {
    let device = common::device();
    let stream = &device.stream();
    for kind in KINDS {
        for from in [[64, 64], [50_000, 1], [1, 50_000], [300, 300]] {
            let source = shifted(1, from, GRAY, kind);
            let mean = reference::subsample(&source, u32::MAX, 0, 0);
            check((kind, from), &resized(stream, &source, [1, 1], Filter::Box), 1e-5, |_, _| mean);
            let expected = |x, y| reference::resize(&source, [1, 1], Filter::Lanczos3, x, y);
            check((kind, from), &resized(stream, &source, [1, 1], Filter::Lanczos3), 1e-5, expected);
        }
    }
}

#[test]
fn a_wide_gaussian_blur_keeps_its_bound_and_an_infinity() {
    let device = common::device();
    let stream = &device.stream();
    for size in [[500, 1], [1, 500]] {
        let blurred =
            |source: &Picture| apply(stream, source, |from, to| image::gaussian_blur(stream, from, to, 120.0));
        for value in [0.7, 1.1, 1000.1, f32::INFINITY] {
            let source = shifted(1, size, GRAY, (value, 0.0));
            check_picture((value, size), &blurred(&source), 2e-6, &source);
        }
    }
}

#[test]
fn a_wide_box_blur_keeps_its_bound() {
    let device = common::device();
    let stream = &device.stream();
    for kind in KINDS {
        for (size, radius) in [([128, 128], 64), ([1, 200_000], 150_000)] {
            let source = shifted(2, size, GRAY, kind);
            let blurred = apply(stream, &source, |from, to| image::box_blur(stream, from, to, radius));
            let is_sampled = |x, y| x % 50 == 0 && y % (i64::from(size[1]) / 8) == 0;
            let expected =
                |x, y| if is_sampled(x, y) { reference::box_blur(&source, radius, x, y) } else { blurred.at(x, y) };
            check((kind, radius), &blurred, 2e-6, expected);
        }
    }
}

#[test]
fn a_guided_filter_does_not_depend_on_the_offset_of_its_guide() {
    let device = common::device();
    let stream = &device.stream();
    let (size, epsilon) = ([40, 700], 1e-3);
    let subject = Picture::random(3, size, GRAY);
    for (offset, amplitude) in [(0.7, 0.0), (1000.0, 0.0), (-100.0, 1.0), (1000.0, 1.0)] {
        let guide = shifted(3, size, GRAY, (offset, amplitude));
        let centered = Picture { values: guide.values.iter().map(|value| value - offset).collect(), ..guide.clone() };
        let on_device = Canvas::of(stream, &guide);
        // The result is a slope of about 1 times the guide, plus an intercept, and both are rounded at that size.
        let tolerance = 3e-5 + 1e-6 * f64::from(offset.abs());
        for radius in [2, 21, 150, 400, 1000] {
            let guided = apply(stream, &subject, |source, target| {
                image::guided_filter(stream, on_device.view(), source, target, radius, epsilon)
            });
            let expected = stages::guided(&centered, &subject, radius, epsilon.into());
            check_picture((offset, radius), &guided, tolerance, &expected);
        }
        let own = apply(stream, &guide, |from, to| image::guided_filter(stream, from, from, to, 5, 0.1));
        let expected = stages::guided(&centered, &centered, 5, 0.1);
        check(offset, &own, 2e-6, |x, y| expected.at(x, y).map(|value| value + f64::from(offset)));
    }
}

#[test]
fn the_stages_of_an_edit_keep_their_bound_on_flat_and_faintly_textured_light() {
    let device = common::device();
    let stream = &device.stream();
    let size = [75, 50];
    let mask = Mask::new(Shape::linear([0.0, 10.0], [20.0, 40.0]));
    let (noise, haze, mut finish) = (Noise::new(0.8, 1.0), Haze::new(0.7), Finish::default());
    finish.adjustments.clarity = 1.0;
    finish.adjustments.highlights = -0.5;
    let mut failures = Vec::new();
    for level in [0.02, 0.18, 0.7, 1.1, 3.0, 5.5, 7.0] {
        for texture in [0.0, 0.02, 0.14] {
            let gray = shifted(4, size, GRAY, (level, level * texture));
            let source = Picture::from_fn(size, RGB, |x, y| [1.0, 1.0, 0.1, 1.0].map(|tint| tint * gray.at(x, y)[0]));
            let refined = stages::guided(&stages::guide(&source), &drawn(stream, &source, &mask), 9, 2e-3);
            let results = [
                (
                    "denoise",
                    apply(stream, &source, |from, to| image::denoise(stream, from, to, noise)),
                    stages::denoise(&source, noise),
                ),
                (
                    "dehaze",
                    apply(stream, &source, |from, to| image::dehaze(stream, from, to, haze)),
                    stages::dehaze(&source, haze),
                ),
                (
                    "finish",
                    apply(stream, &source, |from, to| image::finish(stream, from, to, &finish, &[])),
                    stages::finish(&source, &finish, &[]),
                ),
                ("refine", drawn(stream, &source, &mask.clone().refine(9)), refined),
            ];
            for (stage, actual, expected) in results {
                let pairs = actual.values.iter().zip(&expected.values);
                let errors = pairs.map(|(actual, expected)| (actual - expected).abs() / expected.abs().max(1.0));
                let error = errors.max_by(f32::total_cmp).unwrap();
                failures.extend((error.is_nan() || error > 1e-2).then_some((stage, level, texture, error)));
            }
        }
    }
    assert_eq!(failures, []);
}
