//! A recipe that is ready on a device: checks a call, borrows its scratch, and runs the steps chunk by chunk.

use super::launch::{Chunk, Launcher, Place};
use super::recipe::{Format, Job, Recipe, Step};
use super::sample::Precision;
use crate::{Buffer, Error, Limit, Result, Stream, View, ViewMut};

pub struct Program {
    pub job: Job,
    pub recipe: Recipe,
    /// One for each of [`Place::all_of`].
    pub launchers: Vec<Launcher>,
    pub precision: Precision,
    /// The factor of the output.
    pub scale: f64,
}

/// One side of a step, in bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Side {
    element: usize,
    slab: usize,
}

/// What the steps of one call share.
struct Call<'a> {
    stream: &'a Stream,
    response: Option<View<'a, u8>>,
    /// The results between passes go to each in turn. So the last pass of one chunk and the first of the next touch
    /// different memory, and need no barrier between them.
    scratch: [Buffer<u8>; 2],
}

impl Program {
    /// `response` is given if the recipe is a convolution's.
    pub fn run(&self, stream: &Stream, input: View<u8>, response: Option<View<u8>>, output: ViewMut<u8>) -> Result<()> {
        self.enqueue(stream, input, response, output).map_err(|error| error.in_call(self.job.name()))
    }

    fn enqueue(&self, stream: &Stream, input: View<u8>, response: Option<View<u8>>, output: ViewMut<u8>) -> Result<()> {
        let steps = &self.recipe.steps;
        let arrays = self.check(input, response, output.view())?;
        if arrays == 0 {
            return Ok(());
        }

        // The steps work in place in the output, unless that is real and so too small for the spectrum.
        let (source, target) = self.formats();
        let needs_spectrum = steps.len() > 1 && target == Format::Real;
        let spectrum_bytes = if needs_spectrum { arrays * self.array_bytes(Format::Half) } else { 0 };
        let in_place = input == output.view() && source == target;
        let copy_bytes = if input.overlaps(output.view()) && !in_place { input.len() } else { 0 };
        let [front, back] = self.scratch_bytes(arrays, in_place);
        // SAFETY: the copy, a step or a pass writes each part of these before the next one reads it.
        let borrow = |bytes| unsafe { stream.uninit::<u8>(bytes) };
        let (mut spectrum, mut copy) = (borrow(spectrum_bytes)?, borrow(copy_bytes)?);
        let mut call = Call { stream, response, scratch: [borrow(front)?, borrow(back)?] };

        let copy = copy.view_mut();
        let start = if copy.is_empty() { input } else { copy.view() };
        let between = if needs_spectrum { spectrum.view_mut() } else { output };
        let views = |index: usize| {
            (if index == 0 { start } else { between.view() }, if index + 1 == steps.len() { output } else { between })
        };
        for (index, step) in steps.iter().enumerate() {
            let (source, target) = views(index);
            self.check_binds(stream, source, self.side(step, step.source).slab)?;
            self.check_binds(stream, target.view(), self.side(step, step.target).slab)?;
        }
        response.map_or(Ok(()), |response| self.check_binds(stream, response, response.len()))?;

        if !copy.is_empty() {
            stream.copy(input, copy)?;
        }
        for (index, (step, launchers)) in self.route(in_place).enumerate() {
            let scale = if index + 1 == steps.len() { self.scale } else { 1.0 };
            self.run_step(&mut call, step, launchers, views(index), scale)?;
        }
        Ok(())
    }

    /// The steps that a call takes, with their launchers. A shortcut in place would overwrite what it has yet to read.
    fn route(&self, in_place: bool) -> impl Iterator<Item = (&Step, &[Launcher])> {
        let shortcut = self.recipe.shortcut.as_ref().filter(|_| !in_place);
        let mut shortcut = shortcut.zip(self.launchers.last().map(std::slice::from_ref));
        let mut rest = &self.launchers[..];
        self.recipe.steps.iter().map(move |step| {
            let launchers;
            (launchers, rest) = rest.split_at(step.passes.len());
            shortcut.take().unwrap_or((step, launchers))
        })
    }

    /// An input and an output of zeros to time a batch with, and a spectrum that can serve as the response.
    pub fn stand_ins(&self, stream: &Stream, batch: usize) -> Result<[Buffer<u8>; 3]> {
        let zeros = |format, arrays: usize| stream.zeros(arrays.saturating_mul(self.array_bytes(format)));
        let (source, target) = self.formats();
        Ok([zeros(source, batch)?, zeros(target, batch)?, zeros(Format::Half, 1)?])
    }

