//! A model's architecture, read from `config.json` with the same defaults as transformers.
//!
//! If a setting would change the result but is not implemented, the error names that setting.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use lapilli::ml::RopeScaling;
use serde::Deserialize;

use super::files;

/// The largest size that is accepted, so that the product of any three sizes fits 64 bits.
const MAX_SIZE: usize = 1 << 21;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Config {
    pub layers: usize,
    pub width: usize,
    pub mlp_width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    pub vocabulary: usize,
    /// The context length: the most tokens in a prompt and its continuation together.
    pub context: usize,
    pub norm_epsilon: f32,
    pub rope_theta: f64,
    pub rope_scaling: RopeScaling,
    pub biases: Biases,
    /// Whether the embedding is also used as the output matrix.
    pub tied: bool,
}

/// Which projections add a bias.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Biases {
    pub qkv: bool,
    pub attention_output: bool,
    pub mlp: bool,
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(files::CONFIG);
        let cannot_run = || format!("cannot run the model of {}", path.display());
        // Check the type first. Another architecture would lack the keys below, and the error for that would be
        // confusing.
        let Header { model_type } = files::read_json(&path)?;
        let family = Family::named(&model_type).with_context(cannot_run)?;
        files::read_json::<ConfigFile>(&path)?.resolve(family).with_context(cannot_run)
    }

    pub fn query_width(&self) -> usize {
        self.heads * self.head_dim
    }

    pub fn kv_width(&self) -> usize {
        self.kv_heads * self.head_dim
    }
}

/// The end-of-sequence tokens that the model's configuration lists.
pub fn read_stop_tokens(folder: &Path) -> Result<Vec<u32>> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a token id, which is not negative, or a list of them")]
    enum Ids {
        One(u32),
        Many(Vec<u32>),
    }
    #[derive(Default, Deserialize)]
    struct Stops {
        eos_token_id: Option<Ids>,
    }

    for file in [files::GENERATION_CONFIG, files::CONFIG] {
        match files::read_json_or_default::<Stops>(&folder.join(file))?.eos_token_id {
            Some(Ids::One(id)) => return Ok(vec![id]),
            Some(Ids::Many(ids)) => return Ok(ids),
            None => {}
        }
    }
    Ok(Vec::new())
}

#[derive(Deserialize)]
struct Header {
    model_type: String,
}

/// The architectures that differ from Llama only in their biases and an optional sliding window.
#[derive(Clone, Copy)]
enum Family {
    Llama,
    Mistral,
    Qwen2,
}

impl Family {
    fn named(model_type: &str) -> Result<Self> {
        Ok(match model_type {
            "llama" => Self::Llama,
            "mistral" => Self::Mistral,
            "qwen2" => Self::Qwen2,
            other => bail!("model_type \"{other}\" is not supported, only llama, mistral and qwen2"),
        })
    }
}

#[derive(Deserialize)]
struct ConfigFile {
    num_hidden_layers: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    vocab_size: usize,
    max_position_embeddings: Option<usize>,
    rms_norm_eps: Option<f32>,
    hidden_act: Option<String>,
    tie_word_embeddings: Option<bool>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    #[serde(default = "default_window")]
    sliding_window: Option<usize>,
    use_sliding_window: Option<bool>,
    // transformers 5 writes `rope_parameters` instead of `rope_theta` and `rope_scaling`.
    rope_theta: Option<f64>,
    rope_scaling: Option<RopeParameters>,
    rope_parameters: Option<RopeParameters>,
    original_max_position_embeddings: Option<usize>,
    partial_rotary_factor: Option<f64>,
    rope_interleaved: Option<bool>,
    quantization_config: Option<serde_json::Value>,
    auto_map: Option<serde_json::Map<String, serde_json::Value>>,
}

/// The value of an absent `sliding_window`. Only an explicit `null` turns the window off.
fn default_window() -> Option<usize> {
    Some(4096)
}

#[derive(Clone, Default, Deserialize, PartialEq)]
struct RopeParameters {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    legacy_type: Option<String>,
    rope_theta: Option<f64>,
    factor: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    original_max_position_embeddings: Option<usize>,
    partial_rotary_factor: Option<f64>,
}

