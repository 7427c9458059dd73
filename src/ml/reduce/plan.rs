//! How the rows of a reduction or a cumulative sum are shared among workgroups.

#![forbid(unsafe_code)]

use crate::ml::Tensor;
use crate::ml::call::Call;
use crate::ml::split::ELEMENTS;
use crate::ml::strided::{LAST, QUAD, row_count, row_len};
use crate::ml::team::{BUSY_INVOCATIONS, Team, has_rows_abreast};
use crate::{Caps, Result};
use std::ops::Range;

/// The quads that a lane has in flight. `cumsum.comp` allows no more.
const STEPS: u32 = 4;

/// The largest team where there are enough of them to fill the device. Several then share a multiprocessor, and some
/// load while others reduce.
const BUSY_LANES: u32 = 256;

/// A row of this many tiles takes less time than a second dispatch would.
const SHORT_ROW_TILES: usize = 8;

/// Long rows are cut into chunks for about this many invocations, with a number of tiles between these bounds. The
/// upper one keeps rounding errors small, and loops within what lavapipe allows.
const CHUNKED_INVOCATIONS: usize = 1 << 20;
const MIN_CHUNK_TILES: usize = 4;
const MAX_CHUNK_TILES: usize = 64;

/// A team takes a chunk of a row, and a dispatch takes a slab of it, which binds. Each of the two lengths is that of a
/// row or a power of two, so a slab is whole chunks.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub team: Team,
    pub chunk_len: usize,
    pub slab_len: usize,
}

impl Plan {
    /// For the rows of `x`. `tensors` are all those of its shape that a dispatch binds.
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
