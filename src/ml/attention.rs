//! The attention of one token over a key-value cache.
//!
//! A workgroup takes one head. Over a long cache several share a head, each leaves its sums in a scratch buffer, and a
//! second kernel merges them.

use super::{
    Float,
    call::{Call, bytes, elements, groups, is_aligned, packet_len, pieces},
    shaders::attention::{Buffers, Push},
    team::{PORTABLE_WORKGROUP, Team, max_workgroup, team_kernel},
};
use crate::{Buffer, Caps, Result, Stream, View, ViewMut};

const MAX_HEAD_SIZE: usize = 256;

/// Far above the heads of any model. It keeps every index into the scratch buffer within 32 bits.
const MAX_HEADS: usize = 1 << 14;

/// The most workgroups that share a head.
const MAX_SPLITS: usize = 32;

/// The size of the shared array in `attention.comp`.
const SHARED_SUMS: u32 = 2048;

/// The most tiles that a workgroup takes in one dispatch, which keeps it far below lavapipe's cap on loop iterations.
const MAX_TILES: usize = 256;

/// The rows of the cache that a team has in flight.
const STEPS: u32 = 4;
const WORKGROUP: u32 = 512;

/// A cache of up to this many tiles is not split, since the merge adds a barrier and a dispatch.
const UNSPLIT_TILES: usize = 4;

/// A split cache is spread over about this many workgroups.
const SPLIT_WORKGROUPS: usize = 512;

/// The settings of an [`Attention`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AttentionBuilder {
    heads: usize,
    kv_heads: usize,
    head_size: usize,
    scale: f32,
}

impl AttentionBuilder {
    /// The number of heads in the cache, which must divide the number of query heads. Consecutive query heads share
    /// one. The default is one for each query head.
    pub fn kv_heads(self, kv_heads: usize) -> Self {
        Self { kv_heads, ..self }
    }

    /// The factor of the scores before their softmax. The default is `1 / √head_size`.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Checks the settings, and allocates the scratch buffer: about 128 bytes for each element of a query.
    pub fn build(self, stream: &Stream) -> Result<Attention> {
        let (call, Self { heads, kv_heads, head_size, scale }) = (Call::new(stream, "ml::Attention"), self);
        for (name, value, max) in [("number of heads", heads, MAX_HEADS), ("head size", head_size, MAX_HEAD_SIZE)] {
            call.ensure(
                (1..=max).contains(&value),
                format_args!("the {name} is {value}, and must be from 1 to {max}"),
            )?;
        }
        let grouped = heads.is_multiple_of(kv_heads);
        call.ensure(grouped, format_args!("{heads} query heads cannot share {kv_heads} key-value heads equally"))?;
        call.ensure(scale.is_finite(), format_args!("the scale is {scale}, and must be finite"))?;
        Ok(Attention { settings: self, scratch: stream.zeros(MAX_SPLITS * self.split_len())? })
    }

    /// The scratch elements of one split: for each head its weighted values, largest score and sum of weights.
    fn split_len(self) -> usize {
        self.heads * (self.head_size + 2)
    }
}

/// The shape of an attention layer, and its scratch memory on the device. One serves every layer of a model.
#[derive(Debug)]
pub struct Attention {
    settings: AttentionBuilder,
    scratch: Buffer<f32>,
}

impl Attention {
    /// Starts the settings for `heads` query heads of `head_size` elements, which is at most 256.
    pub fn builder(heads: usize, head_size: usize) -> AttentionBuilder {
        AttentionBuilder { heads, kv_heads: heads, head_size, scale: (head_size as f32).sqrt().recip() }
    }
}

/// `out = softmax(scale · keys · query) · values` for each head of one token, over the first `length[0]` rows of the
/// cache. `out` may be `query`.
///
/// `query` and `out` hold `heads × head_size` elements. `keys` and `values` hold one row of `kv_heads × head_size`
/// elements for each position, as [`rope_scatter`](super::rope_scatter) and [`scatter`](super::scatter) write them.
/// `length` has one element. A length of zero gives zeros, and one past the end of the cache gives NaN. What the rows
/// past the length hold does not matter.
///
/// A short cache takes one dispatch, and a long one two. The choice goes by the size of the views, so pass only the
/// rows in use where the host knows them. That makes no new pipeline.
pub fn attention<'a, T: Float>(
    stream: &Stream,
    query: impl Into<View<'a, f32>>,
    keys: impl Into<View<'a, T>>,
    values: impl Into<View<'a, T>>,
    length: impl Into<View<'a, u32>>,
    out: impl Into<ViewMut<'a, f32>>,
    attention: &mut Attention,
) -> Result<()> {
    let call = Call::new(stream, "ml::attention");
    attend(call, query.into(), keys.into(), values.into(), length.into(), out.into(), attention)
}

