//! An error names the operation that was called, not the kernel or the copy in which it arose.

use crate::common;
use lapilli::Error;
use lapilli::image::{self, Edit, Filter, Finish, Format, Haze, ImageBuffer, Mask, Noise, Pipeline, Shape, Warp};

#[test]
fn an_image_of_another_device_is_refused_in_the_name_of_the_call() {
    let (device, other) = (common::device(), common::device());
    let stream = &device.stream();
    let formats = [Format::RGBA_F32, Format::GRAY_F32];
    let [color, gray] = &formats.map(|format| ImageBuffer::zeros(&other.stream(), [4, 4], format).unwrap());
    let [mut to_color, mut to_gray] = formats.map(|format| ImageBuffer::zeros(stream, [4, 4], format).unwrap());
    let (to_color, to_gray) = (to_color.view_mut(), to_gray.view_mut());
    let mask = Mask::new(Shape::linear([0.0, 0.0], [1.0, 1.0]));
    for (name, result) in [
        ("box_blur", image::box_blur(stream, gray, to_gray, 1)),
        ("chroma", image::chroma(stream, color, to_gray)),
        ("convert", image::convert(stream, color, to_color)),
        ("dark_channel", image::dark_channel(stream, color, to_gray, 1)),
        ("dehaze", image::dehaze(stream, color, to_color, Haze::new(0.5))),
        ("denoise", image::denoise(stream, color, to_color, Noise::new(0.5, 0.5))),
        ("draw_mask", image::draw_mask(stream, color, to_gray, &mask.refine(1))),
        ("finish", image::finish(stream, color, to_color, &Finish::default(), &[])),
        ("gaussian_blur", image::gaussian_blur(stream, gray, to_gray, 1.0)),
        ("guided_filter", image::guided_filter(stream, gray, gray, to_gray, 1, 0.1)),
        ("median", image::median(stream, gray, to_gray, 1)),
        ("Pipeline", Pipeline::new(stream, color, to_color, &Edit::default()).map(drop)),
        ("resize", image::resize(stream, gray, to_gray, Filter::Box)),
        ("subsample", image::subsample(stream, gray, to_gray, 1)),
        ("warp", image::warp(stream, color, to_color, Warp::default())),
        ("warp_with_coverage", image::warp_with_coverage(stream, color, to_color, to_gray, Warp::default())),
        ("white_balance", image::white_balance(stream, color, to_color, [1.0; 3])),
    ] {
        let expected = Error::invalid_argument(&format!("image::{name}"), "a buffer belongs to another device");
        assert_eq!(result, Err(expected));
    }
}
