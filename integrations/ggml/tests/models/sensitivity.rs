//! The models are worth comparing: a change that is like a back end's mistake takes the CPU's output past the
//! tolerance.

use crate::architectures::{bert, gemma2, gemma3, llama, llama3, phi2, phi3, qwen2, qwen3};
use crate::checks::{TOLERANCE, errors};
use crate::model::{CONTEXT, HEAD, HIDDEN, KV_WIDTH, Model, WIDTH};
use crate::tools::ModelFile;

/// A change of one setting, or new random values for one tensor.
type Change = fn(&mut Model);

#[track_caller]
fn assert_noticed(model: &Model, changes: &[Change]) {
    let expected = ModelFile::new(model).on_cpu();
    for (index, change) in changes.iter().enumerate() {
        let mut changed = model.clone();
        change(&mut changed);
        let error = errors(&ModelFile::new(&changed).on_cpu(), &expected).into_iter().fold(0.0, f64::max);
        println!("change {index}: the largest error is {error:.1e}");
        assert!(error > 4.0 * TOLERANCE, "change {index} makes an error of only {error}");
    }
}

#[test]
fn rope_and_each_branch_of_each_layer_matter_to_llama() {
    assert_noticed(
        &llama(),
        &[
            |model| model.set("rope.freq_base", 110_f32),
            |model| model.linear("blk.0.attn_q", WIDTH, WIDTH),
            |model| model.linear("blk.1.attn_k", WIDTH, KV_WIDTH),
            |model| model.linear("blk.0.ffn_gate", WIDTH, HIDDEN),
            |model| model.factors("blk.1.ffn_norm", WIDTH),
        ],
    );
    assert_noticed(&llama3(), &[|model| model.factors("rope_freqs", HEAD / 2)]);
}

#[test]
fn biases_and_the_norms_of_heads_matter_to_qwen() {
    assert_noticed(&qwen2(), &[|model| model.bias("blk.1.attn_k", KV_WIDTH)]);
    assert_noticed(&qwen3(), &[|model| model.factors("blk.1.attn_q_norm", HEAD)]);
}

#[test]
fn caps_windows_and_both_ropes_matter_to_gemma() {
    assert_noticed(
        &gemma2(),
        &[
            |model| model.set("attn_logit_softcapping", 2.5_f32),
            |model| model.set("final_logit_softcapping", 4_f32),
            |model| model.set("attention.sliding_window", 7_u32),
        ],
    );
    assert_noticed(
        &gemma3(),
        &[|model| model.set("rope.freq_base_swa", 40_f32), |model| model.set("rope.scaling.factor", 2.2_f32)],
    );
}

#[test]
fn the_span_and_the_factors_of_rope_matter_to_phi() {
    assert_noticed(&phi2(), &[|model| model.set("rope.dimension_count", HEAD / 2 + 2)]);
    assert_noticed(
        &phi3(),
        &[
            |model| model.factors("rope_factors_short", HEAD / 2),
            |model| model.set("rope.scaling.attn_factor", 1.1_f32),
        ],
    );
}

#[test]
fn positions_and_the_last_attention_matter_to_bert() {
    assert_noticed(
        &bert(),
        &[|model| model.f32_table("position_embd", CONTEXT), |model| model.linear("blk.1.attn_q", WIDTH, WIDTH)],
    );
}
