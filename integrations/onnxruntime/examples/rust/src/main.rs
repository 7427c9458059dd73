//! Embeds sentences with MiniLM through the `ort` crate, and prints how similar each is to the first.
//!
//! ```sh
//! model=$(hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx tokenizer.json --quiet)
//! ORT_DYLIB_PATH=/path/to/libonnxruntime.so cargo run -- \
//!     /path/to/libonnxruntime_ep_lapilli.so "$model" "A cat sleeps." "The kitten is napping." "Prices rose."
//! ```

use anyhow::{Context, Error, Result, anyhow, bail};
use ort::{environment::Environment, session::Session, value::Tensor};
use std::{env, path::Path};
use tokenizers::{Encoding, PaddingParams, Tokenizer};

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [provider, folder, sentences @ ..] = &arguments[..] else { bail!("usage: embed PROVIDER MODEL SENTENCE...") };
    anyhow::ensure!(!sentences.is_empty(), "there is no sentence to embed");

    let environment = Environment::current()?;
    environment.register_ep_library("lapilli", provider)?;
    let mut devices = environment.devices();
    let device = devices.find(|device| device.ep().is_ok_and(|name| name == "LapilliExecutionProvider"));
    let builder = Session::builder()?.with_devices([device.context("lapilli found no device")?], None);
    let mut session =
        builder.map_err(|error| anyhow!("{error}"))?.commit_from_file(Path::new(folder).join("onnx/model.onnx"))?;

    let mut tokenizer = Tokenizer::from_file(Path::new(folder).join("tokenizer.json")).map_err(Error::msg)?;
    tokenizer.with_padding(Some(PaddingParams::default()));
    let encodings = tokenizer.encode_batch(sentences.to_vec(), true).map_err(Error::msg)?;
    let tensor = |field: fn(&Encoding) -> &[u32]| {
        let values: Vec<_> = encodings.iter().flat_map(field).map(|&value| i64::from(value)).collect();
        Tensor::from_array(([encodings.len(), encodings[0].len()], values))
    };
    let outputs = session.run(ort::inputs![
        "input_ids" => tensor(Encoding::get_ids)?,
        "attention_mask" => tensor(Encoding::get_attention_mask)?,
        "token_type_ids" => tensor(Encoding::get_type_ids)?,
    ])?;

    let (_, states) = outputs[0].try_extract_tensor::<f32>()?;
    let of_sentences = states.chunks(states.len() / encodings.len()).zip(&encodings);
    let embeddings: Vec<_> = of_sentences.map(|(states, tokens)| pool(states, tokens.get_attention_mask())).collect();
    for (embedding, sentence) in embeddings.iter().zip(sentences) {
        println!("{:6.3}  {sentence}", dot(embedding, &embeddings[0]));
    }
    Ok(())
}

/// The mean of the states of the tokens that are not padding, scaled to unit length.
fn pool(states: &[f32], mask: &[u32]) -> Vec<f32> {
    let mut sum = vec![0.0; states.len() / mask.len()];
    for (state, _) in states.chunks(sum.len()).zip(mask).filter(|&(_, &is_token)| is_token != 0) {
        sum.iter_mut().zip(state).for_each(|(sum, value)| *sum += value);
    }
    let length = dot(&sum, &sum).sqrt();
    sum.iter().map(|value| value / length).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
