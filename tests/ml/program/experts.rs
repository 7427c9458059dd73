//! The fusions of a mixture of experts, which is written as llama.cpp writes it.

use super::{Sketch, assert_fuses_to};
use lapilli::Result;
use lapilli::ml::{Activation, Binary, DType, Gating, Matmul, Op, Reduction, SortOrder, Unary, Value};

const EXPERTS: usize = 6;
const CHOSEN: usize = 3;
const WIDTH: usize = 64;
const CLOSE: f32 = 2e-4;

/// The least sum that llama.cpp divides the weights by.
const LEAST_SUM: Unary = Unary::Clamp { min: 6.103_515_6e-5, max: f32::INFINITY };

/// Sorts whole rows, and gives the start of each.
fn best(p: &Sketch, ranked: Value) -> Result<Value> {
    let sort = Op::ArgTopK { k: EXPERTS, axis: 1, order: SortOrder::Descending, indices: DType::I32 };
    p.slice(p.apply(sort, [ranked])?, 1, ..CHOSEN)
}

fn pick(p: &Sketch, scores: Value, indices: Value) -> Result<Value> {
    let tokens = p.type_of(scores)?.shape()[0];
    p.reshape(p.apply(Op::Gather, [p.reshape(scores, &[tokens, EXPERTS, 1])?, indices])?, &[tokens, CHOSEN])
}

fn normalized(p: &Sketch, weights: Value, guard: Unary) -> Result<Value> {
    p.div(weights, p.unary(p.apply(Op::Reduce { reduction: Reduction::Sum, axes: vec![1] }, [weights])?, guard)?)
}

/// Rows that are multiplied by each token's experts.
fn routed(p: &Sketch, x: Value, indices: Value, outputs: usize, has_bias: bool) -> Result<Value> {
    let inputs = [Some(x), Some(p.weight(DType::Q8_0, &[EXPERTS, outputs, WIDTH])?), None, None, Some(indices)];
    let rows = p.apply(Op::Matmul(Matmul::linear()), inputs)?;
    if has_bias {
        p.add(rows, p.apply(Op::Gather, [p.weight(DType::F32, &[EXPERTS, outputs])?, indices])?)
    } else {
        Ok(rows)
    }
}

fn summed(p: &Sketch, rows: Value, weights: Value) -> Result<Value> {
    let tokens = p.type_of(rows)?.shape()[0];
    let weighted = p.mul(rows, p.reshape(weights, &[tokens, CHOSEN, 1])?)?;
    let term = |index| p.reshape(p.slice(weighted, 1, index..=index)?, &[tokens, WIDTH]);
    (1..CHOSEN).try_fold(term(0)?, |sum, index| p.add(sum, term(index)?))
}

/// The indices cannot be an output themselves, since the rest of their rows would then be needed too.
fn as_floats(p: &Sketch, indices: Value) -> Result<Value> {
    p.cast(indices, DType::F32)
}

#[test]
fn a_softmax_router_is_one_kernel() {
    assert_fuses_to(&["Route", "Cast"], CLOSE, |p| {
        let scores = p.apply(Op::Softmax { scale: 1.0 }, [p.floats(&[5, EXPERTS])?])?;
        let indices = best(p, scores)?;
        Ok(vec![normalized(p, pick(p, scores, indices)?, LEAST_SUM)?, as_floats(p, indices)?])
    });
}

#[test]
fn a_sigmoid_router_keeps_its_bias_its_scale_and_the_guard_of_its_sum() {
    // The second token's scores are far below either guard, and the third's underflow.
    let logits = [0.0f32, -14.0, -200.0].map(|level| [0.5, -1.0, 2.0, 0.0, 1.0, -0.5].map(|logit| level + logit));
    for guard in [LEAST_SUM, Unary::Scale { factor: 1.0, bias: 1e-5 }] {
        assert_fuses_to(&["Route", "Cast"], CLOSE, |p| {
            let scores = p.unary(p.given(logits.as_flattened(), &[3, EXPERTS])?, Activation::Sigmoid)?;
            let indices = best(p, p.add(scores, p.weight(DType::F32, &[EXPERTS])?)?)?;
            let weights = normalized(p, p.apply(Op::GatherElements { axis: 1 }, [scores, indices])?, guard)?;
            Ok(vec![p.mul(weights, p.scalar(1.8f32))?, as_floats(p, indices)?])
        });
    }
}

#[test]
fn a_sort_whose_whole_result_is_read_is_no_router() {
    assert_fuses_to(&["Softmax", "ArgTopK", "Gather"], CLOSE, |p| {
        let scores = p.apply(Op::Softmax { scale: 1.0 }, [p.floats(&[2, EXPERTS])?])?;
        let all =
            p.apply(Op::ArgTopK { k: EXPERTS, axis: 1, order: SortOrder::Descending, indices: DType::I32 }, [scores])?;
        Ok(vec![pick(p, scores, p.slice(all, 1, ..CHOSEN)?)?, all])
    });
}

