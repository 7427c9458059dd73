//! Attention with an explicit mask or a growing cache. Heads are `[batch, heads, tokens, size]`.

use super::matmul::scaled_matmul;
use super::row::{ABSENT, ANY, FLOAT, INTEGER, Input, Row, microsoft, row};
use super::{Inputs, Lowering, Reader, many, one};
use crate::lower::{Builder, Tensor, invalid, refuse};
use lapilli::Result;
use lapilli::ml::{Activation, Attention, Binary, DType, Op};

const OPTIONAL: Input = FLOAT.optional();
const MASK: Input = INTEGER.optional();

pub const ROWS: &[Row] = &[
    row("Attention", 23..=25, &[FLOAT, FLOAT, FLOAT, ANY.optional(), OPTIONAL, OPTIONAL, MASK], standard).outputs(4),
    microsoft("MultiHeadAttention", &[FLOAT, FLOAT, FLOAT, OPTIONAL, MASK, OPTIONAL, OPTIONAL, OPTIONAL], multi_head)
        .outputs(3)
        .limits("No packed inputs, shared cache or beam search; a padding mask has up to three axes"),
    microsoft("Attention", &[FLOAT, FLOAT, FLOAT, MASK, ABSENT, OPTIONAL], projected)
        .limits("No cache or RoPE; a padding mask has up to three axes"),
];

/// From `[batch, tokens, heads · size]`. A tensor with four axes has heads already.
pub fn split_heads(b: &Builder, x: Tensor, heads: usize) -> Result<Tensor> {
    if x.rank() == 4 {
        return Ok(x);
    }
    let [_, _, width] = x.dims()?;
    b.transpose(b.regroup(x, 2..3, &[heads, width.checked_div(heads).unwrap_or(0)])?, 1, 2)
}

pub fn merge_heads(b: &Builder, x: Tensor) -> Result<Tensor> {
    b.flatten_from(b.transpose(x, 1, 2)?, 2)
}

/// Adds `fill` to a mask wherever a key is not `visible`.
pub fn mask_keys(b: &Builder, mask: Option<Tensor>, visible: Tensor, fill: f32) -> Result<Option<Tensor>> {
    b.add_some(b.select(visible, 0.0, fill)?, mask).map(Some)
}

/// How far each key lies after each query, where the first query has the position `offset`.
pub fn distances(b: &Builder, rows: usize, keys: usize, offset: Tensor) -> Result<Tensor> {
    b.sub(b.arange(0, 1, keys)?, b.add(b.positions(rows, 0, 2)?, offset)?)
}

/// The queries, keys and values of one call, with its settings.
#[derive(Clone, Copy)]
pub struct Heads {
    pub inputs: [Tensor; 3],
    pub mask: Option<Tensor>,
    pub scale: Option<f32>,
    /// 0 for none.
    pub soft_cap: f32,
    /// Whether the queries are the last keys' tokens, and see no later ones.
    pub is_causal: bool,
    pub sinks: Option<Tensor>,
    /// One `I32`: the number of keys that are in use.
    pub length: Option<Tensor>,
}

impl Heads {
    pub fn new(inputs: [Tensor; 3], mask: Option<Tensor>, scale: Option<f32>) -> Self {
        Self { inputs, mask, scale, soft_cap: 0.0, is_causal: false, sinks: None, length: None }
    }

    fn checked_scale(&self) -> Result<f32> {
        Ok(self.scale.unwrap_or((self.inputs[0].dims::<4>()?[3] as f32).sqrt().recip()))
    }

    /// Uses flash attention wherever it takes the heads.
    pub fn attend(self, b: &Builder) -> Result<Tensor> {
        let [query, keys, values] = self.inputs;
        let [_, _, length, _] = keys.dims()?;
        let whole = |mask: Tensor| b.broadcast_to(mask, &[&mask.shape()[..mask.rank().max(1) - 1], &[length]].concat());
        let options = Attention::new().scale(self.checked_scale()?).causal(self.is_causal);
        let op = Op::Attention(if self.soft_cap > 0.0 { options.soft_cap(self.soft_cap) } else { options });
        let inputs =
            [Some(query), Some(keys), Some(values), self.mask.map(whole).transpose()?, self.length, self.sinks];
        if self.sinks.or(self.length).is_some() || b.takes(&op, &inputs) {
            b.apply(op, inputs)
        } else {
            Ok(self.stepwise(b)?[4])
        }
    }

