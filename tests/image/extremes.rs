//! Edits of light that is not finite or is far above white, and of premultiplied color.

use crate::editing::drawn;
use crate::full_edit::FullEdit;
use crate::harness::*;
use crate::picture::{Picture, places};
use crate::{common, stages};
use lapilli::Stream;
use lapilli::image::{self, Edit, Finish, Haze, Mask, Noise, Pipeline, Shape};

const SIZE: [u32; 2] = [75, 50];

/// With every stage but the warp, which would move pixels.
fn edit() -> Edit {
    let mut edit = FullEdit { size: SIZE, radius: 8 }.edit();
    edit.warp = None;
    edit
}

fn piped(stream: &Stream, source: &Picture) -> Picture {
    apply(stream, source, |from, to| Pipeline::new(stream, from, to, &edit())?.run(stream, &edit()).map(drop))
}

/// What `finish`, `denoise`, `dehaze` and a pipeline each make of a picture.
fn each_edit(stream: &Stream, source: &Picture) -> [Picture; 4] {
    [
        apply(stream, source, |from, to| image::finish(stream, from, to, &Finish::default(), &[])),
        apply(stream, source, |from, to| image::denoise(stream, from, to, Noise::new(0.8, 1.0))),
        apply(stream, source, |from, to| image::dehaze(stream, from, to, Haze::new(0.7))),
        piped(stream, source),
    ]
}

fn scene_times(gain: f64) -> Picture {
    let scene = stages::scene(SIZE);
    Picture::from_fn(SIZE, RGBA, |x, y| std::array::from_fn(|c| scene.at(x, y)[c] * if c < 3 { gain } else { 1.0 }))
}

#[test]
fn a_sample_that_is_not_finite_spoils_only_its_own_pixel() {
    let device = common::device();
    let stream = &device.stream();
    let mut source = stages::scene(SIZE);
    let clean = each_edit(stream, &source);
    for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        source.values[4 * (20 * SIZE[0] as usize + 10) + 1] = value;
        for (index, (edited, clean)) in each_edit(stream, &source).iter().zip(&clean).enumerate() {
            let spoiled = places(SIZE).filter(|&(x, y)| !edited.at(x, y).iter().all(|sample| sample.is_finite()));
            assert_eq!(spoiled.take(3).collect::<Vec<_>>(), [(10, 20)], "{value} in edit {index}");
            let is_near = |x: i64, y: i64| (x - 10).abs().max((y - 20).abs()) <= 2;
            check((value, index), edited, 0.05, |x, y| if is_near(x, y) { edited } else { clean }.at(x, y));
        }
    }
}

#[test]
fn light_far_above_white_is_edited_as_defined_and_stays_finite() {
    let device = common::device();
    let stream = &device.stream();
    let mask = Mask::new(Shape::linear([0.0, 10.0], [20.0, 40.0]));
    for (gain, tolerance) in [(8.0, 1e-2), (65_535.0, 3e-2)] {
        let source = scene_times(gain);
        let [finished, smooth, clear, _] = each_edit(stream, &source);
        check_picture(gain, &finished, 2e-4, &source);
        check_picture(gain, &smooth, tolerance, &stages::denoise(&source, Noise::new(0.8, 1.0)));
        check_picture(gain, &clear, tolerance, &stages::dehaze(&source, Haze::new(0.7)));
        let refined = stages::guided(&stages::guide(&source), &drawn(stream, &source, &mask), 9, 2e-3);
        check_picture(gain, &drawn(stream, &source, &mask.clone().refine(9)), tolerance, &refined);
    }
    for gain in [65_535.0, 1e20] {
        for (index, edited) in each_edit(stream, &scene_times(gain)).iter().enumerate() {
            assert!(edited.values.iter().all(|value| value.is_finite()), "{gain} in edit {index}");
        }
    }
}

#[test]
fn premultiplied_color_is_edited_as_straight_color_is_and_a_clear_pixel_gains_none() {
    let device = common::device();
    let stream = &device.stream();
    let premultiplied = |straight: &Picture| {
        Picture::from_fn(SIZE, FOUR, |x, y| {
            let [red, green, blue, alpha] = straight.at(x, y);
            [red * alpha, green * alpha, blue * alpha, alpha]
        })
    };
    let scene = stages::scene(SIZE);
    let straight = Picture::from_fn(SIZE, RGBA, |x, y| if y < 40 { scene.at(x, y) } else { [0.0; 4] });
    let edited = piped(stream, &premultiplied(&straight));
    // Near the clear part the two differ, since straight color is edited there too, and guides the later stages.
    let expected = premultiplied(&piped(stream, &straight));
    check("color", &edited, 2.0 * HALF_TOLERANCE, |x, y| if y < 20 { &expected } else { &edited }.at(x, y));
    check("clear", &edited, 0.0, |x, y| if y < 40 { edited.at(x, y) } else { [0.0; 4] });
}