fn attend<T: Float>(
    call: Call,
    query: View<f32>,
    keys: View<T>,
    values: View<T>,
    length: View<u32>,
    out: ViewMut<f32>,
    Attention { settings, scratch }: &mut Attention,
) -> Result<()> {
    let AttentionBuilder { heads, kv_heads, head_size, scale } = *settings;
    let width = kv_heads * head_size;
    call.ensure_len("out", out.view(), heads * head_size)?;
    call.ensure_like_output("query", query, out.view())?;
    call.ensure_len("values", values, keys.len())?;
    call.ensure_len("length", length, 1)?;
    call.ensure_apart("keys", keys, out.view())?;
    call.ensure_apart("values", values, out.view())?;
    call.ensure_apart("length", length, out.view())?;
    let rows = call.rows("keys", keys, width)?;
    call.ensure(u32::try_from(rows).is_ok(), format_args!("`keys` has {rows} rows, and a `u32` must count them"))?;

    let team = team::<T>(call.device().caps(), head_size);
    let tile = (team.count() * team.steps) as usize;
    let step = call.rows_that_bind(keys, width)?.min(call.rows_that_bind(values, width)?);
    let splits = splits(rows.min(step).div_ceil(tile), heads);
    let splits = splits.min(call.rows_that_bind(scratch.view(), settings.split_len())?);
    let step = step.min(splits * tile * MAX_TILES);
    let merged = splits > 1 || rows > step;
    let target = if merged { scratch.slice_mut(0..splits * settings.split_len())? } else { out };

    let aligned = is_aligned(query, head_size) && is_aligned(keys, head_size) && is_aligned(values, head_size);
    let kernel = team_kernel!(call, team, attention { aligned, format: T::FORMAT })?;
    // An empty cache is one piece, since the output must be written.
    for piece in pieces(rows, step).chain((rows == 0).then_some(0..0)) {
        let (keys, values) = (keys.slice(elements(&piece, width))?, values.slice(elements(&piece, width))?);
        let buffers = Buffers { query, keys, values, length, target };
        let push = Push {
            head_size: head_size as u32,
            heads_per_key: (heads / kv_heads) as u32,
            width: width as u32,
            first_row: piece.start as u32,
            bound_rows: piece.len() as u32,
            cache_rows: rows as u32,
            splits: if merged { splits as u32 } else { 0 },
            scale,
        };
        // It declares no work, which depends on a length that only the device knows.
        // SAFETY: a workgroup reads its head of the query and of `bound_rows` rows, whatever the length is. It touches
        // its own head of the output, or its own slot of the scratch buffer.
        unsafe { kernel.launch(call.stream, buffers, push).dispatch([heads as u32, splits as u32, 1])? };
    }
    if merged { merge(call, target.view(), out, head_size, splits) } else { Ok(()) }
}

fn merge(call: Call, slots: View<f32>, out: ViewMut<f32>, head_size: usize, splits: usize) -> Result<()> {
    use super::shaders::attention_merge::{Buffers, Constants, Kernel, Push};
    let kernel = Kernel::new(call.device(), Constants { workgroup_size_x: PORTABLE_WORKGROUP, ..Constants::DEFAULT })?;
    let (buffers, moved) = (Buffers { slots, out }, bytes(slots) + bytes(out));
    let push = Push { len: out.len() as u32, head_size: head_size as u32, splits: splits as u32 };
    // SAFETY: the kernel writes that many elements, and reads `splits` slots for each head among them.
    unsafe {
        kernel.launch(call.stream, buffers, push).work(moved, 0).dispatch(groups(out.len(), PORTABLE_WORKGROUP))?
    };
    Ok(())
}

/// A team holds one head, a packet in each lane. The workgroup is as large as the shared array allows, in which each
/// subgroup or team, whichever is larger, leaves one head.
fn team<T>(caps: &Caps, head_size: usize) -> Team {
    let team = Team::new(caps, head_size.div_ceil(packet_len::<T>()), 1, u32::MAX);
    let heads_that_fit = SHARED_SUMS / (team.lanes * packet_len::<T>() as u32);
    let workgroup = WORKGROUP.min(max_workgroup(caps)).min(heads_that_fit * team.lanes.max(team.subgroup));
    Team { workgroup, steps: STEPS, ..team }
}

/// The number of workgroups that share a head.
fn splits(tiles: usize, heads: usize) -> usize {
    if tiles <= UNSPLIT_TILES { 1 } else { SPLIT_WORKGROUPS.div_ceil(heads).min(tiles).min(MAX_SPLITS) }
}