    /// The scores after the scale, after the cap, after the mask and after the softmax, and then the result.
    fn stepwise(self, b: &Builder) -> Result<[Tensor; 5]> {
        let [query, keys, values] = self.inputs;
        let ([batch, heads, rows, _], [_, kv_heads, length, _]) = (query.dims()?, keys.dims()?);
        // The heads that share their keys are more rows of one matmul.
        let grouped = |x| b.regroup(x, 1..3, &[kv_heads, heads.checked_div(kv_heads).unwrap_or(0) * rows]);
        let scores =
            scaled_matmul(b, grouped(b.widen(query)?)?, b.widen(b.transpose(keys, 2, 3)?)?, self.checked_scale()?)?;
        let scores = b.reshape(scores, &[batch, heads, rows, length])?;
        let capped = match self.soft_cap {
            cap if cap > 0.0 => b.scale(b.unary(b.div(scores, cap)?, Activation::Tanh)?, cap)?,
            _ => scores,
        };
        let mut mask = self.mask;
        if self.is_causal {
            let ahead = distances(b, rows, length, b.tensor(DType::I64, &[], [length as i64 - rows as i64])?)?;
            mask = mask_keys(b, mask, b.binary(ahead, Binary::LessOrEqual, 0)?, f32::NEG_INFINITY)?;
        }
        let masked = b.broadcast_to(b.add_some(capped, mask)?, scores.shape())?;
        let weights = b.apply(Op::Softmax { scale: 1.0 }, [masked])?;
        let result = b.regroup(scaled_matmul(b, grouped(weights)?, b.widen(values)?, 1.0)?, 1..3, &[heads, rows])?;
        Ok([scores, capped, masked, weights, result])
    }
}

/// The new keys or values as heads, after those of a cache.
fn cached(b: &Builder, past: Option<Tensor>, new: Tensor, heads: usize) -> Result<Tensor> {
    let new = split_heads(b, new, heads)?;
    past.map_or(Ok(new), |past| b.concat([past, new], 2))
}

fn past_length(past: Option<Tensor>) -> Result<usize> {
    past.map_or(Ok(0), |past| Ok(past.dims::<4>()?[2]))
}

fn standard(r: &Reader) -> Result<Lowering> {
    // The softmax is computed in `f32`, which stands in for each of these float types.
    r.only("softmax_precision", &[1i64, 10, 11, 16])?;
    r.only("qk_matmul_output_mode", &[0usize, 1, 2, 3])?;
    let shown = Some(r.get("qk_matmul_output_mode", 0usize)?).filter(|_| r.has_output(3));
    let (heads, kv_heads) = (r.get("q_num_heads", 0)?, r.get("kv_num_heads", 0)?);
    let (scale, soft_cap, is_causal) = (r.optional("scale")?, r.get("softcap", 0.0)?, r.get("is_causal", false)?);
    let (behind, ahead) = (r.get("left_window_size", -1i64)?, r.get("right_window_size", -1i64)?);
    if soft_cap < 0.0 || r.dtype(3).is_some_and(|mask| !mask.is_float() && mask != DType::Bool) {
        return refuse("the cap is negative, or the mask has integers");
    }
    // Version 23 broadcasts a mask with one column. Later versions pad it, as they do any short mask.
    let broadcasts = r.version() == 23;
    many(move |b, x| {
        let query = split_heads(b, x[0], heads)?;
        let (keys, values) = (cached(b, x.get(4), x[1], kv_heads)?, cached(b, x.get(5), x[2], kv_heads)?);
        let (rows, length, past) = (query.shape()[2], keys.shape()[2], past_length(x.get(4))?);
        let mut mask = match x.get(3) {
            Some(mask) if mask.dtype() == DType::Bool => mask_keys(b, None, mask, f32::NEG_INFINITY)?,
            mask => mask,
        };
        if let Some(short) = mask.filter(|mask| !(broadcasts && mask.shape().last() == Some(&1))) {
            mask = Some(b.extend(short, short.axis(-1)?, length, f32::NEG_INFINITY)?);
        }
        let mut offset = b.tensor(DType::I64, &[], [past as i64])?;
        if let Some(filled) = x.get(6) {
            let filled = b.along(filled, 0, 4)?;
            mask = mask_keys(b, mask, b.binary(b.arange(0, 1, length)?, Binary::Less, filled)?, f32::NEG_INFINITY)?;
            offset = b.sub(filled, rows as i64)?;
        }
        let kernel_is_causal = is_causal && x.get(6).is_none() && past + rows == length;
        let limits = [
            (is_causal && !kernel_is_causal, Binary::LessOrEqual, 0),
            (ahead >= 0, Binary::LessOrEqual, ahead),
            (behind >= 0, Binary::GreaterOrEqual, behind.saturating_neg()),
        ];
        for (_, test, bound) in limits.into_iter().filter(|&(applies, ..)| applies) {
            mask = mask_keys(b, mask, b.binary(distances(b, rows, length, offset)?, test, bound)?, f32::NEG_INFINITY)?;
        }
        let call = Heads { soft_cap, is_causal: kernel_is_causal, ..Heads::new([query, keys, values], mask, scale) };
        let (result, scores) = match shown {
            Some(stage) => call.stepwise(b).map(|stages| (stages[4], Some(stages[stage])))?,
            None => (call.attend(b)?, None),
        };
        let result = if x[0].rank() == 3 { merge_heads(b, result)? } else { result };
        Ok([result, keys, values].into_iter().chain(scores).collect())
    })
}

