//! The command line.

use std::num::NonZeroUsize;

use clap::Parser;

use super::quantize::Quantization;
use super::random::Size;

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Generates text with a Llama-style model, entirely on a Vulkan device.
///
/// The text goes to stdout, and all else to stderr. LAPILLI_DEVICE chooses the device. Downloads follow HF_HOME,
/// HF_HUB_CACHE, HF_HUB_OFFLINE, HF_ENDPOINT and HF_TOKEN.
#[derive(Debug, Parser)]
#[command(name = "generate", verbatim_doc_comment)]
pub struct Options {
    /// What to ask the model, or with --raw the text to continue
    #[arg(default_value = "Explain in one sentence why the sky is blue.")]
    pub prompt: String,

    /// An owner/name on the Hugging Face hub, or a folder of safetensors files
    #[arg(long, default_value = DEFAULT_MODEL)]
    pub model: String,

    /// Skip the chat template, and print the continuation alone
    #[arg(long)]
    pub raw: bool,

    /// The most tokens to generate [default: 256, or 128 with --random]
    #[arg(long, value_name = "N")]
    pub tokens: Option<NonZeroUsize>,

    /// Quantize the weights to a GGUF format as they are loaded
    #[arg(long, value_name = "FORMAT")]
    pub quantize: Option<Quantization>,

    /// The sampling temperature; 0 always takes the likeliest token
    #[arg(long, value_name = "T", default_value_t = 0.0, value_parser = temperature, allow_negative_numbers = true)]
    pub temperature: f32,

    /// The seed for sampling [default: a random one, which is logged]
    #[arg(long, value_name = "N", requires = "temperature")]
    pub seed: Option<u64>,

    /// Time generation with random f16 weights, from an empty KV cache and with no download
    #[arg(long, value_name = "SIZE", conflicts_with_all = ["prompt", "model", "raw"])]
    pub random: Option<Size>,

    /// First compare the KV cache and the logits of a few positions with a CPU reference, and fail on a mismatch
    #[arg(long)]
    pub check: bool,

    /// Print the device's time for each kernel and scope
    #[cfg(feature = "profile")]
    #[arg(long)]
    pub profile: bool,
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|value| (0.0..=1e6).contains(value)).ok_or("it must be a number from 0 to a million")
}
