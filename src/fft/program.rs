//! A recipe with its device resources. It validates a call, allocates scratch memory, and runs the steps chunk by
//! chunk.

use super::launch::{Chunk, Launcher, PassRef};
use super::recipe::{Format, Job, Recipe, Step};
use super::sample::Precision;
use crate::kit::{Call, binding_lead, pieces};
use crate::{Buffer, Limit, Result, Stream, View, ViewMut};

pub struct Program {
    pub job: Job,
    pub recipe: Recipe,
    /// One for each pass, in the order of [`PassRef::all_of`].
    pub launchers: Vec<Launcher>,
    pub precision: Precision,
    /// The scale factor of the output.
    pub scale: f64,
}

/// The sizes in bytes of an element and of a slab, in a step's source or target.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Side {
    element: usize,
    slab: usize,
}

/// The buffers that all the steps of one call use.
struct Resources<'a> {
    stream: &'a Stream,
    response: Option<View<'a, u8>>,
    /// Intermediate results alternate between the two. So the last pass of one chunk and the first pass of the next use
    /// different memory, and need no barrier between them.
    scratch: [Buffer<u8>; 2],
}

impl Program {
    /// `response` must be given if, and only if, the job is a convolution.
    pub fn run(&self, stream: &Stream, input: View<u8>, response: Option<View<u8>>, output: ViewMut<u8>) -> Result<()> {
        Call::new(stream, self.job.name()).run(|call| self.enqueue(call, input, response, output))
    }

    fn enqueue(&self, call: Call, input: View<u8>, response: Option<View<u8>>, output: ViewMut<u8>) -> Result<()> {
        let stream = call.stream;
        let steps = &self.recipe.steps;
        let arrays = self.check(call, input, response, output.view())?;
        if arrays == 0 {
            return Ok(());
        }

        // The steps work in place in the output, unless the output is real and so too small to hold the spectrum.
        let (source, target) = self.formats();
        let needs_spectrum = steps.len() > 1 && target == Format::Real;
        let spectrum_bytes = if needs_spectrum { arrays * self.array_bytes(Format::Half) } else { 0 };
        let in_place = input == output.view() && source == target;
        let copy_bytes = if input.overlaps(output.view()) && !in_place { input.len() } else { 0 };
        let [front, back] = self.scratch_bytes(arrays, in_place);
        // SAFETY: every part of these buffers is written, by the copy or by a pass, before it is read.
        let borrow = |bytes| unsafe { stream.uninit::<u8>(bytes) };
        let (mut spectrum, mut copy) = (borrow(spectrum_bytes)?, borrow(copy_bytes)?);
        let mut resources = Resources { stream, response, scratch: [borrow(front)?, borrow(back)?] };

        let copy = copy.view_mut();
        let start = if copy.is_empty() { input } else { copy.view() };
        let between = if needs_spectrum { spectrum.view_mut() } else { output };
        let views = |index: usize| {
            (if index == 0 { start } else { between.view() }, if index + 1 == steps.len() { output } else { between })
        };
        for (index, step) in steps.iter().enumerate() {
            let (source, target) = views(index);
            check_binds(call, source, self.side(step, step.source).slab)?;
            check_binds(call, target.view(), self.side(step, step.target).slab)?;
        }
        response.map_or(Ok(()), |response| check_binds(call, response, response.len()))?;

        if !copy.is_empty() {
            stream.copy(input, copy)?;
        }
        for (index, (step, launchers)) in self.route(in_place).enumerate() {
            let scale = if index + 1 == steps.len() { self.scale } else { 1.0 };
            self.run_step(&mut resources, step, launchers, views(index), scale)?;
        }
        Ok(())
    }

    /// The steps that a call runs, with their launchers. An in-place call cannot use the shortcut, which would
    /// overwrite input that it has yet to read.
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

    /// Zeroed buffers for timing a batch: an input, an output, and a spectrum that can serve as the response.
    pub fn trial_buffers(&self, stream: &Stream, batch: usize) -> Result<[Buffer<u8>; 3]> {
        let zeros = |format, arrays: usize| stream.zeros(arrays.saturating_mul(self.array_bytes(format)));
        let (source, target) = self.formats();
        Ok([zeros(source, batch)?, zeros(target, batch)?, zeros(Format::Half, 1)?])
    }