/// The attributes that Microsoft's two operators share.
#[derive(Clone, Copy)]
struct Settings {
    heads: usize,
    scale: Option<f32>,
    is_causal: bool,
    /// What is added to the score of a padding key.
    padding: f32,
}

impl Settings {
    fn read(r: &Reader, mask_slot: usize) -> Result<Self> {
        if r.input(mask_slot).is_some() && !matches!(r.rank(mask_slot), Some(1..=3)) {
            return refuse("the padding mask is not known to have one to three axes");
        }
        Ok(Self {
            heads: r.required("num_heads")?,
            scale: r.optional("scale")?.filter(|&scale| scale != 0.0),
            is_causal: r.get("unidirectional", false)?,
            padding: r.get("mask_filter_value", -10_000.0)?,
        })
    }

    fn attend(
        self,
        b: &Builder,
        inputs: [Tensor; 3],
        [kept, bias]: [Option<Tensor>; 2],
        past: usize,
    ) -> Result<Tensor> {
        let (rows, length, mut mask) = (inputs[0].shape()[2], inputs[1].shape()[2], bias);
        if let Some(kept) = kept {
            mask = mask_keys(b, mask, unpadded(b, kept, inputs[0].shape()[0], length)?, self.padding)?;
        }
        let kernel_is_causal = self.is_causal && past + rows == length;
        if self.is_causal && !kernel_is_causal {
            let ahead = distances(b, rows, length, b.tensor(DType::I64, &[], [past as i64])?)?;
            // As on the CPU, the last query sees every key.
            let is_last = b.binary(b.positions(rows, 0, 2)?, Binary::Equal, rows as i64 - 1)?;
            mask = mask_keys(
                b,
                mask,
                b.binary(b.binary(ahead, Binary::LessOrEqual, 0)?, Binary::Or, is_last)?,
                f32::NEG_INFINITY,
            )?;
        }
        merge_heads(b, Heads { is_causal: kernel_is_causal, ..Heads::new(inputs, mask, self.scale) }.attend(b)?)
    }
}

/// The keys that a padding mask keeps. One with a single axis has each sequence's end, and may then have each one's
/// start.
fn unpadded(b: &Builder, mask: Tensor, batch: usize, length: usize) -> Result<Tensor> {
    if mask.rank() > 1 {
        return b.binary(b.regroup(mask, 1..1, &vec![1; 4usize.saturating_sub(mask.rank())])?, Binary::Greater, 0);
    }
    let compare = |test, first| {
        let bounds = b.along(b.slice(mask, 0, first..first + batch)?, 0, 4)?;
        b.binary(b.arange(0, 1, length)?, test, bounds)
    };
    match mask.len() {
        len if len == batch => compare(Binary::Less, 0),
        len if len == 2 * batch => {
            b.binary(compare(Binary::Less, 0)?, Binary::And, compare(Binary::GreaterOrEqual, batch)?)
        }
        len => refuse(format!("a padding mask of {len} positions for {batch} sequences is not implemented")),
    }
}

fn multi_head(r: &Reader) -> Result<Lowering> {
    let settings = Settings::read(r, 4)?;
    many(move |b, x| {
        let [.., width] = x[0].dims::<3>()?;
        // Keys and values that come as heads were projected earlier, with their bias.
        let biased = |x: &Inputs, slot: usize| match x.get(3).filter(|_| x[slot].rank() == 3) {
            Some(bias) => b.add(x[slot], b.slice(bias, 0, slot * width..slot * width + x[slot].shape()[2])?),
            None => Ok(x[slot]),
        };
        let query = split_heads(b, biased(x, 0)?, settings.heads)?;
        let keys = cached(b, x.get(6), biased(x, 1)?, settings.heads)?;
        let values = cached(b, x.get(7), biased(x, 2)?, settings.heads)?;
        Ok(vec![settings.attend(b, [query, keys, values], [x.get(4), x.get(5)], past_length(x.get(6))?)?, keys, values])
    })
}

/// Self-attention with its own projection.
fn projected(r: &Reader) -> Result<Lowering> {
    r.only("do_rotary", &[false]).and(r.only("past_present_share_buffer", &[false]))?;
    // It applies only with `do_rotary`.
    r.ignore(&["rotary_embedding_dim"]);
    let (settings, widths) = (Settings::read(r, 3)?, r.optional::<Vec<usize>>("qkv_hidden_sizes")?);
    one(move |b, x| {
        let packed = b.add(scaled_matmul(b, x[0], x[1], 1.0)?, x[2])?;
        let [.., total] = packed.dims::<3>()?;
        let (query, key) = match *widths.clone().unwrap_or_else(|| vec![total / 3; 3]) {
            [query, key, value] if query + key + value == total => (query, key),
            _ => return invalid(format!("the weights' {total} columns are not those of the queries, keys and values")),
        };
        let part = |range| split_heads(b, b.slice(packed, 2, range)?, settings.heads);
        settings.attend(
            b,
            [part(0..query)?, part(query..query + key)?, part(query + key..total)?],
            [x.get(3), x.get(5)],
            0,
        )
    })
}