    fn run_step(
        &self,
        call: &mut Call,
        step: &Step,
        launchers: &[Launcher],
        (source, target): (View<u8>, ViewMut<u8>),
        scale: f64,
    ) -> Result<()> {
        let (from, to) = (self.side(step, step.source), self.side(step, step.target));
        let (all_slabs, point_bytes) = (source.len() / from.slab, self.precision.complex_bytes());
        let scratch = call.scratch.each_mut().map(Buffer::view_mut);
        let mut turn = 0;
        for (slab, slabs) in pieces(all_slabs, step.chunk_slabs) {
            for (column, columns) in pieces(step.columns, step.chunk_columns) {
                let range = |side: Side| slab * side.slab + column * side.element..(slab + slabs) * side.slab;
                let response = call.response.map(|response| response.slice(column * point_bytes..)).transpose()?;
                let mut source = source.slice(range(from))?;
                for (index, launcher) in launchers.iter().enumerate() {
                    let place = Place { step, index };
                    let (target, scale) = if place.is_last() {
                        (target.slice(range(to))?, scale)
                    } else {
                        turn += 1;
                        (scratch[(turn - 1) % 2].slice(..slabs * columns * step.padded * point_bytes)?, 1.0)
                    };
                    let chunk = Chunk { slabs, columns, source, target, response, scale };
                    // SAFETY: the launchers are in the order of the passes, the views were just cut to the chunk, and
                    // `check` saw to their alignment and to the response's length.
                    unsafe { launcher.dispatch(call.stream, place, self.precision, chunk)? };
                    source = target.view();
                }
            }
        }
        Ok(())
    }

    /// The number of arrays in the batch.
    fn check(&self, input: View<u8>, response: Option<View<u8>>, output: View<u8>) -> Result<usize> {
        let (source, target) = self.formats();
        let (each, len) =
            (self.array_bytes(source) / self.element_bytes(source), input.len() / self.element_bytes(source));
        if !len.is_multiple_of(each) {
            return Err(self.invalid(format!("`input` has {len} elements: not whole arrays of {each}")));
        }
        let arrays = len / each;
        self.check_view("input", input, source, arrays)?;
        self.check_view("output", output, target, arrays)?;
        if let Some(response) = response {
            self.check_view("response", response, Format::Half, 1)?;
            if response.overlaps(output) {
                return Err(self.invalid("`response` overlaps the output".to_owned()));
            }
        }
        Ok(arrays)
    }

    fn check_view(&self, name: &str, view: View<u8>, format: Format, arrays: usize) -> Result<()> {
        let element = self.element_bytes(format);
        let (len, expected) = (view.len() / element, arrays.saturating_mul(self.array_bytes(format) / element));
        if len != expected {
            Err(self.invalid(format!("`{name}` has {len} elements, and must have {expected}")))
        } else if !view.byte_offset().is_multiple_of(element as u64) {
            Err(self.invalid(format!("`{name}` must start at a multiple of {element} bytes")))
        } else {
            Ok(())
        }
    }

    /// A chunk of several slabs binds wherever it starts. One of a single slab may not.
    fn check_binds(&self, stream: &Stream, view: View<u8>, slab: usize) -> Result<()> {
        let caps = stream.device().caps();
        let alignment = caps.limit(Limit::OffsetAlignment);
        let all_start_alike = view.len() == slab || (slab as u64).is_multiple_of(alignment);
        let lead = if all_start_alike { view.byte_offset() % alignment } else { alignment };
        caps.check(Limit::StorageBufferRange, lead + slab as u64, self.job.name())
    }

    fn scratch_bytes(&self, arrays: usize, in_place: bool) -> [usize; 2] {
        let mut bytes = [0; 2];
        for (step, _) in self.route(in_place) {
            let slabs = arrays * step.slabs;
            let chunks = slabs.div_ceil(step.chunk_slabs) * step.columns.div_ceil(step.chunk_columns);
            let chunk = slabs.min(step.chunk_slabs) * step.chunk_columns * step.padded * self.precision.complex_bytes();
            bytes.iter_mut().take(chunks * (step.passes.len() - 1)).for_each(|bytes| *bytes = chunk.max(*bytes));
        }
        bytes
    }

    /// Those of the input and of the output.
    fn formats(&self) -> (Format, Format) {
        let steps = &self.recipe.steps;
        (steps[0].source, steps[steps.len() - 1].target)
    }

    /// The bytes in one array: of the signal if `format` is real, and else of the spectrum.
    fn array_bytes(&self, format: Format) -> usize {
        let len = if format == Format::Real { self.recipe.signal_len } else { self.recipe.spectrum_len };
        len * self.element_bytes(format)
    }

    fn element_bytes(&self, format: Format) -> usize {
        if format == Format::Real { self.precision.real_bytes() } else { self.precision.complex_bytes() }
    }

    fn side(&self, step: &Step, format: Format) -> Side {
        let element = self.element_bytes(format);
        Side { element, slab: format.stored(step.len) * step.columns * element }
    }

    fn invalid(&self, reason: String) -> Error {
        Error::invalid_argument(self.job.name(), reason)
    }
}

/// Cuts `0..len` into pieces of at most `step`, each as its start and its length.
fn pieces(len: usize, step: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..len).step_by(step).map(move |start| (start, step.min(len - start)))
}
