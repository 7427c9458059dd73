//! Runs a pass of any reach: the sources of a spread tile are first copied into images as narrow as its reach.

use super::tiles::{Pass, Tile, each};
use super::{Image, ImageBuffer, Orientation, call::Call};
use crate::Result;

impl Call<'_> {
    /// As [`tiles_in_place`](Self::tiles_in_place), but every tile binds.
    pub fn tiles(self, pass: &Pass, dispatch: &dyn Fn(&Tile) -> Result<()>) -> Result<()> {
        self.tiles_in_place(pass, &|tile| {
            if !tile.is_spread {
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
