//! The Llama decoder on the device.
//!
//! The token and its position are in device buffers: every step replays the same graph, and none waits for the host. A
//! prompt goes through the same layers in batches.

use std::collections::hash_map::{Entry, HashMap};

use anyhow::{Result, ensure};
use lapilli::ml::{self, Input, Projection, Sampling, f16};
use lapilli::{Buffer, Graph, PendingRead, Stream};

use super::config::Config;
use super::layer::{Layer, State};
use super::matrix;
use super::weights::Weights;

/// Attention is given the cache in blocks of this many rows, so that room to spare does not slow down a short text.
const CACHE_BLOCK: usize = 256;
/// The most tokens of a prompt that go through the layers together.
const BATCH: usize = 256;

pub struct Decoder {
    stream: Stream,
    model: Model,
    /// Keyed by the rows of the cache that attention is given.
    graphs: HashMap<usize, Graph>,
    /// The tokens in the cache, and the most that it can hold.
    len: usize,
    capacity: usize,
}

struct Model {
    embedding: ml::OwnedTensor,
    layers: Vec<Layer>,
    norm: Buffer<f32>,
    output: Option<ml::OwnedTensor>,
    state: State,
    /// A batch of the prompt, or at the start the current token.
    tokens: Buffer<u32>,
    logits: Buffer<f32>,
    sampling: Sampling,
}

impl Decoder {
    /// Uploads a model, with a cache for `capacity` tokens.
    pub fn new(stream: &Stream, config: &Config, weights: &Weights, capacity: usize) -> Result<Self> {
        let layers = weights.layers.iter().map(|layer| Layer::upload(stream, layer, capacity * config.kv_width()));
        let model = Model {
            state: State::new(stream, config, BATCH.min(capacity))?,
            embedding: matrix::upload(stream, weights.embedding)?,
            layers: layers.collect::<Result<_>>()?,
            norm: matrix::widen(stream, weights.norm)?,
            output: weights.output.map(|output| matrix::upload(stream, output)).transpose()?,
            tokens: stream.zeros(BATCH)?,
            logits: stream.zeros(config.vocabulary)?,
            sampling: Sampling::new(0.0),
        };
        Ok(Self { stream: stream.clone(), model, graphs: HashMap::new(), len: 0, capacity })
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn vocabulary(&self) -> usize {
        self.model.logits.len()
    }

    /// Sets how tokens are chosen. At first, the likeliest is taken.
    pub fn set_sampling(&mut self, sampling: Sampling) {
        self.model.sampling = sampling;
        self.graphs.clear();
    }

    /// Empties the cache.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Queues the way of some tokens through the layers, which adds them to the cache.
    pub fn take_in(&mut self, tokens: &[u32]) -> Result<()> {
        for batch in tokens.chunks(BATCH) {
            self.set_tokens(batch)?;
            let cache_rows = self.claim(batch.len())?;
            self.model.pass(&self.stream, batch.len(), cache_rows)?;
        }
        Ok(())
    }

    /// Replaces the current token.
    pub fn set_token(&mut self, token: u32) -> Result<()> {
        self.set_tokens(&[token])
    }

    fn set_tokens(&mut self, tokens: &[u32]) -> Result<()> {
        let vocabulary = self.vocabulary();
        for &token in tokens {
            ensure!((token as usize) < vocabulary, "token {token} is outside the model's vocabulary of {vocabulary}");
        }
        Ok(self.stream.write(tokens, self.model.tokens.slice_mut(..tokens.len())?)?)
    }

    /// Gives the next `count` positions to the tokens that follow, and returns the rows of the cache that hold them.
    fn claim(&mut self, count: usize) -> Result<usize> {
        ensure!(self.len + count <= self.capacity, "the cache is full at {} tokens", self.capacity);
        self.model.state.set_positions(&self.stream, self.len..self.len + count)?;
        self.len += count;
        Ok(self.len.next_multiple_of(CACHE_BLOCK).min(self.capacity))
    }

    /// Queues a step that adds the current token to the cache, finds the logits, and chooses the next token.
    pub fn predict(&mut self) -> Result<()> {
        let cache_rows = self.claim(1)?;
        let graph = match self.graphs.entry(cache_rows) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.stream.record(|recording| {
                self.model.pass(recording, 1, cache_rows)?;
                self.model.choose(&recording.scope("output"))
            })?),
        };
        self.stream.replay(graph)?;
        Ok(())
    }

    /// The most barriers in a step so far.
    pub fn barriers(&self) -> usize {
        self.graphs.values().map(Graph::barrier_count).max().unwrap_or(0)
    }

    /// Submits the queued work, with a read of the current token at its end.
    pub fn read_token(&self) -> Result<PendingRead<u32>> {
        Ok(self.stream.read(self.model.tokens.slice(..1)?)?)
    }

    /// Waits for the logits of the last [`predict`](Self::predict).
    pub fn logits(&self) -> Result<Vec<f32>> {
        Ok(self.stream.to_vec(&self.model.logits)?)
    }

    /// Waits for the key and the value that each layer holds at a position.
    pub fn cached(&self, position: usize) -> Result<Vec<[Vec<f16>; 2]>> {
        let read = |cache: &Buffer<f16>| {
            let width = cache.len() / self.capacity;
            self.stream.to_vec(cache.slice(position * width..(position + 1) * width)?)
        };
        self.model.layers.iter().map(|layer| Ok([read(&layer.keys)?, read(&layer.values)?])).collect()
    }

    /// Takes the next token, and waits for the logits of the one after it.
    pub fn step(&mut self, token: u32) -> Result<Vec<f32>> {
        self.set_token(token)?;
        self.predict()?;
        self.logits()
    }
}

impl Model {
    /// Takes `count` tokens through the layers. The scopes are the labels that a profile shows.
    fn pass(&mut self, stream: &Stream, count: usize, cache_rows: usize) -> lapilli::Result<()> {
        let (tokens, batch) = (self.tokens.slice(..count)?, self.state.batch(count)?);
        ml::gather(&stream.scope("embedding"), &self.embedding, tokens, batch.residual)?;
        for layer in &mut self.layers {
            layer.attention(&stream.scope("attention"), &batch, cache_rows)?;
            layer.mlp(&stream.scope("mlp"), &batch)?;
        }
        Ok(())
    }

    /// After a pass of one token, makes the next one current.
    fn choose(&mut self, stream: &Stream) -> lapilli::Result<()> {
        let (batch, output) = (self.state.batch(1)?, self.output.as_ref().unwrap_or(&self.embedding));
        let normed = Input::new(batch.residual).rms_norm(&self.norm, batch.config.norm_epsilon);
        ml::project(stream, normed, output, &mut self.logits, Projection::new())?;
        // The position numbers the draw, so each replay has random numbers of its own.
        ml::sample(stream, &self.logits, batch.positions, self.tokens.slice_mut(..1)?, self.sampling)
    }
}
