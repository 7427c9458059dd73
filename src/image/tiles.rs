//! Splits a pass into *tiles*, each of which is one dispatch whose images fit their bindings and whose run time is
//! short.
//!
//! A tile is bound in place, as the byte range from its first row to its last. If the filter is taller than the rows
//! that fit a binding, no split makes it fit. Such a tile *needs gathering*: its sources must first be copied into
//! compact images.

use super::{Image, ImageMut, call::Call, rect::Rect};
use crate::kit::{binding_lead, binding_room};
use crate::{Kernel, Result, View, ViewMut};
use bytemuck::Pod;
use std::slice;

/// The largest binding, which keeps indices far below 2^32.
const MAX_BINDING: u64 = 1 << 30;

/// The highest [cost](crate::Launch::cost) of one dispatch.
const MAX_COST: u64 = 2 << 30;

/// One kernel's work on whole images. The sources and then the targets are in the order of their bindings.
pub struct Pass<'a> {
    /// All the sources that are present have the same size.
    pub sources: &'a [Option<Image<'a>>],
    /// All the targets that are present have the same size.
    pub targets: &'a [Option<ImageMut<'a>>],
    /// Maps a rectangle of the targets to the rectangle of the sources that it reads, which is never empty.
    pub footprint: &'a dyn Fn(Rect) -> Rect,
    /// The cost of computing one target pixel. A tile's cost is the larger of this total and the bytes that it moves.
    pub pixel_cost: u64,
}

/// The part of a pass that one dispatch performs.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    pub area: Rect,
    /// Whether the rows of its sources are too far apart to bind in place.
    pub needs_gathering: bool,
    footprint: Rect,
    pixel_cost: u64,
    sources: &'a [Option<Image<'a>>],
    targets: &'a [Option<ImageMut<'a>>],
}

struct Split {
    area: Rect,
    needs_gathering: bool,
}

impl<'a> Tile<'a> {
    pub fn sources(&self) -> &'a [Option<Image<'a>>] {
        self.sources
    }

    /// The same tile, reading from compact copies of its sources.
    pub fn gathered(self, sources: &'a [Option<Image<'a>>]) -> Self {
        Self { sources, needs_gathering: false, ..self }
    }

    fn image(&self, slot: usize) -> Option<Image<'_>> {
        match self.sources.get(slot) {
            Some(&source) => source,
            None => self.targets.get(slot - self.sources.len())?.map(ImageMut::view),
        }
    }

    pub fn format(&self, slot: usize) -> u32 {
        self.image(slot).map_or(0, |image| image.code().0)
    }

    pub fn source(&self, slot: usize) -> Option<View<'_, u8>> {
        self.sources[slot].map(|image| image.bytes())
    }

    pub fn target(&self, slot: usize) -> Option<ViewMut<'_, u8>> {
        self.targets[slot - self.sources.len()].map(|image| image.bytes())
    }

    /// The `Tile` struct of `pixel.glsl`. Each launcher has its own Rust type for it, so this is generic.
    pub fn header<T: Pod>(&self) -> T {
        let corners = |rect: Rect| [rect.left, rect.top, rect.right - 1, rect.bottom - 1];
        let mut header = T::zeroed();
        let (corner_words, strides) = bytemuck::cast_slice_mut::<T, u32>(slice::from_mut(&mut header)).split_at_mut(8);
        corner_words.copy_from_slice([corners(self.area), corners(self.footprint)].as_flattened());
        for (slot, stride) in strides.iter_mut().enumerate() {
            *stride = self.image(slot).map_or(0, |image| image.code().1);
        }
        header
    }

    /// The grid that covers the area with one pixel for each invocation.
    pub fn grid_of(&self, kernel: &Kernel) -> [u32; 2] {
        let [width, height, _] = kernel.workgroup_size();
        self.grid([width, height])
    }

    /// The grid that covers the area with a block of this size for each workgroup.
    pub fn grid(&self, [width, height]: [u32; 2]) -> [u32; 2] {
        [self.area.width().div_ceil(width), self.area.height().div_ceil(height)]
    }

    /// The total bytes of the pixels in the tile's sources and targets.
    pub fn bytes(&self) -> u64 {
        let bytes = |image: Image| Rect::of(image.size()).pixels() * image.format().pixel_bytes() as u64;
        (0..self.sources.len() + self.targets.len()).filter_map(|slot| self.image(slot)).map(bytes).sum()
    }

    pub fn cost(&self) -> u64 {
        self.bytes().max(self.area.pixels() * self.pixel_cost)
    }
}

