//! RoPE from tables of cosines and sines, and grouped-query attention over a cache of any capacity.

use super::attention::{Heads, distances, mask_keys, merge_heads, split_heads};
use super::row::{CACHE_LENGTH, FLOAT, INTEGER, Input, Row, microsoft, row};
use super::{Inputs, Lowering, Reader, many, one};
use crate::lower::{Builder, Tensor, invalid, refuse};
use lapilli::Result;
use lapilli::ml::{Binary, Combine, DType, Op, Reduction};

const OPTIONAL: Input = FLOAT.optional();
const POSITIONS: Input = INTEGER.optional();
const GROUPED: &[Input] = &[
    FLOAT,
    OPTIONAL,
    OPTIONAL,
    OPTIONAL,
    OPTIONAL,
    INTEGER,
    CACHE_LENGTH,
    OPTIONAL,
    OPTIONAL,
    POSITIONS,
    OPTIONAL,
    OPTIONAL,
];

pub const ROWS: &[Row] = &[
    row("RotaryEmbedding", 23..=23, &[FLOAT, FLOAT, FLOAT, POSITIONS], standard_rotary),
    microsoft("RotaryEmbedding", &[FLOAT, INTEGER, FLOAT, FLOAT], microsoft_rotary)
        .limits("No `scale` or packed batches"),
    microsoft("GroupQueryAttention", GROUPED, grouped_query)
        .outputs(3)
        .caches(&[[3, 1], [4, 2]])
        .limits("Causal; no quantized or sliding cache, Q/K norms or output of the scores"),
];

/// The cosines and the sines of each token's angles, as `[batch, 1, tokens, pairs]`.
#[derive(Clone, Copy)]
struct Angles([Tensor; 2]);

impl Angles {
    /// With no positions, the tables have a row for each token already.
    fn new(b: &Builder, tables: [Tensor; 2], positions: Option<Tensor>) -> Result<Self> {
        let rows = |table| {
            let rows = positions.map_or(Ok(table), |positions| b.gather(table, positions, 0))?;
            rows.dims::<3>().and_then(|_| b.widen(b.regroup(rows, 1..1, &[1])?))
        };
        Ok(Self([rows(tables[0])?, rows(tables[1])?]))
    }

    /// Rotates the first `rotated` elements of each head, or with 0 as many as there are angles for.
    fn rotate(self, b: &Builder, x: Tensor, rotated: usize, is_interleaved: bool) -> Result<Tensor> {
        let [.., size] = x.dims::<4>()?;
        let pairs = if rotated == 0 { self.0[0].shape()[3] } else { rotated / 2 };
        let (lens, member) = if is_interleaved { ([pairs, 2], 4) } else { ([2, pairs], 3) };
        let paired = b.regroup(b.slice(x, 3, 0..2 * pairs)?, 3..4, &lens)?;
        let (first, second) = (b.slice(paired, member, 0..1)?, b.slice(paired, member, 1..2)?);
        let [cos, sin] = self.0.map(|table| b.regroup(b.slice(table, 3, 0..pairs)?, member..member, &[1]));
        let (cos, sin) = (cos?, sin?);
        let real = b.cast(b.sub(b.mul(first, cos)?, b.mul(second, sin)?)?, x.dtype())?;
        let imaginary = b.cast(b.add(b.mul(first, sin)?, b.mul(second, cos)?)?, x.dtype())?;
        let rotated = b.flatten_from(b.concat([real, imaginary], member)?, 3)?;
        let whole = if 2 * pairs == size { rotated } else { b.concat([rotated, b.slice(x, 3, 2 * pairs..size)?], 3)? };
        b.broadcast_to(whole, x.shape())
    }
}

/// The number of heads, the elements to rotate, and whether pairs are neighbours.
fn rotary_settings(r: &Reader) -> Result<(usize, usize, bool)> {
    Ok((r.get("num_heads", 0)?, r.get("rotary_embedding_dim", 0)?, r.get("interleaved", false)?))
}

