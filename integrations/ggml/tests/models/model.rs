//! What the random models share: sizes, a vocabulary, and weights scaled so that every part moves the output.

use crate::gguf::{Gguf, Value};

// One set of sizes, so that pipelines repeat. A row must hold whole blocks of 256 to be quantized as Q4_K.
pub const WIDTH: u32 = 256;
pub const HIDDEN: u32 = 512;
pub const HEAD: u32 = 64;
pub const KV_WIDTH: u32 = 2 * HEAD;
pub const LAYERS: u32 = 2;
pub const CONTEXT: u32 = 256;
pub const VOCABULARY: u32 = 288;

// llama.cpp's kinds of token.
const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const BYTE: i32 = 6;

#[derive(Clone)]
pub struct Model {
    pub gguf: Gguf,
    architecture: &'static str,
    rng: fastrand::Rng,
}

impl Model {
    pub fn new(architecture: &'static str) -> Self {
        let mut model = Self { gguf: Gguf::default(), architecture, rng: fastrand::Rng::with_seed(1) };
        model.gguf.set("general.architecture", architecture);
        model.set("block_count", LAYERS);
        model.set("context_length", CONTEXT);
        model.set("embedding_length", WIDTH);
        model.set("feed_forward_length", HIDDEN);
        model.set("attention.head_count", WIDTH / HEAD);
        model.set("attention.head_count_kv", KV_WIDTH / HEAD);
        model.set("attention.layer_norm_epsilon", 1e-5_f32);
        model.set("attention.layer_norm_rms_epsilon", 1e-5_f32);
        // Low, so that a short prompt rotates every pair of a head.
        model.set("rope.freq_base", 100_f32);
        model.gguf.f16_tensor("token_embd.weight", &[WIDTH, VOCABULARY], noise(&mut model.rng, 0.0, 1.0));
        model
    }

    pub fn is_encoder(&self) -> bool {
        self.architecture == "bert"
    }

    /// Sets one of the architecture's own settings.
    pub fn set(&mut self, key: &str, value: impl Value) {
        self.gguf.set(&format!("{}.{key}", self.architecture), value);
    }

    /// Calls `add` with the start of each layer's names.
    pub fn layers(&mut self, add: impl Fn(&mut Self, &str)) {
        (0..LAYERS).for_each(|layer| add(self, &format!("blk.{layer}")));
    }

    /// Rows of `WIDTH` to be looked up.
    pub fn f32_table(&mut self, name: &str, rows: u32) {
        self.gguf.f32_tensor(&format!("{name}.weight"), &[WIDTH, rows], noise(&mut self.rng, 0.0, 1.0));
    }

    /// A matrix that keeps the variance of its input, so that no branch drowns another and attention is not flat.
    pub fn linear(&mut self, name: &str, inputs: u32, outputs: u32) {
        self.matrices(name, &[inputs, outputs]);
    }

    /// As [`linear`](Self::linear), where a third length counts the matrices.
    pub fn matrices(&mut self, name: &str, shape: &[u32]) {
        let values = noise(&mut self.rng, 0.0, (shape[0] as f32).sqrt().recip());
        self.gguf.f16_tensor(&format!("{name}.weight"), shape, values);
    }

    /// Any `f32` tensor, under its whole name.
    pub fn noise(&mut self, name: &str, shape: &[u32], mean: f32, deviation: f32) {
        self.gguf.f32_tensor(name, shape, noise(&mut self.rng, mean, deviation));
    }

    /// Positive factors, such as a norm's.
    pub fn factors(&mut self, name: &str, len: u32) {
        self.noise(&format!("{name}.weight"), &[len], 1.0, 0.3);
    }

    pub fn bias(&mut self, name: &str, len: u32) {
        self.noise(&format!("{name}.bias"), &[len], 0.0, 0.3);
    }

    pub fn biased_linear(&mut self, name: &str, inputs: u32, outputs: u32) {
        self.linear(name, inputs, outputs);
        self.bias(name, outputs);
    }

    pub fn layer_norm(&mut self, name: &str) {
        self.factors(name, WIDTH);
        self.bias(name, WIDTH);
    }

    /// Makes a text one token for each ASCII character, after one that marks the start.
    pub fn byte_vocabulary(&mut self) {
        let bytes = (0..=u8::MAX).map(|byte| (format!("<0x{byte:02X}>"), BYTE));
        self.vocabulary("llama", bytes.chain([("▁".to_owned(), NORMAL)]));
        self.gguf.set("tokenizer.ggml.add_bos_token", true);
        self.gguf.set("tokenizer.ggml.add_space_prefix", false);
    }

    /// Makes a text one token for each letter, between two that mark the start and the end.
    pub fn letter_vocabulary(&mut self) {
        let pieces = ('a'..='z').flat_map(|letter| [format!("▁{letter}"), letter.to_string()]);
        self.vocabulary("bert", pieces.map(|piece| (piece, NORMAL)));
        // The key is misspelt in the format.
        self.gguf.set("tokenizer.ggml.seperator_token_id", 2_u32);
        self.gguf.set("tokenizer.ggml.token_type_count", 2_u32);
    }

    fn vocabulary(&mut self, tokenizer: &str, pieces: impl Iterator<Item = (String, i32)>) {
        let marks = [("<unk>", UNKNOWN), ("<s>", CONTROL), ("</s>", CONTROL)].map(|(text, kind)| (text.into(), kind));
        let filler = (0..VOCABULARY).map(|index| (format!("<filler{index}>"), NORMAL));
        let (texts, kinds): (Vec<String>, Vec<i32>) =
            marks.into_iter().chain(pieces).chain(filler).take(VOCABULARY as usize).unzip();
        self.gguf.set("tokenizer.ggml.model", tokenizer);
        self.gguf.set("tokenizer.ggml.tokens", texts.iter().map(String::as_str).collect::<Vec<_>>());
        self.gguf.set("tokenizer.ggml.token_type", kinds);
        for (mark, id) in [("unknown", 0_u32), ("bos", 1), ("eos", 2)] {
            self.gguf.set(&format!("tokenizer.ggml.{mark}_token_id"), id);
        }
    }
}

/// Uniform, with this mean and standard deviation.
fn noise(rng: &mut fastrand::Rng, mean: f32, deviation: f32) -> impl FnMut() -> f32 {
    let range = deviation * 12_f32.sqrt();
    move || mean + (rng.f32() - 0.5) * range
}
