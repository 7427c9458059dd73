//! One pass of a recipe on a device: its pipeline, its tables and its dispatch.

use super::recipe::{Format, Pass, Recipe, Step};
use super::sample::Precision;
use super::shaders::pass::{Buffers, Build, Constants, Kernel, Push};
use super::tables::Table;
use super::tuning::{Budget, FIXED_TILES};
use crate::{Buffer, Device, Result, Stream, View, ViewMut};
use std::sync::Arc;

/// The values of `ORDER` in `signal.glsl`.
const ONLY: u32 = 0;
const FIRST: u32 = 1;
const LATER: u32 = 2;

/// A reference to one pass of a step.
#[derive(Clone, Copy)]
pub struct PassRef<'a> {
    pub step: &'a Step,
    pub index: usize,
}

/// Identifies the pipeline of a pass. Many passes share the same one.
#[derive(Clone, Copy, PartialEq)]
pub struct Variant {
    build: Build,
    constants: Constants,
}

/// The device resources of a pass.
pub struct Launcher {
    kernel: Kernel,
    tables: Tables,
}

pub struct Tables {
    stage_roots: Arc<Buffer<u8>>,
    pass_roots: Option<Arc<Buffer<u8>>>,
    chirp: Option<Arc<Buffer<u8>>>,
    chirp_spectrum: Option<Arc<Buffer<u8>>>,
}

/// The part of a step that one dispatch processes: some columns of some slabs, with views that start at the first of
/// them. The step's first pass reads the caller's layout, and its last pass writes it. Scratch memory holds only the
/// chunk's columns, at their padded length.
pub struct Chunk<'a> {
    pub slabs: usize,
    pub columns: usize,
    pub source: View<'a, u8>,
    pub target: ViewMut<'a, u8>,
    pub response: Option<View<'a, u8>>,
    pub scale: f64,
}

impl<'a> PassRef<'a> {
    /// The passes of each step in order, followed by the shortcut's.
    pub fn all_of(recipe: &'a Recipe) -> impl Iterator<Item = Self> {
        let steps = recipe.steps.iter().chain(&recipe.shortcut);
        steps.flat_map(|step| (0..step.passes.len()).map(move |index| Self { step, index }))
    }

    pub fn is_first(self) -> bool {
        self.index == 0
    }

    pub fn is_last(self) -> bool {
        self.index + 1 == self.step.passes.len()
    }

    fn pass(self) -> &'a Pass {
        &self.step.passes[self.index]
    }

    /// The number of lines (independent sub-FFTs) that this pass divides each signal into.
    fn parts(self) -> usize {
        self.step.padded / self.pass().tile.points() as usize
    }

    pub fn variant(self, budget: &Budget) -> Variant {
        let (step, pass @ Pass { tile, layout, .. }) = (self.step, self.pass());
        let radix = |stage: usize| tile.radices.get(stage).copied().unwrap_or(1);
        let build = match budget.precision {
            Precision::Double => Build::F64,
            // A single stage uses no shared memory, so the tile's length stays at its default.
            Precision::Single if !budget.fixed_tiles || tile.radices.len() == 1 => Build::F32,
            Precision::Single if 4 * layout.len as usize <= FIXED_TILES[0] => Build::F3216k,
            Precision::Single => Build::F3232k,
        };
        let constants = Constants {
            workgroup_size_x: tile.invocations(),
            threads: tile.threads,
            lines: tile.lines,
            radix_0: radix(0),
            radix_1: radix(1),
            radix_2: radix(2),
            radix_3: radix(3),
            row_pitch_1: layout.pitches[0].row,
            row_pitch_2: layout.pitches[1].row,
            row_pitch_3: layout.pitches[2].row,
            line_pitch_1: layout.pitches[0].line,
            line_pitch_2: layout.pitches[1].line,
            line_pitch_3: layout.pitches[2].line,
            tile_len: layout.len,
            turns: layout.turns,
            repeats: 1 + u32::from(pass.twice),
            direct: pass.direct,
            // The direct DFT cannot be flattened, because its loop bounds are push constants. On MoltenVK no shader is
            // flattened, because only the unflattened form is tested with Metal.
            lapilli_flatten: !pass.direct && !budget.fixed_tiles,
            order: match (pass.span, self.parts()) {
                (1, 1) => ONLY,
                (1, _) => FIRST,
                _ => LATER,
            },
            strided: step.columns > 1,
            source_format: if self.is_first() { step.source } else { Format::Complex } as u32,
            target_format: if self.is_last() { step.target } else { Format::Complex } as u32,
            chirp_in: pass.chirp_in,
            chirp_filter: pass.chirp_filter,
            chirp_out: pass.chirp_out,
            response: pass.response,
            shortcut: pass.shortcut,
        };
        Variant { build, constants }
    }

    pub fn tables(self, fetch: impl Fn(Table) -> Result<Arc<Buffer<u8>>>) -> Result<Tables> {
        let (&Step { len, padded, .. }, pass @ &Pass { ref tile, span, .. }) = (self.step, self.pass());
        let (points, first_radix) = (tile.points() as usize, tile.radices[0] as usize);
        let between_passes = (span > 1).then_some(Table::PassRoots { span, points, first_radix });
        Ok(Tables {
            stage_roots: fetch(Table::StageRoots { radices: tile.radices.clone() })?,
            pass_roots: pass.direct.then_some(Table::Powers { len }).or(between_passes).map(&fetch).transpose()?,
            chirp: (pass.chirp_in || pass.chirp_out).then(|| fetch(Table::Chirp { len })).transpose()?,
            chirp_spectrum: pass.chirp_filter.then(|| fetch(Table::ChirpSpectrum { len, padded })).transpose()?,
        })
    }
}

