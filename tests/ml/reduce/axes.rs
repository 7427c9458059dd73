//! Reductions over several axes.

use super::*;

/// Few distinct values, so that there are ties, and near 1, so that products stay in range.
fn check(stream: &Stream, reduction: Reduction, kind: Kind, shape: &[usize], axes: &[usize]) {
    let mut rng = Rng::with_seed(1);
    let values = Vec::from_iter((0..shape.iter().product()).map(|_| 1.0 + f32::from(rng.i8(-20..=20)) / 128.0));
    check_axes(stream, reduction, kind, shape, axes, &values);
}

#[test]
fn the_lines_of_the_reference_are_in_row_major_order() {
    assert_eq!(lines(&[0, 1, 2, 3, 4, 5, 6, 7], &[2, 2, 2], &[2, 0]), [[0, 1, 4, 5], [2, 3, 6, 7]]);
}

#[test]
fn every_set_of_axes_is_reduced() {
    on_the_device(|stream| {
        for set in 0..16 {
            let axes = Vec::from_iter((0..4).rev().filter(|axis| set >> axis & 1 == 1));
            check(stream, Mean, (F32, Shifted), &[3, 2, 2, 3], &axes);
            check(stream, ArgMax, (F32, Transposed), &[3, 2, 2, 3], &axes);
        }
    });
}

#[test]
fn every_reduction_passes_its_partial_results_from_one_axis_to_the_others() {
    let kinds = [(F16, Sparse), (Bf16, Padded), PLAIN].into_iter().cycle();
    let reductions = [L1, Product, SampleVariance, L2, SumOfSquares, LogSumExp, Min, Variance];
    on_the_device(|stream| {
        for (reduction, kind) in sampled(stream, reductions.into_iter().zip(kinds), 4) {
            check(stream, reduction, kind, &[3, 5, 37], &[0, 2]);
        }
    });
}

#[test]
fn eight_axes_are_reduced_in_any_pattern() {
    let patterns: [&[usize]; 4] = [&[0, 2, 4, 6], &[7, 1], &[], &[0, 1, 2, 3, 4, 5, 6, 7]];
    on_the_device(|stream| {
        for axes in sampled(stream, patterns, 2) {
            check(stream, Mean, (F32, Sparse), &[2, 3, 2, 2, 2, 3, 2, 2], axes);
            check(stream, ArgMax, (F32, Transposed), &[2, 3, 2, 2, 2, 3, 2, 2], axes);
        }
    });
}

#[test]
fn broadcast_and_empty_axes_are_reduced_with_the_others() {
    on_the_device(|stream| {
        let (x, mut out) = (stream.upload(&[1.0f32, 2.0, 4.0]).unwrap(), stream.zeros::<f32>(2).unwrap());
        let x = Tensor::new(&x, &[3, 1]).and_then(|x| x.broadcast_to(&[2, 5, 3, 4])).unwrap();
        ml::reduce_axes(stream, x, &mut out, Sum, &[1, 2, 3]).unwrap();
        assert_eq!(stream.to_vec(&out).unwrap(), [140.0; 2]);
        check(stream, Sum, PLAIN, &[3, 2, 0], &[0, 2]);
        check(stream, Max, PLAIN, &[3, 0, 2], &[0, 2]);
        check(stream, Sum, PLAIN, &[], &[]);
    });
}

#[test]
fn several_axes_are_split_between_bindings() {
    on_a_cramped_device(|stream| {
        for reduction in sampled(stream, [ArgMax, Variance], 2) {
            check(stream, reduction, PLAIN, &[3, 2, 9001], &[0, 2]);
        }
    });
}
