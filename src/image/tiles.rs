//! Cuts a pass into dispatches whose images bind, and that are short.
//!
//! A tile is bound in place, from its first row to its last. Under a filter that is taller than the rows which fit, no
//! cut is enough: such a tile is *spread*, and its sources bind only once they are gathered.

use super::{Image, ImageMut, call::Call, rect::Rect};
use crate::{Kernel, Limit, Result, View, ViewMut};
use bytemuck::Pod;
use std::slice;

/// No binding is larger, so that indices stay far from 2^32.
const MAX_BINDING: u64 = 1 << 30;

/// No dispatch costs more, as [`Launch::cost`](crate::Launch::cost) counts.
const MAX_COST: u64 = 2 << 30;

/// One kernel's work on whole images. Sources, and then targets, are in the order of their bindings.
pub struct Pass<'a> {
    /// Those that are present have one size.
    pub sources: &'a [Option<Image<'a>>],
    /// The same.
    pub targets: &'a [Option<ImageMut<'a>>],
    /// The part of the sources, never empty, that a part of the targets is made from.
    pub reach: &'a dyn Fn(Rect) -> Rect,
    /// The cost of a pixel of the targets, if that is more than moving it.
    pub pixel_cost: u64,
}

/// What one dispatch gets.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    pub area: Rect,
    /// Whether its sources' rows lie too far apart to bind.
    pub is_spread: bool,
    reach: Rect,
    pixel_cost: u64,
    sources: &'a [Option<Image<'a>>],
    targets: &'a [Option<ImageMut<'a>>],
}

struct Cut {
    area: Rect,
    is_spread: bool,
}

impl<'a> Tile<'a> {
    pub fn sources(&self) -> &'a [Option<Image<'a>>] {
        self.sources
    }

    /// The same tile, from copies of its sources that have no gaps between their rows.
    pub fn gathered(self, sources: &'a [Option<Image<'a>>]) -> Self {
        Self { sources, is_spread: false, ..self }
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

    /// The `Tile` of `pixel.glsl`, of which each launcher has a type of its own.
    pub fn header<T: Pod>(&self) -> T {
        let corners = |rect: Rect| [rect.left, rect.top, rect.right - 1, rect.bottom - 1];
        let mut header = T::zeroed();
        let (places, strides) = bytemuck::cast_slice_mut::<T, u32>(slice::from_mut(&mut header)).split_at_mut(8);
        places.copy_from_slice([corners(self.area), corners(self.reach)].as_flattened());
        for (slot, stride) in strides.iter_mut().enumerate() {
            *stride = self.image(slot).map_or(0, |image| image.code().1);
        }
        header
    }

    /// The workgroups that cover the area, with a pixel for each invocation.
    pub fn grid_of(&self, kernel: &Kernel) -> [u32; 2] {
        let [width, height, _] = kernel.workgroup_size();
        self.grid([width, height])
    }

    /// The workgroups that cover the area, with so many pixels each.
    pub fn grid(&self, [width, height]: [u32; 2]) -> [u32; 2] {
        [self.area.width().div_ceil(width), self.area.height().div_ceil(height)]
    }

    /// The bytes in its pixels.
    pub fn bytes(&self) -> u64 {
        let bytes = |image: Image| Rect::of(image.size()).pixels() * image.format().pixel_bytes() as u64;
        (0..self.sources.len() + self.targets.len()).filter_map(|slot| self.image(slot)).map(bytes).sum()
    }

    pub fn cost(&self) -> u64 {
        self.bytes().max(self.area.pixels() * self.pixel_cost)
    }
}

impl Call<'_> {
    /// The bytes that a view can have and be sure to bind, wherever it starts.
    pub fn room(self) -> u64 {
        let caps = self.device().caps();
        caps.max_view_bytes().min(MAX_BINDING - caps.limit(Limit::OffsetAlignment))
    }

    /// Gives `dispatch` tiles that cover the targets, each pixel once. None is spread if each pixel is made from one.
    ///
    /// A kernel is safe with a tile's header, formats and views, if it reaches them only through `pixel.glsl`.
    pub fn tiles_in_place(self, pass: &Pass, dispatch: &dyn Fn(&Tile) -> Result<()>) -> Result<()> {
        let mut cuts = Vec::new();
        if let Some(whole) = pass.targets.iter().flatten().map(|target| Rect::of(target.size())).next()
            && whole.pixels() > 0
        {
            self.cut(pass, whole, &mut cuts)?;
        }
        for Cut { area, is_spread } in cuts {
            let (reach, pixel_cost) = ((pass.reach)(area), pass.pixel_cost);
            let sources = each(pass.sources, |source| source.part(reach))?;
            let targets = each(pass.targets, |target| target.part(area))?;
            dispatch(&Tile { area, is_spread, reach, pixel_cost, sources: &sources, targets: &targets })?;
        }
        Ok(())
    }

    fn cut(self, pass: &Pass, area: Rect, cuts: &mut Vec<Cut>) -> Result<()> {
        let (room, sources) = (self.room(), || pass.sources.iter().flatten());
        let in_place = |area| sources().map(|source| source.span((pass.reach)(area).size())).max().unwrap_or(0);
        let pixel_bytes = sources().map(|source| source.format().pixel_bytes() as u64).max().unwrap_or(0);
        let gathered = |area| (pass.reach)(area).pixels() * pixel_bytes;
        // The halves of which the larger needs least.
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
            // What is left is mostly the filter's own height, which no cut makes less.
            best(&gathered).filter(|_| gathered(area) > room).map(|(halves, _)| halves)
        };
        if let Some(halves) = halves {
            return halves.into_iter().try_for_each(|half| self.cut(pass, half, cuts));
        }
        let caps = self.device().caps();
        caps.check(Limit::StorageBufferRange, gathered(area) + caps.limit(Limit::OffsetAlignment), self.name)?;
        cuts.push(Cut { area, is_spread: in_place(area) > room });
        Ok(())
    }
}

pub fn each<T: Copy, U>(images: &[Option<T>], change: impl Fn(T) -> Result<U>) -> Result<Vec<Option<U>>> {
    images.iter().map(|image| image.map(&change).transpose()).collect()
}
