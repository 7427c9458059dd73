//! A plain f64 implementation of the same decoder on the CPU, as a reference for the device.

use std::f64::consts::TAU;
use std::iter::{self, zip};

use lapilli::ml::RopeScaling;

use super::config::Config;
use super::weights::{Layer, Linear, Tensor, Weights};

pub struct Reference<'a> {
    config: &'a Config,
    weights: &'a Weights<'a>,
    /// Each layer's KV cache, with an entry for every token so far.
    caches: Vec<Vec<Entry>>,
}

#[derive(Clone)]
pub struct Entry {
    pub key: Vec<f64>,
    pub value: Vec<f64>,
}

impl<'a> Reference<'a> {
    pub fn new(config: &'a Config, weights: &'a Weights<'a>) -> Self {
        Self { config, weights, caches: weights.layers.iter().map(|_| Vec::new()).collect() }
    }

    /// Feeds one token, and returns the logits of the next.
    #[allow(dead_code, reason = "the tests use it")]
    pub fn step(&mut self, token: u32) -> Vec<f64> {
        self.step_with_cache(token, iter::empty()).0
    }

    /// Like [`Self::step`], but each layer caches the next entry of `kept`, if there is one, instead of its own. It
    /// also returns the entries that the layers computed.
    pub fn step_with_cache(&mut self, token: u32, mut kept: impl Iterator<Item = Entry>) -> (Vec<f64>, Vec<Entry>) {
        let (config, weights, mut entries) = (self.config, self.weights, Vec::new());
        let mut x = values(weights.embedding.row(token as usize));
        for (layer, cache) in zip(&weights.layers, &mut self.caches) {
            let normed = rms_norm(config, layer.attention_norm, &x);
            let key = rotate(config, cache.len(), project(layer.key, &normed));
            let entry = Entry { key, value: project(layer.value, &normed) };
            cache.push(kept.next().unwrap_or_else(|| entry.clone()));
            entries.push(entry);
            x = add(&x, &attention(config, layer, cache, &normed));
            x = add(&x, &mlp(layer, &rms_norm(config, layer.mlp_norm, &x)));
        }
        let output = Linear { weight: weights.output.unwrap_or(weights.embedding), bias: None };
        (project(output, &rms_norm(config, weights.norm, &x)), entries)
    }
}

/// The attention block's output for the last token in the cache.
fn attention(config: &Config, layer: &Layer, cache: &[Entry], x: &[f64]) -> Vec<f64> {
    let queries = rotate(config, cache.len() - 1, project(layer.query, x));
    let dim = config.head_dim;
    let mut mixed = Vec::new();
    for (head, query) in queries.chunks(dim).enumerate() {
        let start = head / (config.heads / config.kv_heads) * dim;
        let scores = cache.iter().map(|entry| dot(query, &entry.key[start..][..dim]) / (dim as f64).sqrt());
        let shares = softmax(&scores.collect::<Vec<_>>());
        let mix = |i: usize| zip(&shares, cache).map(|(share, entry)| share * entry.value[i]).sum::<f64>();
        mixed.extend((start..start + dim).map(mix));
    }
    project(layer.attention_output, &mixed)
}

fn mlp(layer: &Layer, x: &[f64]) -> Vec<f64> {
    let gated = zip(project(layer.gate, x), project(layer.up, x)).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up);
    project(layer.down, &gated.collect::<Vec<_>>())
}

/// Applies RoPE, pairing element `i` of a head's first half with element `i` of its second half.
fn rotate(config: &Config, position: usize, mut x: Vec<f64>) -> Vec<f64> {
    for head in x.chunks_mut(config.head_dim) {
        let (first, second) = head.split_at_mut(config.head_dim / 2);
        for (pair, (a, b)) in zip(first, second).enumerate() {
            let (sin, cos) = (position as f64 * frequency(config, pair)).sin_cos();
            (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
        }
    }
    x
}

fn frequency(config: &Config, pair: usize) -> f64 {
    let plain = config.rope_theta.powf(-2.0 * pair as f64 / config.head_dim as f64);
    match config.rope_scaling {
        RopeScaling::None => plain,
        RopeScaling::Linear { factor, .. } => plain / factor,
        RopeScaling::Llama3 {
            factor,
            low_frequency_factor: low,
            high_frequency_factor: high,
            original_context,
            ..
        } => {
            let turns = original_context as f64 * plain / TAU;
            let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
            kept * plain + (1.0 - kept) * plain / factor
        }
        other => unreachable!("no configuration asks for {other:?}"),
    }
}

fn project(linear: Linear, x: &[f64]) -> Vec<f64> {
    let products: Vec<f64> = (0..linear.weight.rows()).map(|row| dot(&values(linear.weight.row(row)), x)).collect();
    match linear.bias {
        Some(bias) => add(&products, &values(bias)),
        None => products,
    }
}

fn rms_norm(config: &Config, weight: Tensor, x: &[f64]) -> Vec<f64> {
    let rms = (dot(x, x) / x.len() as f64 + f64::from(config.norm_epsilon)).sqrt();
    zip(x, values(weight)).map(|(x, weight)| x / rms * weight).collect()
}

fn softmax(x: &[f64]) -> Vec<f64> {
    let max = x.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = x.iter().map(|x| (x - max).exp()).sum();
    x.iter().map(|x| (x - max).exp() / sum).collect()
}

fn add(a: &[f64], b: &[f64]) -> Vec<f64> {
    zip(a, b).map(|(a, b)| a + b).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    zip(a, b).map(|(a, b)| a * b).sum()
}

fn values(tensor: Tensor) -> Vec<f64> {
    tensor.to_f32().into_iter().map(f64::from).collect()
}
