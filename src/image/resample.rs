//! Runs a separable filter, given the weights along its two axes.

use super::shaders::resample::{Buffers, Constants, Kernel, Push};
use super::weights::{Axis, Taps};
use super::{Format, Image, ImageMut, call::Call, rect::Rect, tiles::Pass};
use crate::{Buffer, Result};

/// These match `resample.comp`: the rows of a workgroup's block, the columns of its strip in shared memory, and the
/// greatest width of a block.
const ROWS: usize = 8;
const COLUMNS: u32 = 128;
const MAX_WIDTH: u32 = 64;

/// The most source pixels along one axis that a workgroup may read. This keeps its loops well below the 65,535
/// iterations after which lavapipe ends them.
const MAX_TAPS: u32 = 1 << 17;

/// The most taps that are added without compensation. Each tap can add a relative error of 2⁻²⁵.
const MAX_PLAIN_TAPS: u32 = 64;

/// Both axes are fused into one pass only if a workgroup then reads at most this many pixels, which keeps its loops
/// short. Those pixels must also fit a binding.
const MAX_FUSED_PIXELS: u64 = 1 << 22;

/// A filter's weights on the device, for one source size and one target size.
#[derive(Debug)]
pub struct Resampling {
    /// The pass for both axes, or else the vertical pass, which runs first.
    first: Table,
    second: Option<Table>,
}

/// The weights of one pass.
#[derive(Debug)]
struct Table {
    from: [u32; 2],
    to: [u32; 2],
    /// The source span of each target column, and then of each block of rows, in the kernel's format.
    spans: Vec<[i32; 4]>,
    on_device: (Buffer<[i32; 4]>, Buffer<f32>),
    /// The width of a workgroup's block, in pixels.
    width: u32,
    /// Whether the horizontal and the vertical sums need compensation.
    is_long: [bool; 2],
    pixel_cost: u64,
}

impl Resampling {
    pub fn sizes(&self) -> [[u32; 2]; 2] {
        [self.first.from, self.second.as_ref().unwrap_or(&self.first).to]
    }
}

