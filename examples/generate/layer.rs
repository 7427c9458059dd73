//! One layer of the decoder.
//!
//! For a few tokens a small model spends more time in barriers than in arithmetic, so the layer is five dependent
//! steps: the projections into the cache, attention, its output, the gated projection, and the last one. For many
//! tokens the products are what counts, and each is a matrix product of its own.

use std::iter;
use std::ops::Range;

use lapilli::ml::{self, Activation, Attention, Input, Norm, Projection, Rope, TensorMut, f16};
use lapilli::{Buffer, Result, Stream, View};

use super::config::Config;
use super::matrix::{self, Linear};
use super::weights;

/// The fused projections read their weights once for this many tokens.
const FEW_TOKENS: usize = 8;

pub struct Layer {
    attention_norm: Buffer<f32>,
    query: Linear,
    key: Linear,
    value: Linear,
    pub keys: Buffer<f16>,
    pub values: Buffer<f16>,
    attention_output: Linear,
    mlp_norm: Buffer<f32>,
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Layer {
    pub fn upload(stream: &Stream, layer: &weights::Layer, cache_len: usize) -> anyhow::Result<Self> {
        Ok(Self {
            attention_norm: matrix::widen(stream, layer.attention_norm)?,
            query: Linear::upload(stream, layer.query)?,
            key: Linear::upload(stream, layer.key)?,
            value: Linear::upload(stream, layer.value)?,
            keys: stream.zeros(cache_len)?,
            values: stream.zeros(cache_len)?,
            attention_output: Linear::upload(stream, layer.attention_output)?,
            mlp_norm: matrix::widen(stream, layer.mlp_norm)?,
            gate: Linear::upload(stream, layer.gate)?,
            up: Linear::upload(stream, layer.up)?,
            down: Linear::upload(stream, layer.down)?,
        })
    }

    pub fn attention(&mut self, stream: &Stream, batch: &Batch, cache_rows: usize) -> Result<()> {
        let &Batch { config, rope, positions, residual, normed, query, key, value, .. } = batch;
        let keys = rows(&mut self.keys, cache_rows, config.kv_width())?;
        let values = rows(&mut self.values, cache_rows, config.kv_width())?;
        let heads = |rows| heads(rows, config.head_dim);

        if positions.len() <= FEW_TOKENS {
            // These three are independent, and so share one barrier.
            let normed = Input::new(residual).rms_norm(&self.attention_norm, config.norm_epsilon);
            let turned = Projection::new().rope(rope, positions);
            ml::project(stream, normed, self.query.fused(), query, turned)?;
            ml::project(stream, normed, self.key.fused(), keys, turned.scatter(positions))?;
            ml::project(stream, normed, self.value.fused(), values, Projection::new().scatter(positions))?;
        } else {
            ml::rms_norm(stream, residual, normed, Norm::new(config.norm_epsilon).weight(&self.attention_norm))?;
            self.query.apply(stream, normed, query)?;
            self.key.apply(stream, normed, key)?;
            self.value.apply(stream, normed, value)?;
            ml::rope(stream, heads(query)?, positions, heads(query)?, rope)?;
            ml::rope(stream, heads(key)?, positions, heads(key)?, rope)?;
            ml::scatter(stream, key, positions, keys)?;
            ml::scatter(stream, value, positions, values)?;
        }

        let by_head = |rows| heads(rows)?.transpose(0, 1);
        let options = Attention::new().causal(true).length(batch.length);
        ml::attention(stream, by_head(query)?, by_head(keys)?, by_head(values)?, by_head(query)?, options)?;
        self.attention_output.accumulate(stream, query, residual)
    }

    pub fn mlp(&self, stream: &Stream, batch: &Batch) -> Result<()> {
        let &Batch { config, residual, normed, gate, up, .. } = batch;
        if batch.positions.len() <= FEW_TOKENS {
            let normed = Input::new(residual).rms_norm(&self.mlp_norm, config.norm_epsilon);
            ml::project_gated(stream, normed, self.gate.fused(), self.up.fused(), up, Activation::Silu)?;
        } else {
            ml::rms_norm(stream, residual, normed, Norm::new(config.norm_epsilon).weight(&self.mlp_norm))?;
            self.gate.apply(stream, normed, gate)?;
            self.up.apply(stream, normed, up)?;
            ml::gated(stream, gate, up, up, Activation::Silu)?;
        }
        self.down.accumulate(stream, up, residual)
    }
}

/// What the layers share.
pub struct State {
    config: Config,
    rope: Rope,
    /// The length of the cache with a batch in it, and then the position of each of its tokens.
    cursor: Buffer<u32>,
    residual: Buffer<f32>,
    normed: Buffer<f32>,
    query: Buffer<f32>,
    key: Buffer<f32>,
    value: Buffer<f32>,
    gate: Buffer<f32>,
    up: Buffer<f32>,
}

/// The part of the state that some tokens take. Each tensor has a row for each token.
pub struct Batch<'a> {
    pub config: &'a Config,
    rope: &'a Rope,
    length: View<'a, u32>,
    pub positions: View<'a, u32>,
    pub residual: TensorMut<'a>,
    normed: TensorMut<'a>,
    query: TensorMut<'a>,
    key: TensorMut<'a>,
    value: TensorMut<'a>,
    gate: TensorMut<'a>,
    up: TensorMut<'a>,
}

