use crate::harness::*;
use crate::picture::Picture;
use crate::{common, reference};
use lapilli::image::{self, Filter, Format, Orientation, Warp};
use std::f32::consts::FRAC_PI_2;

#[test]
fn a_warp_samples_where_its_matrix_and_its_lens_say_and_tells_what_is_outside() {
    let device = common::device();
    let stream = &device.stream();
    // The horizon crosses the target. Near it, rounding moves a place by a thousandth of a pixel.
    let (matrix, lens) = ([[0.9, 0.2, -3.0], [-0.1, 1.1, 1.5], [-0.031, 0.004, 1.0]], [0.05, -0.02, 0.01]);
    let triangle: fn(f64) -> f64 = |offset| (1.0 - offset.abs()).max(0.0);
    for (filter, weight) in [(Filter::Bilinear, triangle), (Filter::Bicubic, reference::cubic)] {
        for size in SIZES {
            let (source, [width, height]) = (Picture::random(1, size, FOUR), size.map(f64::from));
            let place = |x: i64, y: i64| {
                let [u, v, w] = matrix.map(|[a, b, c]: [f32; 3]| {
                    f64::from(a) * (x as f64 + 0.5) + f64::from(b) * (y as f64 + 0.5) + f64::from(c)
                });
                let (u, v) = (u / w - width / 2.0, v / w - height / 2.0);
                let r = 2.0 * u.hypot(v) / width.hypot(height);
                let scale = 1.0 + (1..).zip(lens).map(|(i, k): (_, f32)| f64::from(k) * r.powi(2 * i)).sum::<f64>();
                if w > 0.0 { [width / 2.0 + u * scale, height / 2.0 + v * scale] } else { [-9.0; 2] }
            };
            let (warp, mut coverage) =
                (Warp::projective(matrix).lens(lens).filter(filter), Canvas::dirty(stream, [40, 21], Format::GRAY_F32));
            let warped = apply_into(stream, &source, ([40, 21], FOUR), |source, target| {
                image::warp_with_coverage(stream, source, target, coverage.view_mut(), warp)
            });
            check(filter, &warped, 5e-3, |x, y| reference::sample(&source, weight, place(x, y)));
            let inside = |at: f64, len: f64| (at.min(len - at) + 0.5).clamp(0.0, 1.0);
            let covered = |x, y| [inside(place(x, y)[0], width) * inside(place(x, y)[1], height); 4];
            check(filter, &coverage.read(stream), 5e-3, covered);
        }
    }
}

#[test]
fn crops_quarter_turns_and_quadrilaterals_land_where_they_should() {
    let device = common::device();
    let stream = &device.stream();
    let source = Picture::random(2, [30, 20], RGBA);
    let warped = |source: &Picture, size, warp: Warp| {
        apply_into(stream, source, (size, source.channels), |from, to| image::warp(stream, from, to, warp))
    };
    let crop = warped(&source, [8, 6], Warp::crop([14.0, 8.0], [8, 6], 0.0).filter(Filter::Nearest));
    check("crop", &crop, 0.0, |x, y| source.at(x + 10, y + 5));
    let turned = warped(&source, [20, 30], Warp::crop([15.0, 10.0], [20, 30], FRAC_PI_2).filter(Filter::Nearest));
    check("turn", &turned, 0.0, |x, y| reference::orient(&source, Orientation::Rotate90, x, y));
    let moved = warped(&source, [30, 20], Warp::affine([[1.0, 0.0, -4.0], [0.0, 1.0, 0.0]]).fade_outside(true));
    check("fade", &moved, 1e-6, |x, y| {
        std::array::from_fn(|c| if c == 3 && x < 4 { 0.0 } else { source.at(x - 4, y)[c] })
    });

    // Each pixel holds its own place, so the target's corners show where they came from.
    let places = Picture::from_fn([30, 20], RGBA, |x, y| [x as f64 + 0.5, y as f64 + 0.5, 0.0, 1.0]);
    let corners = [[5.0, 3.0], [24.0, 6.0], [27.0, 15.0], [3.0, 17.0]];
    let flat = warped(&places, [200, 100], Warp::perspective(corners, [200, 100]));
    for ((x, y), corner) in [(0, 0), (199, 0), (199, 99), (0, 99)].into_iter().zip(corners) {
        assert!((0..2).all(|axis| (flat.at(x, y)[axis] - f64::from(corner[axis])).abs() < 0.15), "{:?}", flat.at(x, y));
    }
}
