//! A random model of each dense architecture, with the tensors and settings that llama.cpp looks for.

use crate::model::{CONTEXT, HEAD, HIDDEN, KV_WIDTH, Model, VOCABULARY, WIDTH};

const QKV_WIDTH: u32 = WIDTH + 2 * KV_WIDTH;

pub fn llama() -> Model {
    llama_like("llama")
}

/// With a factor for each of RoPE's frequencies, as Llama 3.1 has.
pub fn llama3() -> Model {
    let mut model = llama();
    model.factors("rope_freqs", HEAD / 2);
    model
}

pub fn qwen2() -> Model {
    let mut model = llama_like("qwen2");
    model.layers(|model, layer| {
        for (name, len) in [("attn_q", WIDTH), ("attn_k", KV_WIDTH), ("attn_v", KV_WIDTH)] {
            model.bias(&format!("{layer}.{name}"), len);
        }
    });
    model
}

pub fn qwen3() -> Model {
    let mut model = llama_like("qwen3");
    model.layers(head_norms);
    model
}

pub fn gemma2() -> Model {
    let mut model = gemma_like("gemma2");
    // Real caps are far above these models' values, and would do nothing.
    model.set("attn_logit_softcapping", 2_f32);
    model.set("final_logit_softcapping", 3_f32);
    model
}

pub fn gemma3() -> Model {
    let mut model = gemma_like("gemma3");
    model.layers(head_norms);
    model.set("attention.sliding_window_pattern", 2_u32);
    model.set("rope.freq_base_swa", 30_f32);
    model.set("rope.scaling.type", "linear");
    model.set("rope.scaling.factor", 2_f32);
    model
}

pub fn phi2() -> Model {
    let mut model = Model::new("phi2");
    model.byte_vocabulary();
    model.set("rope.dimension_count", HEAD / 2);
    model.layers(|model, layer| {
        model.layer_norm(&format!("{layer}.attn_norm"));
        model.biased_linear(&format!("{layer}.attn_qkv"), WIDTH, QKV_WIDTH);
        biased_output_and_feed_forward(model, layer);
    });
    model.layer_norm("output_norm");
    model.biased_linear("output", WIDTH, VOCABULARY);
    model
}

pub fn phi3() -> Model {
    let mut model = rms_decoder("phi3");
    model.set("rope.scaling.original_context_length", CONTEXT);
    model.set("rope.scaling.attn_factor", 1.2_f32);
    model.factors("rope_factors_long", HEAD / 2);
    model.factors("rope_factors_short", HEAD / 2);
    model.layers(|model, layer| {
        model.linear(&format!("{layer}.attn_qkv"), WIDTH, QKV_WIDTH);
        model.linear(&format!("{layer}.ffn_up"), WIDTH, 2 * HIDDEN);
    });
    model.linear("output", WIDTH, VOCABULARY);
    model
}

pub fn bert() -> Model {
    let mut model = Model::new("bert");
    model.letter_vocabulary();
    model.set("attention.causal", false);
    model.set("attention.head_count_kv", WIDTH / HEAD);
    model.f32_table("position_embd", CONTEXT);
    model.f32_table("token_types", 2);
    model.layer_norm("token_embd_norm");
    model.layers(|model, layer| {
        for name in ["attn_q", "attn_k", "attn_v"] {
            model.biased_linear(&format!("{layer}.{name}"), WIDTH, WIDTH);
        }
        biased_output_and_feed_forward(model, layer);
        model.layer_norm(&format!("{layer}.attn_output_norm"));
        model.layer_norm(&format!("{layer}.layer_output_norm"));
    });
    model
}

/// The norms, and the projections that end each branch.
fn rms_decoder(architecture: &'static str) -> Model {
    let mut model = Model::new(architecture);
    model.byte_vocabulary();
    model.layers(|model, layer| {
        model.factors(&format!("{layer}.attn_norm"), WIDTH);
        model.linear(&format!("{layer}.attn_output"), WIDTH, WIDTH);
        model.factors(&format!("{layer}.ffn_norm"), WIDTH);
        model.linear(&format!("{layer}.ffn_down"), HIDDEN, WIDTH);
    });
    model.factors("output_norm", WIDTH);
    model
}

fn separate_projections(model: &mut Model, layer: &str) {
    for (name, outputs) in
        [("attn_q", WIDTH), ("attn_k", KV_WIDTH), ("attn_v", KV_WIDTH), ("ffn_gate", HIDDEN), ("ffn_up", HIDDEN)]
    {
        model.linear(&format!("{layer}.{name}"), WIDTH, outputs);
    }
}

fn llama_like(architecture: &'static str) -> Model {
    let mut model = rms_decoder(architecture);
    model.layers(separate_projections);
    model.linear("output", WIDTH, VOCABULARY);
    model
}

/// The first layer has a window much shorter than the prompt, and the second sees everything.
fn gemma_like(architecture: &'static str) -> Model {
    let mut model = rms_decoder(architecture);
    // Gemma multiplies an embedding by the root of its length, and uses the same table for the output.
    model.linear("token_embd", WIDTH, VOCABULARY);
    model.set("attention.sliding_window", 6_u32);
    model.layers(separate_projections);
    model.layers(|model, layer| {
        model.factors(&format!("{layer}.post_attention_norm"), WIDTH);
        model.factors(&format!("{layer}.post_ffw_norm"), WIDTH);
    });
    model
}

pub fn head_norms(model: &mut Model, layer: &str) {
    model.factors(&format!("{layer}.attn_q_norm"), HEAD);
    model.factors(&format!("{layer}.attn_k_norm"), HEAD);
}

fn biased_output_and_feed_forward(model: &mut Model, layer: &str) {
    model.biased_linear(&format!("{layer}.attn_output"), WIDTH, WIDTH);
    model.biased_linear(&format!("{layer}.ffn_up"), WIDTH, HIDDEN);
    model.biased_linear(&format!("{layer}.ffn_down"), HIDDEN, WIDTH);
}
