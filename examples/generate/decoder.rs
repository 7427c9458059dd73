//! The Llama decoder on the device.
//!
//! A small model spends more time in barriers than in arithmetic, so a layer is arranged as few dependent steps. The
//! token and its position are in device buffers: every step replays the same graph, and none waits for the host.

use std::collections::hash_map::{Entry, HashMap};

use anyhow::{Result, ensure};
use lapilli::ml::{self, Activation, Attention, Norm, Reduction, Rope, Tensor, TensorMut};
use lapilli::{Buffer, Graph, PendingRead, Stream};

use super::config::Config;
use super::matrix::{self, Matrix, Projection};
use super::weights::{self, Weights};

/// Attention is given the cache in blocks of this many rows, so that room to spare does not slow down a short text.
const CACHE_BLOCK: usize = 256;

pub struct Decoder {
    stream: Stream,
    model: Model,
    /// Keyed by the rows of the cache that attention is given, and whether the step predicts.
    graphs: HashMap<(usize, bool), Graph>,
    /// The tokens in the cache, and the most that it can hold.
    len: usize,
    capacity: usize,
}

struct Model {
    embedding: Box<dyn Matrix>,
    layers: Vec<Layer>,
    norm: Buffer<f32>,
    output: Option<Box<dyn Matrix>>,
    state: State,
}

struct Layer {
    attention_norm: Buffer<f32>,
    qkv: Projection,
    // An f16 cache would save little beside the weights, and can turn a close choice of token.
    keys: Buffer<f32>,
    values: Buffer<f32>,
    attention_output: Projection,
    mlp_norm: Buffer<f32>,
    gate_up: Projection,
    down: Projection,
}

/// What the layers share.
struct State {
    config: Config,
    rope: Rope,
    token: Buffer<u32>,
    /// The token's position, and the length of the cache with the token in it.
    cursor: Buffer<u32>,
    residual: Buffer<f32>,
    normed: Buffer<f32>,
    qkv: Buffer<f32>,
    heads: Buffer<f32>,
    gate_up: Buffer<f32>,
    gated: Buffer<f32>,
    logits: Buffer<f32>,
}

impl Decoder {
    /// Uploads a model, with a cache for `capacity` tokens.
    pub fn new(stream: &Stream, config: &Config, weights: &Weights, capacity: usize) -> Result<Self> {
        let layers = weights.layers.iter().map(|layer| Layer::upload(stream, layer, capacity * config.kv_width()));
        let model = Model {
            state: State::new(stream, config)?,
            embedding: matrix::upload(stream, &[weights.embedding])?,
            layers: layers.collect::<Result<_>>()?,
            norm: matrix::widen(stream, &[weights.norm])?,
            output: weights.output.map(|output| matrix::upload(stream, &[output])).transpose()?,
        };
        Ok(Self { stream: stream.clone(), model, graphs: HashMap::new(), len: 0, capacity })
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Empties the cache.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Replaces the current token.
    pub fn set_token(&mut self, token: u32) -> Result<()> {
        let vocabulary = self.model.state.config.vocabulary;
        ensure!((token as usize) < vocabulary, "token {token} is outside the model's vocabulary of {vocabulary}");
        Ok(self.stream.write(&mut self.model.state.token, &[token])?)
    }

    /// Queues the current token's way through the layers, which adds it to the cache.
    pub fn advance(&mut self) -> Result<()> {
        self.replay(false)
    }

    /// Like [`advance`](Self::advance), and then finds the logits and makes the likeliest token current.
    pub fn predict(&mut self) -> Result<()> {
        self.replay(true)
    }

    fn replay(&mut self, predicts: bool) -> Result<()> {
        ensure!(self.len < self.capacity, "the cache is full at {} tokens", self.capacity);
        self.stream.write(&mut self.model.state.cursor, &[self.len as u32, self.len as u32 + 1])?;
        self.len += 1;
        let cache_rows = self.len.next_multiple_of(CACHE_BLOCK).min(self.capacity);
        let graph = match self.graphs.entry((cache_rows, predicts)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(self.stream.record(|recording| self.model.step(recording, cache_rows, predicts))?)
            }
        };
        self.stream.replay(graph)?;
        Ok(())
    }

    /// Submits the queued work, with a read of the current token at its end.
    pub fn read_token(&self) -> Result<PendingRead<u32>> {
        Ok(self.stream.read(&self.model.state.token)?)
    }

    /// Waits for the logits of the last [`predict`](Self::predict).
    pub fn logits(&self) -> Result<Vec<f32>> {
        Ok(self.stream.to_vec(&self.model.state.logits)?)
    }

    /// Takes the next token, and waits for the logits of the one after it.
    pub fn step(&mut self, token: u32) -> Result<Vec<f32>> {
        self.set_token(token)?;
        self.predict()?;
        self.logits()
    }
}

