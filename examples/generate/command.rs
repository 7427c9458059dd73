//! Executes the command line: it either continues a prompt, or times a model with random weights.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use anyhow::{Context, Result, ensure};
use lapilli::Device;
use lapilli::ml::Sampling;

use super::check;
use super::checkpoint::Checkpoint;
use super::config::Config;
use super::continuation::{self, Continuation};
use super::decoder::Decoder;
use super::hub::Hub;
use super::options::Options;
use super::random::{Pool, Size};
use super::text::{self, TextStream};
use super::weights::Weights;

const DEFAULT_TOKENS: usize = 256;
/// The same count as in llama-bench's `tg128`.
const TIMED_TOKENS: usize = 128;
const TIMED_RUNS: usize = 5;
/// No further timed run starts after this many seconds, which matters on a software device.
const TIMED_SECONDS: f64 = 10.0;
const CHECKED_POSITIONS: usize = 4;

pub struct Command<'a> {
    pub options: &'a Options,
    pub device: &'a Device,
    /// Receives the generated text, and nothing else.
    pub output: &'a mut dyn Write,
    pub log: &'a mut dyn Write,
}

impl Command<'_> {
    pub fn run(mut self) -> Result<()> {
        let adapter = self.device.adapter();
        self.report(format_args!("device: {} ({})", adapter.name(), adapter.driver()));
        match self.options.random {
            Some(size) => self.time_random_weights(size),
            None => self.continue_prompt(),
        }
    }

    fn continue_prompt(&mut self) -> Result<()> {
        let folder = Hub::from_env().locate(&self.options.model)?;
        let config = Config::read(&folder)?;
        let tokenizer = text::read_tokenizer(&folder)?;
        let stop_tokens = text::stop_tokens(&tokenizer, &folder)?;
        let prompt = text::encode(&tokenizer, &folder, &self.options.prompt, self.options.raw)?;
        let limit = self.limit(&config, prompt.len(), DEFAULT_TOKENS)?;
        let mut decoder = self.load(&config, Checkpoint::open(&folder)?.weights(&config)?, prompt.len() + limit)?;

        let continuation = self.profiled(|command| {
            // A raw continuation is decoded as part of the prompt's text, whereas a chat answer starts a new text.
            let mut text = TextStream::after(&tokenizer, if command.options.raw { &prompt } else { &[] })?;
            let continuation = continuation::generate(&mut decoder, &prompt, limit, |token| {
                let goes_on = !stop_tokens.contains(&token) && command.print(&text.push(token)?)?;
                Ok(if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })?;
            command.print(&text.flush()?)?;
            // The final newline goes to the log, so that the output is exactly the model's text.
            command.report("");
            Ok(continuation)
        })?;
        let (count, rate) = (continuation.tokens.len(), continuation.tokens_per_second());
        self.report(format_args!("{count} tokens after a prompt of {}: {rate:.1} tokens/s", prompt.len()));
        Ok(())
    }

    fn time_random_weights(&mut self, size: Size) -> Result<()> {
        let config = size.config();
        let limit = self.limit(&config, 1, TIMED_TOKENS)?;
        let mut decoder = self.load(&config, Pool::new(&config).weights(&config)?, limit)?;
        let mut run = || continuation::generate(&mut decoder, &[0], limit, |_| Ok(ControlFlow::Continue(())));

        let mut runs: Vec<Continuation> = Vec::new();
        while runs.len() < TIMED_RUNS && runs.iter().map(|run| run.elapsed.as_secs_f64()).sum::<f64>() < TIMED_SECONDS {
            runs.push(run()?);
        }
        ensure!(runs.iter().all(|run| run.tokens == runs[0].tokens), "two runs gave different tokens");
        // Timestamps add overhead, so the profile is taken in a separate run.
        #[cfg(feature = "profile")]
        if self.options.profile {
            let rate = self.profiled(|_| run())?.tokens_per_second();
            self.report(format_args!("with each kernel timed: {rate:.1} tokens/s"));
        }
        self.report(format_args!("{} barriers for each token", decoder.barriers()?));
        runs.sort_by_key(|run| run.elapsed);
        let rate = runs[runs.len() / 2].tokens_per_second();
        self.report(format_args!("{limit} tokens from an empty cache, median of {}: {rate:.1} tokens/s", runs.len()));
        Ok(())
    }

    /// The most tokens to generate. The default is reduced to fit the context, but an explicit number that does not fit
    /// is an error.
    fn limit(&self, config: &Config, prompt: usize, default: usize) -> Result<usize> {
        let (context, room) = (config.context, config.context.saturating_sub(prompt));
        ensure!(room > 0, "the prompt has {prompt} tokens, which leaves no room in the model's context of {context}");
        let limit = self.options.tokens.map_or(default.min(room), NonZeroUsize::get);
        ensure!(
            limit <= room,
            "a prompt of {prompt} tokens and {limit} more exceed the model's context of {context}: \
             use --tokens {room} or fewer"
        );
        Ok(limit)
    }

    /// Uploads the model, checks it if requested, and compiles its pipelines.
    fn load(&mut self, config: &Config, mut weights: Weights, capacity: usize) -> Result<Decoder> {
        if let Some(quantization) = self.options.quantize {
            weights.quantize(quantization);
        }
        let decoder = Decoder::new(&self.device.stream(), config, &weights, capacity.max(CHECKED_POSITIONS));
        let mut decoder = decoder.context("cannot put the model on the device")?;
        if self.options.temperature > 0.0 {
            let seed = self.options.seed.unwrap_or_else(|| fastrand::u64(..));
            self.report(format_args!("seed: {seed}"));
            decoder.set_sampling(Sampling::new(self.options.temperature).seed(seed));
        }
        if self.options.check {
            let error = check::compare(&mut decoder, config, &weights, 0..CHECKED_POSITIONS)?;
            self.report(format_args!("check: {CHECKED_POSITIONS} positions match the CPU reference to {error:.1e}"));
        } else {
            decoder.step(0)?;
        }
        Ok(decoder)
    }

    fn profiled<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        #[cfg(feature = "profile")]
        if self.options.profile {
            let profiler = self.device.profile()?;
            let result = work(self)?;
            self.report(profiler.finish()?);
            return Ok(result);
        }
        work(self)
    }

    /// Writes and flushes text. Returns false if the reader has closed the pipe.
    fn print(&mut self, text: &str) -> Result<bool> {
        match self.output.write_all(text.as_bytes()).and_then(|()| self.output.flush()) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
            Err(error) => Err(error).context("cannot write the text"),
        }
    }

    /// Writes a line to the log, and ignores any error.
    fn report(&mut self, line: impl Display) {
        let _: io::Result<()> = writeln!(self.log, "{line}");
    }
}
