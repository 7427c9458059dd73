//! Against what Pillow and SciPy computed. `make_peers.py` writes the file.

use crate::common;
use crate::harness::*;
use crate::picture::Picture;
use lapilli::image::{self, Filter};
use serde_json::{Value, from_value};

#[test]
fn resizing_agrees_with_pillow_and_the_blurs_with_scipy() {
    let device = common::device();
    let stream = &device.stream();
    let cases: Vec<Value> = serde_json::from_str(include_str!("peers.json")).unwrap();
    let picture = |case: &Value| Picture {
        size: from_value(case["size"].clone()).unwrap(),
        channels: GRAY,
        values: from_value(case["values"].clone()).unwrap(),
    };
    let source = picture(&cases[0]);
    for case in &cases[1..] {
        let (operation, argument) = (case["operation"].as_str().unwrap(), case["argument"].as_f64().unwrap());
        let expected = picture(case);
        let actual = apply_into(stream, &source, (expected.size, GRAY), |source, target| match operation {
            "nearest" => image::resize(stream, source, target, Filter::Nearest),
            "box" => image::resize(stream, source, target, Filter::Box),
            "bilinear" => image::resize(stream, source, target, Filter::Bilinear),
            "bicubic" => image::resize(stream, source, target, Filter::Bicubic),
            "lanczos3" => image::resize(stream, source, target, Filter::Lanczos3),
            "subsample" => image::subsample(stream, source, target, argument as u32),
            "box_blur" => image::box_blur(stream, source, target, argument as u32),
            "gaussian_blur" => image::gaussian_blur(stream, source, target, argument as f32),
            "median" => image::median(stream, source, target, argument as u32),
            _ => panic!("{operation} is not known"),
        });
        check((operation, argument), &actual, 1e-5, |x, y| expected.at(x, y));
    }
}
