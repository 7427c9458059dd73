//! An image that does not bind gives the same bits as one that does.

use crate::harness::*;
use crate::picture::Picture;
use crate::{common, editing::edited, full_edit::FullEdit, resize::resized};
use lapilli::Stream;
use lapilli::image::{self, Filter, Orientation, Warp};

#[track_caller]
fn assert_same_in_tiles(work: impl Fn(&Stream) -> Vec<Picture>) {
    let (whole, cramped) = (common::device(), cramped_device());
    for (index, (whole, tiled)) in work(&whole.stream()).iter().zip(work(&cramped.stream())).enumerate() {
        check_picture(index, &tiled, 0.0, whole);
    }
}

#[test]
fn filters_are_the_same_in_tiles_even_if_taller_than_the_rows_that_bind() {
    let (photo, tall, wide) =
        (Picture::random(1, [90, 70], RGBA), Picture::random(2, [9, 900], GRAY), Picture::random(3, [1100, 3], RGBA));
    assert_same_in_tiles(|stream| {
        let blurred = |source, radius| apply(stream, source, |from, to| image::box_blur(stream, from, to, radius));
        let turned = |orientation: Orientation| {
            let target = (orientation.size(photo.size), RGBA);
            apply_into(stream, &photo, target, |source, target| image::orient(stream, source, target, orientation))
        };
        vec![
            blurred(&photo, 1),
            blurred(&photo, 20),
            blurred(&photo, 1000),
            blurred(&tall, 400),
            blurred(&wide, 5),
            apply(stream, &photo, |source, target| image::gaussian_blur(stream, source, target, 2.0)),
            apply(stream, &wide, |source, target| image::white_balance(stream, source, target, [2.0, 1.0, 0.5])),
            resized(stream, &photo, [41, 33], Filter::Lanczos3),
            resized(stream, &photo, [150, 101], Filter::Bicubic),
            resized(stream, &photo, [2, 1], Filter::Bicubic),
            apply(stream, &photo, |source, target| image::median(stream, source, target, 7)),
            apply(stream, &wide, |from, to| image::warp(stream, from, to, Warp::crop([550.0, 1.0], wide.size, 3.1))),
            turned(Orientation::Rotate90),
            turned(Orientation::Rotate180),
        ]
    });
}

#[test]
fn a_pipeline_is_the_same_in_tiles() {
    let mut edit = FullEdit { size: [90, 70], radius: 6 }.edit();
    edit.finish.grain = 0.3;
    assert_same_in_tiles(|stream| edited(stream, [90, 70], std::slice::from_ref(&edit)));
}
