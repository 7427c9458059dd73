//! The files of a model's folder.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

pub const CONFIG: &str = "config.json";
pub const GENERATION_CONFIG: &str = "generation_config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub const WEIGHTS: &str = "model.safetensors";
pub const WEIGHTS_INDEX: &str = "model.safetensors.index.json";

/// Reads a text file, and strips the byte-order mark that some editors add.
pub fn read_text(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Reads a JSON file. The error for an invalid value names its key.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let context = || format!("cannot parse {}", path.display());
    let json: serde_json::Value = serde_json::from_str(&read_text(path)?).with_context(context)?;
    serde_path_to_error::deserialize(json).with_context(context)
}

/// Reads an optional JSON file, and returns the default if the file does not exist.
pub fn read_json_or_default<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    if path.exists() { read_json(path) } else { Ok(T::default()) }
}
