//! Random models of the architectures with experts, latent attention or recurrent layers.

use crate::architectures::head_norms;
use crate::model::{HEAD, HIDDEN, KV_WIDTH, Model, VOCABULARY, WIDTH};

const HEADS: u32 = WIDTH / HEAD;
const EXPERTS: u32 = 8;

pub fn qwen3_moe() -> Model {
    let mut model = decoder("qwen3moe", "ffn_norm");
    model.layers(|model, layer| {
        attention(model, layer, WIDTH);
        head_norms(model, layer);
        experts(model, layer);
    });
    model
}

/// It has sinks, a window, biases everywhere, and a clamped gate.
pub fn gpt_oss() -> Model {
    let mut model = decoder("gpt-oss", "post_attention_norm");
    model.set("attention.sliding_window", 6_u32);
    model.layers(|model, layer| {
        attention(model, layer, WIDTH);
        experts(model, layer);
        model.noise(&format!("{layer}.attn_sinks.weight"), &[HEADS], 2.0, 1.0);
        let biases = [
            ("attn_q", WIDTH),
            ("attn_k", KV_WIDTH),
            ("attn_v", KV_WIDTH),
            ("attn_output", WIDTH),
            ("ffn_gate_inp", EXPERTS),
        ];
        biases.into_iter().for_each(|(name, len)| model.bias(&format!("{layer}.{name}"), len));
        for name in ["gate", "up", "down"] {
            // The first two reach past the gate's limit of 7.
            let deviation = if name == "down" { 0.3 } else { 4.0 };
            model.noise(&format!("{layer}.ffn_{name}_exps.bias"), &[WIDTH, EXPERTS], 0.0, deviation);
        }
    });
    model
}

/// Latent attention, a sigmoid router with a bias, and a shared expert, as in DeepSeek-V3 and GLM-4.7.
pub fn deepseek() -> Model {
    const RANK: u32 = 128;
    const ROTATED: u32 = HEAD / 2;
    let mut model = decoder("deepseek2", "ffn_norm");
    let counts = [
        ("vocab_size", VOCABULARY),
        ("attention.head_count_kv", 1),
        ("attention.q_lora_rank", RANK),
        ("attention.kv_lora_rank", RANK),
        ("attention.key_length", RANK + ROTATED),
        ("attention.value_length", RANK),
        ("attention.key_length_mla", HEAD),
        ("attention.value_length_mla", HEAD),
        ("rope.dimension_count", ROTATED),
        ("expert_shared_count", 1),
        ("leading_dense_block_count", 0),
        ("expert_gating_func", 2),
    ];
    counts.into_iter().for_each(|(key, count)| model.set(key, count));
    model.set("expert_weights_norm", true);
    model.set("expert_weights_scale", 1.8_f32);
    model.layers(|model, layer| {
        let name = |name| format!("{layer}.{name}");
        model.linear(&name("attn_q_a"), WIDTH, RANK);
        model.factors(&name("attn_q_a_norm"), RANK);
        model.linear(&name("attn_q_b"), RANK, WIDTH);
        model.linear(&name("attn_kv_a_mqa"), WIDTH, RANK + ROTATED);
        model.factors(&name("attn_kv_a_norm"), RANK);
        model.matrices(&name("attn_k_b"), &[HEAD - ROTATED, RANK, HEADS]);
        model.matrices(&name("attn_v_b"), &[RANK, HEAD, HEADS]);
        model.linear(&name("attn_output"), WIDTH, WIDTH);
        experts(model, layer);
        model.bias(&name("exp_probs_b"), EXPERTS);
        gated_unit(model, layer, "_shexp", &[WIDTH, WIDTH]);
    });
    model
}

/// A gated delta net, and then a layer of gated attention with multi-section RoPE.
pub fn qwen3_5() -> Model {
    const TAPS: u32 = 4;
    let mut model = decoder("qwen35", "post_attention_norm");
    let counts = [
        ("full_attention_interval", 2),
        ("rope.dimension_count", HEAD / 2),
        ("ssm.conv_kernel", TAPS),
        ("ssm.group_count", KV_WIDTH / HEAD),
        ("ssm.time_step_rank", HEADS),
        ("ssm.state_size", HEAD),
        ("ssm.inner_size", WIDTH),
    ];
    counts.into_iter().for_each(|(key, count)| model.set(key, count));
    model.set("rope.dimension_sections", vec![6, 5, 5, 0]);
    model.layers(|model, layer| gated_unit(model, layer, "", &[WIDTH, HIDDEN]));

    let channels = WIDTH + 2 * KV_WIDTH;
    for (name, outputs) in
        [("attn_qkv", channels), ("attn_gate", WIDTH), ("ssm_alpha", HEADS), ("ssm_beta", HEADS), ("ssm_out", WIDTH)]
    {
        model.linear(&format!("blk.0.{name}"), WIDTH, outputs);
    }
    model.noise("blk.0.ssm_conv1d.weight", &[TAPS, channels], 0.0, 0.5);
    model.noise("blk.0.ssm_a", &[HEADS], -0.2, 0.05);
    model.bias("blk.0.ssm_dt", HEADS);
    model.factors("blk.0.ssm_norm", HEAD);
    // A gate is projected along with each query.
    attention(&mut model, "blk.1", 2 * WIDTH);
    head_norms(&mut model, "blk.1");
    model
}

/// The norms and the output. `second_norm` is what the architecture calls the norm between a layer's halves.
fn decoder(architecture: &'static str, second_norm: &str) -> Model {
    let mut model = Model::new(architecture);
    model.byte_vocabulary();
    model.layers(|model, layer| {
        ["attn_norm", second_norm].into_iter().for_each(|name| model.factors(&format!("{layer}.{name}"), WIDTH))
    });
    model.factors("output_norm", WIDTH);
    model.linear("output", WIDTH, VOCABULARY);
    model
}

fn attention(model: &mut Model, layer: &str, queries: u32) {
    for (name, outputs) in [("attn_q", queries), ("attn_k", KV_WIDTH), ("attn_v", KV_WIDTH), ("attn_output", WIDTH)] {
        model.linear(&format!("{layer}.{name}"), WIDTH, outputs);
    }
}

fn experts(model: &mut Model, layer: &str) {
    model.set("expert_count", EXPERTS);
    model.set("expert_used_count", 3_u32);
    model.set("expert_feed_forward_length", WIDTH);
    model.noise(&format!("{layer}.ffn_gate_inp.weight"), &[WIDTH, EXPERTS], 0.0, (WIDTH as f32).sqrt().recip());
    gated_unit(model, layer, "_exps", &[WIDTH, WIDTH, EXPERTS]);
}

/// `shape` is that of the gate's weight.
fn gated_unit(model: &mut Model, layer: &str, suffix: &str, shape: &[u32]) {
    let down = [&[shape[1], shape[0]], &shape[2..]].concat();
    for (name, shape) in [("gate", shape), ("up", shape), ("down", &down)] {
        model.matrices(&format!("{layer}.ffn_{name}{suffix}"), shape);
    }
}