impl Model {
    /// The scopes are the labels that a profile shows.
    fn step(&mut self, stream: &Stream, cache_rows: usize, predicts: bool) -> lapilli::Result<()> {
        let state = &mut self.state;
        self.embedding.gather(&stream.scope("embedding"), state.token.view(), state.residual.view_mut())?;
        for layer in &mut self.layers {
            layer.attention(&stream.scope("attention"), state, cache_rows)?;
            layer.mlp(&stream.scope("mlp"), state)?;
        }
        if predicts {
            let (stream, output) = (&stream.scope("output"), self.output.as_ref().unwrap_or(&self.embedding));
            ml::rms_norm(
                stream,
                &state.residual,
                &mut state.normed,
                Norm::new(state.config.norm_epsilon).weight(&self.norm),
            )?;
            output.multiply(stream, state.normed.view(), None, state.logits.view_mut())?;
            ml::reduce(stream, &state.logits, &mut state.token, Reduction::ArgMax, 0)?;
        }
        Ok(())
    }
}

impl Layer {
    fn upload(stream: &Stream, layer: &weights::Layer, cache_len: usize) -> Result<Self> {
        Ok(Self {
            attention_norm: matrix::widen(stream, &[layer.attention_norm])?,
            qkv: Projection::upload(stream, &[layer.query, layer.key, layer.value])?,
            keys: stream.zeros(cache_len)?,
            values: stream.zeros(cache_len)?,
            attention_output: Projection::upload(stream, &[layer.attention_output])?,
            mlp_norm: matrix::widen(stream, &[layer.mlp_norm])?,
            gate_up: Projection::upload(stream, &[layer.gate, layer.up])?,
            down: Projection::upload(stream, &[layer.down])?,
        })
    }

    fn attention(&mut self, stream: &Stream, state: &mut State, cache_rows: usize) -> lapilli::Result<()> {
        let config = &state.config;
        ml::rms_norm(
            stream,
            &state.residual,
            &mut state.normed,
            Norm::new(config.norm_epsilon).weight(&self.attention_norm),
        )?;
        self.qkv.apply(stream, state.normed.view(), state.qkv.view_mut())?;

        let (position, length) = state.cursor.view().split_at(1)?;
        let (query, key_value) = state.qkv.view().split_at(config.query_width())?;
        let (key, value) = key_value.split_at(config.kv_width())?;
        let keys = self.keys.slice_mut(0..cache_rows * config.kv_width())?;
        let values = self.values.slice_mut(0..cache_rows * config.kv_width())?;
        let heads = state.heads.view_mut();
        // These three are independent, and so share one barrier.
        let shape = [config.heads, config.head_dim];
        ml::rope(stream, Tensor::new(query, &shape)?, position, TensorMut::new(heads, &shape)?, &state.rope)?;
        ml::rope_scatter(stream, key, position, keys, &state.rope)?;
        ml::scatter(stream, value, position, TensorMut::new(values, &[cache_rows, config.kv_width()])?)?;

        let cache = |rows| Tensor::new(rows, &[cache_rows, config.kv_heads, config.head_dim])?.transpose(0, 1);
        let query = TensorMut::new(heads, &[config.heads, 1, config.head_dim])?;
        ml::attention(stream, query, cache(keys)?, cache(values)?, query, Attention::new().length(length))?;
        self.attention_output.accumulate(stream, heads.view(), state.residual.view_mut())
    }

    fn mlp(&self, stream: &Stream, state: &mut State) -> lapilli::Result<()> {
        ml::rms_norm(
            stream,
            &state.residual,
            &mut state.normed,
            Norm::new(state.config.norm_epsilon).weight(&self.mlp_norm),
        )?;
        self.gate_up.apply(stream, state.normed.view(), state.gate_up.view_mut())?;
        let (gate, up) = state.gate_up.view().split_at(state.config.mlp_width)?;
        ml::gated(stream, gate, up, &mut state.gated, Activation::Silu)?;
        self.down.accumulate(stream, state.gated.view(), state.residual.view_mut())
    }
}

impl State {
    fn new(stream: &Stream, config: &Config) -> Result<Self> {
        Ok(Self {
            config: *config,
            rope: Rope::builder(config.head_dim).base(config.rope_theta).scaling(config.rope_scaling).build(stream)?,
            token: stream.zeros(1)?,
            cursor: stream.zeros(2)?,
            residual: stream.zeros(config.width)?,
            normed: stream.zeros(config.width)?,
            qkv: stream.zeros(config.query_width() + 2 * config.kv_width())?,
            heads: stream.zeros(config.query_width())?,
            gate_up: stream.zeros(2 * config.mlp_width)?,
            gated: stream.zeros(config.mlp_width)?,
            logits: stream.zeros(config.vocabulary)?,
        })
    }
}
