//! The layers of real decoders, written as plain operations.

use super::{Sketch, assert_fuses_to, compare, kernels};
use crate::harness::{on_the_device, sampled};
use lapilli::Result;
use lapilli::ml::{Activation, Attention, DType, DeltaNet, Matmul, Op, Rope, RopeSections, Routing, Value};

const WIDTH: usize = 64;
const HEAD: usize = 16;
const CACHE: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Model {
    Llama,
    /// With a norm of each head of the query and the keys.
    Qwen3,
    /// Also with a norm after attention and after the MLP.
    Gemma3,
}

fn norm(p: &Sketch, x: Value, width: usize) -> Result<Value> {
    p.mul(p.apply(Op::RmsNorm { epsilon: 1e-5 }, [x])?, p.weight(DType::F32, &[width])?)
}

fn layers(p: &Sketch, model: Model, tokens: usize, count: usize) -> Result<Vec<Value>> {
    let positions = p.given(&Vec::from_iter((CACHE - tokens..CACHE).map(|position| position as u32)), &[tokens])?;
    let linear = |x, outputs| p.linear(x, p.weight(DType::F16, &[outputs, WIDTH])?);
    let heads = |x, rows, count| p.reshape(x, &[rows, count, HEAD]);
    let rotated = |x, count| {
        let x = heads(linear(x, count * HEAD)?, tokens, count)?;
        p.apply(Op::Rope(Rope::builder(HEAD)), [if model == Model::Llama { x } else { norm(p, x, HEAD)? }, positions])
    };
    let cached = |x| {
        let cache = p.state(DType::F16, &[CACHE, 2 * HEAD])?;
        p.apply_into(Op::Scatter, [cache, p.reshape(x, &[tokens, 2 * HEAD])?, positions], cache)?;
        p.transpose(heads(cache, CACHE, 2)?, 0, 1)
    };
    let added = |x, update| p.add(x, if model == Model::Gemma3 { norm(p, update, WIDTH)? } else { update });

    let mut x = p.floats(&[tokens, WIDTH])?;
    for _ in 0..count {
        let normed = norm(p, x, WIDTH)?;
        let inputs =
            [p.transpose(rotated(normed, 4)?, 0, 1)?, cached(rotated(normed, 2)?)?, cached(linear(normed, 2 * HEAD)?)?];
        let mixed = p.apply(Op::Attention(Attention::new().causal(true).scale(0.02)), inputs)?;
        x = added(x, linear(p.reshape(p.transpose(mixed, 0, 1)?, &[tokens, WIDTH])?, WIDTH)?)?;
        let normed = norm(p, x, WIDTH)?;
        x = added(
            x,
            linear(p.mul(p.unary(linear(normed, WIDTH)?, Activation::Silu)?, linear(normed, WIDTH)?)?, WIDTH)?,
        )?;
    }
    Ok(vec![linear(norm(p, x, WIDTH)?, WIDTH)?])
}

#[test]
fn a_llama_layer_takes_five_dependent_steps_and_a_qwen3_or_gemma3_layer_six() {
    on_the_device(|stream| {
        for (number, (model, steps)) in
            [(Model::Llama, 5), (Model::Qwen3, 6), (Model::Gemma3, 6)].into_iter().enumerate()
        {
            for tokens in sampled(stream, [[1, 3], [1, 3], [3, 1]][number], 2) {
                let outcome = compare(stream, 3e-3, |p| layers(p, model, tokens, 2));
                assert_eq!(outcome.barriers, 2 * steps, "{model:?}:\n{}", outcome.program);
            }
        }
    });
}

#[test]
fn a_prompt_has_its_norms_apart_and_rotates_keys_on_their_way_to_the_cache() {
    on_the_device(|stream| {
        let program = compare(stream, 1e-2, |p| layers(p, Model::Llama, 9, 1)).program;
        let attention = ["RmsNorm", "Matmul", "Rope", "Matmul", "Heads", "Matmul", "Scatter", "Attention", "Matmul"];
        assert_eq!(
            kernels(&program),
            [&attention[..], &["RmsNorm", "Projection", "Matmul", "RmsNorm", "Matmul"]].concat(),
            "{program}"
        );
    });
}

#[test]
fn a_mixture_of_experts_takes_its_norm_its_gate_and_its_residual() {
    on_the_device(|stream| {
        let program = compare(stream, 1e-4, |p| {
            let x = p.floats(&[2, WIDTH])?;
            let normed = norm(p, x, WIDTH)?;
            let logits = p.linear(normed, p.weight(DType::F32, &[5, WIDTH])?)?;
            let routed = p.apply_many(Op::Route { chosen: 3, routing: Routing::softmax() }, [logits])?;
            let experts = |x, weights| {
                let stack = p.weight(DType::F16, &[5, WIDTH, WIDTH])?;
                p.apply(Op::Matmul(Matmul::linear()), [Some(x), Some(stack), None, None, Some(routed[0]), weights])
            };
            let hidden = p.mul(experts(normed, None)?, p.unary(experts(normed, None)?, Activation::Silu)?)?;
            Ok(vec![p.add(experts(hidden, Some(routed[1]))?, x)?])
        })
        .program;
        assert_eq!(kernels(&program), ["Projection", "Route", "Projection", "Matmul"], "{program}");
    });
}