impl State {
    /// With room for batches of `tokens`.
    pub fn new(stream: &Stream, config: &Config, tokens: usize) -> Result<Self> {
        Ok(Self {
            config: *config,
            rope: Rope::builder(config.head_dim).base(config.rope_theta).scaling(config.rope_scaling).build(stream)?,
            cursor: stream.zeros(1 + tokens)?,
            residual: stream.zeros(tokens * config.width)?,
            normed: stream.zeros(tokens * config.width)?,
            query: stream.zeros(tokens * config.query_width())?,
            key: stream.zeros(tokens * config.kv_width())?,
            value: stream.zeros(tokens * config.kv_width())?,
            gate: stream.zeros(tokens * config.mlp_width)?,
            up: stream.zeros(tokens * config.mlp_width)?,
        })
    }

    /// Those of the next batch, which are the last in the cache.
    pub fn set_positions(&mut self, stream: &Stream, positions: Range<usize>) -> Result<()> {
        let cursor: Vec<_> = iter::once(positions.end).chain(positions).map(|position| position as u32).collect();
        stream.write(&cursor, self.cursor.slice_mut(..cursor.len())?)
    }

    pub fn batch(&mut self, tokens: usize) -> Result<Batch<'_>> {
        let (config, (length, positions)) = (&self.config, self.cursor.slice(..1 + tokens)?.split_at(1)?);
        Ok(Batch {
            config,
            rope: &self.rope,
            length,
            positions,
            residual: rows(&mut self.residual, tokens, config.width)?,
            normed: rows(&mut self.normed, tokens, config.width)?,
            query: rows(&mut self.query, tokens, config.query_width())?,
            key: rows(&mut self.key, tokens, config.kv_width())?,
            value: rows(&mut self.value, tokens, config.kv_width())?,
            gate: rows(&mut self.gate, tokens, config.mlp_width)?,
            up: rows(&mut self.up, tokens, config.mlp_width)?,
        })
    }
}

/// The first rows of a buffer.
fn rows<T: ml::Element>(buffer: &mut Buffer<T>, count: usize, width: usize) -> Result<TensorMut<'_>> {
    TensorMut::new(buffer.slice_mut(..count * width)?, &[count, width])
}

/// Rows as `[rows, heads, size]`.
fn heads(rows: TensorMut<'_>, size: usize) -> Result<TensorMut<'_>> {
    let shape = rows.shape();
    rows.reshape(&[shape[0], shape[1] / size, size])
}
