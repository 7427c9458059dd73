//! Every supported form of model gives the logits of the CPU reference.

use lapilli::ml::RopeScaling;
use lapilli::{Device, Feature, Limit};
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::generate::check;
use crate::generate::checkpoint::Checkpoint;
use crate::generate::config::Config;
use crate::generate::decoder::Decoder;
use crate::generate::quantize::Quantization;
use crate::generate::random::{Pool, Size};
use crate::tiny::Tiny;
use crate::{assert_fails_with, common};

const POSITIONS: usize = 12;

fn assert_matches_on(device: &Device, tiny: &Tiny, positions: usize) -> Config {
    let folder = tiny.write();
    let (config, checkpoint) = (Config::read(folder.path()).unwrap(), Checkpoint::open(folder.path()).unwrap());
    let weights = checkpoint.weights(&config).unwrap();
    let mut decoder = Decoder::new(&device.stream(), &config, &weights, positions).unwrap();
    check::compare(&mut decoder, &config, &weights, 0..positions).unwrap();
    config
}

/// Gives the configuration as it was read. Both decoders trust that, so a test must look at it too.
fn assert_matches(tiny: &Tiny) -> Config {
    assert_matches_on(&common::device(), tiny, POSITIONS)
}

fn read_config(changes: Value) -> Config {
    Config::read(Tiny::new(changes).write().path()).unwrap()
}

#[test]
fn weights_may_be_f32_f16_or_bf16() {
    let device = common::device();
    for dtype in [Dtype::F32, Dtype::F16, Dtype::BF16] {
        assert_matches_on(&device, &Tiny::plain().storing("", dtype), POSITIONS);
    }
}

#[test]
fn types_may_differ_within_a_layer() {
    assert_matches(&Tiny::plain().storing("k_proj", Dtype::F16).storing("up_proj", Dtype::BF16));
}

#[test]
fn weights_may_be_sharded() {
    let mut tiny = Tiny::plain();
    tiny.shards = 3;
    assert_matches(&tiny);
}

#[test]
fn the_embedding_may_serve_as_the_output_matrix() {
    assert!(assert_matches(&Tiny::new(json!({ "tie_word_embeddings": true }))).tied);
}

#[test]
fn a_stored_output_matrix_is_used_even_if_said_to_be_tied() {
    let folder = Tiny::plain().claiming(json!({ "tie_word_embeddings": true })).write();
    let (config, checkpoint) = (Config::read(folder.path()).unwrap(), Checkpoint::open(folder.path()).unwrap());
    assert!(checkpoint.weights(&config).unwrap().output.is_some());
}

#[test]
fn heads_may_be_grouped_and_have_their_own_size() {
    let device = common::device();
    for (kv_heads, head_dim) in [(1, 10), (2, 32), (3, 6)] {
        let tiny = Tiny::new(json!({ "num_key_value_heads": kv_heads, "head_dim": head_dim }));
        let config = assert_matches_on(&device, &tiny, POSITIONS);
        assert_eq!((config.kv_heads, config.head_dim), (kv_heads, head_dim));
    }
}

#[test]
fn projections_may_have_biases() {
    let device = common::device();
    for changes in [json!({ "attention_bias": true }), json!({ "mlp_bias": true }), json!({ "model_type": "qwen2" })] {
        assert_matches_on(&device, &Tiny::new(changes).storing("", Dtype::BF16), POSITIONS);
    }
}

#[test]
fn rotary_settings_are_read_from_the_old_layout_and_the_new() {
    let llama3 = json!({
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32,
    });
    let blend = RopeScaling::llama3(8.0, 1.0, 4.0, 32);
    let device = common::device();
    for (mut rope, scaling) in [
        (json!({ "rope_type": "default" }), RopeScaling::None),
        (json!({ "type": "dynamic", "factor": 2.0 }), RopeScaling::None),
        (json!({ "type": "linear", "factor": 4 }), RopeScaling::linear(4.0)),
        (llama3, blend),
    ] {
        let old = assert_matches_on(&device, &Tiny::new(json!({ "rope_theta": 500, "rope_scaling": rope })), POSITIONS);
        assert_eq!((old.rope_theta, old.rope_scaling), (500.0, scaling));
        rope["rope_theta"] = json!(500.0);
        assert_eq!(read_config(json!({ "rope_parameters": rope })), old);
    }
}

#[test]
fn null_settings_take_their_defaults() {
    let nulls = json!({ "rope_scaling": null, "head_dim": null, "num_key_value_heads": null, "mlp_bias": null });
    let config = read_config(nulls);
    assert_eq!((config.rope_theta, config.head_dim, config.kv_heads, config.tied), (10_000.0, 10, 6, false));
}

