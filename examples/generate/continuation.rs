//! The generation loop, which keeps the device one token ahead of the host.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lapilli::PendingRead;

use super::decoder::Decoder;

const NOT_FINITE: &str = "the logits are not finite: are the weights valid?";

/// The generated tokens, and the time that generating them took.
pub struct Continuation {
    pub tokens: Vec<u32>,
    pub elapsed: Duration,
}

impl Continuation {
    pub fn tokens_per_second(&self) -> f64 {
        self.tokens.len() as f64 / self.elapsed.as_secs_f64()
    }
}

/// Continues `prompt` from an empty KV cache, until there are `limit` tokens or `on_token` breaks.
pub fn generate(
    decoder: &mut Decoder,
    prompt: &[u32],
    limit: usize,
    mut on_token: impl FnMut(u32) -> Result<ControlFlow<()>>,
) -> Result<Continuation> {
    let (&last, earlier) = prompt.split_last().context("the prompt is empty")?;
    decoder.clear();
    decoder.prefill(earlier)?;
    decoder.set_token(last)?;
    decoder.stream().finish()?;

    let vocabulary = decoder.vocabulary();
    let start = Instant::now();
    let mut tokens = Vec::new();
    let mut steps = (0..limit).map(|_| queue_step(decoder));
    let mut ahead = steps.next().transpose()?;
    while let Some(read) = ahead {
        // The device samples each token itself, so it can start on the next before the host has seen this one.
        ahead = steps.next().transpose()?;
        let token = read.wait()?[0];
        // `ml::sample` returns `u32::MAX` if a logit is NaN, or if none is finite.
        ensure!((token as usize) < vocabulary, "no token could be chosen, because {NOT_FINITE}");
        tokens.push(token);
        if on_token(token)?.is_break() {
            break;
        }
    }
    let elapsed = start.elapsed();
    ensure!(decoder.logits()?.iter().all(|logit| logit.is_finite()), NOT_FINITE);
    Ok(Continuation { tokens, elapsed })
}

fn queue_step(decoder: &mut Decoder) -> Result<PendingRead<u32>> {
    decoder.predict()?;
    decoder.read_token()
}
