//! Runs the kernels with each of their tunings, for the benchmark and the tests. It is not part of the API.

#![allow(missing_docs, reason = "each method is the operation of that name")]

use super::tuning::{BlockShape, MapShape, ResampleShape, Tuning, WindowShape};
use super::{Edit, Filter, Image, ImageMut, Orientation, Pipeline, Resize, call::Call};
use crate::{Result, Stream};

/// A tuning that differs from the default for one kernel.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub name: String,
    tuning: Tuning,
}

impl Default for Candidate {
    fn default() -> Self {
        Self { name: "default".to_owned(), tuning: Tuning::DEFAULT }
    }
}

impl Candidate {
    /// The candidates for the box blur. Each shape is used for every channel count at which it fits shared memory.
    pub fn windows(channels: u32) -> Vec<Self> {
        let sides = [8, 16, 32].into_iter().flat_map(|columns| [4, 8, 16, 32].map(|chunks| (columns, chunks)));
        let shapes = sides.flat_map(|(columns, chunks)| [4, 8, 16].map(|chunk| WindowShape { columns, chunks, chunk }));
        let is_likely = |shape: &WindowShape| {
            let is_roomy = !shape.fits(2 * channels) || channels == 1 && !shape.fits(4);
            shape.fits(channels) && is_roomy && shape.columns * shape.chunks >= 128 && shape.chunk * channels >= 8
        };
        let candidate = |shape: WindowShape| {
            let mut tuning = Tuning::DEFAULT;
            for (slot, channels) in tuning.window.iter_mut().zip([1, 2, 4, 4]) {
                *slot = if shape.fits(channels) { shape } else { *slot };
            }
            Self { name: format!("columns={},chunks={},chunk={}", shape.columns, shape.chunks, shape.chunk), tuning }
        };
        shapes.filter(is_likely).map(candidate).collect()
    }

    pub fn resamplings() -> Vec<Self> {
        let choices = [(8, 1, true), (8, 4, true), (8, 8, true), (4, 4, true), (2, 4, true), (8, 4, false)];
        let candidate = |(batch, width_step, fuses)| Self {
            name: format!("batch={batch},width_step={width_step},fuses={fuses}"),
            tuning: Tuning { resample: ResampleShape { batch, width_step, fuses }, ..Tuning::DEFAULT },
        };
        choices.map(candidate).into()
    }

    pub fn blocks() -> Vec<Self> {
        let choices =
            [(128, 32, 8), (256, 32, 4), (512, 32, 2), (256, 64, 4), (128, 16, 2), (128, 256, 4), (256, 256, 1)];
        let candidate = |(workgroup, width, steps)| {
            let shape = BlockShape { workgroup, width, steps };
            let tuning = Tuning { mirror: shape, transpose: shape, ..Tuning::DEFAULT };
            Self { name: format!("workgroup={workgroup},width={width},steps={steps}"), tuning }
        };
        choices.map(candidate).into()
    }

    pub fn maps() -> Vec<Self> {
        let candidate = |(workgroup, steps)| Self {
            name: format!("workgroup={workgroup},steps={steps}"),
            tuning: Tuning { map: MapShape { workgroup, steps }, ..Tuning::DEFAULT },
        };
        [(128, 1), (128, 2), (128, 4), (256, 1), (256, 2), (256, 4)].map(candidate).into()
    }

    /// The default, followed by other shapes for each pass of the guided filters.
    pub fn pipelines() -> Vec<Self> {
        let pairs = [(1, 16, 8, 16), (1, 32, 8, 8), (1, 8, 16, 16)];
        let fours = [(2, 16, 8, 8), (2, 16, 16, 4), (3, 8, 16, 8), (3, 16, 16, 4), (3, 32, 4, 8)];
        let candidate = |(slot, columns, chunks, chunk): (usize, _, _, _)| {
            let mut tuning = Tuning::DEFAULT;
            tuning.window[slot] = WindowShape { columns, chunks, chunk };
            Self { name: format!("window[{slot}]:columns={columns},chunks={chunks},chunk={chunk}"), tuning }
        };
        [Self::default()].into_iter().chain(pairs.into_iter().chain(fours).map(candidate)).collect()
    }

    fn call<'a>(&self, stream: &'a Stream) -> Call<'a> {
        Call { tuning: self.tuning, ..Call::new(stream, "image::sweep") }
    }

    pub fn box_blur(&self, stream: &Stream, source: Image, target: ImageMut, radius: u32) -> Result<()> {
        self.call(stream).box_blur(source, target, radius)
    }

    pub fn plan_resize(&self, stream: &Stream, from: [u32; 2], to: [u32; 2], filter: Filter) -> Result<Resize> {
        Resize::planned(self.call(stream), from, to, filter)
    }

    pub fn resize(&self, stream: &Stream, resize: &Resize, source: Image, target: ImageMut) -> Result<()> {
        self.call(stream).resize(resize, source, target)
    }

    pub fn orient(&self, stream: &Stream, source: Image, target: ImageMut, orientation: Orientation) -> Result<()> {
        self.call(stream).orient(source, target, orientation)
    }

    pub fn pipeline(&self, stream: &Stream, source: Image, target: ImageMut, edit: &Edit) -> Result<Pipeline> {
        Pipeline::recorded(self.call(stream), source, target, edit)
    }

    pub fn white_balance(&self, stream: &Stream, source: Image, target: ImageMut, gains: [f32; 3]) -> Result<()> {
        self.call(stream).correct(source, target, gains, &[])
    }
}