impl Call<'_> {
    /// The most bytes that fit a binding at any offset.
    pub(super) fn binding_room(self) -> u64 {
        binding_room(self.device().caps(), MAX_BINDING)
    }

    /// Calls `dispatch` with tiles that cover each target pixel exactly once. Their sources are bound in place, so a
    /// tile may need gathering, but never if each target pixel reads only one source pixel.
    ///
    /// A kernel may safely use a tile's header, formats and views, provided that it accesses the views only through
    /// `pixel.glsl`.
    pub(super) fn tiles_in_place(self, pass: &Pass, dispatch: &dyn Fn(&Tile) -> Result<()>) -> Result<()> {
        let mut splits = Vec::new();
        if let Some(whole) = pass.targets.iter().flatten().map(|target| Rect::of(target.size())).next()
            && whole.pixels() > 0
        {
            self.split(pass, whole, &mut splits)?;
        }
        for Split { area, needs_gathering } in splits {
            let (footprint, pixel_cost) = ((pass.footprint)(area), pass.pixel_cost);
            let sources = each(pass.sources, |source| source.part(footprint))?;
            let targets = each(pass.targets, |target| target.part(area))?;
            dispatch(&Tile { area, needs_gathering, footprint, pixel_cost, sources: &sources, targets: &targets })?;
        }
        Ok(())
    }

    fn split(self, pass: &Pass, area: Rect, splits: &mut Vec<Split>) -> Result<()> {
        let (room, sources) = (self.binding_room(), || pass.sources.iter().flatten());
        let in_place = |area| sources().map(|source| source.span((pass.footprint)(area).size())).max().unwrap_or(0);
        let pixel_bytes = sources().map(|source| source.format().pixel_bytes() as u64).max().unwrap_or(0);
        let gathered = |area| (pass.footprint)(area).pixels() * pixel_bytes;
        // The split whose larger half has the smallest `need`.
        let best = |need: &dyn Fn(Rect) -> u64| {
            area.halves().map(|halves| (halves, need(halves[0]).max(need(halves[1])))).min_by_key(|&(_, need)| need)
        };

        let halves = if pass.targets.iter().flatten().any(|target| target.view().span(area.size()) > room) {
            area.halves().next()
        } else if area.pixels().saturating_mul(pass.pixel_cost) > MAX_COST {
            best(&|half| half.width().max(half.height()).into()).map(|(halves, _)| halves)
        } else if in_place(area) <= room {
            None
        } else if let Some((halves, _)) = best(&in_place).filter(|&(_, need)| need <= in_place(area) / 4 * 3) {
            Some(halves)
        } else {
            // Most of the remaining span is the filter's own height, which no split reduces.
            best(&gathered).filter(|_| gathered(area) > room).map(|(halves, _)| halves)
        };
        if let Some(halves) = halves {
            return halves.into_iter().try_for_each(|half| self.split(pass, half, splits));
        }
        self.ensure_binds(binding_lead(self.device().caps(), None), gathered(area))?;
        splits.push(Split { area, needs_gathering: in_place(area) > room });
        Ok(())
    }
}

pub fn each<T: Copy, U>(images: &[Option<T>], change: impl Fn(T) -> Result<U>) -> Result<Vec<Option<U>>> {
    images.iter().map(|image| image.map(&change).transpose()).collect()
}
