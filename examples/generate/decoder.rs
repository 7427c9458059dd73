//! The Llama decoder on the device.
//!
//! The token and its position are in device buffers, so every decode step replays the same program and never waits for
//! the host. A prompt is prefilled through the same layers, in batches.

use std::iter;
use std::sync::Arc;

use anyhow::{Result, ensure};
use lapilli::ml::{DType, Op, OwnedTensor, Program, ProgramCache, Sampling, f16};
use lapilli::{PendingRead, Stream};

use super::config::Config;
use super::layer::{Layer, Pass};
use super::matrix;
use super::weights::Weights;

/// Attention sees the KV cache's length rounded up to a multiple of this, so that unused capacity does not slow down a
/// short text.
const CACHE_BLOCK: usize = 256;
/// The most tokens in one prefill batch.
const BATCH: usize = 256;

pub struct Decoder {
    stream: Stream,
    model: Model,
    programs: ProgramCache<Job>,
    /// The number of tokens in the KV cache, and the most that it can hold.
    len: usize,
    capacity: usize,
}

/// The key of a compiled program.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Job {
    tokens: usize,
    /// The number of cache rows that attention sees.
    cache_rows: usize,
    /// Whether the program also computes the logits and samples the next token.
    predicts: bool,
}

struct Model {
    config: Config,
    embedding: OwnedTensor,
    layers: Vec<Layer>,
    norm: OwnedTensor,
    output: Option<OwnedTensor>,
    /// A batch of the prompt. While decoding, its first element is the current token.
    tokens: OwnedTensor,
    /// The cache's length including the batch, followed by the position of each token in the batch.
    cursor: OwnedTensor,
    logits: OwnedTensor,
    sampling: Sampling,
}

impl Decoder {
    /// Uploads a model, with a KV cache for `capacity` tokens.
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

    /// Sets how tokens are sampled. The default is greedy.
    pub fn set_sampling(&mut self, sampling: Sampling) {
        self.model.sampling = sampling;
        self.programs.clear();
    }

    /// Empties the KV cache.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Queues the prefill of some tokens, which adds them to the KV cache.
    pub fn prefill(&mut self, tokens: &[u32]) -> Result<()> {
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

    /// Assigns the next positions to the first `tokens` tokens of the batch, and queues their program.
    fn advance(&mut self, tokens: usize, predicts: bool) -> Result<()> {
        let end = self.len + tokens;
        ensure!(end <= self.capacity, "the cache is full at {} tokens", self.capacity);
        let cursor: Vec<_> = iter::once(end).chain(self.len..end).map(|position| position as u32).collect();
        write(&self.stream, &cursor, &mut self.model.cursor)?;
        self.len = end;
        Ok(self.program(tokens, predicts)?.run(&self.stream, &[], &[])?)
    }

    /// The program that processes the last `tokens` tokens of the cache.
    fn program(&mut self, tokens: usize, predicts: bool) -> lapilli::Result<Arc<Program>> {
        let job =
            Job { tokens, cache_rows: self.len.max(1).next_multiple_of(CACHE_BLOCK).min(self.capacity), predicts };
        self.programs.get_or_compile(job, || self.model.compile(&self.stream, job))
    }

    /// Queues a decode step, which adds the current token to the cache, computes the logits and samples the next token.
    pub fn predict(&mut self) -> Result<()> {
        self.advance(1, true)
    }

    /// The number of barriers in a decode step at the current length.
    pub fn barriers(&mut self) -> Result<usize> {
        let program = self.program(1, true)?;
        Ok(self.stream.record(|stream| program.run(stream, &[], &[]))?.barrier_count())
    }

    /// Submits the queued work, followed by a read of the current token.
    pub fn read_token(&self) -> Result<PendingRead<u32>> {
        Ok(self.stream.read(self.model.tokens.view().bytes().cast::<u32>()?.slice(..1)?)?)
    }

    /// Waits for the logits of the last [`predict`](Self::predict).
    pub fn logits(&self) -> Result<Vec<f32>> {
        Ok(self.model.logits.to_vec(&self.stream)?)
    }

    /// Reads back the key and the value that each layer has cached at a position.
    pub fn cached(&self, position: usize) -> Result<Vec<[Vec<f16>; 2]>> {
        let read =
            |cache: &OwnedTensor| self.stream.to_vec(cache.view().slice(0, position..=position)?.bytes().cast()?);
        self.model.layers.iter().map(|layer| Ok([read(&layer.keys)?, read(&layer.values)?])).collect()
    }

    /// Feeds one token, and waits for the logits of the next.
    pub fn step(&mut self, token: u32) -> Result<Vec<f32>> {
        self.set_token(token)?;
        self.predict()?;
        self.logits()
    }
}

/// Overwrites the first elements of a tensor.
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
            // The position is the random generator's counter, so each replay draws different numbers.
            p.apply_into(Op::Sample(self.sampling), [logits, positions], ids)?;
        }
        p.compile(stream, &[])
    }
}