/// With biases, a clamped gate, and a softmax of the chosen logits.
#[test]
fn the_mixture_of_gpt_oss_is_four_steps() {
    let steps = |norm| [norm, "Route", "Projection", "Matmul"];
    for (tokens, steps) in
        [(2, &steps("Projection")[..]), (19, &["RmsNorm", "Matmul", "Route", "Projection", "Matmul"])]
    {
        assert_fuses_to(steps, if tokens > 8 { 5e-3 } else { CLOSE }, |p| {
            let x = p.floats(&[tokens, WIDTH])?;
            let normed = p.apply(Op::RmsNorm { epsilon: 1e-5 }, [x, p.weight(DType::F32, &[WIDTH])?])?;
            let logits =
                p.add(p.linear(normed, p.weight(DType::F32, &[EXPERTS, WIDTH])?)?, p.weight(DType::F32, &[EXPERTS])?)?;
            let (indices, rows) = (best(p, logits)?, p.reshape(normed, &[tokens, 1, WIDTH])?);
            let weights = p.apply(Op::Softmax { scale: 1.0 }, [pick(p, logits, indices)?])?;
            let halves = [routed(p, rows, indices, WIDTH, true)?, routed(p, rows, indices, WIDTH, true)?];
            let hidden = p.apply(Op::Gated(Gating::new(Activation::GeluQuick).clamped(2.0, 1.0)), halves)?;
            Ok(vec![p.add(summed(p, routed(p, hidden, indices, WIDTH, true)?, weights)?, x)?])
        });
    }
}

#[test]
fn experts_may_have_one_weight_for_both_halves_of_a_gate_and_be_summed_by_a_reduction() {
    assert_fuses_to(&["Projection", "Matmul"], CLOSE, |p| {
        let indices = p.given(&[5u32, 0, 2, 2, 1, 4], &[2, CHOSEN])?;
        let both = routed(p, p.floats(&[2, 1, WIDTH])?, indices, 2 * WIDTH, false)?;
        let hidden =
            p.apply(Op::Gated(Activation::Silu.into()), [p.slice(both, 2, WIDTH..)?, p.slice(both, 2, ..WIDTH)?])?;
        let weighted = p.mul(p.floats(&[2, CHOSEN, 1])?, routed(p, hidden, indices, WIDTH, false)?)?;
        Ok(vec![p.apply(Op::Reduce { reduction: Reduction::Sum, axes: vec![1] }, [weighted])?])
    });
}

#[test]
fn the_bias_of_a_skipped_choice_may_be_zero() {
    assert_fuses_to(&["Matmul"], CLOSE, |p| {
        let indices = p.given(&[5, -1, 2], &[1, CHOSEN])?;
        let rows = routed(p, p.floats(&[1, 1, WIDTH])?, indices, WIDTH, false)?;
        let is_chosen = p.apply(Op::Binary(Binary::NotEqual), [p.reshape(indices, &[1, CHOSEN, 1])?, p.scalar(-1)])?;
        let biases = p.apply(Op::Gather, [p.weight(DType::F32, &[EXPERTS, WIDTH])?, indices])?;
        Ok(vec![p.add(rows, p.apply(Op::Select, [is_chosen, biases, p.scalar(0.0f32)])?)?])
    });
}

#[test]
fn biases_that_other_indices_choose_stay_apart() {
    assert_fuses_to(&["Gather", "Matmul"], CLOSE, |p| {
        let [own, other] = [[5u32, 0, 2], [1, 1, 3]].map(|indices| p.given(&indices, &[1, CHOSEN]));
        let rows = routed(p, p.floats(&[1, 1, WIDTH])?, own?, WIDTH, false)?;
        Ok(vec![p.add(rows, p.apply(Op::Gather, [p.weight(DType::F32, &[EXPERTS, WIDTH])?, other?])?)?])
    });
}

/// Weights of two types take a matmul each, of which the second applies the gate.
#[test]
fn a_clamped_gate_may_have_a_weight_of_another_type() {
    assert_fuses_to(&["Projection"], CLOSE, |p| {
        let x = p.floats(&[1, WIDTH])?;
        let [gate, up] = [DType::F16, DType::Q8_0].map(|dtype| p.linear(x, p.weight(dtype, &[37, WIDTH])?));
        Ok(vec![p.apply(Op::Gated(Gating::new(Activation::Silu).clamped(1.5, 0.5)), [gate?, up?])?])
    });
}