fn standard_rotary(r: &Reader) -> Result<Lowering> {
    let (heads, rotated, is_interleaved) = rotary_settings(r)?;
    one(move |b, x| {
        let input = split_heads(b, x[0], heads)?;
        let rotated = if rotated == 0 { input.shape()[3] } else { rotated };
        let result = Angles::new(b, [x[1], x[2]], x.get(3))?.rotate(b, input, rotated, is_interleaved)?;
        if x[0].rank() == 3 { merge_heads(b, result) } else { Ok(result) }
    })
}

/// `[batch, tokens]`, where a single position is that of each sequence's first token.
fn token_positions(b: &Builder, positions: Tensor, tokens: usize) -> Result<Tensor> {
    if positions.len() == 1 { b.add(b.reshape(positions, &[1, 1])?, b.arange(0, 1, tokens)?) } else { Ok(positions) }
}

fn microsoft_rotary(r: &Reader) -> Result<Lowering> {
    r.only("scale", &[1.0f32]).and(r.only("is_packed_batching", &[false]))?;
    let (heads, rotated, is_interleaved) = rotary_settings(r)?;
    one(move |b, x| {
        let ([_, pairs], width) = (x[2].dims()?, x[0].shape()[x[0].axis(-1)?]);
        let input = split_heads(b, x[0], if heads == 0 { width / (2 * pairs).max(1) } else { heads })?;
        let angles = Angles::new(b, [x[2], x[3]], Some(token_positions(b, x[1], input.shape()[2])?))?;
        let result = angles.rotate(b, input, rotated, is_interleaved)?;
        if x[0].rank() == 3 { merge_heads(b, result) } else { Ok(result) }
    })
}

/// The queries, keys and values as heads. With no keys, the first input has all three.
fn unpack(b: &Builder, x: &Inputs, heads: usize, kv_heads: usize) -> Result<[Tensor; 3]> {
    if let (Some(keys), Some(values)) = (x.get(1), x.get(2)) {
        return Ok([split_heads(b, x[0], heads)?, split_heads(b, keys, kv_heads)?, split_heads(b, values, kv_heads)?]);
    }
    let packed = split_heads(b, x[0], heads + 2 * kv_heads)?;
    let part = |start, len| b.slice(packed, 1, start..start + len);
    Ok([part(0, heads)?, part(heads, kv_heads)?, part(heads + kv_heads, kv_heads)?])
}

/// A cache of this capacity, with the first `start` tokens of the past one and then the new ones. The rest is zero,
/// unless the past one is updated in place.
fn append(b: &Builder, past: Option<Tensor>, new: Tensor, start: Tensor, capacity: usize) -> Result<Tensor> {
    let Some(mut cache) = past else { return b.extend(new, 2, capacity, 0) };
    if !cache.is_mutable() {
        let is_used = b.binary(b.positions(capacity, 2, 4)?, Binary::Less, start)?;
        cache = b.select(is_used, b.extend(cache, 2, capacity, 0)?, b.tensor(cache.dtype(), &[], [0])?)?;
    }
    let indices = b.add(start, b.positions(new.shape()[2], 2, 4)?)?;
    b.update(Op::ScatterElements { axis: 2, combine: Combine::Replace }, [cache, new, indices])
}

/// The positions of the new tokens, as `[batch, rows]`. `start` has the number of earlier tokens in each sequence.
fn new_positions(b: &Builder, given: Option<Tensor>, start: Tensor, rows: usize) -> Result<Tensor> {
    let start = b.flatten_from(start, 1)?;
    let Some(given) = given else { return b.add(start, b.arange(0, 1, rows)?) };
    // For a first prompt, only the first position counts.
    let from_first = token_positions(b, b.slice(b.flatten_from(given, 0)?, 0, 0..1)?, rows)?;
    let is_first = b.binary(b.reduce(start, Reduction::Max, [0])?, Binary::Equal, 0)?;
    b.select(is_first, from_first, b.slice(token_positions(b, given, rows)?, 1, 0..rows)?)
}

/// Attends in each sequence apart, up to its own length. Keys past that are never read, so they cost no time and may
/// hold NaN.
fn attend_each(b: &Builder, all: Heads, lengths: Tensor) -> Result<Tensor> {
    let (batch, lengths) = (lengths.len(), b.cast(lengths, DType::I32)?);
    if batch <= 1 {
        return Heads { length: (batch == 1).then_some(lengths), ..all }.attend(b);
    }
    let sequences = (0..batch).map(|index| {
        let own = |x: Tensor| if x.shape()[0] == 1 { Ok(x) } else { b.slice(x, 0, index..index + 1) };
        let [query, keys, values] = all.inputs.map(own);
        let (mask, length) = (all.mask.map(own).transpose()?, Some(own(lengths)?));
        Heads { inputs: [query?, keys?, values?], mask, length, ..all }.attend(b)
    });
    b.concat(sequences.collect::<Result<Vec<_>>>()?, 0)
}

