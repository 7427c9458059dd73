//! A model's tensors on the host, borrowed from their files or from the random pool.

use anyhow::Result;
use lapilli::ml::{bf16, f16};

use super::config::Config;
use super::quantize::Quantization;

pub const EMBEDDING: &str = "model.embed_tokens.weight";
pub const OUTPUT: &str = "lm_head.weight";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    F32,
    F16,
    Bf16,
}

impl Format {
    pub fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

/// A vector, or a row-major matrix. The bytes are little-endian, and need not be aligned.
#[derive(Clone, Copy, PartialEq)]
pub struct Tensor<'a> {
    pub format: Format,
    pub columns: usize,
    pub bytes: &'a [u8],
    /// The format to quantize the values to, if any.
    pub quantization: Option<Quantization>,
}

impl<'a> Tensor<'a> {
    pub fn new(format: Format, columns: usize, bytes: &'a [u8]) -> Self {
        Self { format, columns, bytes, quantization: None }
    }

    pub fn rows(&self) -> usize {
        self.bytes.len() / self.format.size() / self.columns
    }

    pub fn row(&self, index: usize) -> Self {
        let size = self.columns * self.format.size();
        Self { bytes: &self.bytes[index * size..][..size], ..*self }
    }

    /// The values that the model computes with, after any quantization.
    pub fn to_f32(self) -> Vec<f32> {
        match self.quantization {
            Some(quantization) => quantization.round(&self.stored_values()),
            None => self.stored_values(),
        }
    }

    pub fn stored_values(self) -> Vec<f32> {
        match self.format {
            Format::F32 => self.decode(f32::from_le_bytes),
            Format::F16 => self.decode(|bytes| f16::from_le_bytes(bytes).to_f32()),
            Format::Bf16 => self.decode(|bytes| bf16::from_le_bytes(bytes).to_f32()),
        }
    }

    fn decode<const N: usize>(&self, element: impl Fn([u8; N]) -> f32) -> Vec<f32> {
        self.bytes.as_chunks().0.iter().copied().map(element).collect()
    }
}

#[derive(Clone, Copy)]
pub struct Linear<'a> {
    pub weight: Tensor<'a>,
    pub bias: Option<Tensor<'a>>,
}

pub struct Layer<'a> {
    pub attention_norm: Tensor<'a>,
    pub query: Linear<'a>,
    pub key: Linear<'a>,
    pub value: Linear<'a>,
    pub attention_output: Linear<'a>,
    pub mlp_norm: Tensor<'a>,
    pub gate: Linear<'a>,
    pub up: Linear<'a>,
    pub down: Linear<'a>,
}

pub struct Weights<'a> {
    pub embedding: Tensor<'a>,
    pub layers: Vec<Layer<'a>>,
    pub norm: Tensor<'a>,
    /// `None` if the embedding is also the output matrix.
    pub output: Option<Tensor<'a>>,
}

impl<'a> Weights<'a> {
    /// Calls `tensor` for each of the model's tensors, with its name in transformers and its shape.
    pub fn collect(config: &Config, mut tensor: impl FnMut(&str, &[usize]) -> Result<Tensor<'a>>) -> Result<Self> {
        let table = [config.vocabulary, config.width];
        Ok(Self {
            embedding: tensor(EMBEDDING, &table)?,
            layers: (0..config.layers)
                .map(|i| Layer::collect(config, |name, shape| tensor(&format!("model.layers.{i}.{name}"), shape)))
                .collect::<Result<_>>()?,
            norm: tensor("model.norm.weight", &[config.width])?,
            output: (!config.tied).then(|| tensor(OUTPUT, &table)).transpose()?,
        })
    }

    /// Marks every matrix to be quantized when it is used.
    pub fn quantize(&mut self, quantization: Quantization) {
        for Layer { query, key, value, attention_output, gate, up, down, .. } in &mut self.layers {
            for linear in [query, key, value, attention_output, gate, up, down] {
                linear.weight.quantization = Some(quantization);
            }
        }
        // Errors in these two go straight into the logits, so they keep 8 bits.
        for table in self.output.iter_mut().chain([&mut self.embedding]) {
            table.quantization = Some(Quantization::Q8_0);
        }
    }
}

impl<'a> Layer<'a> {
    fn collect(config: &Config, mut tensor: impl FnMut(&str, &[usize]) -> Result<Tensor<'a>>) -> Result<Self> {
        let Config { width, mlp_width, biases, .. } = *config;
        let attention_norm = tensor("input_layernorm.weight", &[width])?;
        let mlp_norm = tensor("post_attention_layernorm.weight", &[width])?;
        let mut linear = |name: &str, rows: usize, columns: usize, biased: bool| -> Result<Linear<'a>> {
            Ok(Linear {
                weight: tensor(&format!("{name}.weight"), &[rows, columns])?,
                bias: biased.then(|| tensor(&format!("{name}.bias"), &[rows])).transpose()?,
            })
        };
        Ok(Self {
            attention_norm,
            query: linear("self_attn.q_proj", config.query_width(), width, biases.qkv)?,
            key: linear("self_attn.k_proj", config.kv_width(), width, biases.qkv)?,
            value: linear("self_attn.v_proj", config.kv_width(), width, biases.qkv)?,
            attention_output: linear("self_attn.o_proj", width, config.query_width(), biases.attention_output)?,
            mlp_norm,
            gate: linear("mlp.gate_proj", mlp_width, width, biases.mlp)?,
            up: linear("mlp.up_proj", mlp_width, width, biases.mlp)?,
            down: linear("mlp.down_proj", width, mlp_width, biases.mlp)?,
        })
    }
}
