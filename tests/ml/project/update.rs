//! Projections of `x + rms_norm(update) · weight`.

use super::{EPSILON, Rows, dispatches, sampled_first};
use crate::array::{Array, Form::*, Kind, PLAIN};
use crate::{harness::*, reference};
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::DType::{self, *};
use lapilli::ml::{self, Activation, Input, MatmulPlan, Projection, Tensor};
use std::iter::zip;

#[derive(Clone, Copy, Debug)]
struct Case<'a> {
    dtype: DType,
    /// The shape of `x`, and the outputs for each of its rows.
    shape: &'a [usize],
    outputs: usize,
    x: Kind,
    update: Kind,
    /// Of the weights of both norms.
    norms: Kind,
    has_norm: bool,
    gated: bool,
    /// Their number. Each token chooses two.
    experts: Option<usize>,
    /// The rows of `x` and of the update are multiplied by each of these in turn.
    magnitudes: &'a [[f64; 2]],
    epsilon: f32,
    plan: Option<MatmulPlan>,
}

fn case(dtype: DType, shape: &[usize]) -> Case<'_> {
    Case {
        dtype,
        shape,
        outputs: 37,
        x: PLAIN,
        update: PLAIN,
        norms: PLAIN,
        has_norm: true,
        gated: false,
        experts: None,
        magnitudes: &[[1.0, 30.0], [0.5, 0.003], [1.0, 0.0]],
        epsilon: 1e-6,
        plan: None,
    }
}

/// Rows of noise. Every other row is one-signed and constant, with a single value that dwarfs its neighbours.
fn rows(stream: &Stream, rng: &mut Rng, kind: Kind, shape: &[usize], magnitude: impl Fn(usize) -> f64) -> Array {
    let width = shape[shape.len() - 1];
    let value = |at: usize| match (at / width % 2, at % width) {
        (0, _) => magnitude(at / width) * (2.0 * rng.f64() - 1.0),
        (_, 5) => magnitude(at / width),
        _ => magnitude(at / width) * 1e-4,
    };
    Array::new(stream, kind, shape, &Vec::from_iter((0..shape.iter().product()).map(value)))
}

/// Returns the number of dispatches.
fn check(stream: &Stream, case: Case) -> usize {
    let Case { shape, outputs, magnitudes, .. } = case;
    let (&width, tokens) = shape.split_last().unwrap();
    let rng = &mut Rng::with_seed(width as u64);
    let x = rows(stream, rng, case.x, shape, |row| magnitudes[row % magnitudes.len()][0]);
    let update = rows(stream, rng, case.update, shape, |row| magnitudes[row % magnitudes.len()][1]);
    let [update_norm, norm] = [(); 2].map(|()| Array::random(stream, rng, case.norms, &[width], 1.0));
    let experts = case.experts.unwrap_or(1);
    let [up, gate] = [(); 2].map(|()| Rows::random(stream, rng, case.dtype, [experts * outputs, width], 0));

    let (count, chosen) = (tokens.iter().product::<usize>(), case.experts.map_or(1, |_| 2));
    let choices: Vec<_> = (0..count * chosen).map(|_| rng.u32(..experts as u32)).collect();
    let indices = stream.upload(&choices).unwrap();
    let out_shape = [tokens, case.experts.map_or(&[], |_| &[2]), &[outputs]].concat();
    let mut out = Array::dirty(stream, PLAIN, &out_shape);

    let input = Input::new(x.tensor()).add_normed(update.tensor(), update_norm.tensor(), case.epsilon).plan(case.plan);
    let input = if case.has_norm { input.rms_norm(norm.tensor(), EPSILON) } else { input };
    let input = case.experts.map_or(input, |_| input.experts(Tensor::new(&indices, &[count, chosen]).unwrap()));
    let [on_up, on_gate] = [&up, &gate].map(|(rows, _)| rows.tensor().reshape(&[experts, outputs, width]).unwrap());
    let dispatches = dispatches(stream, |stream| {
        if case.gated {
            ml::project_gated(stream, input, on_gate, on_up, out.tensor_mut(), Activation::Silu)
        } else {
            ml::project(stream, input, on_up, out.tensor_mut(), Projection::new())
        }
    });

    let (actual, bound) = (out.read(), if case.dtype.is_quantized() { 2e-5 } else { 1e-6 });
    for (choice, &expert) in choices.iter().enumerate() {
        let row = choice / chosen * width..(choice / chosen + 1) * width;
        let normed = reference::rms_norm(&update.values[row.clone()], &update_norm.values, case.epsilon);
        let sum: Vec<_> = zip(&x.values[row], normed).map(|(x, normed)| x + normed).collect();
        let sum = if case.has_norm { reference::rms_norm(&sum, &norm.values, EPSILON) } else { sum };
        let times = |weights: &[f32]| -> Vec<_> {
            let rows = (0..outputs).map(|row| &weights[(expert as usize * outputs + row) * width..][..width]);
            rows.map(|row| reference::dot(row, &sum)).collect()
        };
        let largest = |values: &[f64]| values.iter().fold(1.0, |largest: f64, value| largest.max(value.abs()));
        let (mut expected, mut error) = (times(&up.1), bound * reference::dot(&sum, &sum).max(width as f64).sqrt());
        if case.gated {
            let gates = times(&gate.1);
            error *= largest(&gates) + largest(&expected);
            zip(&mut expected, gates).for_each(|(up, gate)| *up *= reference::silu(gate));
        }
        let actual: Vec<_> = actual[choice * outputs..][..outputs].iter().map(|&value| value as f32).collect();
        assert_close(&actual, &expected, 2e-6, error, (case, choice));
    }
    dispatches
}