#[test]
fn a_sliding_window_shortens_the_context() {
    for (changes, context) in [
        (json!({ "model_type": "mistral", "sliding_window": 16 }), 16),
        (json!({ "model_type": "mistral", "sliding_window": null, "max_position_embeddings": 9000 }), 9000),
        (json!({ "model_type": "mistral", "max_position_embeddings": 9000 }), 4096),
        (json!({ "model_type": "qwen2", "sliding_window": 16, "use_sliding_window": false }), 64),
        (json!({ "model_type": "qwen2", "sliding_window": 16, "use_sliding_window": true }), 16),
    ] {
        assert_eq!(read_config(changes).context, context);
    }
}

#[test]
fn stored_rotary_frequencies_are_ignored() {
    let mut tiny = Tiny::plain();
    tiny.tensors.insert("model.layers.0.self_attn.rotary_emb.inv_freq".to_owned(), (vec![5], Dtype::F32));
    assert_matches(&tiny);
}

#[test]
fn a_text_may_span_several_blocks_of_the_cache() {
    let tiny = Tiny::new(json!({ "num_hidden_layers": 1, "head_dim": 64, "num_key_value_heads": 2 }));
    assert_matches_on(&common::device(), &tiny, 530);
}

#[test]
fn a_prompt_is_taken_in_batches_with_the_weights_as_they_are_or_quantized() {
    let sizes = json!({ "hidden_size": 96, "intermediate_size": 160, "num_key_value_heads": 2, "model_type": "qwen2" });
    let (device, folder) = (common::device(), Tiny::new(sizes).storing("", Dtype::BF16).write());
    let (config, checkpoint) = (Config::read(folder.path()).unwrap(), Checkpoint::open(folder.path()).unwrap());
    // A full batch and a few tokens, one batch of many, and one of a few.
    for (prompt, quantization) in [(259, None), (21, Some(Quantization::Q4_0)), (2, Some(Quantization::Q8_0))] {
        let mut weights = checkpoint.weights(&config).unwrap();
        quantization.inspect(|&quantization| weights.quantize(quantization));
        let mut decoder = Decoder::new(&device.stream(), &config, &weights, prompt + 3).unwrap();
        check::compare(&mut decoder, &config, &weights, prompt..prompt + 3).unwrap();
    }
}

#[test]
fn quantized_weights_are_within_a_step_of_the_stored_ones() {
    let mut rng = fastrand::Rng::with_seed(1);
    let weights: Vec<_> = (0..320).map(|at| if at < 32 { 0.0 } else { 2.0 * rng.f32() - 1.0 }).collect();
    for (quantization, step) in [(Quantization::Q8_0, 1.0 / 127.0), (Quantization::Q4_0, 1.0 / 8.0)] {
        let errors = weights.iter().zip(quantization.round(&weights)).map(|(weight, rounded)| (weight - rounded).abs());
        assert!(errors.clone().all(|error| error <= step), "{quantization:?}");
        assert!(errors.sum::<f32>() / 320.0 < 0.3 * step, "{quantization:?}");
    }
}

#[test]
fn a_layer_takes_five_barriers() {
    let device = common::device();
    let barriers = |layers: usize| {
        let config = Config { layers, vocabulary: 2000, ..Size::Small.config() };
        let mut decoder = Decoder::new(&device.stream(), &config, &Pool::new(&config).weights(&config)?, 4)?;
        decoder.barriers()
    };
    assert_eq!(barriers(2).unwrap() - barriers(1).unwrap(), 5);
}

#[test]
fn a_weak_device_gives_the_same_logits() {
    let device = common::device_with(|builder| {
        builder.limit(Limit::StorageBufferRange, 1 << 14).without(Feature::SubgroupArithmetic)
    });
    assert_matches_on(&device, &Tiny::plain().storing("", Dtype::F16), POSITIONS);
}

#[test]
fn random_weights_give_the_logits_of_the_reference() {
    let config = Config { layers: 2, vocabulary: 2000, ..Size::Small.config() };
    let (device, pool) = (common::device(), Pool::new(&config));
    let weights = pool.weights(&config).unwrap();
    let mut decoder = Decoder::new(&device.stream(), &config, &weights, 4).unwrap();
    check::compare(&mut decoder, &config, &weights, 0..4).unwrap();
}

#[test]
fn the_check_notices_a_slightly_different_model() {
    let (device, folder) = (common::device(), Tiny::plain().write());
    let (config, checkpoint) = (Config::read(folder.path()).unwrap(), Checkpoint::open(folder.path()).unwrap());
    let weights = checkpoint.weights(&config).unwrap();
    let mut decoder = Decoder::new(&device.stream(), &config, &weights, 4).unwrap();
    let other = Config { rope_theta: 1.1 * config.rope_theta, ..config };
    assert_fails_with(check::compare(&mut decoder, &other, &weights, 0..4), "mismatch at position 1");
}