fn grouped_query(r: &Reader) -> Result<Lowering> {
    r.only("causal", &[true]).and(r.only("sliding_window_cache", &[false])).and(r.only("qk_output", &[0i64]))?;
    ["k_quant_type", "v_quant_type"].into_iter().try_for_each(|name| r.choice(name, &[("NONE", ())]))?;
    // These apply only to a quantized cache and to the norms' weights.
    r.ignore(&["kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"]);
    let (heads, kv_heads) = (r.required("num_heads")?, r.required("kv_num_heads")?);
    let (scale, soft_cap) = (r.optional("scale")?.filter(|&scale| scale != 0.0), r.get("softcap", 0.0)?);
    let (window, is_smooth) = (r.get("local_window_size", -1i64)?, r.get("smooth_softmax", -1i64)? == 1);
    let (rotates, is_interleaved) = (r.get("do_rotary", false)?, r.get("rotary_interleaved", false)?);
    if [1, 3, 7].into_iter().any(|slot| r.input(slot).is_some() != r.input(slot + 1).is_some()) {
        return refuse("one of a pair of inputs is missing");
    } else if rotates && r.input(7).is_none() || window == 0 || soft_cap < 0.0 {
        return refuse("RoPE has no tables, the window is empty, or the cap is negative");
    }
    many(move |b, x| {
        let [mut query, mut keys, values] = unpack(b, x, heads, kv_heads)?;
        // `total` may have been rounded up, so it is only a bound on the lengths.
        let ([batch, _, rows, _], total) = (query.dims()?, b.lengths(b.reshape(x[6], &[])?)?[0]);
        if total < rows || total > rows && x.get(3).is_none() || keys.shape()[2] != rows {
            return invalid(format!("a total length of {total} does not fit {rows} queries with these keys"));
        }
        let capacity = x.get(3).map_or(Ok(0), |past| past.dims::<4>().map(|dims| dims[2]))?.max(total);
        // The first prompts of a batch start together. A shorter one is padded at its end, and the padding counts as
        // tokens.
        let lengths = b.binary(b.add(b.reshape(x[5], &[batch, 1, 1, 1])?, 1)?, Binary::Maximum, rows as i64)?;
        let start = b.sub(lengths, rows as i64)?;
        if let (true, Some(cos), Some(sin)) = (rotates, x.get(7), x.get(8)) {
            let angles = Angles::new(b, [cos, sin], Some(new_positions(b, x.get(9), start, rows)?))?;
            (query, keys) = (angles.rotate(b, query, 0, is_interleaved)?, angles.rotate(b, keys, 0, is_interleaved)?);
        }
        let (keys, values) =
            (append(b, x.get(3), keys, start, capacity)?, append(b, x.get(4), values, start, capacity)?);

        let used = x.get(10).map_or(Ok(total), |bias| bias.dims::<4>().map(|dims| dims[3].min(total)))?;
        let mut mask = x.get(10).map(|bias| b.slice(bias, 3, 0..used)).transpose()?;
        if (1..used as i64).contains(&window) {
            let is_near = b.binary(distances(b, rows, used, start)?, Binary::Greater, -window)?;
            mask = mask_keys(b, mask, is_near, f32::NEG_INFINITY)?;
        }
        let inputs = [query, b.slice(keys, 2, 0..used)?, b.slice(values, 2, 0..used)?];
        // A smooth softmax has one more logit, which is 0.
        let sinks = x.get(11).map(Ok).or_else(|| is_smooth.then(|| b.fill(DType::F32, &[heads], 0))).transpose()?;
        let all = Heads { soft_cap, sinks, is_causal: true, ..Heads::new(inputs, mask, scale) };
        Ok(vec![merge_heads(b, attend_each(b, all, lengths)?)?, keys, values])
    })
}
