use crate::harness::*;
use crate::picture::Picture;
use crate::{common, reference};
use lapilli::image::{self, Channels, Format, ImageBuffer, Orientation, Sample};

#[test]
fn each_orientation_moves_each_pixel_to_its_place() {
    let device = common::device();
    let stream = &device.stream();
    for orientation in (1..=8).map(|value| Orientation::from_exif(value).unwrap()) {
        for (size, channels) in SIZES.into_iter().flat_map(|size| [(size, GRAY), (size, RGBA)]) {
            let (source, target) = (Picture::random(1, size, channels), (orientation.size(size), channels));
            let turned = apply_into(stream, &source, target, |from, to| image::orient(stream, from, to, orientation));
            check(orientation, &turned, 0.0, |x, y| reference::orient(&source, orientation, x, y));
        }
    }
    assert_eq!([0, 9].map(Orientation::from_exif), [None; 2]);
}

#[test]
fn each_format_is_stored_and_loaded_at_any_offset_and_its_neighbors_are_untouched() {
    let device = common::device();
    let stream = &device.stream();
    // The tolerance is half a step at white. The gap is in samples.
    let cases = [
        (RGBA, Sample::F32, 1, 0.0),
        (Channels::Pair, Sample::F32, 2, 0.0),
        (RGBA, Sample::F16, 4, 5e-4),
        (Channels::Pair, Sample::F16, 2, 5e-4),
        (RGB, Sample::F16, 1, 5e-4),
        (RGBA, Sample::Srgb8, 4, 4.5e-3),
        (RGBA, Sample::Srgb8, 1, 4.5e-3),
        (RGB, Sample::Srgb8, 2, 4.5e-3),
        (GRAY, Sample::U8, 3, 2e-3),
        (RGBA, Sample::Srgb16, 4, 2e-5),
        (GRAY, Sample::U16, 1, 8e-6),
    ];
    for (channels, sample, gap, tolerance) in cases {
        let (format, picture) = (Format::new(channels, sample), Picture::random(2, [37, 5], channels));
        let mut narrow = Canvas::with_gap(stream, picture.size, format, gap * sample.bytes());
        let wide = apply(stream, &picture, |source, target| {
            image::convert(stream, source, narrow.view_mut())?;
            image::convert(stream, narrow.view(), target)
        });
        let narrow = narrow.read(stream);
        check(format, &narrow, tolerance, |x, y| picture.at(x, y));
        check(format, &wide, 2e-6, |x, y| narrow.at(x, y));
    }
}

#[test]
fn every_srgb_value_survives_a_trip_through_linear_light() {
    let device = common::device();
    let stream = &device.stream();
    let (bytes, words): (Vec<u8>, Vec<u16>) = ((0..=u8::MAX).collect(), (0..=u16::MAX).collect());
    for (sample, data) in [(Sample::Srgb8, &bytes[..]), (Sample::Srgb16, bytemuck::cast_slice(&words))] {
        let (size, format) = ([(data.len() / sample.bytes()) as u32, 1], Format::new(GRAY, sample));
        let source = ImageBuffer::upload(stream, data, size, format).unwrap();
        let mut linear = ImageBuffer::zeros(stream, size, Format::GRAY_F32).unwrap();
        let mut back = ImageBuffer::zeros(stream, size, format).unwrap();
        image::convert(stream, &source, &mut linear).unwrap();
        image::convert(stream, &linear, &mut back).unwrap();
        assert!(back.to_vec::<u8>(stream).unwrap() == data);
    }
}

#[test]
fn integers_clamp_and_channels_convert() {
    let device = common::device();
    let stream = &device.stream();
    let wild = ImageBuffer::upload(stream, &[-1.0, f32::NAN, f32::INFINITY, 7.0], [1, 1], Format::RGBA_F32).unwrap();
    let mut bytes = ImageBuffer::zeros(stream, [1, 1], Format::RGBA_SRGB8).unwrap();
    image::convert(stream, &wild, &mut bytes).unwrap();
    assert_eq!(bytes.to_vec::<u8>(stream).unwrap(), [0, 0, 255, 255]);

    let converted = |values: &[f32], from, to| {
        let source = Picture { size: [1, 1], channels: from, values: values.to_vec() };
        apply_into(stream, &source, ([1, 1], to), |source, target| image::convert(stream, source, target)).values
    };
    assert_eq!(converted(&[0.25], GRAY, RGBA), [0.25, 0.25, 0.25, 1.0]);
    assert_eq!(converted(&[1.0, 0.5, 0.25, 0.5], RGBA, FOUR), [0.5, 0.25, 0.125, 0.5]);
    assert_eq!(converted(&[0.5, 0.25, 0.125, 0.5], FOUR, RGBA), [1.0, 0.5, 0.25, 0.5]);
}
