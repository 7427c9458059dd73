//! Each fusion gives the results of its nodes, and is refused where it would not.

use super::{Sketch, assert_fuses_to, compare, kernels};
use crate::harness::{on_a_cramped_device, on_the_device};
use lapilli::Result;
use lapilli::ml::{Activation, Binary, Conv2d, DType, DeltaNet, Op, Reduction, Unary, Value, f16};
use std::f32::consts::{FRAC_2_PI, SQRT_2};

const CLOSE: f32 = 2e-5;

fn reduce(p: &Sketch, reduction: Reduction, x: Value) -> Result<Value> {
    p.apply(Op::Reduce { reduction, axes: vec![p.type_of(x)?.shape().len() - 1] }, [x])
}

fn binary(p: &Sketch, function: Binary, a: Value, b: Value) -> Result<Value> {
    p.apply(Op::Binary(function), [a, b])
}

#[test]
fn a_chain_takes_broadcast_and_transposed_inputs_and_has_several_outputs() {
    assert_fuses_to(&["Chain"], CLOSE, |p| {
        let (a, b) = (p.floats(&[3, 5, 7])?, p.transpose(p.typed(DType::F16, &[7, 5])?, 0, 1)?);
        let sum = p.add(p.mul(a, b)?, p.floats(&[3, 1, 1])?)?;
        let is_small = binary(p, Binary::Less, p.unary(sum, Unary::Abs)?, p.scalar(0.5f32))?;
        let is_chosen = binary(p, Binary::And, is_small, p.unary(binary(p, Binary::Less, a, b)?, Unary::Not)?)?;
        let clamped = p.unary(p.unary(sum, Unary::Sin)?, Unary::Clamp { min: -0.3, max: 0.4 })?;
        Ok(vec![sum, is_chosen, p.apply(Op::Select, [is_chosen, clamped, a])?])
    });
}

#[test]
fn a_large_chain_of_halves_scales_each_channel() {
    assert_fuses_to(&["Chain"], CLOSE, |p| {
        let [x, y] = [p.typed(DType::F16, &[21_901, 96])?, p.typed(DType::F16, &[21_901, 96])?];
        Ok(vec![p.add(p.mul(x, p.typed(DType::F16, &[96])?)?, y)?])
    });
}

#[test]
fn a_chain_rounds_and_wraps_each_value_as_the_separate_operations_do() {
    assert_fuses_to(&["Chain"], 0.0, |p| {
        let x = p.given(&[300.0, 1.001, -0.3, 1e-4, 7.0].map(f16::from_f32), &[5])?;
        let square = p.mul(x, x)?;
        Ok(vec![p.unary(square, Unary::IsInfinite)?, p.cast(p.cast(square, DType::I8)?, DType::F32)?, square])
    });
    assert_fuses_to(&["Chain"], 0.0, |p| {
        let (a, b) = (p.given(&[200u8, 3, 255, 0, 17], &[5])?, p.given(&[1i64 << 40, -5, 2, 9, -1], &[5])?);
        let scaled = binary(p, Binary::FloorDiv, p.mul(p.add(a, a)?, b)?, p.scalar(7i64))?;
        Ok(vec![binary(p, Binary::Mod, scaled, p.scalar(1000i64))?])
    });
}

#[test]
fn a_comparison_of_integers_may_be_cast_to_a_16_bit_float() {
    assert_fuses_to(&["Chain"], 0.0, |p| {
        let is_token = binary(p, Binary::NotEqual, p.given(&[7i32, 0, -1], &[3])?, p.scalar(0i32))?;
        Ok(vec![p.cast(is_token, DType::F16)?])
    });
}

#[test]
fn a_chain_does_not_contract_a_product_and_a_difference() {
    assert_fuses_to(&["Chain"], 0.0, |p| {
        let values = [1.1f32, 0.7, 3.3, 1e-3];
        let (x, squares) = (p.given(&values, &[4])?, p.given(&values.map(|x| x * x), &[4])?);
        Ok(vec![p.sub(squares, p.mul(x, x)?)?])
    });
}

#[test]
fn a_gather_takes_one_cast_and_keeps_its_rounding() {
    assert_fuses_to(&["Gather", "Cast"], 0.0, |p| {
        let rows = p.apply(Op::Gather, [p.floats(&[4, 8])?, p.given(&[2u32], &[1])?])?;
        Ok(vec![p.cast(p.cast(rows, DType::F16)?, DType::F32)?])
    });
}

