use crate::harness::*;
use crate::picture::Picture;
use crate::{common, stages};
use lapilli::image::{self, Eye, Format, Haze, Noise};

#[test]
fn the_guided_filter_matches_its_definition_with_its_own_guide_and_with_another() {
    let device = common::device();
    let stream = &device.stream();
    for size in SIZES {
        let (guide, subject) = (Picture::random(1, size, GRAY), Picture::random(2, size, GRAY));
        let on_device = Canvas::of(stream, &guide);
        for (radius, epsilon) in [(0, 0.1), (2, 0.01), (9, 0.05), (300, 0.2)] {
            let own = apply(stream, &guide, |from, to| image::guided_filter(stream, from, from, to, radius, epsilon));
            check_picture(radius, &own, 3e-5, &stages::guided(&guide, &guide, radius, epsilon.into()));
            let guided = apply(stream, &subject, |source, target| {
                image::guided_filter(stream, on_device.view(), source, target, radius, epsilon)
            });
            check_picture(radius, &guided, 3e-5, &stages::guided(&guide, &subject, radius, epsilon.into()));
        }
    }
}

#[test]
fn the_dark_channel_is_the_least_sample_in_its_window() {
    let device = common::device();
    let stream = &device.stream();
    for size in SIZES {
        let source = Picture::random(3, size, RGBA);
        for radius in [0, 2, 8, 13, 140] {
            let dark =
                apply_into(stream, &source, (size, GRAY), |from, to| image::dark_channel(stream, from, to, radius));
            check_picture(radius, &dark, 0.0, &stages::dark_channel(&source, [1.0; 3], radius));
        }
    }
}

#[test]
fn haze_removal_and_noise_reduction_match_their_definitions() {
    let device = common::device();
    let stream = &device.stream();
    for source in SIZES.map(stages::scene) {
        let (mut haze, noise) = (Haze::new(0.7), Noise::new(0.8, 1.0));
        haze.airlight = [0.9, 1.0, 1.1];
        let clear = apply(stream, &source, |source, target| image::dehaze(stream, source, target, haze));
        check_picture(haze, &clear, HALF_TOLERANCE, &stages::dehaze(&source, haze));
        let smooth = apply(stream, &source, |source, target| image::denoise(stream, source, target, noise));
        check_picture(noise, &smooth, HALF_TOLERANCE, &stages::denoise(&source, noise));

        let unchanged = apply(stream, &source, |from, to| image::denoise(stream, from, to, Noise::new(0.0, 0.0)));
        assert_eq!(unchanged, source);
    }
}

#[test]
fn a_recorded_operation_keeps_its_settings_and_reads_new_pixels_at_each_replay() {
    let device = common::device();
    let stream = &device.stream();
    let (size, haze) = ([33, 17], Haze::new(0.7));
    let [mut source, mut target] = [(); 2].map(|()| Canvas::dirty(stream, size, Format::RGBA_F32));
    let graph = stream.record(|stream| image::dehaze(stream, source.view(), target.view_mut(), haze)).unwrap();
    for picture in [stages::scene(size), Picture::random(5, size, RGBA)] {
        source = source.holding(stream, &picture);
        stream.replay(&graph).unwrap();
        assert_eq!(target.read(stream), apply(stream, &picture, |from, to| image::dehaze(stream, from, to, haze)));
    }
}

#[test]
fn red_eye_removal_darkens_a_red_pupil_and_leaves_skin_and_lips_alone() {
    let device = common::device();
    let stream = &device.stream();
    let (pupil, skin, eyes) = ([0.6, 0.04, 0.06, 1.0], [0.7, 0.42, 0.3, 1.0], [Eye::new([10.0, 10.0], 8.0)]);
    let is_red = |x: i64, y: i64| (x - 10).abs().max((y - 10).abs()) < 3 || y > 20;
    let face = Picture::from_fn([20, 24], RGBA, |x, y| if is_red(x, y) { pupil } else { skin });
    let fixed = apply(stream, &face, |source, target| image::remove_red_eye(stream, source, target, &eyes));
    check("face", &fixed, 1e-6, |x, y| if is_red(x, y) && y < 20 { [0.05, 0.04, 0.06, 1.0] } else { face.at(x, y) });

    let source = Picture::random(4, [30, 20], RGBA);
    let fixed = apply(stream, &source, |source, target| image::remove_red_eye(stream, source, target, &eyes));
    check_picture("noise", &fixed, 1e-5, &stages::remove_red_eye(&source, &eyes));
}