impl Call<'_> {
    pub(super) fn resampling(self, from: [u32; 2], [across, down]: [Axis; 2]) -> Result<Resampling> {
        let (width, rows) = (self.strip_width(&across), down.widest(ROWS));
        let columns = across.widest(width as usize);
        for (taps, part) in [(columns, "a column"), (rows, "a block of rows")] {
            let reason = format_args!("the filter of {part} is {taps} pixels long, but the limit is {MAX_TAPS}");
            self.ensure(taps <= MAX_TAPS, reason)?;
        }

        // In a fused pass, adjacent workgroups both filter the source columns that they share.
        let is_redundant = across.widest(1) > columns / 2 && columns > COLUMNS && down.widest(1) > 1;
        let most_pixels = MAX_FUSED_PIXELS.min(self.binding_room() / Format::RGBA_F32.pixel_bytes() as u64);
        let is_long = u64::from(columns) * u64::from(rows) > most_pixels;
        if self.tuning.resample.fuses && !is_redundant && !is_long {
            return Ok(Resampling { first: self.table(from, &across, &down)?, second: None });
        }
        let between = [from[0], down.taps.len() as u32];
        Ok(Resampling {
            first: self.table(from, &Axis::identity(between[0]), &down)?,
            second: Some(self.table(between, &across, &Axis::identity(between[1]))?),
        })
    }

    /// The width of a block: as many pixels as one strip has the source columns for, unless that would leave most
    /// invocations idle.
    fn strip_width(self, across: &Axis) -> u32 {
        let mut widths = (MAX_WIDTH / 4..=MAX_WIDTH).rev().filter(|width| width % self.tuning.resample.width_step == 0);
        let step = across.widest(2) - across.widest(1);
        let fits = |&width: &u32| {
            across.widest(width as usize) <= COLUMNS && (width * step >= COLUMNS / 2 || width == MAX_WIDTH)
        };
        // Otherwise use the full width, reduced if the pixels have so many taps or lie so far apart that the workgroup
        // would run for too long.
        widths.find(fits).unwrap_or_else(|| (MAX_TAPS / 16 / across.widest(1).max(step).max(1)).clamp(1, MAX_WIDTH))
    }

    fn table(self, from: [u32; 2], across: &Axis, down: &Axis) -> Result<Table> {
        let span = |first: i32, end: i32, weights: usize| [first, end - first, weights as i32, 0];
        let mut spans: Vec<_> =
            across.taps.iter().map(|taps| span(taps.first, taps.end(), taps.weights.start)).collect();
        let mut weights = across.weights.clone();
        weights.resize(weights.len().next_multiple_of(4), 0.0);

        let (mut last, mut start): (&[Taps], _) = (&[], 0);
        for block in down.taps.chunks(ROWS) {
            let (first, end) = (block[0].first, block[block.len() - 1].end());
            let is_alike =
                |(a, b): (&Taps, &Taps)| a.weights == b.weights && a.first - first == b.first - last[0].first;
            if block.len() != last.len() || !block.iter().zip(last).all(is_alike) {
                (last, start) = (block, weights.len());
                weights.resize(start + ((end - first) as usize).next_multiple_of(8) * ROWS, 0.0);
                for (row, taps) in block.iter().enumerate() {
                    let slots = weights[start + (taps.first - first) as usize * ROWS + row..].iter_mut().step_by(ROWS);
                    slots.zip(&down.weights[taps.weights.clone()]).for_each(|(slot, &weight)| *slot = weight);
                }
            }
            spans.push(span(first, end, start));
        }

        let bytes = size_of_val(&spans[..]).max(size_of_val(&weights[..]));
        self.ensure_binds(0, bytes as u64)?;
        let width = self.strip_width(across);
        Ok(Table {
            from,
            to: [across, down].map(|axis| axis.taps.len() as u32),
            on_device: (self.stream.upload(&spans)?, self.stream.upload(&weights)?),
            spans,
            width,
            is_long: [across, down].map(|axis| axis.widest(1) > MAX_PLAIN_TAPS),
            pixel_cost: 8 * u64::from(across.widest(width as usize)) * u64::from(down.widest(ROWS).max(8))
                / u64::from(width),
        })
    }

    /// The images must have the sizes that the weights were computed for.
    pub(super) fn resample(self, resampling: &Resampling, source: Image, target: ImageMut) -> Result<()> {
        let Resampling { first, second } = resampling;
        let Some(second) = second else { return self.resample_pass(first, source, target) };
        let mut between = self.scratch(first.to, source.format().working())?;
        self.resample_pass(first, source, between.view_mut())?;
        self.resample_pass(second, between.view(), target)
    }

    fn resample_pass(self, table: &Table, source: Image, target: ImageMut) -> Result<()> {
        assert!(source.size() == table.from && target.size() == table.to);
        let (columns, blocks) = table.spans.split_at(table.to[0] as usize);
        let ends = |first: [i32; 4], last: [i32; 4], len: u32| {
            (first[0].clamp(0, len as i32 - 1) as u32, (last[0] + last[1]).clamp(1, len as i32) as u32)
        };
        let footprint = |area: Rect| {
            let (left, right) = ends(columns[area.left as usize], columns[area.right as usize - 1], table.from[0]);
            let [first, last] = [area.top, area.bottom - 1].map(|row| blocks[row as usize / ROWS]);
            let (top, bottom) = ends(first, last, table.from[1]);
            Rect { left, top, right, bottom }
        };
        let pixel_cost = table.pixel_cost;
        self.tiles(
            &Pass { sources: &[Some(source)], targets: &[Some(target)], footprint: &footprint, pixel_cost },
            &|tile| {
                let batch = self.tuning.resample.batch as i32;
                let [long_across, long_down] = table.is_long;
                let constants = Constants {
                    source_format: tile.format(0),
                    target_format: tile.format(1),
                    batch,
                    long_across,
                    long_down,
                };
                let (spans, weights) = (table.on_device.0.view(), table.on_device.1.view());
                let buffers = Buffers { source: tile.source(0), target: tile.target(1), spans, weights };
                let push = Push { tile: tile.header(), width: table.width as i32, blocks: columns.len() as i32 };
                let rows = tile.area.bottom.div_ceil(ROWS as u32) - tile.area.top / ROWS as u32;
                let kernel = Kernel::new(self.device(), constants)?;
                let launch = kernel.launch(self.stream, buffers, push).work(tile.bytes(), 0).cost(tile.cost());
                // SAFETY: apart from the tile's images, the kernel reads the spans of the area and their weights. The
                // area lies within the size that the table was built for. Both tables are whole buffers that are never
                // written again.
                unsafe { launch.dispatch([tile.area.width().div_ceil(table.width), rows]) }
            },
        )
    }
}
