//! Models that are only partly on the device.

use crate::checks::assert_close;
use crate::mixtures::{qwen3_5, qwen3_moe};
use crate::tools::{DEVICE, ModelFile, TOKENS};
use crate::{common, flash, model::Model};

/// Returns the log, in which the scheduler says where it put each node.
#[track_caller]
fn compare_with(model: &Model, options: &[&str]) -> String {
    let file = ModelFile::new(model);
    let (rows, log) = file.evaluate(flash(TOKENS), |command| {
        common::use_plugin(command).env("GGML_SCHED_DEBUG", "2").args(["--device", DEVICE, "--verbose"]).args(options)
    });
    assert_close(&rows, &file.on_cpu());
    log
}

#[test]
fn experts_on_the_host_are_uploaded_for_a_prompt() {
    let log = compare_with(&qwen3_moe(), &["-ngl", "99", "--cpu-moe"]);
    assert!(log.lines().any(|line| line.contains("(MUL_MAT_ID)") && line.contains("[lapil")), "{log}");
}

/// With several sequences, llama.cpp's check of the fused delta net has enough tokens to upload the layer's weights.
#[test]
fn a_delta_net_layer_on_the_host_stays_fused() {
    let log = compare_with(&qwen3_5(), &["-ngl", "1", "--parallel", "3"]);
    assert!(!log.contains("SOLVE_TRI"), "{log}");
}

#[test]
fn a_delta_net_layer_with_only_its_weights_on_the_host_stays_fused() {
    let log = compare_with(&qwen3_5(), &["-ngl", "99", "--override-tensor", r"blk\.0\.=CPU"]);
    assert!(!log.contains("SOLVE_TRI"), "{log}");
}