impl ConfigFile {
    fn resolve(&self, family: Family) -> Result<Config> {
        self.refuse_unsupported()?;
        let heads = size("num_attention_heads", self.num_attention_heads)?;
        let kv_heads = size("num_key_value_heads", self.num_key_value_heads.unwrap_or(heads))?;
        ensure!(heads % kv_heads == 0, "num_key_value_heads ({kv_heads}) must divide num_attention_heads ({heads})");
        let width = size("hidden_size", self.hidden_size)?;
        let head_dim = size("head_dim", self.head_dim.unwrap_or(width / heads))?;
        ensure!(head_dim % 2 == 0, "head_dim ({head_dim}) must be even");

        let (default_context, window, biases) = match family {
            Family::Llama => {
                let (attention, mlp) = (self.attention_bias == Some(true), self.mlp_bias == Some(true));
                (2048, None, Biases { qkv: attention, attention_output: attention, mlp })
            }
            Family::Mistral => (131_072, self.sliding_window, Biases::default()),
            Family::Qwen2 => {
                let window = self.sliding_window.filter(|_| self.use_sliding_window == Some(true));
                (32_768, window, Biases { qkv: true, ..Biases::default() })
            }
        };
        let positions = self.max_position_embeddings.unwrap_or(default_context).min(u32::MAX as usize);
        let rope = self.rope();
        let norm_epsilon = self.rms_norm_eps.unwrap_or(1e-6);
        ensure!(norm_epsilon >= 0.0, "rms_norm_eps ({norm_epsilon}) must not be negative");
        Ok(Config {
            layers: size("num_hidden_layers", self.num_hidden_layers)?,
            width,
            mlp_width: size("intermediate_size", self.intermediate_size)?,
            heads,
            kv_heads,
            head_dim,
            vocabulary: size("vocab_size", self.vocab_size)?,
            // The sliding window is not implemented, so the context is limited to its size, within which it has no
            // effect.
            context: window.map_or(positions, |window| window.min(positions)),
            norm_epsilon,
            rope_theta: positive("rope_theta", rope.rope_theta.or(self.rope_theta).or(Some(10_000.0)))?,
            rope_scaling: self.rope_scaling(&rope, positions)?,
            biases,
            tied: self.tie_word_embeddings == Some(true),
        })
    }

    fn refuse_unsupported(&self) -> Result<()> {
        let activation = self.hidden_act.as_deref().unwrap_or("silu");
        ensure!(matches!(activation, "silu" | "swish"), "hidden_act \"{activation}\" is not supported, only silu");
        let rotated = self.rope().partial_rotary_factor.or(self.partial_rotary_factor).unwrap_or(1.0);
        ensure!(rotated == 1.0, "partial_rotary_factor {rotated} is not supported");
        ensure!(self.rope_interleaved != Some(true), "rope_interleaved is not supported");
        ensure!(self.quantization_config.is_none(), "quantization_config is not supported: use unquantized weights");
        let has_own_code = self.auto_map.as_ref().is_some_and(|classes| classes.contains_key("AutoModelForCausalLM"));
        ensure!(!has_own_code, "auto_map names the model's own Python code, which is not supported");
        Ok(())
    }

    fn rope(&self) -> RopeParameters {
        let old_layout = self.rope_scaling.clone().filter(|rope| *rope != RopeParameters::default());
        old_layout.or_else(|| self.rope_parameters.clone()).unwrap_or_default()
    }

    fn rope_scaling(&self, rope: &RopeParameters, positions: usize) -> Result<RopeScaling> {
        Ok(match rope.rope_type.as_deref().or(rope.legacy_type.as_deref()).unwrap_or("default") {
            // Dynamic scaling takes effect only beyond `max_position_embeddings`, which generation never exceeds.
            "default" | "dynamic" => RopeScaling::None,
            "linear" => RopeScaling::linear(positive("factor", rope.factor)?),
            "llama3" => {
                let low = positive("low_freq_factor", rope.low_freq_factor)?;
                let high = positive("high_freq_factor", rope.high_freq_factor)?;
                ensure!(low < high, "low_freq_factor must be less than high_freq_factor");
                let original = self.original_max_position_embeddings.or(rope.original_max_position_embeddings);
                let original = size("original_max_position_embeddings", original.unwrap_or(positions))?;
                RopeScaling::llama3(positive("factor", rope.factor)?, low, high, original)
            }
            other => bail!("rope_type \"{other}\" is not supported, only default, linear, dynamic and llama3"),
        })
    }
}

fn size(key: &str, value: usize) -> Result<usize> {
    ensure!((1..=MAX_SIZE).contains(&value), "{key} is {value}, and must be from 1 to {MAX_SIZE}");
    Ok(value)
}

fn positive(key: &str, value: Option<f64>) -> Result<f64> {
    value.filter(|&value| value > 0.0).with_context(|| format!("the rotary embedding needs a positive {key}"))
}
