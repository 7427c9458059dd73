mod axes;
mod cumsum;
mod integers;
mod statistics;

use crate::array::{Form::*, *};
use crate::harness::*;
use crate::reference::{dot, log_sum_exp, mean_and_variance};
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
        Product => values.iter().product(),
        Variance => mean_and_variance(values).1,
        SampleVariance => mean_and_variance(values).1 * values.len() as f64 / (values.len() as f64 - 1.0),
        L1 => values.iter().map(|value| value.abs()).sum(),
        L2 => dot(values, values).sqrt(),
        SumOfSquares => dot(values, values),
        LogSumExp => log_sum_exp(values),
        _ => best as f64,
    }
}

/// The relative and the absolute error that `docs/reductions.md` allows for `len` elements.
fn bounds(reduction: Reduction, len: usize) -> (f64, f64) {
    match reduction {
        Sum | Mean | L1 | SumOfSquares => (1e-6, 0.0),
        L2 => (2e-6, 0.0),
        Variance | SampleVariance => (1e-5, 0.0),
        LogSumExp => (1e-6, 1e-5),
        Product => (6e-8 * len as f64, 0.0),
        _ => (0.0, 0.0),
    }
}

/// The shape with the length 1 along some axes.
fn kept_shape(shape: &[usize], axes: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] }).collect()
}

/// For each output of a reduction over some axes, the values that it reduces, in row-major order.
pub fn lines<T: Copy>(values: &[T], shape: &[usize], axes: &[usize]) -> Vec<Vec<T>> {
    let kept = kept_shape(shape, axes);
    let mut lines = vec![Vec::new(); kept.iter().product()];
    let owners = broadcast(&Vec::from_iter(0..lines.len()), &kept, shape);
    owners.into_iter().zip(values).for_each(|(owner, &value)| lines[owner].push(value));
    lines
}

/// The output has the type and form of `x`, and drops the axes unless the first is among them.
fn check_axes(stream: &Stream, reduction: Reduction, kind: Kind, shape: &[usize], axes: &[usize], values: &[f32]) {
    let x = Array::new(stream, kind, shape, values);
    let dropped = (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]);
    let out_shape = if axes.contains(&0) { kept_shape(shape, axes) } else { dropped.collect() };
    let dtype = if matches!(reduction, ArgMax | ArgMin) { U32 } else { kind.0 };
    let mut out = Array::dirty(stream, (dtype, kind.1), &out_shape);
    match *axes {
        [axis] => ml::reduce(stream, x.tensor(), out.tensor_mut(), reduction, axis).unwrap(),
        _ => ml::reduce_axes(stream, x.tensor(), out.tensor_mut(), reduction, axes).unwrap(),
    }
    let expected = Vec::from_iter(lines(&x.values, shape, axes).iter().map(|line| reference(reduction, line)));
    let (relative, absolute) = bounds(reduction, axes.iter().map(|&axis| shape[axis]).product());
    out.assert_close(&expected, relative, absolute, (reduction, shape, axes));
}

fn check_values(stream: &Stream, reduction: Reduction, kind: Kind, shape: &[usize], axis: usize, values: &[f32]) {
    check_axes(stream, reduction, kind, shape, &[axis], values);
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
        assert_invalid(ml::reduce_axes(stream, x, &mut indices, ArgMax, &[1, 1]), "axis 1 twice");
        assert_invalid(ml::reduce_axes(stream, x, &mut indices, ArgMax, &[0, 1]), "must have [1, 1]");
        let (counts, mut floats) = (stream.zeros::<i32>(6).unwrap(), stream.zeros::<f32>(2).unwrap());
        let counts = Tensor::new(&counts, &[2, 3]).unwrap();
        assert_invalid(ml::reduce(stream, counts, &mut indices, Mean, 1), "`out` is U32");
        assert_invalid(ml::reduce(stream, counts, &mut floats, ArgMin, 1), "must be U32, I32 or I64");
        assert_invalid(ml::reduce(stream, counts.slice(1, 0..0).unwrap(), &mut indices, Max, 1), "empty");
        let long = x.slice(1, 0..1).and_then(|column| column.broadcast_to(&[2, 1 << 32])).unwrap();
        assert_invalid(ml::reduce(stream, long, &mut indices, ArgMax, 1), "too many for U32");
    });
}
