//! The command as a whole: what it prints, and when it stops.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use clap::Parser;
use lapilli::{Device, Imitation, Limit};
use serde_json::json;

use crate::generate::checkpoint::Checkpoint;
use crate::generate::command::Command;
use crate::generate::config::Config;
use crate::generate::options::Options;
use crate::generate::reference::Reference;
use crate::generate::text::{self, TextStream};
use crate::tiny::{Tiny, write_json};
use crate::{assert_fails_with, common};

/// Four tokens, with the one that the tokenizer puts first.
const PROMPT: &str = "abb";

/// Continues the prompt, and gives the log.
pub fn run(folder: &Path, arguments: &[&str], output: &mut dyn Write) -> Result<String> {
    run_on(&common::device(), folder, arguments, output)
}

fn run_on(device: &Device, folder: &Path, arguments: &[&str], output: &mut dyn Write) -> Result<String> {
    let common = ["generate", "--raw", PROMPT, "--model", folder.to_str().unwrap()];
    let options = Options::try_parse_from(common.iter().chain(arguments))?;
    let mut log = Vec::new();
    Command { options: &options, device, output, log: &mut log }.run()?;
    Ok(String::from_utf8(log)?)
}

pub fn last_line(log: &str) -> &str {
    log.lines().last().unwrap()
}

/// The greedy continuation of the prompt, by the CPU reference.
pub fn expected_tokens(folder: &Path, count: usize) -> Vec<u32> {
    let (config, checkpoint) = (Config::read(folder).unwrap(), Checkpoint::open(folder).unwrap());
    let weights = checkpoint.weights(&config).unwrap();
    let mut reference = Reference::new(&config, &weights);
    let prompt = text::encode(&text::read_tokenizer(folder).unwrap(), folder, PROMPT, true).unwrap();
    let mut logits = prompt.iter().fold(Vec::new(), |_, &token| reference.step(token));
    let next = |_| {
        let token = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap() as u32;
        logits = reference.step(token);
        token
    };
    (0..count).map(next).collect()
}

#[test]
fn the_output_is_the_continuation_and_the_log_ends_with_the_rate() {
    let (folder, mut output) = (Tiny::plain().write(), Vec::new());
    let log = run(folder.path(), &["--tokens", "20", "--check"], &mut output).unwrap();

    let tokenizer = text::read_tokenizer(folder.path()).unwrap();
    let mut stream = TextStream::after(&tokenizer, &[260]).unwrap();
    let text: String = expected_tokens(folder.path(), 20).into_iter().map(|id| stream.push(id).unwrap()).collect();
    assert_eq!(String::from_utf8(output).unwrap(), text + &stream.flush().unwrap());
    assert!(log.starts_with("device: ") && log.contains("match the CPU reference"), "{log}");
    assert!(last_line(&log).starts_with("20 tokens after a prompt of 4: ") && log.ends_with(" tokens/s\n"), "{log}");
}

#[test]
fn the_text_is_the_same_under_lowered_limits_and_every_profile() {
    let folder = Tiny::plain().write();
    let text_on = |device: &Device| {
        let mut output = Vec::new();
        run_on(device, folder.path(), &["--tokens", "20"], &mut output).unwrap();
        String::from_utf8(output).unwrap()
    };
    let expected = text_on(&common::device());
    assert!(expected.len() >= 20, "{expected:?}");
    for (limit, value) in [(Limit::StorageBufferRange, 8192), (Limit::WorkgroupCount, 4), (Limit::AllocationCount, 8)] {
        assert_eq!(text_on(&common::device_with(|builder| builder.limit(limit, value))), expected, "{limit}");
    }
    for &profile in Imitation::ALL {
        assert_eq!(text_on(&common::device_with(|builder| builder.imitate(profile))), expected, "{profile}");
    }
}

#[test]
fn a_seed_decides_the_sampled_text_and_is_logged_if_it_was_not_given() {
    let (device, folder) = (common::device(), Tiny::plain().write());
    let text_and_log = |arguments: &[&str]| {
        let mut output = Vec::new();
        let log = run_on(&device, folder.path(), &[&["--tokens", "12"], arguments].concat(), &mut output).unwrap();
        (output, log)
    };
    let text = |temperature, seed| text_and_log(&["--temperature", temperature, "--seed", seed]).0;
    let ((greedy, _), (sampled, log)) = (text_and_log(&[]), text_and_log(&["--temperature", "2"]));
    assert_eq!(text("2", log.lines().find_map(|line| line.strip_prefix("seed: ")).unwrap()), sampled);
    assert_ne!(text("2", "1"), text("2", "2"));
    assert_eq!([text("0", "1"), text("1e-6", "1")], [greedy.clone(), greedy]);
}

#[test]
fn quantized_weights_pass_the_check_and_change_the_text() {
    let (device, folder) = (common::device(), Tiny::new(json!({ "hidden_size": 96, "intermediate_size": 64 })).write());
    let text = |arguments: &[&str]| {
        let mut output = Vec::new();
        run_on(&device, folder.path(), &[&["--tokens", "20", "--check"], arguments].concat(), &mut output).unwrap();
        output
    };
    assert_ne!(text(&["--quantize", "q4_0"]), text(&["--quantize", "q8_0"]));
}

