//! A replay of the whole pipeline: RGBA in f32, every stage on, radii of 32, and four masks that are all feathered and
//! refined.

use crate::case::{check, pixels, read_pixel, spread};
use crate::full_edit::FullEdit;
use crate::kernel::{Bench, Outcome, report};
use crate::stages;
use lapilli::Stream;
use lapilli::image::{self, Edit, Filter, Format, ImageBuffer, Pipeline};

const RADIUS: u32 = 32;
/// The pipeline keeps planes in f16 between passes.
const TOLERANCE: f64 = 1e-2;

pub fn run(bench: &Bench, size: [u32; 2]) -> Outcome {
    let (name, stream) = (format!("pipeline_{}", pixels(size)), &bench.stream);
    if bench.is_sweep || !bench.wants(&name) {
        return Ok(());
    }
    // The reference would take minutes at full size. So it checks the same kernels on a small picture, and the large
    // one is checked against the stages run one by one.
    let (small, scene) = (FullEdit { size: [96, 64], radius: RADIUS }, stages::scene([96, 64]));
    let thumbnail = ImageBuffer::upload(stream, &scene.values, small.size, Format::RGBA_F32)?;
    let mut result = ImageBuffer::zeros(stream, small.size, Format::RGBA_F32)?;
    Pipeline::new(stream, &thumbnail, &mut result, &small.edit())?.run(stream, &small.edit())?;
    let expected = small.expected(&scene);
    let expected: Vec<_> = spread(small.size).map(|[x, y]| ([x, y], expected.at(x.into(), y.into()))).collect();
    check(stream, &result, &expected, TOLERANCE).map_err(|error| format!("{name}, small: {error}"))?;

    let mut edit = FullEdit { size, radius: RADIUS }.edit();
    edit.finish.grain = 0.2;
    let image = || ImageBuffer::zeros(stream, size, Format::RGBA_F32);
    let (mut source, mut target) = (image()?, image()?);
    image::resize(stream, &thumbnail, &mut source, Filter::Bilinear)?;
    let mut pipeline = Pipeline::new(stream, &source, &mut target, &edit)?;
    let time = bench.time(|stream| pipeline.run(stream, &edit).map(drop))?;
    let graph = pipeline.graph();
    eprintln!("{name}: {} commands, {} MB between stages", graph.commands(), graph.temporary_bytes() / 1_000_000);
    drop(pipeline);

    let staged = one_by_one(stream, &source, &edit)?;
    let expected = spread(size).map(|place| Ok((place, read_pixel(stream, &staged, place)?)));
    check(stream, &target, &expected.collect::<Outcome<Vec<_>>>()?, TOLERANCE)
        .map_err(|error| format!("{name}: {error}"))?;
    report(&name, time / 1e3, "ms");
    Ok(())
}

fn one_by_one(stream: &Stream, source: &ImageBuffer, edit: &Edit) -> Outcome<ImageBuffer> {
    let size = source.view().size();
    let mut result = ImageBuffer::zeros(stream, size, Format::RGBA_F32)?;
    let image = result.view_mut();
    image::warp(stream, source, image, edit.warp.unwrap_or_default())?;
    image::white_balance(stream, image, image, edit.gains)?;
    image::remove_red_eye(stream, image, image, &edit.eyes)?;
    image::dehaze(stream, image, image, edit.haze.ok_or("no haze")?)?;
    image::denoise(stream, image, image, edit.noise.ok_or("no noise")?)?;
    let mut planes = Vec::new();
    for (mask, adjustments) in &edit.locals {
        let mut plane = ImageBuffer::zeros(stream, size, Format::GRAY_F32)?;
        image::draw_mask(stream, image, &mut plane, mask)?;
        planes.push((plane, *adjustments));
    }
    let locals: Vec<_> = planes.iter().map(|(plane, adjustments)| (plane.view(), *adjustments)).collect();
    image::finish(stream, image, image, &edit.finish, &locals)?;
    Ok(result)
}