#[test]
fn a_recurrent_layer_takes_its_epilogue_and_writes_its_state_in_place() {
    assert_fuses_to(&["ShortConv", "GatedDeltaNet"], CLOSE, |p| {
        let convolved = p.apply(Op::ShortConv(Activation::Identity), [p.floats(&[1, 16, 5])?, p.floats(&[16, 4])?])?;
        let heads = p.reshape(p.unary(p.add(convolved, p.floats(&[16])?)?, Activation::Silu)?, &[1, 2, 2, 8])?;
        let inputs = [heads, heads, heads, p.floats(&[1, 2, 2, 1])?, p.floats(&[1, 2, 2])?, p.floats(&[1, 2, 8, 8])?];
        let results = p.apply_many(Op::GatedDeltaNet { snapshots: 2, delta_net: DeltaNet::new() }, inputs)?;
        p.assign(p.slice(p.state(DType::F32, &[3, 1, 2, 8, 8])?, 0, 1..)?, results[1])?;
        Ok(vec![results[0]])
    });
}

#[test]
fn integers_do_not_pass_through_a_chain_of_floats() {
    let text = assert_fuses_to(&["Add", "Chain"], 0.0, |p| {
        let (large, one) = (p.given(&[(1i32 << 24) + 1], &[1])?, p.given(&[-(1i32 << 24)], &[1])?);
        Ok(vec![p.mul(p.mul(p.add(large, one)?, p.floats(&[1])?)?, p.scalar(2.0f32))?])
    });
    assert!(text.contains("not fused with node 0 (Add)"), "{text}");
}

#[test]
fn a_long_chain_is_cut_and_a_large_one_runs_in_pieces() {
    on_a_cramped_device(|stream| {
        let outcome = compare(stream, CLOSE, |p| {
            let (x, y) = (p.floats(&[9001])?, p.floats(&[9001])?);
            Ok(vec![(0..30).try_fold(x, |sum, _| p.sub(y, sum))?])
        });
        assert_eq!(kernels(&outcome.program), ["Chain", "Chain"]);
        assert!(outcome.program.to_string().contains("one kernel cannot hold so many"));
    });
}

#[test]
fn an_optimizer_step_is_one_kernel_with_no_temporary() {
    let text = assert_fuses_to(&["Chain"], CLOSE, |p| {
        let [weight, mean, square] = [(); 3].map(|()| p.state(DType::F32, &[33, 3]).unwrap());
        let (gradient, number) = (p.floats(&[33, 3])?, |value: f32| p.scalar(value));
        let new_mean = p.add(p.mul(mean, number(0.9))?, p.mul(gradient, number(0.1))?)?;
        let new_square = p.add(
            p.mul(p.unary(square, Unary::Abs)?, number(0.99))?,
            p.mul(p.mul(gradient, gradient)?, number(0.01))?,
        )?;
        let spread = p.add(p.unary(p.div(new_square, number(0.3))?, Unary::Sqrt)?, number(1e-8))?;
        let new_weight = p.sub(p.mul(weight, number(0.999))?, p.mul(p.div(new_mean, spread)?, number(0.02))?)?;
        [(weight, new_weight), (mean, new_mean), (square, new_square)]
            .iter()
            .try_for_each(|&(to, from)| p.assign(to, from))?;
        Ok(vec![])
    });
    assert!(!text.contains("temporary"), "{text}");
}

#[test]
fn a_matmul_takes_scales_a_bias_a_residual_an_activation_and_a_cast() {
    for is_residual_last in [false, true] {
        assert_fuses_to(&["Matmul"], 1e-3, |p| {
            let (x, residual) = (p.mul(p.floats(&[2, 3, 8])?, p.scalar(0.5f32))?, p.floats(&[6, 5])?);
            let sums = p.div(p.linear(x, p.weight(DType::F32, &[5, 8])?)?, p.scalar(3.0f32))?;
            let biased = p.reshape(p.add(sums, p.floats(&[5])?)?, &[6, 5])?;
            let relu = |x| p.unary(x, Activation::Relu);
            let out = if is_residual_last { p.add(residual, relu(biased)?)? } else { relu(p.add(biased, residual)?)? };
            Ok(vec![p.cast(out, DType::F16)?])
        });
    }
}

