//! Attention as one node, the softmax of attention in steps, the indexer of sparse attention, and RoPE.

use super::matmul::f32_sums_suffice;
use super::{Lowering, ROW};
use crate::ffi::rope_type;
use lapilli::Result;
use lapilli::ml::{
    Activation, Attention, DType, Matmul, Op, Precision, Rope, RopePairing, RopeScaling, RopeSections, TensorType,
    Unary, Value,
};
use std::f32::consts::LN_2;

/// The coordinates of a token's position in multi-section RoPE.
const COORDINATES: usize = 4;

/// The indexer takes its tokens in groups, so that it stores no more of its heads' scores than this.
const MAX_HEAD_SCORES: usize = 1 << 24;

impl Lowering<'_> {
    pub fn attention(self) -> Result<()> {
        let (Self { p, reader, .. }, [batch, rows, heads, _]) = (self, self.node.shape());
        reader.allow(3, f32_sums_suffice);
        // A bound on the keys that the mask leaves in a row, for back ends that gather those.
        reader.allow(4, |most_keys| most_keys > 0);
        let (mask, sinks) = (self.mask(3, [batch, heads, rows])?, self.sinks(4)?);
        let (options, max_bias, cap) = (Attention::new().scale(reader.float(0)), reader.float(1), reader.float(2));
        let options = if mask.is_some() { options.alibi(max_bias) } else { options };
        let options = if cap == 0.0 { options } else { options.soft_cap(cap) };
        let inputs = [Some(self.source(0)?), Some(self.source(1)?), Some(self.source(2)?), mask, None, sinks];
        p.apply_into(Op::Attention(options), inputs, p.transpose(self.out, 1, 2)?)
    }

    pub fn softmax(self) -> Result<()> {
        let (Self { p, reader, out, .. }, [batch, heads, rows, width]) = (self, self.node.shape());
        let (x, scale, mut mask) = (self.source(0)?, reader.float(0), self.mask(1, [batch, heads, rows])?);
        if let (Some(distances), max_bias @ f32::MIN_POSITIVE..) = (mask, reader.float(1)) {
            mask = Some(p.mul(distances, self.alibi_slopes(heads, max_bias)?)?);
        }
        let Some(sinks) = self.sinks(2)? else { return p.apply_into(Op::Softmax { scale }, [Some(x), mask], out) };
        // A sink is one more score in each row, whose weight is dropped.
        let scaled = p.mul(x, p.scalar(scale))?;
        let scores = mask.map_or(Ok(scaled), |mask| p.add(scaled, mask))?;
        let sinks = p.broadcast_to(p.reshape(sinks, &[heads, 1, 1])?, &[batch, heads, rows, 1])?;
        let weights = p.apply(Op::Softmax { scale: 1.0 }, [p.apply(Op::Concat { axis: ROW }, [scores, sinks])?])?;
        p.assign(out, p.slice(weights, ROW, ..width)?)
    }

    /// The slopes of [`Attention::alibi`], as `[heads, 1, 1]`. A program computes them once.
    fn alibi_slopes(self, heads: usize, max_bias: f32) -> Result<Value> {
        let (p, most) = (self.p, 1 << heads.max(1).ilog2());
        let step = -max_bias * LN_2 / most as f32;
        let exponents = |len, start: f32| {
            let result = TensorType::new(DType::F32, &[len])?;
            p.apply(Op::Arange { result, start: start.into(), step: step.into() }, None::<Value>)
        };
        let parts = [exponents(most, step)?, exponents(heads.saturating_sub(most), step / 2.0)?];
        p.reshape(p.unary(p.apply(Op::Concat { axis: 0 }, parts)?, Unary::Exp)?, &[heads, 1, 1])
    }

    /// ggml's masks may have rows to spare, and repeat over the batch and the heads.
    fn mask(self, index: usize, [batch, heads, rows]: [usize; 3]) -> Result<Option<Value>> {
        let Some(mask) = self.reader.optional(index) else { return Ok(None) };
        let used = self.p.slice(self.source(index)?, 2, ..rows)?;
        self.broadcastable(used, &[batch, heads, rows, mask.shape()[ROW]]).map(Some)
    }

    fn sinks(self, index: usize) -> Result<Option<Value>> {
        self.reader.optional(index).map(|_| self.last_axes(index, 1)).transpose()
    }

    /// The scores by which sparse attention chooses its keys: `mask + Σₕ weightₕ · relu(queryₕ · key)`.
    pub fn indexer(self) -> Result<()> {
        let (Self { p, out, .. }, [batch, tokens, heads, size]) = (self, self.reader.source(0)?.shape());
        let (keys, count) = (p.transpose(self.source(1)?, 1, 2)?, self.node.shape()[ROW]);
        let (weights, mask) = (self.source(2)?, self.broadcastable(self.source(3)?, &self.node.shape())?);
        let step = (MAX_HEAD_SCORES / (batch * heads * count).max(1)).max(1);
        // Queries that are rounded to `bf16` would change which keys score highest.
        let has_bf16_keys = p.type_of(keys)?.dtype() == DType::Bf16;
        let precision = if has_bf16_keys { Precision::Exact } else { Precision::Mixed };
        (0..tokens).step_by(step).try_for_each(|first| {
            let (len, range) = (step.min(tokens - first), first..tokens.min(first + step));
            let of_tokens = |x| p.transpose(p.slice(x, 2, range.clone())?, 1, 2);
            let queries = p.reshape(p.slice(self.source(0)?, 1, range.clone())?, &[batch, 1, len * heads, size])?;
            let products = p.apply(Op::Matmul(Matmul::linear().precision(precision)), [queries, keys])?;
            let scores = p.reshape(p.unary(products, Activation::Relu)?, &[batch, len, heads, count])?;
            let inputs = [Some(of_tokens(weights)?), Some(scores), None, Some(of_tokens(mask)?)];
            p.apply_into(Op::Matmul(Matmul::new()), inputs, of_tokens(out)?)
        })
    }

    pub fn rope(self, positions: Value) -> Result<()> {
        let (Self { p, reader, .. }, [_, tokens, _, head_size]) = (self, self.node.shape());
        let (rope, mut rotated) = (Rope::builder(head_size).offset(reader.count(15)?), reader.count(1)?);
        // No element is rotated. This is how llama.cpp asks whether it may put RoPE's factors on the device.
        if rotated == 0 {
            reader.skip_source(2);
            return self.copy();
        }
        let sections = |kind: fn([usize; COORDINATES]) -> RopeSections| -> Result<_> {
            let lens = [reader.count(11)?, reader.count(12)?, reader.count(13)?, reader.count(14)?];
            Ok((rope.sections(kind(lens)), p.reshape(positions, &[COORDINATES, tokens])?))
        };
        let (rope, positions) = match reader.int(2) {
            rope_type::NORMAL => (rope.pairing(RopePairing::Adjacent), p.reshape(positions, &[tokens])?),
            rope_type::NEOX => (rope, p.reshape(positions, &[tokens])?),
            rope_type::MROPE => sections(RopeSections::Consecutive)?,
            rope_type::IMROPE => sections(RopeSections::Interleaved)?,
            rope_type::VISION => {
                // In this mode the parameter counts pairs.
                rotated *= 2;
                sections(RopeSections::Vision)?
            }
            _ => return reader.unknown(2),
        };
        let [base, scale, extrapolation, magnitude, beta_fast, beta_slow] =
            [5, 6, 7, 8, 9, 10].map(|index| f64::from(reader.float(index)));
        let (factor, original_context) = (1.0 / scale, reader.count(4)?);
        let truncate = reader.int(3) == 0;
        let scaling = if extrapolation == 0.0 {
            RopeScaling::linear(factor)
        } else {
            RopeScaling::yarn(factor, extrapolation, beta_fast, beta_slow, original_context).truncate(truncate)
        };
        let factors = reader.optional(2).map(|_| p.slice(self.last_axes(2, 1)?, 0, ..rotated / 2)).transpose()?;
        let rope = rope.rotated(rotated).base(base).scaling(scaling).attention_factor(magnitude);
        p.apply_into(Op::Rope(rope), [Some(self.source(0)?), Some(positions), factors], self.out)
    }
}
