//! Checks the device's KV cache and logits against the CPU reference.
//!
//! The cache is f16, and one value that rounds the other way can move the logits by more than a real bug would. So each
//! key and value is checked individually, and the reference then continues with the device's values.

use std::iter::zip;
use std::ops::Range;

use anyhow::{Result, ensure};

use super::config::Config;
use super::decoder::Decoder;
use super::reference::{self, Reference};
use super::weights::Weights;

// The largest errors allowed, relative to the largest magnitude in a row.
/// Accumulation in f32 stays well below this.
const TOLERANCE: f64 = 1e-4;
/// With quantized weights, activations may be quantized to 16-bit integers.
const QUANTIZED_TOLERANCE: f64 = 1e-3;
/// During prefill, cooperative matrices may round activations to f16.
const PROMPT_TOLERANCE: f64 = 1e-2;
/// The additional error of storing a value in f16.
const HALF_PRECISION: f64 = 1.0 / 2048.0;

/// Feeds the same seeded tokens to both decoders, and returns the largest error of any logit. Fails if an error exceeds
/// its tolerance.
///
/// The tokens before `positions` are a prompt, which the device prefills in batches.
pub fn compare(decoder: &mut Decoder, config: &Config, weights: &Weights, positions: Range<usize>) -> Result<f64> {
    let mut reference = Reference::new(config, weights);
    let mut rng = fastrand::Rng::with_seed(0);
    let tokens: Vec<_> = (0..positions.end).map(|_| rng.u32(..config.vocabulary as u32)).collect();
    let step_tolerance = if weights.embedding.quantization.is_some() { QUANTIZED_TOLERANCE } else { TOLERANCE };
    decoder.clear();
    decoder.prefill(&tokens[..positions.start])?;

    let mut worst = 0.0f64;
    for (position, token) in tokens.into_iter().enumerate() {
        let logits = positions.contains(&position).then(|| decoder.step(token)).transpose()?;
        let cached = decoder.cached(position)?;
        let kept = cached.iter().map(|[key, value]| reference::Entry { key: widen(key), value: widen(value) });
        let (expected, entries) = reference.step_with_cache(token, kept);

        let tolerance = if logits.is_some() { step_tolerance } else { PROMPT_TOLERANCE };
        for (layer, ([key, value], entry)) in zip(cached, entries).enumerate() {
            for (name, actual, expected) in [("key", key, entry.key), ("value", value, entry.value)] {
                let what = format!("position {position}, in the {name} of layer {layer}");
                error(&what, &widen(&actual), &expected, tolerance + HALF_PRECISION)?;
            }
        }
        if let Some(logits) = logits {
            let what = format!("position {position}, in the logits");
            worst = worst.max(error(&what, &widen(&logits), &expected, tolerance)?);
        }
    }
    Ok(worst)
}

fn error(what: &str, actual: &[f64], expected: &[f64], tolerance: f64) -> Result<f64> {
    let largest = expected.iter().fold(f64::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    zip(actual, expected).enumerate().try_fold(0.0, |worst, (index, (actual, expected))| {
        let error = (actual - expected).abs() / largest;
        ensure!(
            error <= tolerance,
            "mismatch at {what}: element {index} is {actual} on the device and {expected} on the CPU"
        );
        Ok(error.max(worst))
    })
}

fn widen<T: Copy + Into<f64>>(values: &[T]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}