#[test]
fn the_gemv_adds_a_normed_update_in_its_one_dispatch() {
    let alike = |kind, case| Case { x: kind, update: kind, ..case };
    on_the_device(|stream| {
        let plan = plans(stream, &["gemv"]).first().copied();
        let cases = [
            Case { gated: true, ..case(Q4K, &[1, 2560]) },
            alike((Bf16, Shifted), Case { norms: (F16, Shifted), plan, ..case(F32, &[2, 77]) }),
            Case { experts: Some(3), has_norm: false, plan, ..case(Q8_0, &[3, 416]) },
            alike((F16, Padded), Case { has_norm: false, norms: (Bf16, Packed), plan, ..case(F16, &[7, 1160]) }),
            // Vectors that are staged in several chunks.
            Case { plan, ..case(Q4_0, &[2, 9024]) },
            Case { experts: Some(3), gated: true, plan, ..case(F16, &[2, 200]) },
            Case { plan, ..case(Q4K, &[8, 1280]) },
            Case { outputs: 600, ..case(F16, &[1, 1152]) },
        ];
        sampled_first(stream, &cases, 3).for_each(|case| assert_eq!(check(stream, case), 1, "{case:?}"));
    });
}

#[test]
fn an_update_and_the_sum_may_have_squares_that_are_out_of_range() {
    let magnitudes = &[[1.0, 3e38], [1e30, 2e19], [1.0, 1e-30], [1.0, 1.0]];
    on_a_full_and_a_weak_device(|stream| {
        let plan = plans(stream, &["gemv"]).first().copied();
        let cases = [F16, Q8_0].map(|dtype| Case { magnitudes, epsilon: 0.0, plan, ..case(dtype, &[4, 96]) });
        sampled_first(stream, &cases, 1).for_each(|case| assert_eq!(check(stream, case), 1, "{case:?}"));
    });
}

#[test]
fn an_update_that_the_kernel_cannot_fuse_takes_steps_of_its_own() {
    on_the_device(|stream| {
        let cases = [
            Case { update: (F16, Transposed), ..case(F16, &[3, 64]) },
            Case { x: (F32, Sparse), update: (F32, Sparse), has_norm: false, ..case(F16, &[3, 64]) },
            Case { plan: plans(stream, &["registers"]).pop(), ..case(F32, &[21, 64]) },
        ];
        cases.into_iter().for_each(|case| assert!(check(stream, case) >= 3, "{case:?}"));
    });
}

#[test]
fn an_update_follows_its_rows_through_batches_and_bindings() {
    on_a_cramped_device(|stream| {
        let (padded, plan) = ((F32, Padded), plans(stream, &["gemv"]).first().copied());
        assert!(check(stream, Case { x: padded, update: padded, plan, ..case(F16, &[3, 2, 2, 1000]) }) > 1);
    });
}

#[test]
fn an_update_may_be_empty() {
    on_the_device(|stream| {
        assert_eq!(check(stream, case(F16, &[0, 64])), 0);
        assert_eq!(check(stream, case(F16, &[1, 0])), 1);
    });
}

#[test]
fn a_bad_update_is_named() {
    on_the_device(|stream| {
        let zeros = |len| stream.zeros::<f32>(len).unwrap();
        let (x, long, mut out, integers) = (zeros(3), zeros(9), zeros(3), stream.zeros::<u32>(3).unwrap());
        let (out, weight) = (out.view_mut(), Tensor::new(&long, &[3, 3]).unwrap());
        let project = |input| ml::project(stream, input, weight, out, Projection::new());
        let input = Input::new(&x);
        assert_invalid(project(input.add_normed(weight, &x, 0.0)), "`update` has the shape [3, 3]");
        assert_invalid(project(input.add_normed(&integers, &x, 0.0)), "`update` is U32");
        assert_invalid(project(input.add_normed(out, &x, 0.0)), "`update` overlaps");
        assert_invalid(project(input.add_normed(&x, out, 0.0)), "`update's norm` overlaps");
        assert_invalid(project(input.add_normed(&x, &long, 0.0)), "3 contiguous floats");
        assert_invalid(project(input.add_normed(&x, &x, f32::NAN)), "epsilon");
    });
}