#[test]
fn a_convolution_takes_a_bias_and_an_activation() {
    assert_fuses_to(&["Conv"], CLOSE, |p| {
        let (images, filters) = (p.floats(&[2, 3, 4, 4])?, p.weight(DType::F32, &[4, 3, 3, 3])?);
        let sums = p.apply(Op::Conv(Conv2d::new().padding([1, 1]).into()), [images, filters])?;
        Ok(vec![p.unary(p.add(sums, p.floats(&[4, 1, 1])?)?, Activation::Silu)?])
    });
}

#[test]
fn gelu_and_silu_are_recognized_in_any_arrangement() {
    fn one_plus(p: &Sketch, x: Value, function: impl Into<Unary>) -> Result<Value> {
        p.add(p.unary(x, function)?, p.scalar(1.0f32))
    }
    fn tanh_form(p: &Sketch, x: Value, cube: Value, factor: f32) -> Result<Value> {
        let inner = p.mul(p.add(x, p.mul(cube, p.scalar(factor))?)?, p.scalar(FRAC_2_PI.sqrt()))?;
        p.mul(p.mul(x, p.scalar(0.5f32))?, one_plus(p, inner, Activation::Tanh)?)
    }
    type Form = fn(&Sketch, Value) -> Result<Value>;
    let forms: [(&str, Form); 6] = [
        ("GeluErf", |p, x| p.mul(p.mul(x, one_plus(p, p.div(x, p.scalar(SQRT_2))?, Unary::Erf)?)?, p.scalar(0.5f32))),
        ("Gelu", |p, x| tanh_form(p, x, binary(p, Binary::Pow, x, p.scalar(3.0f32))?, 0.044715)),
        ("Gelu", |p, x| tanh_form(p, x, p.mul(p.mul(x, x)?, x)?, 0.044715)),
        ("Chain", |p, x| tanh_form(p, x, p.mul(p.mul(x, x)?, x)?, 0.045)),
        ("Silu", |p, x| p.mul(p.unary(x, Activation::Sigmoid)?, x)),
        ("GeluQuick", |p, x| p.mul(x, p.unary(p.mul(x, p.scalar(1.702f32))?, Activation::Sigmoid)?)),
    ];
    for (kernel, form) in forms {
        assert_fuses_to(&[kernel], CLOSE, |p| Ok(vec![form(p, p.floats(&[4, 8])?)?]));
    }
}

#[test]
fn norms_are_recognized_with_their_weights_and_the_sum_before_them() {
    assert_fuses_to(&["LayerNorm"], CLOSE, |p| {
        let x = p.add(p.floats(&[3, 10])?, p.floats(&[3, 10])?)?;
        let centered = p.sub(x, reduce(p, Reduction::Mean, x)?)?;
        let variance = reduce(p, Reduction::Mean, binary(p, Binary::Pow, centered, p.scalar(2.0f32))?)?;
        let normed = p.div(centered, p.unary(p.add(variance, p.scalar(1e-2f32))?, Unary::Sqrt)?)?;
        Ok(vec![p.add(p.mul(normed, p.floats(&[10])?)?, p.floats(&[10])?)?, x])
    });
    assert_fuses_to(&["RmsNorm"], 1e-3, |p| {
        let x = p.cast(p.typed(DType::F16, &[3, 10])?, DType::F32)?;
        let variance = p.add(reduce(p, Reduction::Mean, p.mul(x, x)?)?, p.scalar(1e-2f32))?;
        let normed = p.mul(p.floats(&[10])?, p.mul(p.unary(variance, Unary::Rsqrt)?, x)?)?;
        Ok(vec![p.cast(normed, DType::F16)?])
    });
}

#[test]
fn a_mean_that_lies_along_the_other_axis_is_no_norm() {
    assert_fuses_to(&["Reduce", "Sub", "RmsNorm"], CLOSE, |p| {
        let x = p.floats(&[8, 8])?;
        let centered = p.sub(x, p.transpose(reduce(p, Reduction::Mean, x)?, 0, 1)?)?;
        Ok(vec![p.apply(Op::RmsNorm { epsilon: 1e-2 }, [centered])?])
    });
}

