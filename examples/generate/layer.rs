//! One layer of the decoder, written as unfused operations.
//!
//! The program fuses them. For a few tokens, five dependent steps remain: the Q, K and V projections with their cache
//! writes, attention, the output projection, the gated projection, and the down projection.

use lapilli::ml::{Activation, Attention, DType, Op, OwnedTensor, ProgramBuilder, Rope, Value};
use lapilli::{Result, Stream};

use super::config::Config;
use super::matrix::{self, Linear};
use super::weights;

pub struct Layer {
    attention_norm: OwnedTensor,
    query: Linear,
    key: Linear,
    value: Linear,
    pub keys: OwnedTensor,
    pub values: OwnedTensor,
    attention_output: Linear,
    mlp_norm: OwnedTensor,
    gate: Linear,
    up: Linear,
    down: Linear,
}

/// The values that all layers share during one forward pass.
pub struct Pass<'a> {
    pub p: &'a ProgramBuilder,
    pub config: &'a Config,
    pub tokens: usize,
    pub positions: Value,
    /// The KV cache's length including these tokens, and the number of its rows that attention sees.
    pub length: Value,
    pub cache_rows: usize,
}

impl Pass<'_> {
    pub fn norm(&self, x: Value, weight: &OwnedTensor) -> Result<Value> {
        self.p.apply(Op::RmsNorm { epsilon: self.config.norm_epsilon }, [x, self.p.constant(weight)?])
    }

    /// Reshapes rows to `[rows, heads, size]`.
    fn heads(&self, rows: Value) -> Result<Value> {
        let (shape, size) = (self.p.type_of(rows)?, self.config.head_dim);
        self.p.reshape(rows, &[shape.shape()[0], shape.shape()[1] / size, size])
    }

    /// Reshapes `[tokens, heads, size]` to one row for each token.
    fn rows(&self, heads: Value) -> Result<Value> {
        self.p.reshape(heads, &[self.tokens, self.p.type_of(heads)?.shape()[1..].iter().product()])
    }

    fn rotate(&self, rows: Value) -> Result<Value> {
        let rope = Rope::builder(self.config.head_dim).base(self.config.rope_theta).scaling(self.config.rope_scaling);
        self.rows(self.p.apply(Op::Rope(rope), [self.heads(rows)?, self.positions])?)
    }

    /// Writes the tokens' rows into a cache, and returns the cache as `[heads, rows, size]` for attention.
    fn append_to_cache(&self, cache: &mut OwnedTensor, rows: Value) -> Result<Value> {
        let cache = self.p.slice(self.p.variable(cache)?, 0, ..self.cache_rows)?;
        self.p.apply_into(Op::Scatter, [cache, rows, self.positions], cache)?;
        self.p.transpose(self.heads(cache)?, 0, 1)
    }
}

impl Layer {
    pub fn upload(stream: &Stream, layer: &weights::Layer, cache_shape: [usize; 2]) -> anyhow::Result<Self> {
        Ok(Self {
            attention_norm: matrix::widen(stream, layer.attention_norm)?,
            query: Linear::upload(stream, layer.query)?,
            key: Linear::upload(stream, layer.key)?,
            value: Linear::upload(stream, layer.value)?,
            keys: OwnedTensor::zeros(stream, DType::F16, &cache_shape)?,
            values: OwnedTensor::zeros(stream, DType::F16, &cache_shape)?,
            attention_output: Linear::upload(stream, layer.attention_output)?,
            mlp_norm: matrix::widen(stream, layer.mlp_norm)?,
            gate: Linear::upload(stream, layer.gate)?,
            up: Linear::upload(stream, layer.up)?,
            down: Linear::upload(stream, layer.down)?,
        })
    }

    /// `x` has one row for each token. The labels appear in a profile.
    pub fn apply(&mut self, pass: &Pass, x: Value) -> Result<Value> {
        let p = pass.p;
        p.label("attention");
        let normed = pass.norm(x, &self.attention_norm)?;
        let query = p.transpose(pass.heads(pass.rotate(self.query.apply(p, normed)?)?)?, 0, 1)?;
        let keys = pass.append_to_cache(&mut self.keys, pass.rotate(self.key.apply(p, normed)?)?)?;
        let values = pass.append_to_cache(&mut self.values, self.value.apply(p, normed)?)?;
        let inputs = [Some(query), Some(keys), Some(values), None, Some(pass.length)];
        let mixed = p.apply(Op::Attention(Attention::new().causal(true)), inputs)?;
        let x = p.add(x, self.attention_output.apply(p, pass.rows(p.transpose(mixed, 0, 1)?)?)?)?;

        p.label("mlp");
        let normed = pass.norm(x, &self.mlp_norm)?;
        let gate = p.unary(self.gate.apply(p, normed)?, Activation::Silu)?;
        p.add(x, self.down.apply(p, p.mul(gate, self.up.apply(p, normed)?)?)?)
    }
}
