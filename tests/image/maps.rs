use crate::harness::*;
use crate::picture::Picture;
use crate::{common, reference};
use lapilli::image;

#[test]
fn the_point_maps_match_their_definitions() {
    let device = common::device();
    let stream = &device.stream();
    for size in SIZES.into_iter().chain([[1100, 2]]) {
        // These maps take the samples as they are, even if premultiplied.
        let mut source = Picture::random(1, size, FOUR);
        source.values[..3].copy_from_slice(&[0.0, -0.5, 0.0]);
        let gains = [1.9, 1.0, 0.6];
        let balanced = apply(stream, &source, |source, target| image::white_balance(stream, source, target, gains));
        check("gains", &balanced, 1e-6, |x, y| reference::white_balance(source.at(x, y), gains));
        let logarithm = apply_into(stream, &source, (size, GRAY), |from, to| image::log_luminance(stream, from, to));
        check("luminance", &logarithm, 2e-6, |x, y| reference::log_luminance(source.at(x, y)));
        let chroma = apply_into(stream, &source, (size, GRAY), |from, to| image::chroma(stream, from, to));
        check("chroma", &chroma, 1e-5, |x, y| reference::chroma(source.at(x, y)));

        let mut canvas = Canvas::of(stream, &source);
        let image = canvas.view_mut();
        image::white_balance(stream, image, image, gains).unwrap();
        assert_eq!(canvas.read(stream), balanced);
    }
}

#[test]
fn the_reference_gives_the_published_oklab_of_white_and_of_red() {
    for (pixel, expected) in [([1.0; 4], [1.0, 0.0, 0.0]), ([1.0, 0.0, 0.0, 1.0], [0.627_96, 0.224_86, 0.125_85])] {
        assert!(
            reference::oklab(pixel).iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() < 1e-5)
        );
    }
}