    fn run_step(
        &self,
        resources: &mut Resources,
        step: &Step,
        launchers: &[Launcher],
        (source, target): (View<u8>, ViewMut<u8>),
        scale: f64,
    ) -> Result<()> {
        let (from, to) = (self.side(step, step.source), self.side(step, step.target));
        let (all_slabs, point_bytes) = (source.len() / from.slab, self.precision.complex_bytes());
        let scratch = resources.scratch.each_mut().map(Buffer::view_mut);
        let mut turn = 0;
        for slabs in pieces(all_slabs, step.chunk_slabs) {
            for columns in pieces(step.columns, step.chunk_columns) {
                let range = |side: Side| slabs.start * side.slab + columns.start * side.element..slabs.end * side.slab;
                let response =
                    resources.response.map(|response| response.slice(columns.start * point_bytes..)).transpose()?;
                let mut source = source.slice(range(from))?;
                for (index, launcher) in launchers.iter().enumerate() {
                    let pass_ref = PassRef { step, index };
                    let (target, scale) = if pass_ref.is_last() {
                        (target.slice(range(to))?, scale)
                    } else {
                        turn += 1;
                        (scratch[(turn - 1) % 2].slice(..slabs.len() * columns.len() * step.padded * point_bytes)?, 1.0)
                    };
                    let chunk = Chunk { slabs: slabs.len(), columns: columns.len(), source, target, response, scale };
                    // SAFETY: the launchers are in the order of the passes, the views were just sliced to the chunk,
                    // and `check` verified their alignment and the response's length.
                    unsafe { launcher.dispatch(resources.stream, pass_ref, self.precision, chunk)? };
                    source = target.view();
                }
            }
        }
        Ok(())
    }

    /// Validates the arguments, and returns the number of arrays in the batch.
    fn check(&self, call: Call, input: View<u8>, response: Option<View<u8>>, output: View<u8>) -> Result<usize> {
        let (source, target) = self.formats();
        let (each, len) =
            (self.array_bytes(source) / self.element_bytes(source), input.len() / self.element_bytes(source));
        let reason = format_args!("`input` has {len} elements, which is not a whole number of arrays of {each}");
        call.ensure(len.is_multiple_of(each), reason)?;
        let arrays = len / each;
        self.check_view(call, "input", input, source, arrays)?;
        self.check_view(call, "output", output, target, arrays)?;
        if let Some(response) = response {
            self.check_view(call, "response", response, Format::Half, 1)?;
            call.ensure(!response.overlaps(output), format_args!("`response` overlaps the output"))?;
        }
        Ok(arrays)
    }

    fn check_view(&self, call: Call, name: &str, view: View<u8>, format: Format, arrays: usize) -> Result<()> {
        let element = self.element_bytes(format);
        let (len, expected) = (view.len() / element, arrays.saturating_mul(self.array_bytes(format) / element));
        call.ensure(len == expected, format_args!("`{name}` has {len} elements, and must have {expected}"))?;
        let is_aligned = view.byte_offset().is_multiple_of(element as u64);
        call.ensure(is_aligned, format_args!("`{name}` must start at a multiple of {element} bytes"))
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

    /// The formats of the input and the output.
    fn formats(&self) -> (Format, Format) {
        let steps = &self.recipe.steps;
        (steps[0].source, steps[steps.len() - 1].target)
    }

    /// The size in bytes of one array: a signal if `format` is real, and a spectrum otherwise.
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
}

/// Checks that one slab of `view` fits a binding. Chunks of several slabs are sized to fit at any offset, but a single
/// slab may be too large.
fn check_binds(call: Call, view: View<u8>, slab: usize) -> Result<()> {
    let caps = call.device().caps();
    let all_start_alike = view.len() == slab || (slab as u64).is_multiple_of(caps.limit(Limit::OffsetAlignment));
    call.ensure_binds(binding_lead(caps, all_start_alike.then(|| view.byte_offset())), slab as u64)
}