#[test]
fn a_bad_temperature_seed_or_quantization_is_named() {
    let (device, folder) = (common::device(), Tiny::plain().write());
    for (arguments, expected) in [
        (["--temperature", "-1"], "from 0 to a million"),
        (["--temperature", "NaN"], "from 0 to a million"),
        (["--seed", "1"], "--temperature"),
        (["--quantize", "q3"], "q8_0, q4_0"),
        (["--quantize", "q8_0"], "rows of 60 weights"),
    ] {
        assert_fails_with(run_on(&device, folder.path(), &arguments, &mut io::sink()), expected);
    }
}

#[test]
fn a_model_that_is_larger_than_the_heap_is_an_error_before_any_text() {
    let (device, mut output) = (common::device_with(|builder| builder.limit(Limit::HeapSize, 256 << 10)), Vec::new());
    assert_fails_with(run_on(&device, Tiny::plain().write().path(), &[], &mut output), "out of device memory");
    assert!(output.is_empty());
}

#[test]
fn any_of_the_stop_tokens_ends_the_text() {
    let tokens = expected_tokens(Tiny::plain().write().path(), 5);
    let folder = Tiny::new(json!({ "eos_token_id": tokens[1] })).write();
    let log = run(folder.path(), &[], &mut io::sink()).unwrap();
    assert!(last_line(&log).starts_with("2 tokens "), "{log}");

    write_json(folder.path(), "generation_config.json", &json!({ "eos_token_id": [9999, tokens[4]] }));
    let log = run(folder.path(), &[], &mut io::sink()).unwrap();
    assert!(last_line(&log).starts_with("5 tokens "), "{log}");
}

#[test]
fn the_default_limit_shrinks_to_the_context_and_a_given_one_is_refused() {
    let folder = Tiny::new(json!({ "max_position_embeddings": 10 })).write();
    let log = run(folder.path(), &[], &mut io::sink()).unwrap();
    assert!(last_line(&log).starts_with("6 tokens "), "{log}");
    for tokens in ["7".to_owned(), usize::MAX.to_string()] {
        let result = run(folder.path(), &["--tokens", &tokens], &mut io::sink());
        assert_fails_with(result, "exceed the model's context of 10: use --tokens 6 or fewer");
    }
    let folder = Tiny::new(json!({ "max_position_embeddings": 4 })).write();
    assert_fails_with(run(folder.path(), &[], &mut io::sink()), "the prompt has 4 tokens, which leaves no room");
}

#[test]
fn a_closed_pipe_ends_the_text_early_and_cleanly() {
    let (reader, mut writer) = io::pipe().unwrap();
    drop(reader);
    let log = run(Tiny::plain().write().path(), &["--tokens", "60"], &mut writer).unwrap();
    assert!(log.ends_with(" tokens/s\n") && !last_line(&log).starts_with("60 "), "{log}");
}

#[test]
fn a_full_output_is_an_error() {
    let result = run(Tiny::plain().write().path(), &["--tokens", "20"], &mut [0; 2].as_mut_slice());
    assert_fails_with(result, "cannot write the text");
}

#[test]
fn a_tokenizer_larger_than_the_model_is_an_error() {
    let folder = Tiny::new(json!({ "vocab_size": 100 })).write();
    assert_fails_with(run(folder.path(), &[], &mut io::sink()), "token 262 is outside the model's vocabulary of 100");
}

#[test]
fn a_nan_in_the_weights_is_an_error() {
    let folder = Tiny::plain().write();
    let path = folder.path().join("model.safetensors");
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_chunk_mut().unwrap() = f32::NAN.to_le_bytes();
    fs::write(&path, bytes).unwrap();
    assert_fails_with(run(folder.path(), &["--tokens", "2"], &mut io::sink()), "not finite");
}

#[cfg(feature = "profile")]
#[test]
fn a_profile_shows_the_scopes_before_the_rate() {
    let log = run(Tiny::plain().write().path(), &["--tokens", "2", "--profile"], &mut io::sink()).unwrap();
    assert!(["embedding", "attention", "mlp", "output"].iter().all(|scope| log.contains(scope)), "{log}");
    assert!(log.ends_with(" tokens/s\n"), "{log}");
}

#[cfg(feature = "fault")]
#[test]
fn a_device_lost_at_any_submission_gives_an_error_and_no_wrong_text() {
    let (folder, arguments, mut expected) = (Tiny::plain().write(), ["--tokens", "3"], Vec::new());
    run(folder.path(), &arguments, &mut expected).unwrap();
    let common = ["generate", "--raw", PROMPT, "--model", folder.path().to_str().unwrap()];
    let options = Options::try_parse_from(common.iter().chain(&arguments)).unwrap();
    for at in (1..).step_by(common::stride()) {
        let builder = common::builder().allow_software(true).fault(lapilli::Fault::DeviceLost, at);
        let (device, mut output) = (builder.build().unwrap(), Vec::new());
        let result = Command { options: &options, device: &device, output: &mut output, log: &mut io::sink() }.run();
        if result.is_ok() {
            return assert!(at > 3 && output == expected, "at submission {at}");
        }
        assert_fails_with(result, "the device was lost at submission ");
        assert!(expected.starts_with(&output), "at submission {at}");
    }
}
