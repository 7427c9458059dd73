//! How the rows of a reduction or a cumulative sum are divided among workgroups.
//!
//! A [`LaneGroup`] is the invocations that share one row, and a *tile* is the part of the row that they load at once.

#![forbid(unsafe_code)]

use crate::ml::Tensor;
use crate::ml::call::Call;
use crate::ml::lane_group::{BUSY_INVOCATIONS, LaneGroup, has_rows_abreast};
use crate::ml::split::ELEMENTS;
use crate::ml::strided::{LAST, VEC4_LEN, row_count, row_len};
use crate::{Caps, Result};
use std::ops::Range;

/// The vec4s that each invocation loads at once. `cumsum.comp` allows no more.
const STEPS: u32 = 4;

/// The most invocations for a row, if there are enough rows to fill the device. Several lane groups then share a
/// multiprocessor, so some load while others reduce.
const BUSY_LANES: u32 = 256;

/// A row of up to this many tiles is not split, since one lane group finishes it in less time than a second dispatch
/// would take.
const SHORT_ROW_TILES: usize = 8;

/// Long rows are split into enough chunks to occupy about this many invocations, within the two bounds below on the
/// tiles in a chunk. The upper bound keeps rounding errors small, and keeps loops within lavapipe's limit on
/// iterations.
const CHUNKED_INVOCATIONS: usize = 1 << 20;
const MIN_CHUNK_TILES: usize = 4;
const MAX_CHUNK_TILES: usize = 64;

/// How a row is divided. One lane group handles a *chunk*, and one dispatch handles a *slab*, which fits in a binding.
/// Each of the two lengths covers the whole row or is a power of two, so a slab is a whole number of chunks.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub lane_group: LaneGroup,
    pub chunk_len: usize,
    pub slab_len: usize,
}

impl Plan {
    /// Plans for the rows of `x`. `tensors` are all the tensors of that shape which a dispatch binds.
    pub fn new<'a>(call: Call, x: &Tensor, tensors: impl IntoIterator<Item = Tensor<'a>>) -> Result<Self> {
        let split = call.split(x.layout.dims(), tensors.into_iter().map(|tensor| (tensor, ELEMENTS)))?;
        let slab_len = split.shortened(|lens| lens.iter().product()).piece_lens()[LAST].max(1);
        let (lane_group, chunk_len) = lane_group_and_chunk_len(call.device().caps(), x);
        Ok(Self { lane_group, chunk_len: chunk_len.min(slab_len), slab_len })
    }

    pub fn chunks_of(self, slab: &Range<usize>) -> Range<usize> {
        slab.start / self.chunk_len..slab.end.div_ceil(self.chunk_len)
    }
}

fn lane_group_and_chunk_len(caps: &Caps, x: &Tensor) -> (LaneGroup, usize) {
    let (rows, vec4s) = (row_count(x), row_len(x).div_ceil(VEC4_LEN));
    let lane_group_of = |max_lanes| {
        let lane_group = LaneGroup::new(caps, vec4s, STEPS, if has_rows_abreast(x) { 1 } else { max_lanes });
        let tile = (lane_group.lanes * lane_group.steps) as usize;
        (lane_group, tile * VEC4_LEN, vec4s.div_ceil(tile))
    };

    let (lane_group, tile_len, tiles) = lane_group_of(BUSY_LANES);
    let invocations = rows.saturating_mul(lane_group.lanes as usize);
    if invocations >= BUSY_INVOCATIONS && tiles <= MAX_CHUNK_TILES {
        return (lane_group, usize::MAX);
    }
    if let (widest, _, ..=SHORT_ROW_TILES) = lane_group_of(u32::MAX) {
        return (widest, usize::MAX);
    }
    let chunk_tiles = (invocations.saturating_mul(tiles) / CHUNKED_INVOCATIONS).clamp(MIN_CHUNK_TILES, MAX_CHUNK_TILES);
    (lane_group, tile_len * chunk_tiles.next_power_of_two())
}