#[test]
fn a_delta_net_layer_takes_its_norms_and_its_gate_into_other_steps() {
    let steps = ["Concat", "Projection", "ShortConv", "Projection", "GatedDeltaNet", "Projection", "GatedNorm"];
    // Squares of the last magnitude overflow, and the first is below the norms' epsilon.
    for magnitude in [1e-8f32, 1.0, 1e25] {
        assert_fuses_to(&steps, 1e-4, |p| {
            let normed = norm(p, p.floats(&[1, WIDTH])?, WIDTH)?;
            let linear = |outputs| p.linear(normed, p.weight(DType::F32, &[outputs, WIDTH])?);
            let new = p.transpose(linear(6 * HEAD)?, 0, 1)?;
            let window = p.apply(Op::Concat { axis: 1 }, [p.floats(&[6 * HEAD, 3])?, new])?;
            let filters = p.mul(p.weight(DType::F32, &[6 * HEAD, 4])?, p.scalar(magnitude))?;
            let mixed =
                p.reshape(p.apply(Op::ShortConv(Activation::Identity), [window, filters])?, &[1, 1, 6, HEAD])?;
            let unit = |heads| p.apply(Op::L2Norm { epsilon: 1e-6, axis: 3 }, [p.slice(mixed, 2, heads)?]);
            let beta = p.reshape(p.unary(linear(2)?, Activation::Sigmoid)?, &[1, 1, 2])?;
            let [value, gate, state] =
                [[1, 1, 2, HEAD], [1, 1, 2, 1], [1, 2, HEAD, HEAD]].map(|shape| p.floats(&shape));
            let op = Op::GatedDeltaNet { snapshots: 1, delta_net: DeltaNet::new() };
            let results = p.apply_many(op, [unit(0..2)?, unit(2..4)?, value?, gate?, beta, state?])?;
            let gate = p.unary(p.reshape(linear(2 * HEAD)?, &[1, 1, 2, HEAD])?, Activation::Silu)?;
            Ok(vec![p.mul(norm(p, results[0], HEAD)?, gate)?, results[1]])
        });
    }
}

#[test]
fn rope_with_sections_joins_its_norm_and_attention_takes_the_scale_of_its_query() {
    assert_fuses_to(&["Heads", "Attention"], 1e-4, |p| {
        let positions = p.given(&[5u32, 6, 7, 1, 2, 3, 9, 4, 0, 8, 8, 8], &[4, 3])?;
        let rope = Rope::builder(HEAD).rotated(12).sections(RopeSections::Interleaved([2, 2, 1, 1]));
        let query = p.apply(Op::Rope(rope), [norm(p, p.floats(&[3, 2, HEAD])?, HEAD)?, positions])?;
        let query = p.transpose(p.mul(query, p.scalar(3.0f32))?, 0, 1)?;
        let inputs = [query, p.floats(&[2, CACHE, HEAD])?, p.floats(&[2, CACHE, HEAD])?];
        Ok(vec![p.apply(Op::Attention(Attention::new()), inputs)?])
    });
}

#[test]
fn two_matmuls_share_the_additions_to_the_residual_stream() {
    assert_fuses_to(&["Matmul", "Matmul"], 1e-5, |p| {
        let x = p.floats(&[2, WIDTH])?;
        let linear = || p.linear(p.floats(&[2, WIDTH])?, p.weight(DType::F32, &[WIDTH, WIDTH])?);
        Ok(vec![p.add(p.add(linear()?, linear()?)?, x)?])
    });
}

/// The steps are those that PyTorch exports for `MultiheadAttention`, which has the tokens before the batch.
#[test]
fn multi_head_attention_with_the_batch_second_copies_nothing() {
    let text = assert_fuses_to(&["LayerNorm", "Matmul", "Attention"], 1e-4, |p| {
        let (batch, tokens, width) = (2, 5, 6 * HEAD);
        let x = p.apply(Op::LayerNorm { epsilon: 1e-5 }, [p.floats(&[batch, tokens, WIDTH])?])?;
        let packed = p.matmul(p.transpose(x, 0, 1)?, p.weight(DType::F32, &[WIDTH, 3 * width])?)?;
        let heads = |part: usize| {
            let rows = p.reshape(p.slice(packed, 2, part * width..(part + 1) * width)?, &[tokens, batch * 6, HEAD])?;
            p.reshape(p.transpose(rows, 0, 1)?, &[batch, 6, tokens, HEAD])
        };
        Ok(vec![p.apply(Op::Attention(Attention::new().scale(0.02)), [heads(0)?, heads(1)?, heads(2)?])?])
    });
    assert!(text.contains("Cast"), "{text}");
}