impl Tables {
    /// The total size of the tables in device memory.
    pub fn bytes(&self) -> u64 {
        let optional = [&self.pass_roots, &self.chirp, &self.chirp_spectrum].into_iter().flatten();
        optional.chain([&self.stage_roots]).map(|table| table.len() as u64).sum()
    }
}

impl Variant {
    /// Compiles the pipeline, or finds it in the device's cache.
    pub fn kernel(self, device: &Device) -> Result<Kernel> {
        Kernel::new(device, self.build, self.constants)
    }
}

impl Launcher {
    pub fn new(kernel: Kernel, tables: Tables) -> Self {
        Self { kernel, tables }
    }

    /// # Safety
    /// The kernel and the tables are those of `pass_ref`. The chunk's views hold its columns of its slabs, in the
    /// layout that [`Chunk`] describes for this pass, and each view starts at a multiple of its element size. If the
    /// pass multiplies by a response, `chunk.response` holds those columns of one slab of the spectrum.
    pub unsafe fn dispatch(
        &self,
        stream: &Stream,
        pass_ref: PassRef,
        precision: Precision,
        chunk: Chunk,
    ) -> Result<()> {
        let (step, pass) = (pass_ref.step, pass_ref.pass());
        let layout = |is_callers: bool, format: Format| match is_callers {
            true => (format.stored(step.len), step.columns),
            false => (step.padded, chunk.columns),
        };
        let (source_len, source_pitch) = layout(pass_ref.is_first(), step.source);
        let (target_len, target_pitch) = layout(pass_ref.is_last(), step.target);
        let sign = |conjugate| if conjugate { -1.0 } else { 1.0 };
        let scale = match precision {
            Precision::Single => (chunk.scale as f32).to_bits().into(),
            Precision::Double => chunk.scale.to_bits(),
        };
        // A chunk fits a binding, so it has fewer than 2^30 points, and none of these counts overflows.
        let signals = chunk.slabs * chunk.columns;
        let push = Push {
            scale: [scale as u32, (scale >> 32) as u32],
            source_sign: sign(pass.conjugate_in),
            target_sign: sign(pass.conjugate_out),
            lines: (signals * pass_ref.parts()) as u32,
            columns: chunk.columns as u32,
            parts: pass_ref.parts() as u32,
            span: pass.span as u32,
            len: step.len as u32,
            source_len: source_len as u32,
            source_pitch: source_pitch as u32,
            target_len: target_len as u32,
            target_pitch: target_pitch as u32,
            response_pitch: step.columns as u32,
        };
        let Tables { stage_roots, pass_roots, chirp, chirp_spectrum } = &self.tables;
        let buffers = Buffers {
            source: chunk.source,
            target: chunk.target,
            response: chunk.response.filter(|_| pass.response),
            stage_roots: stage_roots.view(),
            pass_roots: pass_roots.as_deref().map(Buffer::view),
            chirp: chirp.as_deref().map(Buffer::view),
            chirp_spectrum: chirp_spectrum.as_deref().map(Buffer::view),
        };

        let bytes = signals as u64 * (source_len + target_len) as u64 * precision.complex_bytes() as u64;
        let flops_each = match pass.direct {
            true => 8.0 * step.len as f64,
            false => 5.0 * f64::from(pass.tile.points()).log2() * if pass.twice { 2.0 } else { 1.0 },
        };
        let launch = self.kernel.launch(stream, buffers, push);
        let launch = launch.work(bytes, (flops_each * (signals * step.padded) as f64) as u64);
        // SAFETY: the kernel clamps its lines, butterflies and padded positions to these counts, which the caller's
        // views hold. The tables were sized from this pass's radices and span, which also bound their indices. The
        // chooser's tests check that the tile fits the registers and shared memory.
        unsafe { launch.dispatch(push.lines.div_ceil(pass.tile.lines)) }
    }
}
