//! Attention as one node, the softmax of attention in steps, and RoPE.

use super::matmul::f32_sums_suffice;
use super::{Lowering, ROW};
use crate::ffi::rope_type;
use lapilli::Result;
use lapilli::ml::{Attention, DType, Op, Rope, RopePairing, RopeScaling, RopeSections, TensorType, Unary, Value};
use std::f32::consts::LN_2;

/// The coordinates of a token's position in multi-section RoPE.
const COORDINATES: usize = 4;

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

    /// Those of [`Attention::alibi`], as `[heads, 1, 1]`. A program computes them once.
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

    pub fn rope(self) -> Result<()> {
        let (Self { p, reader, .. }, [_, tokens, _, head_size]) = (self, self.node.shape());
        let (rope, mut rotated) = (Rope::builder(head_size).offset(reader.count(15)?), reader.count(1)?);
        // Nothing turns. This is how llama.cpp asks whether it may put RoPE's factors on the device.
        if rotated == 0 {
            reader.skip_source(1);
            reader.skip_source(2);
            return self.copy();
        }
        let sections = |kind: fn([usize; COORDINATES]) -> RopeSections| -> Result<_> {
            let lens = [reader.count(11)?, reader.count(12)?, reader.count(13)?, reader.count(14)?];
            Ok((rope.sections(kind(lens)), p.reshape(self.source(1)?, &[COORDINATES, tokens])?))
        };
        let (rope, positions) = match reader.int(2) {
            rope_type::NORMAL => (rope.pairing(RopePairing::Adjacent), self.last_axes(1, 1)?),
            rope_type::NEOX => (rope, self.last_axes(1, 1)?),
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
