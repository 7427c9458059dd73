//! Masks, the last stage, and the pipeline.

use crate::common::assert_invalid;
use crate::full_edit::{FullEdit, adjustments};
use crate::harness::*;
use crate::picture::{Picture, places};
use crate::{common, stages};
use lapilli::image::{self, Edit, Finish, Format, Haze, ImageBuffer, Mask, Pipeline, Shape};
use lapilli::{Error, Limit, Stream};

pub fn drawn(stream: &Stream, source: &Picture, mask: &Mask) -> Picture {
    apply_into(stream, source, (source.size, GRAY), |source, target| image::draw_mask(stream, source, target, mask))
}

#[test]
fn masks_match_their_definitions_as_drawn_and_feathered_and_refined() {
    let device = common::device();
    let stream = &device.stream();
    for size in [[1, 1], [7, 5], [150, 100]] {
        let source = stages::scene(size);
        for (index, (mask, expected)) in (FullEdit { size, radius: 0 }).drawings(&source).into_iter().enumerate() {
            check_picture(index, &drawn(stream, &source, &mask), 1e-4, &expected);
            let (mask, expected) = (mask.feather(3), stages::blurred(&expected, 3));
            check_picture(index, &drawn(stream, &source, &mask), 1e-4, &expected);
            let expected = stages::guided(&stages::lightness(&source), &expected, 9, 2e-3);
            check_picture(index, &drawn(stream, &source, &mask.refine(9)), 2.0 * HALF_TOLERANCE, &expected);
        }
    }
}

#[test]
fn a_mask_may_be_empty_or_one_dab_or_thousands_of_points() {
    let device = common::device();
    let stream = &device.stream();
    let source = stages::scene([70, 40]);
    check("empty", &drawn(stream, &source, &Mask::default()), 0.0, |_, _| [0.0; 4]);
    let dab = drawn(stream, &source, &Mask::new(Shape::brush(&[[33.5, 30.5]], 4.0, 0.0)));
    assert_eq!([dab.at(33, 30), dab.at(31, 32), dab.at(38, 30)].map(|pixel| pixel[0]), [1.0, 1.0, 0.0]);
    let points: Vec<_> = (0..=4000u16).map(|step| [5.0 + f32::from(step) * 0.015, 20.0]).collect();
    let [many, two] = [&points[..], &[points[0], points[4000]]].map(|points| Mask::new(Shape::brush(points, 6.0, 0.7)));
    check_picture("stroke", &drawn(stream, &source, &many), 1e-4, &drawn(stream, &source, &two));
}

#[test]
fn the_finish_matches_its_definition_and_by_default_changes_nothing() {
    let device = common::device();
    let stream = &device.stream();
    for size in SIZES {
        let (source, finish) = (stages::scene(size), FullEdit { size, radius: 5 }.edit().finish);
        let locals: Vec<_> =
            (0..8u8).map(|i| (Picture::random(i.into(), size, GRAY), adjustments(0.05 * f32::from(i) - 0.2))).collect();
        let masks: Vec<_> = locals.iter().map(|(mask, _)| Canvas::of(stream, mask)).collect();
        let views: Vec<_> = masks.iter().zip(&locals).map(|(mask, local)| (mask.view(), local.1)).collect();
        let finished = apply(stream, &source, |source, target| image::finish(stream, source, target, &finish, &views));
        check_picture("all", &finished, HALF_TOLERANCE, &stages::finish(&source, &finish, &locals));
        let plain = apply(stream, &source, |from, to| image::finish(stream, from, to, &Finish::default(), &views[..0]));
        check_picture("none", &plain, 2e-5, &source);
    }
}

#[test]
fn dither_keeps_the_mean_between_two_steps_and_grain_has_no_bias() {
    let device = common::device();
    let stream = &device.stream();
    let gray = |step: f64| Picture::from_fn([64, 64], RGBA, |_, _| [from_srgb(step / 255.0), 0.2, 0.2, 1.0]);
    let reds = |step, finish: &Finish| {
        let mut bytes = ImageBuffer::zeros(stream, [64, 64], Format::RGBA_SRGB8).unwrap();
        image::finish(stream, Canvas::of(stream, &gray(step)).view(), &mut bytes, finish, &[]).unwrap();
        bytes.to_vec::<[u8; 4]>(stream).unwrap().into_iter().map(|pixel| f64::from(pixel[0])).collect::<Vec<_>>()
    };
    let (mut finish, mean) = (Finish::default(), |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64);
    let dithered = reds(120.3, &finish);
    assert!(dithered.iter().all(|red| [120.0, 121.0].contains(red)) && (mean(&dithered) - 120.3).abs() < 0.03);
    finish.dither = false;
    assert!(reds(120.3, &finish).iter().all(|&red| red == 120.0));
    finish.grain = 0.5;
    let grainy = reds(120.0, &finish);
    let deviation = mean(&grainy.iter().map(|red| (red - 120.0).powi(2)).collect::<Vec<_>>()).sqrt();
    assert!((mean(&grainy) - 120.0).abs() < 0.4 && (5.0..7.0).contains(&deviation), "{deviation}");
    finish.seed = 1;
    assert_ne!(reds(120.0, &finish), grainy);
}