#[test]
fn a_reduction_takes_the_square_before_it_and_the_root_after_it() {
    assert_fuses_to(&["Reduce"], CLOSE, |p| {
        Ok(vec![p.unary(reduce(p, Reduction::Sum, p.unary(p.floats(&[3, 10])?, Unary::Square)?)?, Unary::Sqrt)?])
    });
}

#[test]
fn attention_is_recognized_and_writes_its_heads_in_place() {
    assert_fuses_to(&["Attention"], CLOSE, |p| {
        let heads = |len| p.permute(p.reshape(p.floats(&[2, len, 24])?, &[2, len, 3, 8])?, &[0, 2, 1, 3]);
        let (query, keys, values) = (p.mul(heads(5)?, p.scalar(0.6f32))?, p.transpose(heads(7)?, 2, 3)?, heads(7)?);
        let scores = p.add(p.floats(&[2, 1, 1, 7])?, p.div(p.matmul(query, keys)?, p.scalar(2.0f32))?)?;
        let powers = p.unary(p.sub(scores, reduce(p, Reduction::Max, scores)?)?, Unary::Exp)?;
        let mixed = p.matmul(p.div(powers, reduce(p, Reduction::Sum, powers)?)?, values)?;
        Ok(vec![p.reshape(p.transpose(mixed, 1, 2)?, &[2, 5, 24])?])
    });
}

#[test]
fn the_text_says_why_nodes_stay_apart() {
    let shared = assert_fuses_to(&["Matmul", "Relu", "Tanh"], CLOSE, |p| {
        p.label("layer \"one\"\n");
        let sums = p.matmul(p.floats(&[8, 8])?, p.floats(&[8, 8])?)?;
        Ok(vec![p.unary(sums, Activation::Relu)?, p.unary(sums, Activation::Tanh)?])
    });
    assert!(shared.contains("not fused with node 0 (Matmul): node 2 also reads"), "{shared}");
    assert!(shared.contains(r#""layer \"one\"\n":"#), "{shared}");

    let overwritten = assert_fuses_to(&["Matmul", "Cast", "Relu"], CLOSE, |p| {
        let x = p.state(DType::F32, &[8, 8])?;
        let sums = p.matmul(x, p.floats(&[8, 8])?)?;
        p.assign(x, p.floats(&[8, 8])?)?;
        Ok(vec![p.unary(sums, Activation::Relu)?])
    });
    assert!(overwritten.contains("node 1 runs between them and uses the same memory"), "{overwritten}");
}

#[test]
fn constants_are_computed_once_and_unused_nodes_never() {
    let text = assert_fuses_to(&["Mul"], 0.0, |p| {
        let x = p.floats(&[4, 8])?;
        p.matmul(x, p.floats(&[8, 8])?)?;
        let weight = p.unary(p.add(p.weight(DType::F32, &[8])?, p.scalar(1.0f32))?, Unary::Exp)?;
        Ok(vec![p.mul(x, weight)?])
    });
    assert!(text.contains("Mul(input0, constant"), "{text}");
}

#[test]
fn a_quotient_by_a_scalar_rounds_to_the_same_integer_as_on_the_cpu() {
    // The reciprocal of each of these divisors is inexact enough to turn some whole quotient or some tie the other way.
    let divisors = [41.0f32, 47.0, 255.0, 0.1];
    let x =
        Vec::from_iter(divisors.iter().flat_map(|divisor| (0..200).map(move |halves| halves as f32 * 0.5 * divisor)));
    let roundings = [(Unary::Floor, f32::floor as fn(f32) -> f32), (Unary::Round, f32::round_ties_even)];
    on_the_device(|stream| {
        for (divisor, (function, round)) in divisors.iter().flat_map(|&divisor| roundings.map(|pair| (divisor, pair))) {
            let nodes = |p: &Sketch| Ok(vec![p.unary(p.div(p.given(&x, &[x.len()])?, p.scalar(divisor))?, function)?]);
            let outcome = compare(stream, 0.0, nodes);
            assert_eq!(outcome.program.step_count(), 1);
            assert_eq!(outcome.results[0], Vec::from_iter(x.iter().map(|x| round(x / divisor))), "by {divisor}");
        }
    });
}
