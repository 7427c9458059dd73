//! Times a replay of the whole pipeline on `f32` RGBA, with every stage on, radii of 32, and four masks that are all
//! feathered and refined.

use crate::case::{attempt, check, pixels, read_pixel, spread};
use crate::full_edit::FullEdit;
use crate::kernel::{Bench, Outcome, report};
use crate::stages;
use lapilli::Stream;
use lapilli::image::{self, Edit, Filter, Format, ImageBuffer, Local, sweep::Candidate};
use std::thread;

const RADIUS: u32 = 32;
/// The tolerance is wide because the pipeline stores planes in f16 between passes.
const TOLERANCE: f64 = 1e-2;

const SMALL: FullEdit = FullEdit { size: [96, 64], radius: RADIUS };

/// The CPU reference would take minutes at full size. So it checks the same kernels on a small picture, and the
/// full-size result is checked against the stages run separately.
pub fn run(bench: &Bench, size: [u32; 2]) -> Outcome {
    let (case, stream) = (format!("pipeline_{}", pixels(size)), &bench.stream);
    if !bench.wants(&case) {
        return Ok(());
    }
    let candidates = if bench.is_sweep { Candidate::pipelines() } else { vec![Candidate::default()] };
    let scene = stages::scene(SMALL.size);
    let thumbnail = ImageBuffer::upload(stream, &scene.values, SMALL.size, Format::RGBA_F32)?;
    let image = || ImageBuffer::zeros(stream, size, Format::RGBA_F32);
    let (mut source, mut target) = (image()?, image()?);
    image::resize(stream, &thumbnail, &mut source, Filter::Bilinear)?;
    let mut edit = FullEdit { size, radius: RADIUS }.edit();
    edit.finish.grain = 0.2;

    // The threads compile the candidates' pipelines in parallel.
    let (small_results, staged) = thread::scope(|scope| {
        let threads: Vec<_> =
            candidates.iter().map(|each| scope.spawn(|| run_small(stream, each, &thumbnail))).collect();
        let staged = one_by_one(stream, &source, &edit);
        (threads.into_iter().map(|thread| thread.join().expect("no panic")).collect::<Vec<_>>(), staged)
    });
    let (reference, staged) = (SMALL.expected(&scene), staged?);
    let small_expected: Vec<_> = spread(SMALL.size).map(|[x, y]| ([x, y], reference.at(x.into(), y.into()))).collect();
    let expected = spread(size).map(|place| Ok((place, read_pixel(stream, &staged, place)?)));
    let expected = expected.collect::<Outcome<Vec<_>>>()?;

    for (candidate, small_result) in candidates.iter().zip(small_results) {
        attempt(bench, &case, candidate, |name| {
            check(stream, &small_result?, &small_expected, TOLERANCE)?;
            stream.fill(target.bytes_mut(), 0xff)?;
            let mut pipeline = candidate.pipeline(stream, source.view(), target.view_mut(), &edit)?;
            let time = bench.time(|stream| pipeline.run(stream, &edit).map(drop))?;
            check(stream, &target, &expected, TOLERANCE)?;
            report(name, time / 1e3, "ms");
            Ok(())
        })?;
    }
    Ok(())
}

fn run_small(stream: &Stream, candidate: &Candidate, source: &ImageBuffer) -> Outcome<ImageBuffer> {
    let (mut result, edit) = (ImageBuffer::zeros(stream, SMALL.size, Format::RGBA_F32)?, SMALL.edit());
    candidate.pipeline(stream, source.view(), result.view_mut(), &edit)?.run(stream, &edit)?;
    Ok(result)
}

fn one_by_one(stream: &Stream, source: &ImageBuffer, edit: &Edit) -> Outcome<ImageBuffer> {
    let size = source.size();
    let mut result = ImageBuffer::zeros(stream, size, Format::RGBA_F32)?;
    let image = result.view_mut();
    image::warp(stream, source, image, edit.warp.unwrap_or_default())?;
    image::white_balance(stream, image, image, edit.gains)?;
    image::remove_red_eye(stream, image, image, &edit.eyes)?;
    image::dehaze(stream, image, image, edit.haze.ok_or("no haze")?)?;
    image::denoise(stream, image, image, edit.noise.ok_or("no noise")?)?;
    let mut planes = Vec::new();
    for Local { mask, adjustments, .. } in &edit.locals {
        let mut plane = ImageBuffer::zeros(stream, size, Format::GRAY_F32)?;
        image::draw_mask(stream, image, &mut plane, mask)?;
        planes.push((plane, *adjustments));
    }
    let locals: Vec<_> = planes.iter().map(|(plane, adjustments)| (plane.view(), *adjustments)).collect();
    image::finish(stream, image, image, &edit.finish, &locals)?;
    Ok(result)
}
