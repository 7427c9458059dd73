//! Random f16 weights for timing. Speed depends on shapes and formats, and not on values.

use anyhow::Result;
use clap::ValueEnum;
use lapilli::ml::{RopeScaling, f16};

use super::config::{Biases, Config};
use super::weights::{Format, Tensor, Weights};

/// The pool repeats after this many values. It is prime, so that no two rows of a matrix are the same.
const PERIOD: usize = 1_000_003;
/// A uniform distribution from `-AMPLITUDE` to `AMPLITUDE` has a standard deviation of 0.02.
const AMPLITUDE: f32 = 0.035;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Size {
    /// The shape of SmolLM2 135M
    #[value(name = "135m")]
    Small,
    /// The shape of Llama 3.2 1B
    #[value(name = "1b")]
    Large,
}

impl Size {
    pub fn config(self) -> Config {
        let (layers, width, mlp_width, heads, kv_heads, vocabulary) = match self {
            Self::Small => (30, 576, 1536, 9, 3, 49_152),
            Self::Large => (16, 2048, 8192, 32, 8, 128_256),
        };
        Config {
            layers,
            width,
            mlp_width,
            heads,
            kv_heads,
            head_dim: width / heads,
            vocabulary,
            context: 8192,
            norm_epsilon: 1e-5,
            rope_theta: 10_000.0,
            rope_scaling: RopeScaling::None,
            biases: Biases::default(),
            tied: false,
        }
    }
}

/// Random values of which every tensor is a slice, at a random offset. On the device, each tensor has its own memory.
pub struct Pool {
    matrices: Vec<f16>,
    vectors: Vec<f32>,
}

impl Pool {
    pub fn new(config: &Config) -> Self {
        let mut rng = fastrand::Rng::with_seed(0);
        let period: Vec<f16> = (0..PERIOD).map(|_| f16::from_f32((2.0 * rng.f32() - 1.0) * AMPLITUDE)).collect();
        let rows = config.vocabulary.max(config.mlp_width).max(config.query_width()).max(config.width);
        Self {
            matrices: period.repeat((rows * config.width).div_ceil(PERIOD) + 1),
            vectors: (0..PERIOD + rows).map(|_| 0.5 + rng.f32()).collect(),
        }
    }

    pub fn weights(&self, config: &Config) -> Result<Weights<'_>> {
        let mut rng = fastrand::Rng::with_seed(1);
        Weights::collect(config, |_, shape| {
            let start = rng.usize(..PERIOD);
            let window = start..start + shape.iter().product::<usize>();
            let (format, bytes) = match shape {
                [_] => (Format::F32, bytemuck::cast_slice(&self.vectors[window])),
                _ => (Format::F16, bytemuck::cast_slice(&self.matrices[window])),
            };
            Ok(Tensor::new(format, shape[shape.len() - 1], bytes))
        })
    }
}
