//! A folder that cannot be run exactly gets an error that names the cause.

use std::fs;
use std::path::Path;

use anyhow::Result;
use safetensors::Dtype;
use serde_json::json;

use crate::assert_fails_with;
use crate::generate::checkpoint::Checkpoint;
use crate::generate::config::Config;
use crate::generate::text;
use crate::tiny::{Tiny, write_json};

fn load(folder: &Path) -> Result<()> {
    let config = Config::read(folder)?;
    text::read_tokenizer(folder)?;
    Checkpoint::open(folder)?.weights(&config).map(drop)
}

#[test]
fn an_unsupported_or_senseless_setting_is_named() {
    for (changes, expected) in [
        (json!({ "model_type": "gpt2", "hidden_size": null }), "model_type \"gpt2\""),
        (json!({ "hidden_act": "gelu" }), "hidden_act \"gelu\""),
        (json!({ "rope_scaling": { "type": "yarn", "factor": 4.0 } }), "rope_type \"yarn\""),
        (json!({ "rope_parameters": { "rope_type": "longrope" } }), "rope_type \"longrope\""),
        (json!({ "rope_scaling": { "type": "linear" } }), "positive factor"),
        (json!({ "rope_theta": 0 }), "positive rope_theta"),
        (json!({ "partial_rotary_factor": 0.5 }), "partial_rotary_factor 0.5"),
        (json!({ "rope_parameters": { "partial_rotary_factor": 0.25 } }), "partial_rotary_factor 0.25"),
        (json!({ "rope_interleaved": true }), "rope_interleaved"),
        (json!({ "quantization_config": { "quant_method": "gptq" } }), "quantization_config"),
        (json!({ "auto_map": { "AutoModelForCausalLM": "modeling.Custom" } }), "auto_map"),
        (json!({ "num_attention_heads": 0 }), "num_attention_heads is 0"),
        (json!({ "num_hidden_layers": u64::MAX }), "num_hidden_layers is 18446744073709551615"),
        (json!({ "num_key_value_heads": 4 }), "num_key_value_heads (4) must divide"),
        (json!({ "head_dim": 7 }), "head_dim (7) must be even"),
        (json!({ "rms_norm_eps": -1.0 }), "rms_norm_eps"),
    ] {
        assert_fails_with(load(Tiny::plain().claiming(changes).write().path()), expected);
    }
}

#[test]
fn a_tensor_that_does_not_fit_the_configuration_is_named() {
    let tied = json!({ "tie_word_embeddings": true });
    for (tiny, expected) in [
        (Tiny::plain().claiming(json!({ "num_hidden_layers": 3 })), "lack model.layers.2.input_layernorm.weight"),
        (Tiny::plain().claiming(json!({ "num_hidden_layers": 1 })), "hold model.layers.1.input_layernorm.weight"),
        (Tiny::new(tied).claiming(json!({ "tie_word_embeddings": false })), "lack lm_head.weight"),
        (Tiny::new(json!({ "mlp_bias": true })).claiming(json!({ "mlp_bias": false })), "mlp.down_proj.bias"),
        (Tiny::plain().claiming(json!({ "head_dim": 8 })), "[60, 60], but config.json calls for [48, 60]"),
        (Tiny::plain().storing("v_proj", Dtype::I8), "v_proj.weight has type I8"),
    ] {
        assert_fails_with(load(tiny.write().path()), expected);
    }
}

#[test]
fn a_missing_empty_or_truncated_file_is_named() {
    for (shards, file) in [
        (1, "config.json"),
        (1, "tokenizer.json"),
        (1, "model.safetensors"),
        (2, "model.safetensors.index.json"),
        (2, "model-00002-of-00002.safetensors"),
    ] {
        let mut tiny = Tiny::plain();
        tiny.shards = shards;
        let folder = tiny.write();
        let path = folder.path().join(file);
        let bytes = fs::read(&path).unwrap();
        for len in [bytes.len() - 1, 5, 0] {
            fs::write(&path, &bytes[..len]).unwrap();
            assert_fails_with(load(folder.path()), file);
        }
        fs::remove_file(&path).unwrap();
        assert_fails_with(load(folder.path()), file);
    }
}

#[test]
fn an_index_may_list_only_files_of_its_own_folder() {
    let mut tiny = Tiny::plain();
    tiny.shards = 2;
    let folder = tiny.write();
    write_json(folder.path(), "model.safetensors.index.json", &json!({ "weight_map": { "x": "../x.safetensors" } }));
    assert_fails_with(load(folder.path()), "../x.safetensors, which is not a file of its folder");
}

#[test]
fn a_byte_order_mark_is_no_reason_to_refuse() {
    let folder = Tiny::plain().write();
    let path = folder.path().join("config.json");
    fs::write(&path, format!("\u{feff}{}\r\n", fs::read_to_string(&path).unwrap())).unwrap();
    assert_eq!(Config::read(folder.path()).unwrap().width, 60);
}
