//! How the rows of a reduction or a cumulative sum are divided among workgroups.
//!
//! A [`Team`] is the invocations that share one row, and a *tile* is the part of the row that they load at once.

#![forbid(unsafe_code)]

use crate::ml::Tensor;
use crate::ml::call::Call;
use crate::ml::split::ELEMENTS;
use crate::ml::strided::{LAST, QUAD, row_count, row_len};
use crate::ml::team::{BUSY_INVOCATIONS, Team, has_rows_abreast};
use crate::{Caps, Result};
use std::ops::Range;

/// The quads (groups of four elements) that each invocation loads at once. `cumsum.comp` allows no more.
const STEPS: u32 = 4;

/// The most invocations for a row, if there are enough rows to fill the device. Several teams then share a
/// multiprocessor, so some load while others reduce.
const BUSY_LANES: u32 = 256;

/// A row of up to this many tiles is not split, since one team finishes it in less time than a second dispatch would
/// take.
const SHORT_ROW_TILES: usize = 8;

/// Long rows are split into enough chunks to occupy about this many invocations. The two bounds limit the tiles in a
/// chunk. The upper bound keeps rounding errors small, and keeps loops within lavapipe's limit on iterations.
const CHUNKED_INVOCATIONS: usize = 1 << 20;
const MIN_CHUNK_TILES: usize = 4;
const MAX_CHUNK_TILES: usize = 64;

/// How a row is divided. One team handles a *chunk*, and one dispatch handles a *slab*, which fits in a binding. Each
/// of the two lengths covers the whole row or is a power of two, so a slab is a whole number of chunks.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub team: Team,
    pub chunk_len: usize,
    pub slab_len: usize,
}

impl Plan {
    /// Plans for the rows of `x`. `tensors` are all the tensors of that shape which a dispatch binds.
    pub fn new<'a>(call: Call, x: &Tensor, tensors: impl IntoIterator<Item = Tensor<'a>>) -> Result<Self> {
        let split = call.split(x.layout.dims(), tensors.into_iter().map(|tensor| (tensor, ELEMENTS)))?;
        let slab_len = split.shortened(|lens| lens.iter().product()).piece_lens()[LAST].max(1);
        let (team, chunk_len) = team_and_chunk_len(call.device().caps(), x);
        Ok(Self { team, chunk_len: chunk_len.min(slab_len), slab_len })
    }

    pub fn chunks_of(self, slab: &Range<usize>) -> Range<usize> {
        slab.start / self.chunk_len..slab.end.div_ceil(self.chunk_len)
    }
}

fn team_and_chunk_len(caps: &Caps, x: &Tensor) -> (Team, usize) {
    let (rows, quads) = (row_count(x), row_len(x).div_ceil(QUAD));
    let team_of = |max_lanes| {
        let team = Team::new(caps, quads, STEPS, if has_rows_abreast(x) { 1 } else { max_lanes });
        let tile = (team.lanes * team.steps) as usize;
        (team, tile * QUAD, quads.div_ceil(tile))
    };

    let (team, tile_len, tiles) = team_of(BUSY_LANES);
    let invocations = rows.saturating_mul(team.lanes as usize);
    if invocations >= BUSY_INVOCATIONS && tiles <= MAX_CHUNK_TILES {
        return (team, usize::MAX);
    }
    if let (widest, _, ..=SHORT_ROW_TILES) = team_of(u32::MAX) {
        return (widest, usize::MAX);
    }
    let chunk_tiles = (invocations.saturating_mul(tiles) / CHUNKED_INVOCATIONS).clamp(MIN_CHUNK_TILES, MAX_CHUNK_TILES);
    (team, tile_len * chunk_tiles.next_power_of_two())
}