/// What a pipeline makes of the scene, with each edit in turn. It is made with the first.
pub fn edited(stream: &Stream, size: [u32; 2], edits: &[Edit]) -> Vec<Picture> {
    let (source, mut target) =
        (Canvas::of(stream, &stages::scene(size)), Canvas::dirty(stream, size, Format::RGBA_F32));
    let mut pipeline = Pipeline::new(stream, source.view(), target.view_mut(), &edits[0]).unwrap();
    let mut run = |edit| {
        stream.finish().unwrap();
        let held = || stream.device().memory().in_use + stream.device().memory().pooled;
        let before = held();
        pipeline.run(stream, edit).unwrap();
        assert!(held() <= before);
        target.read(stream)
    };
    edits.iter().map(&mut run).collect()
}

#[test]
fn a_pipeline_matches_its_stages_as_its_radii_move_and_as_stages_are_left_out() {
    let device = common::device();
    let stream = &device.stream();
    for size in [[1, 1], [75, 50]] {
        let (source, full) = (stages::scene(size), [4, 32, 0, 320].map(|radius| FullEdit { size, radius }));
        let edits: Vec<_> = full.iter().map(FullEdit::edit).chain([Edit::default()]).collect();
        let results = edited(stream, size, &edits);
        for (full, result) in full.iter().zip(&results) {
            check_picture(full.radius, result, 2.0 * HALF_TOLERANCE, &full.expected(&source));
        }
        check_picture("nothing", &results[4], 2e-5, &source);
        assert!(places(size).any(|(x, y)| (results[0].at(x, y)[0] - source.at(x, y)[0]).abs() > 0.05));
    }
}

#[test]
fn a_pipeline_refuses_what_it_was_not_made_for_and_goes_on() {
    let device = common::device();
    let stream = &device.stream();
    let source = stages::scene([9, 7]);
    let (on_device, mut target) = (Canvas::of(stream, &source), Canvas::dirty(stream, source.size, Format::RGBA_F32));
    let mut pipeline = Pipeline::new(stream, on_device.view(), target.view_mut(), &Edit::default()).unwrap();
    let mut refused = |change: fn(&mut Edit), words| {
        let mut edit = Edit::default();
        edit.gains = [2.0; 3];
        change(&mut edit);
        assert_invalid(pipeline.run(stream, &edit), words);
    };
    refused(|edit| edit.haze = Some(Haze::new(0.5)), "without haze removal");
    refused(|edit| edit.warp = Some(Default::default()), "without a warp");
    refused(|edit| edit.locals.push(Default::default()), "without so many masks");
    refused(|edit| edit.finish.radius = 321, "allows 320");
    refused(|edit| edit.finish.adjustments.contrast = f32::NAN, "`contrast` is NaN");
    refused(|edit| edit.finish.curve = vec![[0.5, 0.5], [0.5, 0.7]], "from left to right");
    stream.replay(pipeline.graph()).unwrap();
    check_picture("unchanged", &target.read(stream), 2e-5, &source);
}

#[test]
fn a_pipeline_that_memory_cannot_hold_says_so_and_the_device_goes_on() {
    let device = common::device_with(|builder| builder.limit(Limit::HeapSize, 64 << 20));
    let stream = &device.stream();
    let image = || ImageBuffer::zeros(stream, [2000, 1500], Format::RGBA_SRGB8).unwrap();
    let (source, mut target) = (image(), image());
    let result = Pipeline::new(stream, &source, &mut target, &Edit::default());
    assert!(matches!(result, Err(Error::OutOfMemory { .. })), "{result:?}");
    assert_eq!(stream.to_vec(&stream.upload(&[7]).unwrap()).unwrap(), [7]);
}
