//! Runs a pass with a footprint of any shape. If a tile's source rows are too far apart to bind, they are first copied
//! into compact images.

use super::tiles::{Pass, Tile, each};
use super::{Image, ImageBuffer, Orientation, call::Call};
use crate::Result;

impl Call<'_> {
    /// Like [`tiles_in_place`](Self::tiles_in_place), but every tile that `dispatch` receives can be bound.
    pub(super) fn tiles(self, pass: &Pass, dispatch: &dyn Fn(&Tile) -> Result<()>) -> Result<()> {
        self.tiles_in_place(pass, &|tile| {
            if !tile.needs_gathering {
                return dispatch(tile);
            }
            let copies = each(tile.sources(), |source| self.copy(source))?;
            let sources: Vec<_> = copies.iter().map(|copy| copy.as_ref().map(ImageBuffer::view)).collect();
            dispatch(&tile.gathered(&sources))
        })
    }

    fn copy(self, source: Image) -> Result<ImageBuffer> {
        let mut copy = self.scratch(source.size(), source.format())?;
        self.orient(source, copy.view_mut(), Orientation::Upright)?;
        Ok(copy)
    }
}
