//! The input pictures, and the timing and checking of a case.

use crate::kernel::{Bench, Outcome, report_bytes, report_time};
use crate::picture::{Picture, Pixel, is_close};
use lapilli::Stream;
use lapilli::image::{Channels, Format, Image, ImageBuffer, ImageMut, Sample, sweep::Candidate};
use std::{cell::OnceCell, thread};

/// The output is checked on a grid of this many rows and columns.
const SAMPLES: u32 = 8;

/// The input pictures. Each is created when a case first needs it.
pub struct Inputs {
    pub size: [u32; 2],
    pictures: [OnceCell<(Picture, ImageBuffer)>; 2],
}

impl Inputs {
    pub fn new(bench: &Bench) -> Self {
        Self { size: if bench.is_quick { [600, 400] } else { [6000, 4000] }, pictures: Default::default() }
    }

    /// A gray picture, or else one with four channels that are filtered equally, as the peer filters them.
    fn get(&self, stream: &Stream, channels: Channels) -> Outcome<&(Picture, ImageBuffer)> {
        let cell = &self.pictures[usize::from(channels != Channels::Gray)];
        if let Some(input) = cell.get() {
            return Ok(input);
        }
        let picture = Picture::random(1, self.size, channels);
        let image = ImageBuffer::upload(stream, &picture.values, self.size, Format::new(channels, Sample::F32))?;
        Ok(cell.get_or_init(|| (picture, image)))
    }
}

/// Formats a pixel count for the name of a case.
pub fn pixels([width, height]: [u32; 2]) -> String {
    let count = width * height;
    if count < 1_000_000 { format!("{}kP", count / 1000) } else { format!("{}MP", count / 1_000_000) }
}

/// Queues a case's work once.
pub type Work<'a> = Box<dyn for<'b> Fn(&Stream, Image<'b>, ImageMut<'b>) -> lapilli::Result<()> + Send + 'a>;

pub struct Case<'a> {
    pub name: String,
    pub source: Channels,
    pub target: ([u32; 2], Channels),
    /// Whether to report bandwidth instead of time.
    pub is_rate: bool,
    /// The tunings that `--sweep` times.
    pub candidates: Vec<Candidate>,
    pub prepare: &'a dyn Fn(Candidate) -> lapilli::Result<Work<'a>>,
    pub expected: &'a dyn Fn(&Picture, i64, i64) -> Pixel,
}

impl Case<'_> {
    pub fn run(self, bench: &Bench, inputs: &Inputs) -> Outcome {
        let candidates = if bench.is_sweep { self.candidates.clone() } else { vec![Candidate::default()] };
        if !bench.wants(&self.name) || candidates.is_empty() {
            return Ok(());
        }
        let (stream, (picture, source)) = (&bench.stream, inputs.get(&bench.stream, self.source)?);
        let mut target = ImageBuffer::zeros(stream, self.target.0, Format::new(self.target.1, Sample::F32))?;
        let moved = source.bytes().len() + target.bytes().len();
        let sample = |[x, y]: [u32; 2]| ([x, y], (self.expected)(picture, x.into(), y.into()));
        let expected: Vec<_> = spread(self.target.0).map(sample).collect();

        // Compile the pipelines in parallel by running each candidate once. Any error recurs when the candidate is
        // timed.
        let (whole, prepare) = (target.view_mut(), self.prepare);
        thread::scope(|scope| {
            for work in candidates.iter().flat_map(|candidate| prepare(candidate.clone())) {
                scope.spawn(move || work(stream, source.view(), whole).ok());
            }
        });

        for candidate in candidates {
            attempt(bench, &self.name, &candidate, |name| {
                let work = prepare(candidate.clone())?;
                stream.fill(target.bytes_mut(), 0xff)?;
                let time = bench.time(|stream| work(stream, source.view(), target.view_mut()))?;
                check(stream, &target, &expected, 1e-5)?;
                if self.is_rate {
                    report_bytes(name, moved, time)
                } else {
                    report_time(name, time)
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// Calls `measure` with the candidate's name. In a sweep, a failure is printed and the sweep continues.
pub fn attempt(bench: &Bench, case: &str, candidate: &Candidate, measure: impl FnOnce(&str) -> Outcome) -> Outcome {
    let name = if bench.is_sweep { format!("{case}:{}", candidate.name) } else { case.to_owned() };
    match measure(&name) {
        Err(error) if bench.is_sweep => eprintln!("{name}: {error}"),
        outcome => outcome.map_err(|error| format!("{name}: {error}"))?,
    }
    Ok(())
}

/// A grid of coordinates that covers an image, including its corners.
pub fn spread(size: [u32; 2]) -> impl Iterator<Item = [u32; 2]> {
    let [across, down] = size.map(|side| (0..SAMPLES).map(move |step| step * (side - 1) / (SAMPLES - 1)));
    down.flat_map(move |y| across.clone().map(move |x| [x, y]))
}

/// Reads one pixel of an `f32` image. Missing channels are zero.
pub fn read_pixel(stream: &Stream, image: &ImageBuffer, [x, y]: [u32; 2]) -> Outcome<Pixel> {
    let ([width, _], count) = (image.size(), image.format().channels().count());
    let start = (y * width + x) as usize * count;
    let values = stream.to_vec(image.bytes().cast::<f32>()?.slice(start..start + count)?)?;
    Ok(std::array::from_fn(|channel| values.get(channel).map_or(0.0, |&value| value.into())))
}

pub fn check(stream: &Stream, image: &ImageBuffer, expected: &[([u32; 2], Pixel)], tolerance: f64) -> Outcome {
    let count = image.format().channels().count();
    for &(place, expected) in expected {
        let (actual, expected) = (&read_pixel(stream, image, place)?[..count], &expected[..count]);
        if !actual.iter().zip(expected).all(|(&actual, &expected)| is_close(actual, expected, tolerance)) {
            return Err(format!("pixel {place:?} is {actual:?}, and should be {expected:?}").into());
        }
    }
    Ok(())
}
