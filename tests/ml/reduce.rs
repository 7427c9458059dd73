use crate::array::{Form::*, *};
use crate::harness::*;
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::{self, DType::*, Reduction, Reduction::*, Tensor};

fn reference(reduction: Reduction, values: &[f64]) -> f64 {
    let sign = if matches!(reduction, Min | ArgMin) { -1.0 } else { 1.0 };
    let beats = |a: f64, b: f64| sign * a > sign * b || a.is_nan() && !b.is_nan();
    let best = (0..values.len()).fold(0, |best, index| if beats(values[index], values[best]) { index } else { best });
    match reduction {
        Sum => values.iter().sum(),
        Mean => values.iter().sum::<f64>() / values.len() as f64,
        Max | Min => values[best],
        _ => best as f64,
    }
}

/// The output has the type and form of `x`, and drops the axis unless it is the first.
fn check_values(stream: &Stream, reduction: Reduction, kind: Kind, shape: &[usize], axis: usize, values: &[f32]) {
    let x = Array::new(stream, kind, shape, values);
    let mut out_shape = shape.to_vec();
    out_shape.splice(axis..=axis, (axis == 0).then_some(1));
    let dtype = if matches!(reduction, ArgMax | ArgMin) { U32 } else { kind.0 };
    let mut out = Array::dirty(stream, (dtype, kind.1), &out_shape);
    ml::reduce(stream, x.tensor(), out.tensor_mut(), reduction, axis).unwrap();

    let (len, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    let line = |index: usize| (0..len).map(|at| x.values[(index / inner * len + at) * inner + index % inner]).collect();
    let lines = (0..out_shape.iter().product()).map(line);
    let expected: Vec<_> = lines.map(|line: Vec<_>| reference(reduction, &line)).collect();
    out.assert_close(
        &expected,
        if matches!(reduction, Sum | Mean) { 1e-6 } else { 0.0 },
        0.0,
        (reduction, shape, axis),
    );
}

/// The values have one sign, so that padding of zero would win, and are few, so that long rows have ties.
fn check(stream: &Stream, reduction: Reduction, kind: Kind, shape: &[usize], axis: usize) {
    let (mut rng, unit) = (Rng::with_seed(1), if matches!(reduction, Max | ArgMax) { -0.001 } else { 0.001 });
    let values: Vec<_> = (0..shape.iter().product()).map(|_| unit * f32::from(rng.u16(1..5000))).collect();
    check_values(stream, reduction, kind, shape, axis, &values);
}

#[test]
fn every_reduction_works_along_every_axis() {
    on_the_device(|stream| {
        for reduction in [Sum, Mean, Max, Min, ArgMax, ArgMin] {
            for axis in 0..4 {
                check(stream, reduction, PLAIN, &[3, 4, 3, 19], axis);
            }
        }
    });
}

#[test]
fn any_type_and_layout_is_reduced() {
    on_the_device(|stream| {
        for kind in [(F16, Padded), (Bf16, Transposed), (F32, Sparse)] {
            check(stream, Mean, kind, &[21, 3, 40], 2);
            check(stream, ArgMin, kind, &[21, 3, 40], 0);
        }
    });
}

#[test]
fn long_rows_and_columns_are_reduced_in_chunks() {
    on_a_full_and_a_weak_device(|stream| {
        for reduction in [Mean, ArgMax] {
            check(stream, reduction, PLAIN, &[2, 49_152], 1);
            check(stream, reduction, (F32, Shifted), &[1_000_003], 0);
            check(stream, reduction, PLAIN, &[3001, 33], 0);
        }
    });
}

#[test]
fn the_last_of_a_million_elements_can_win() {
    let mut values = vec![1.0; 1_000_003];
    values[1_000_002] = 1.000_000_1;
    on_the_device(|stream| {
        for reduction in [Max, ArgMax] {
            check_values(stream, reduction, PLAIN, &[values.len()], 0, &values);
        }
    });
}

#[test]
fn more_elements_than_one_dispatch_may_take_are_all_summed() {
    const LEN: usize = (1 << 28) + 1024;
    on_the_device(|stream| {
        let (one, mut sum) = (stream.upload(&[1.0f32]).unwrap(), stream.zeros::<f32>(1).unwrap());
        ml::reduce(stream, Tensor::from(&one).broadcast_to(&[LEN]).unwrap(), &mut sum, Sum, 0).unwrap();
        assert_eq!(stream.to_vec(&sum).unwrap(), [LEN as f32]);
    });
}

#[test]
fn a_sum_is_the_same_at_every_call_and_in_a_graph() {
    on_the_device(|stream| {
        let x = stream.upload(&random::<f32>(&mut Rng::with_seed(2), 1 << 20, 1.0)).unwrap();
        let mut sums = stream.zeros::<f32>(8).unwrap();
        let mut sum = |stream: &Stream, at| ml::reduce(stream, &x, sums.slice_mut(at..=at)?, Sum, 0);
        (0..6).try_for_each(|at| sum(stream, at)).unwrap();
        let graph = stream.record(|recording| (6..8).try_for_each(|at| sum(recording, at))).unwrap();
        stream.replay(&graph).unwrap();
        let sums = stream.to_vec(&sums).unwrap();
        assert!(sums[0] != 0.0 && sums == [sums[0]; 8], "{sums:?}");
    });
}

#[test]
fn nan_wins_zeros_are_equal_and_a_masked_row_gives_its_first_index() {
    const INFINITY: f32 = f32::INFINITY;
    let rows = [[INFINITY, -f32::NAN, f32::NAN], [-1.0, -0.0, 0.0], [-INFINITY; 3], [0.0, -1e-45, 1e-45]];
    on_the_device(|stream| {
        for reduction in [ArgMax, ArgMin] {
            check_values(stream, reduction, PLAIN, &[4, 3], 1, rows.as_flattened());
        }
        for reduction in [Max, Min] {
            check_values(stream, reduction, PLAIN, &[3, 3], 1, rows[..3].as_flattened());
        }
    });
}

#[test]
fn an_empty_axis_has_a_sum_of_zero_and_a_mean_of_nan() {
    on_the_device(|stream| {
        check(stream, Sum, PLAIN, &[3, 0], 1);
        check(stream, Mean, PLAIN, &[0, 3], 0);
        check(stream, Max, PLAIN, &[0, 3], 1);
    });
}

#[test]
fn even_a_single_row_is_split_between_bindings() {
    on_a_cramped_device(|stream| {
        for reduction in [Sum, ArgMax] {
            check(stream, reduction, PLAIN, &[100, 300], 1);
            check(stream, reduction, PLAIN, &[2, 30_001], 1);
            check(stream, reduction, PLAIN, &[5, 9000], 0);
        }
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let (mut buffer, mut indices) = (stream.zeros::<f32>(6).unwrap(), stream.zeros::<u32>(2).unwrap());
        let all = buffer.view_mut();
        let x = Tensor::new(all, &[2, 3]).unwrap();
        assert_invalid(ml::reduce(stream, x, &mut indices, ArgMax, 0), "must have [1, 3]");
        assert_invalid(ml::reduce(stream, x, &mut indices, ArgMax, 2), "no axis 2");
        assert_invalid(ml::reduce(stream, x, &mut indices, Max, 1), "`out` is U32");
        assert_invalid(ml::reduce(stream, x.slice(1, 0..0).unwrap(), &mut indices, ArgMax, 1), "empty");
        assert_invalid(ml::reduce(stream, x, all.slice(0..2).unwrap(), Sum, 1), "`x` overlaps");
        let long = x.slice(1, 0..1).and_then(|column| column.broadcast_to(&[2, 1 << 32])).unwrap();
        assert_invalid(ml::reduce(stream, long, &mut indices, ArgMax, 1), "too many for U32");
    });
}
