//! The command on models that are saved in less usual ways.

use std::path::Path;
use std::{fs, io};

use safetensors::SafeTensors;
use serde_json::json;

use crate::assert_fails_with;
use crate::command::{expected_tokens, last_line, run};
use crate::generate::text;
use crate::tiny::{Tiny, write_json};

fn output(folder: &Path, tokens: &str) -> String {
    let mut output = Vec::new();
    run(folder, &["--tokens", tokens], &mut output).unwrap();
    String::from_utf8(output).unwrap()
}

/// Renames the token that the model predicts first.
fn make_first_token(folder: &Path, piece: &str) {
    let (path, first) = (folder.join("tokenizer.json"), expected_tokens(folder, 1)[0]);
    let old = text::read_tokenizer(folder).unwrap().id_to_token(first).unwrap();
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(&json!(old).to_string(), &json!(piece).to_string()))
        .unwrap();
}

#[test]
fn a_raw_continuation_keeps_the_space_before_its_first_word() {
    let folder = Tiny::plain().write();
    make_first_token(folder.path(), "▁word");
    assert_eq!(output(folder.path(), "1"), " word");
}

#[test]
fn the_tokenizers_end_token_stops_the_text() {
    for file in ["tokenizer_config.json", "special_tokens_map.json"] {
        let folder = Tiny::new(json!({ "eos_token_id": 9999 })).write();
        make_first_token(folder.path(), "<end>");
        write_json(folder.path(), file, &json!({ "eos_token": "<end>" }));
        let mut output = Vec::new();
        let log = run(folder.path(), &[], &mut output).unwrap();
        assert!(last_line(&log).starts_with("1 tokens ") && output.is_empty(), "{file}: {log}");
    }
}

#[test]
fn tied_embeddings_may_be_stored_as_the_output_matrix_alone() {
    let folder = Tiny::new(json!({ "tie_word_embeddings": true })).write();
    let (expected, path) = (output(folder.path(), "8"), folder.path().join("model.safetensors"));
    let bytes = fs::read(&path).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    let renamed = tensors.into_iter().map(|(name, view)| (name.replace("model.embed_tokens", "lm_head"), view));
    fs::write(&path, safetensors::serialize(renamed, None).unwrap()).unwrap();
    assert_eq!(output(folder.path(), "8"), expected);
}

#[test]
fn a_value_of_the_wrong_type_is_named_by_its_key() {
    for (changes, expected) in [
        (json!({ "eos_token_id": -1 }), "eos_token_id: expected a token id"),
        (json!({ "eos_token_id": [2, "3"] }), "eos_token_id: expected a token id"),
        (json!({ "hidden_size": -1 }), "hidden_size: invalid value"),
        (json!({ "rope_scaling": { "factor": "2" } }), "rope_scaling.factor: invalid type"),
    ] {
        assert_fails_with(run(Tiny::plain().claiming(changes).write().path(), &[], &mut io::sink()), expected);
    }
}

#[test]
fn a_nan_among_the_logits_stops_the_text_before_any_token() {
    let folder = Tiny::plain().write();
    let path = folder.path().join("model.safetensors");
    let mut bytes = fs::read(&path).unwrap();
    let table = SafeTensors::deserialize(&bytes).unwrap().tensor("lm_head.weight").unwrap().data();
    let end = table.as_ptr_range().end.addr() - bytes.as_ptr().addr();
    bytes[end - 4..end].copy_from_slice(&f32::NAN.to_le_bytes());
    fs::write(&path, bytes).unwrap();
    for temperature in ["0", "1"] {
        let mut output = Vec::new();
        assert_fails_with(run(folder.path(), &["--temperature", temperature], &mut output), "no token could be chosen");
        assert!(output.is_empty());
    }
}
