//! Cuts a pass into dispatches whose images bind, and that are short.
//!
//! A tile is bound in place, from its first row to its last, where that fits. Under a filter that is taller than the
//! rows which fit, the part of the source that a tile reaches is first copied into an image as narrow as that part.

use super::{Image, ImageBuffer, ImageMut, Orientation, call::Call, rect::Rect};
use crate::{Limit, Result, View, ViewMut};
use bytemuck::Pod;

/// The largest `IMAGES` of any kernel: see `pixel.glsl`.
const MAX_IMAGES: usize = 14;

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
pub struct Tile<'a> {
    pub area: Rect,
    reach: Rect,
    pixel_cost: u64,
    sources: &'a [Option<Image<'a>>],
    targets: &'a [Option<ImageMut<'a>>],
}

struct Cut {
    area: Rect,
    is_copied: bool,
}

impl Tile<'_> {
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
        let strides: [_; MAX_IMAGES] = std::array::from_fn(|slot| self.image(slot).map_or(0, |image| image.code().1));
        let mut words = [0; 8 + MAX_IMAGES];
        words[..8].copy_from_slice([corners(self.area), corners(self.reach)].as_flattened());
        words[8..].copy_from_slice(&strides);
        bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&words)[..size_of::<T>()])
    }

    /// The workgroups that cover the area, with so many pixels each.
    pub fn grid(&self, [width, height]: [u32; 2]) -> [u32; 2] {
        [self.area.width().div_ceil(width), self.area.height().div_ceil(height)]
    }

    /// The bytes in its pixels.
    pub fn bytes(&self) -> u64 {
        let bytes = |image: Image| Rect::of(image.size()).pixels() * image.format().pixel_bytes() as u64;
        (0..MAX_IMAGES).filter_map(|slot| self.image(slot)).map(bytes).sum()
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

    /// Has `dispatch` run the kernel on tiles that cover the targets, each pixel once.
    ///
    /// A kernel is safe with a tile's header, formats and views, if it reaches them only through `pixel.glsl`.
    pub fn tiles(self, pass: &Pass, dispatch: &dyn Fn(&Tile) -> Result<()>) -> Result<()> {
        let mut cuts = Vec::new();
        if let Some(whole) = pass.targets.iter().flatten().map(|target| Rect::of(target.size())).next()
            && whole.pixels() > 0
        {
            self.cut(pass, whole, &mut cuts)?;
        }
        for Cut { area, is_copied } in cuts {
            let reach = (pass.reach)(area);
            let mut sources = each(pass.sources, |source| source.part(reach))?;
            let copies = if is_copied { each(&sources, |source| self.copy(source))? } else { Vec::new() };
            for (source, copy) in sources.iter_mut().zip(&copies) {
                *source = copy.as_ref().map(ImageBuffer::view);
            }
            let targets = each(pass.targets, |target| target.part(area))?;
            dispatch(&Tile { area, reach, pixel_cost: pass.pixel_cost, sources: &sources, targets: &targets })?;
        }
        Ok(())
    }

    fn copy(self, source: Image) -> Result<ImageBuffer> {
        let mut copy = self.scratch(source.size(), source.format())?;
        self.orient(source, copy.view_mut(), Orientation::Upright)?;
        Ok(copy)
    }

    fn cut(self, pass: &Pass, area: Rect, cuts: &mut Vec<Cut>) -> Result<()> {
        let (room, sources) = (self.room(), || pass.sources.iter().flatten());
        let in_place = |area| sources().map(|source| source.span((pass.reach)(area).size())).max().unwrap_or(0);
        let pixel_bytes = sources().map(|source| source.format().pixel_bytes() as u64).max().unwrap_or(0);
        let copied = |area| (pass.reach)(area).pixels() * pixel_bytes;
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
            best(&copied).filter(|_| copied(area) > room).map(|(halves, _)| halves)
        };
        if let Some(halves) = halves {
            return halves.into_iter().try_for_each(|half| self.cut(pass, half, cuts));
        }
        let caps = self.device().caps();
        caps.check(Limit::StorageBufferRange, copied(area) + caps.limit(Limit::OffsetAlignment), self.name)?;
        cuts.push(Cut { area, is_copied: in_place(area) > room });
        Ok(())
    }
}

fn each<T: Copy, U>(images: &[Option<T>], change: impl Fn(T) -> Result<U>) -> Result<Vec<Option<U>>> {
    images.iter().map(|image| image.map(&change).transpose()).collect()
}
