//! Unmodified llama.cpp runs tiny random models on the plug-in, and gets what its CPU back end gets.
//!
//! Every run compiles its pipelines, so the ways to run a model are spread over the architectures.

mod architectures;
mod checks;
#[path = "../common/mod.rs"]
mod common;
mod debian;
mod gguf;
mod mixtures;
mod model;
mod partial;
mod sensitivity;
mod tools;

use architectures::{bert, gemma2, gemma3, llama, llama3, phi2, phi3, qwen2, qwen3};
use checks::{assert_agrees, assert_close, errors};
use mixtures::{deepseek, gpt_oss, qwen3_5, qwen3_moe};
use model::Model;
use tools::{DEVICE, ModelFile, Run, TOKENS, offload};

const fn flash(batch: usize) -> Run {
    Run { batch, flash_attention: true }
}

const fn unfused(batch: usize) -> Run {
    Run { batch, flash_attention: false }
}

#[track_caller]
fn compare(model: &Model, runs: &[Run]) {
    let file = ModelFile::new(model);
    let expected = file.on_cpu();
    for &run in runs {
        assert_agrees(&file, run, &expected);
    }
}

/// The CPU back end rounds the input of a quantized matmul to 8 bits, which would hide a mistake of a few per cent. So
/// it gets the same weights as `f32`. The device takes the last token alone, to use both the GEMM and the GEMV.
#[track_caller]
fn compare_quantized(kind: &str) {
    let file = ModelFile::new(&llama()).converted(kind);
    assert_agrees(&file, flash(TOKENS - 1), &file.converted("F32").on_cpu());
}

#[test]
fn llama_gives_the_cpus_logits() {
    compare(&llama(), &[unfused(TOKENS)]);
}

#[test]
fn llama_with_frequency_factors_gives_the_cpus_logits() {
    compare(&llama3(), &[flash(1)]);
}

#[test]
fn llama_in_q8_0_gives_the_cpus_logits() {
    compare_quantized("Q8_0");
}

#[test]
fn llama_in_q4_k_m_gives_the_cpus_logits() {
    compare_quantized("Q4_K_M");
}

#[test]
fn qwen2_gives_the_cpus_logits() {
    compare(&qwen2(), &[flash(1)]);
}

#[test]
fn qwen3_gives_the_cpus_logits() {
    compare(&qwen3(), &[unfused(1)]);
}

#[test]
fn gemma2_gives_the_cpus_logits() {
    compare(&gemma2(), &[flash(TOKENS - 1), unfused(1)]);
}

#[test]
fn gemma3_gives_the_cpus_logits() {
    compare(&gemma3(), &[flash(4)]);
}

#[test]
fn phi2_gives_the_cpus_logits() {
    compare(&phi2(), &[unfused(TOKENS - 1)]);
}

#[test]
fn phi3_gives_the_cpus_logits() {
    compare(&phi3(), &[flash(1)]);
}

#[test]
fn bert_gives_the_cpus_embeddings() {
    compare(&bert(), &[flash(TOKENS)]);
}

#[test]
fn qwen3_with_experts_gives_the_cpus_logits() {
    compare(&qwen3_moe(), &[flash(TOKENS - 1)]);
}

#[test]
fn gpt_oss_gives_the_cpus_logits() {
    compare(&gpt_oss(), &[flash(TOKENS - 1)]);
}

#[test]
fn deepseek_gives_the_cpus_logits() {
    compare(&deepseek(), &[flash(4)]);
}

#[test]
fn qwen3_5_gives_the_cpus_logits() {
    compare(&qwen3_5(), &[flash(TOKENS - 1)]);
}

/// Returns the log.
fn compare_split_over_two_devices() -> String {
    let file = ModelFile::new(&llama());
    let options = ["--device", "lapilli0,lapilli1", "-ngl", "99", "--tensor-split", "1,2", "--verbose"];
    // Several batches, so that one device starts on the next while the other is busy.
    let (rows, log) =
        file.evaluate(flash(4), |command| common::use_plugin(command).env("LAPILLI_GGML_DEVICES", "0,0").args(options));
    assert!(["lapilli0 KV buffer", "lapilli1 KV buffer"].iter().all(|part| log.contains(part)), "{log}");
    assert_close(&rows, &file.on_cpu());
    log
}

#[test]
fn a_model_split_over_two_devices_gives_the_cpus_logits() {
    compare_split_over_two_devices();
}

#[test]
fn a_quantized_cache_is_as_accurate_as_on_the_cpu() {
    let (file, cache) = (ModelFile::new(&llama()), ["-ctk", "q8_0", "-ctv", "q8_0"]);
    let (rows, log) = file.evaluate(flash(TOKENS), |command| offload(command).args(cache));
    assert!(!log.contains("cannot compute"), "{log}");
    let (expected, _) = file.evaluate(flash(TOKENS), |command| command.args(["--device", "none"]).args(cache));
    // The CPU also rounds the queries to 8 bits, so each is compared with the logits of a cache that is not quantized.
    let unquantized = file.on_cpu();
    let [ours, theirs] = [rows, expected].map(|rows| errors(&rows, &unquantized).into_iter().sum::<f64>());
    assert!(ours < 1.25 * theirs, "{ours} against {theirs}");
}

/// Ignoring the end of the text is a logit bias, which is written into the result of an operation on the CPU.
#[test]
fn sampling_in_the_graph_gives_the_cpus_text() {
    let file = ModelFile::new(&llama());
    let expected = file.complete(&["--device", "none"]);
    assert!(expected.len() >= 8);
    assert_eq!(file.complete(&["--device", DEVICE, "-ngl", "99", "--backend-sampling"]), expected);
}

#[test]
fn llama_bench_times_a_model() {
    let outcome = ModelFile::new(&llama()).bench(&[]);
    outcome.assert_success();
    for case in ["pp16", "tg16"] {
        let is_result = |line: &str| line.contains(case) && line.contains(DEVICE) && line.contains('±');
        assert!(outcome.log.lines().any(is_result), "no result for {case}:\n{}", outcome.log);
    }
}

/// The tool ends long before the background threads would.
#[test]
fn a_tool_ends_normally_while_pipelines_are_compiled_in_the_background() {
    ModelFile::new(&llama()).bench(&[("LAPILLI_GGML_PRECOMPILE", "1000000")]).assert_success();
}

/// Each token takes a submission at least, so the run cannot end before this one.
#[test]
fn a_lost_device_ends_a_tool_with_an_error_that_says_so() {
    ModelFile::new(&llama()).bench(&[("LAPILLI_FAULT", "device_lost@12")]).assert_error("the device was lost");
}

#[test]
fn a_model_that_does_not_fit_ends_a_tool_with_an_error_that_says_so() {
    ModelFile::new(&llama()).bench(&[("LAPILLI_LIMITS", "heap_size=1MiB")]).assert_error("out of device memory");
}
