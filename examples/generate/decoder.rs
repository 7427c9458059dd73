//! The Llama decoder on the device.
//!
//! The token and its position are in device buffers: every step replays the same program, and none waits for the host. A
//! prompt goes through the same layers in batches.

use std::iter;
use std::sync::Arc;

use anyhow::{Result, ensure};
use lapilli::ml::{DType, Op, OwnedTensor, Program, ProgramCache, Sampling, f16};
use lapilli::{PendingRead, Stream};

use super::config::Config;
use super::layer::{Layer, Pass};
use super::matrix;
use super::weights::Weights;

/// Attention is given the cache in blocks of this many rows, so that room to spare does not slow down a short text.
const CACHE_BLOCK: usize = 256;
/// The most tokens of a prompt that go through the layers together.
const BATCH: usize = 256;

pub struct Decoder {
    stream: Stream,
    model: Model,
    programs: ProgramCache<Job>,
    /// The tokens in the cache, and the most that it can hold.
    len: usize,
    capacity: usize,
}

/// What tells one program from another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Job {
    tokens: usize,
    /// The rows of the cache that attention is given.
    cache_rows: usize,
    /// Whether it goes on to the logits and the next token.
    predicts: bool,
}

struct Model {
    config: Config,
    embedding: OwnedTensor,
    layers: Vec<Layer>,
    norm: OwnedTensor,
    output: Option<OwnedTensor>,
    /// A batch of the prompt, or at the start the current token.
    tokens: OwnedTensor,
    /// The length of the cache with a batch in it, and then the position of each of its tokens.
    cursor: OwnedTensor,
    logits: OwnedTensor,
    sampling: Sampling,
}

impl Decoder {
    /// Uploads a model, with a cache for `capacity` tokens.
    pub fn new(stream: &Stream, config: &Config, weights: &Weights, capacity: usize) -> Result<Self> {
        let layers = weights.layers.iter().map(|layer| Layer::upload(stream, layer, [capacity, config.kv_width()]));
        let model = Model {
            config: *config,
            embedding: matrix::upload(stream, weights.embedding)?,
            layers: layers.collect::<Result<_>>()?,
            norm: matrix::widen(stream, weights.norm)?,
            output: weights.output.map(|output| matrix::upload(stream, output)).transpose()?,
            tokens: OwnedTensor::zeros(stream, DType::U32, &[BATCH])?,
            cursor: OwnedTensor::zeros(stream, DType::U32, &[1 + BATCH])?,
            logits: OwnedTensor::zeros(stream, DType::F32, &[1, config.vocabulary])?,
            sampling: Sampling::new(0.0),
        };
        Ok(Self { stream: stream.clone(), model, programs: ProgramCache::new(), len: 0, capacity })
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn vocabulary(&self) -> usize {
        self.model.config.vocabulary
    }

    /// Sets how tokens are chosen. At first, the likeliest is taken.
    pub fn set_sampling(&mut self, sampling: Sampling) {
        self.model.sampling = sampling;
        self.programs.clear();
    }

    /// Empties the cache.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Queues the way of some tokens through the layers, which adds them to the cache.
    pub fn take_in(&mut self, tokens: &[u32]) -> Result<()> {
        for batch in tokens.chunks(BATCH) {
            self.set_tokens(batch)?;
            self.advance(batch.len(), false)?;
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
        write(&self.stream, tokens, &mut self.model.tokens)
    }

    /// Gives the next positions to the first `tokens` tokens, and queues their program.
    fn advance(&mut self, tokens: usize, predicts: bool) -> Result<()> {
        let end = self.len + tokens;
        ensure!(end <= self.capacity, "the cache is full at {} tokens", self.capacity);
        let cursor: Vec<_> = iter::once(end).chain(self.len..end).map(|position| position as u32).collect();
        write(&self.stream, &cursor, &mut self.model.cursor)?;
        self.len = end;
        Ok(self.program(tokens, predicts)?.run(&self.stream, &[], &[])?)
    }

    /// For the last tokens in the cache.
    fn program(&mut self, tokens: usize, predicts: bool) -> lapilli::Result<Arc<Program>> {
        let job =
            Job { tokens, cache_rows: self.len.max(1).next_multiple_of(CACHE_BLOCK).min(self.capacity), predicts };
        self.programs.get_or_compile(job, || self.model.compile(&self.stream, job))
    }

    /// Queues a step that adds the current token to the cache, finds the logits, and chooses the next token.
    pub fn predict(&mut self) -> Result<()> {
        self.advance(1, true)
    }

    /// The barriers in a step at the current length.
    pub fn barriers(&mut self) -> Result<usize> {
        let program = self.program(1, true)?;
        Ok(self.stream.record(|stream| program.run(stream, &[], &[]))?.barrier_count())
    }

    /// Submits the queued work, with a read of the current token at its end.
    pub fn read_token(&self) -> Result<PendingRead<u32>> {
        Ok(self.stream.read(self.model.tokens.view().bytes().cast::<u32>()?.slice(..1)?)?)
    }

    /// Waits for the logits of the last [`predict`](Self::predict).
    pub fn logits(&self) -> Result<Vec<f32>> {
        Ok(self.model.logits.to_vec(&self.stream)?)
    }

    /// Waits for the key and the value that each layer holds at a position.
    pub fn cached(&self, position: usize) -> Result<Vec<[Vec<f16>; 2]>> {
        let read =
            |cache: &OwnedTensor| self.stream.to_vec(cache.view().slice(0, position..=position)?.bytes().cast()?);
        self.model.layers.iter().map(|layer| Ok([read(&layer.keys)?, read(&layer.values)?])).collect()
    }

    /// Takes the next token, and waits for the logits of the one after it.
    pub fn step(&mut self, token: u32) -> Result<Vec<f32>> {
        self.set_token(token)?;
        self.predict()?;
        self.logits()
    }
}

/// Sets the first elements of a tensor.
fn write(stream: &Stream, values: &[u32], tensor: &mut OwnedTensor) -> Result<()> {
    Ok(stream.write(values, tensor.view_mut().slice(0, ..values.len())?.bytes().cast()?)?)
}

impl Model {
    fn compile(&mut self, stream: &Stream, Job { tokens, cache_rows, predicts }: Job) -> lapilli::Result<Program> {
        let p = Program::builder(stream.device());
        let (ids, cursor) = (p.slice(p.variable(&mut self.tokens)?, 0, ..tokens)?, p.variable(&mut self.cursor)?);
        let (length, positions) = (p.slice(cursor, 0, ..1)?, p.slice(cursor, 0, 1..=tokens)?);
        let pass = Pass { p: &p, config: &self.config, tokens, positions, length, cache_rows };

        p.label("embedding");
        let embedded = p.cast(p.apply(Op::Gather, [p.constant(&self.embedding)?, ids])?, DType::F32)?;
        let hidden = self.layers.iter_mut().try_fold(embedded, |x, layer| layer.apply(&pass, x))?;
        if predicts {
            p.label("output");
            let (output, logits) = (self.output.as_ref().unwrap_or(&self.embedding), p.variable(&mut self.logits)?);
            p.assign(logits, p.linear(pass.norm(hidden, &self.norm)?, p.constant(output)?)?)?;
            // The position numbers the draw, so each replay has random numbers of its own.
            p.apply_into(Op::Sample(self.sampling), [logits, positions], ids)?;
        }
        p.compile(stream, &[])
    }
}
