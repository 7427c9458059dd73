//! The `generate` example on its default model, held to what transformers computes in float32.
//!
//! The first run downloads the model (270 MB). `make_reference.py` writes `reference.json`.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code)]
#[path = "../../examples/generate/main.rs"]
mod generate;

use std::iter::zip;
use std::path::PathBuf;
use std::sync::LazyLock;

use clap::Parser;
use generate::checkpoint::Checkpoint;
use generate::command::Command;
use generate::config::Config;
use generate::decoder::Decoder;
use generate::hub::Hub;
use generate::options::{DEFAULT_MODEL, Options};
use generate::text::{self, TextStream};
use lapilli::{Device, Imitation, Limit};
use serde::Deserialize;

/// The logits reach 30, and both sides sum in f32 through 30 layers.
const TOLERANCE: f64 = 1e-3;
/// The device's cache is f16, which moves them by up to 0.013.
const DEVICE_TOLERANCE: f64 = 3e-2;

#[derive(Deserialize)]
struct Reference {
    cases: Vec<Case>,
    /// For each position of the first case.
    logits: Vec<Logits>,
}

#[derive(Deserialize)]
struct Case {
    prompt: String,
    raw: bool,
    tokens: usize,
    prompt_ids: Vec<u32>,
    continuation_ids: Vec<u32>,
    text: String,
}

#[derive(Deserialize)]
struct Logits {
    ids: Vec<usize>,
    values: Vec<f64>,
    log_sum_exp: f64,
}

static REFERENCE: LazyLock<Reference> = LazyLock::new(|| serde_json::from_str(include_str!("reference.json")).unwrap());
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| Hub::from_env().locate(DEFAULT_MODEL).unwrap());

fn assert_prints_the_reference_text(device: &Device, case: &Case) {
    let tokens = case.tokens.to_string();
    let arguments = ["generate", "--tokens", &tokens, &case.prompt].into_iter().chain(case.raw.then_some("--raw"));
    let options = Options::parse_from(arguments);
    let (mut output, mut log) = (Vec::new(), Vec::new());
    Command { options: &options, device, output: &mut output, log: &mut log }.run().unwrap();
    assert_eq!(String::from_utf8(output).unwrap(), case.text, "after {:?}", case.prompt);
}

fn assert_has_the_reference_logits(mut step: impl FnMut(u32) -> Vec<f64>, positions: usize, tolerance: f64) {
    let case = &REFERENCE.cases[0];
    let tokens = case.prompt_ids.iter().chain(&case.continuation_ids);
    for (position, (&token, expected)) in zip(tokens, &REFERENCE.logits[..positions]).enumerate() {
        let logits = step(token);
        for (&id, value) in zip(&expected.ids, &expected.values) {
            let actual = logits[id];
            assert!((actual - value).abs() <= tolerance, "logit {id} at position {position} is {actual}, not {value}");
        }
        let log_sum_exp = logits.iter().map(|logit| logit.exp()).sum::<f64>().ln();
        assert!((log_sum_exp - expected.log_sum_exp).abs() <= tolerance, "log-sum-exp at position {position}");
    }
}

#[test]
fn the_device_gives_the_logits_of_transformers() {
    let (config, checkpoint) = (Config::read(&FOLDER).unwrap(), Checkpoint::open(&FOLDER).unwrap());
    let (device, positions) = (common::device(), REFERENCE.logits.len());
    let mut decoder =
        Decoder::new(&device.stream(), &config, &checkpoint.weights(&config).unwrap(), positions).unwrap();
    assert_has_the_reference_logits(
        |token| decoder.step(token).unwrap().into_iter().map(f64::from).collect(),
        positions,
        DEVICE_TOLERANCE,
    );
}

#[test]
fn the_cpu_reference_gives_the_logits_of_transformers() {
    let (config, checkpoint) = (Config::read(&FOLDER).unwrap(), Checkpoint::open(&FOLDER).unwrap());
    let weights = checkpoint.weights(&config).unwrap();
    let mut reference = generate::reference::Reference::new(&config, &weights);
    assert_has_the_reference_logits(|token| reference.step(token), 3, TOLERANCE);
}

#[test]
fn prompts_and_chats_become_the_tokens_of_transformers() {
    let tokenizer = text::read_tokenizer(&FOLDER).unwrap();
    for case in &REFERENCE.cases {
        let tokens = text::encode(&tokenizer, &FOLDER, &case.prompt, case.raw).unwrap();
        assert_eq!(tokens, case.prompt_ids, "{:?}", case.prompt);
    }
}

#[test]
fn streamed_tokens_become_the_text_of_transformers() {
    let tokenizer = text::read_tokenizer(&FOLDER).unwrap();
    for case in &REFERENCE.cases {
        let mut stream = TextStream::after(&tokenizer, &case.prompt_ids).unwrap();
        let pieces: String = case.continuation_ids.iter().map(|&token| stream.push(token).unwrap()).collect();
        assert_eq!(pieces + &stream.flush().unwrap(), case.text);
    }
}

#[test]
fn the_capital_of_japan_is_continued_as_by_transformers() {
    assert_prints_the_reference_text(&common::device(), &REFERENCE.cases[0]);
}

#[test]
#[ignore = "is slow on a software device"]
fn the_text_is_the_same_with_small_bindings_few_workgroups_and_few_allocations() {
    let device = common::device_with(|builder| {
        let builder = builder.imitate(Imitation::Floor).limit(Limit::StorageBufferRange, 1 << 20);
        builder.limit(Limit::WorkgroupCount, 16).limit(Limit::AllocationCount, 12)
    });
    assert_prints_the_reference_text(&device, &REFERENCE.cases[0]);
}

#[test]
#[ignore = "is slow on a software device"]
fn the_text_is_the_same_on_an_apu_and_on_an_arc() {
    for imitation in [Imitation::Apu, Imitation::IntelArc] {
        assert_prints_the_reference_text(
            &common::device_with(|builder| builder.imitate(imitation)),
            &REFERENCE.cases[0],
        );
    }
}

#[test]
#[ignore = "takes minutes on a software device"]
fn every_prompt_is_continued_as_by_transformers() {
    let device = common::device();
    REFERENCE.cases.iter().for_each(|case| assert_prints_the_reference_text(&device, case));
}
