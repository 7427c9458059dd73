//! Holds the device's logits to those of the CPU reference.

use std::iter::zip;

use anyhow::{Result, ensure};

use super::config::Config;
use super::decoder::Decoder;
use super::reference::Reference;
use super::weights::Weights;

/// The largest error allowed, as a share of a position's largest logit. Summing in f32 stays well below it.
const TOLERANCE: f64 = 1e-4;

/// Feeds the same seeded tokens to both decoders, and gives the largest error. One past the tolerance fails.
pub fn compare(decoder: &mut Decoder, config: &Config, weights: &Weights, positions: usize) -> Result<f64> {
    let mut reference = Reference::new(config, weights);
    let mut rng = fastrand::Rng::with_seed(0);
    let mut worst = 0.0f64;
    decoder.clear();
    for position in 0..positions {
        let token = rng.u32(..config.vocabulary as u32);
        let (actual, expected) = (decoder.step(token)?, reference.step(token));
        let largest = expected.iter().fold(f64::MIN_POSITIVE, |largest, logit| largest.max(logit.abs()));
        for (id, (actual, expected)) in zip(actual, expected).enumerate() {
            let error = (f64::from(actual) - expected).abs() / largest;
            ensure!(
                error <= TOLERANCE,
                "mismatch at position {position}: logit {id} is {actual} on the device and {expected} on the CPU"
            );
            worst = worst.max(error);
        }
    }
    Ok(worst)
}
