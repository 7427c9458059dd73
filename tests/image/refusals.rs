use crate::common::{self, assert_invalid};
use crate::harness::*;
use lapilli::image::*;

#[test]
fn a_view_must_hold_its_pixels() {
    let device = common::device();
    let buffer = device.stream().zeros::<f32>(12).unwrap();
    let gray = Format::GRAY_F32;
    assert_invalid(Image::new(&buffer, [5, 2], gray), "take 40 bytes, but the view has 48");
    assert_invalid(Image::strided(&buffer, [5, 3], 5, gray), "take 60 bytes");
    assert_invalid(Image::strided(&buffer, [5, 2], 4, gray), "the stride is 16");
    assert_invalid(Image::strided(&buffer, [1, 2], usize::MAX / 4, gray), "but the view has 48");
    assert_invalid(Image::new(&buffer, [u32::MAX; 2], gray), "too large");
    let bytes = buffer.view().cast::<u8>().unwrap();
    assert_invalid(Image::new(bytes.slice(1..5).unwrap(), [1, 1], gray), "multiple of 4");
    let image = Image::strided(&buffer, [5, 2], 7, gray).unwrap();
    assert_invalid(image.crop([u32::MAX, 0], [2, 1]), "not within 5×2");
    let part = image.crop([1, 0], [3, 2]).unwrap();
    assert_eq!(Image::strided(part.bytes(), part.size(), part.stride_bytes(), gray).unwrap(), part);
    assert_eq!(part.bytes(), bytes.slice(4..44).unwrap());
    assert_eq!(image.crop([5, 2], [0, 0]).unwrap().size(), [0, 0]);
}

#[test]
fn bad_arguments_are_named_and_nothing_is_written() {
    let device = common::device();
    let stream = &device.stream();
    let canvas = |size, format| Canvas::dirty(stream, size, format);
    let (mut color, mut gray) = (canvas([6, 4], Format::RGBA_F32), canvas([6, 4], Format::GRAY_F32));
    let (other, plane) = (canvas([6, 4], Format::RGBA_F32), canvas([6, 4], Format::GRAY_F32));
    let (source, plane, target, to_plane) = (other.view(), plane.view(), color.view_mut(), gray.view_mut());
    let [left, right] = [0, 1].map(|x| target.crop([x, 0], [5, 4]).unwrap());
    let empty = source.crop([0, 0], [0, 4]).unwrap();

    assert_invalid(box_blur(stream, target, target, 1), "`source` overlaps the target");
    assert_invalid(box_blur(stream, source, left, 1), "`target` is 5×4, and must be 6×4");
    assert_invalid(box_blur(stream, source, to_plane, 1), "`target` is Gray");
    assert_invalid(white_balance(stream, left, right, [1.0; 3]), "not the same image");
    assert_invalid(white_balance(stream, source, target, [1.0, f32::NAN, 1.0]), "`gains` is not finite");
    assert_invalid(gaussian_blur(stream, source, target, -1.0), "`sigma` is -1");
    assert_invalid(median(stream, source, target, 41), "`radius` is 41");
    assert_invalid(subsample(stream, source, target, 0), "`factor` is 0");
    assert_invalid(resize(stream, empty, target, Filter::Box), "0×4 cannot be resized to 6×4");
    assert_invalid(Resize::new(stream, [1 << 20, 1], [1, 1], Filter::Box), "a column is 1048576 pixels long");
    assert_invalid(Resize::new(stream, [1, 200_000], [1, 8], Filter::Box), "rows is 200000 pixels long");
    assert_invalid(
        Resize::new(stream, [3, 3], [6, 4], Filter::Box).unwrap().run(stream, source, target),
        "must be 3×3",
    );
    assert_invalid(orient(stream, source, target, Orientation::Rotate90), "must be 4×6");
    assert_invalid(convert(stream, source, to_plane), "`target` is Gray");
    assert_invalid(guided_filter(stream, plane, plane, to_plane, 1, 0.0), "`epsilon` is 0");
    assert_invalid(guided_filter(stream, source, plane, to_plane, 1, 0.1), "`guide` is Rgba");
    assert_invalid(dehaze(stream, source, target, Haze::new(2.0)), "is 2");
    assert_invalid(remove_red_eye(stream, source, target, &[Eye::new([0.0; 2], 1.0); 17]), "17 eyes");
    assert_invalid(warp(stream, empty, target, Warp::default()), "`source` is empty");
    assert_invalid(warp(stream, source, target, Warp::default().filter(Filter::Lanczos3)), "not Lanczos3");
    assert_invalid(warp(stream, source, target, Warp::perspective([[1.0; 2]; 4], [6, 4])), "not finite");
    let (mut opaque, mut fade) = (canvas([6, 4], Format::new(RGB, Sample::F32)), Edit::default());
    fade.warp = Some(Warp::default().fade_outside(true));
    assert_invalid(Pipeline::new(stream, source, opaque.view_mut(), &fade), "`target` is Rgb");
    let drawn = |shape| draw_mask(stream, source, to_plane, &Mask::new(shape));
    assert_invalid(drawn(Shape::linear([1.0; 2], [1.0; 2])), "ends are the same");
    assert_invalid(drawn(Shape::radial([1.0; 2], [0.0, 1.0], 0.0, 0.5)), "radius` is 0");
    assert_invalid(drawn(Shape::brush(&[[1.0; 2]; 5000], 1.0, 0.5)), "the limit is 4096");
    assert_invalid(
        finish(stream, source, target, &Finish::default(), &[(plane, Adjustments::default()); 9]),
        "9 masks",
    );
    assert!([color, gray].iter().all(|canvas| canvas.read(stream).values.iter().all(|value| value.is_nan())));
}

#[test]
fn an_empty_image_is_no_work() {
    let device = common::device();
    let stream = &device.stream();
    for size in [[0, 0], [0, 5], [5, 0]] {
        let image = |format| ImageBuffer::zeros(stream, size, format).unwrap();
        let (source, mut target, mut plane) =
            (image(Format::RGBA_F32), image(Format::RGBA_F32), image(Format::GRAY_F32));
        box_blur(stream, &source, &mut target, 3).unwrap();
        gaussian_blur(stream, &source, &mut target, 3.0).unwrap();
        median(stream, &source, &mut target, 3).unwrap();
        resize(stream, &source, &mut target, Filter::Nearest).unwrap();
        resize(stream, &ImageBuffer::zeros(stream, [2, 2], Format::RGBA_F32).unwrap(), &mut target, Filter::Box)
            .unwrap();
        subsample(stream, &source, &mut target, 1).unwrap();
        draw_mask(stream, &source, &mut plane, &Mask::default().refine(2)).unwrap();
        let mut edit = Edit::default();
        (edit.warp, edit.haze) = (Some(Warp::default()), Some(Haze::new(0.5)));
        Pipeline::new(stream, &source, &mut target, &edit).unwrap().run(stream, &edit).unwrap();
    }
    for (from, to) in [([0, 0], [0, 5]), ([4, 0], [0, 5]), ([0, 4], [5, 0]), ([1, 1 << 20], [0, 1])] {
        let [source, mut target] = [from, to].map(|size| ImageBuffer::zeros(stream, size, Format::GRAY_F32).unwrap());
        resize(stream, &source, &mut target, Filter::Bicubic).unwrap();
    }
}
