//! Cumulative sums.

use super::integers::{Integers, assert_writes};
use super::*;
use lapilli::ml::{Cumsum, DType, TensorMut};

/// Whether the sums are exclusive, and whether they are in reverse.
type Mode = (bool, bool);
const MODES: [Mode; 4] = [(false, false), (true, true), (true, false), (false, true)];

fn options(axis: usize, (exclusive, reverse): Mode) -> Cumsum {
    Cumsum::new(axis).exclusive(exclusive).reverse(reverse)
}

fn sums<T: Copy + Default>(values: &[T], shape: &[usize], axis: usize, mode: Mode, add: fn(T, T) -> T) -> Vec<T> {
    let ((exclusive, reverse), mut sums) = (mode, values.to_vec());
    for mut line in lines(&Vec::from_iter(0..values.len()), shape, &[axis]) {
        if reverse {
            line.reverse();
        }
        let mut sum = T::default();
        for index in line {
            let next = add(sum, values[index]);
            sums[index] = if exclusive { sum } else { next };
            sum = next;
        }
    }
    sums
}

/// In place.
fn check_values(stream: &Stream, kind: Kind, shape: &[usize], axis: usize, mode: Mode, values: &[f32]) {
    let mut x = Array::new(stream, kind, shape, values);
    let tensor = x.tensor_mut();
    ml::cumsum(stream, tensor, tensor, options(axis, mode)).unwrap();
    x.assert_close(&sums(&x.values, shape, axis, mode, |a, b| a + b), 1e-6, 0.0, (axis, mode));
}

fn check(stream: &Stream, kind: Kind, shape: &[usize], axis: usize, mode: Mode) {
    let mut rng = Rng::with_seed(1);
    check_values(stream, kind, shape, axis, mode, &Vec::from_iter((0..shape.iter().product()).map(|_| rng.f32())));
}

fn check_integers(stream: &Stream, (from, to): (Kind, DType), shape: &[usize], axis: usize, mode: Mode) {
    let mut rng = Rng::with_seed(2);
    let x = Integers::new(stream, from, shape, |_| if rng.bool() { rng.i64(..) } else { 0 });
    let expected = sums(&x.values, shape, axis, mode, i64::wrapping_add);
    assert_writes(stream, (to, from.1), shape, &expected, |out| {
        ml::cumsum(stream, x.tensor(), out, options(axis, mode))
    });
}

#[test]
fn the_reference_gives_known_values() {
    let all = MODES.map(|mode| sums(&[1, 2, 4], &[3], 0, mode, i64::wrapping_add));
    assert_eq!(all, [[1, 3, 7], [6, 4, 0], [0, 1, 3], [7, 6, 4]]);
}

#[test]
fn sums_run_along_every_axis_in_every_mode() {
    let cases = MODES.into_iter().flat_map(|mode| (0..3).map(move |axis| (axis, mode)));
    on_the_device(|stream| {
        sampled(stream, cases, 4).for_each(|(axis, mode)| check(stream, PLAIN, &[3, 7, 37], axis, mode));
    });
}

#[test]
fn any_type_layout_and_rank_is_summed() {
    let cases: [(_, &[usize], _, _); 5] = [
        ((F16, Packed), &[2, 7, 24], 1, MODES[0]),
        ((F16, Shifted), &[5, 197], 1, MODES[3]),
        ((Bf16, Transposed), &[2, 3, 2, 2, 3, 2, 3, 2], 4, MODES[1]),
        (PLAIN, &[3, 1], 1, MODES[2]),
        (PLAIN, &[3, 0], 1, MODES[0]),
    ];
    on_the_device(|stream| {
        sampled(stream, cases, 2).for_each(|(kind, shape, axis, mode)| check(stream, kind, shape, axis, mode));
    });
}

#[test]
fn long_rows_and_columns_carry_their_sums_from_chunk_to_chunk() {
    let cases = [
        ([1, 140_000], 1, MODES[0]),
        ([1, 1_000_000], 1, MODES[0]),
        ([2, 150_001], 1, MODES[1]),
        ([3001, 33], 0, MODES[3]),
    ];
    on_a_full_and_a_weak_device(|stream| {
        for (shape, axis, mode) in sampled(stream, cases, 4) {
            check_values(stream, PLAIN, &shape, axis, mode, &vec![0.7; shape[0] * shape[1]]);
            check(stream, PLAIN, &shape, axis, mode);
        }
    });
}

#[test]
fn sums_of_integers_are_exact_and_wrap() {
    let cases = [
        (((I32, Packed), I64), [68, 20], 0, MODES[3]),
        (((I64, Packed), I64), [2, 70_000], 1, MODES[3]),
        (((I32, Shifted), I64), [3001, 18], 0, MODES[2]),
        (((I8, Shifted), U8), [9, 7], 1, MODES[0]),
        (((Bool, Packed), I32), [1, 70_001], 1, MODES[2]),
        (((U32, Sparse), I64), [9, 33], 1, MODES[1]),
    ];
    on_the_device(|stream| {
        for (types, shape, axis, mode) in sampled(stream, cases, 3) {
            check_integers(stream, types, &shape, axis, mode);
        }
    });
}

#[test]
fn a_broadcast_integer_counts_in_floats() {
    on_the_device(|stream| {
        let (step, mut out) = (stream.upload(&[-2i32]).unwrap(), stream.zeros::<f32>(4).unwrap());
        ml::cumsum(stream, &step, &mut out, Cumsum::new(0)).unwrap();
        assert_eq!(stream.to_vec(&out).unwrap(), [-2.0, -4.0, -6.0, -8.0]);
    });
}

#[test]
fn infinity_and_nan_reach_only_the_later_sums() {
    let mut values = vec![1.0; 2 * 140_000];
    (values[70_002], values[200_003]) = (f32::INFINITY, f32::NAN);
    on_the_device(|stream| check_values(stream, PLAIN, &[2, 140_000], 1, MODES[0], &values));
}

#[test]
fn sums_have_the_same_bits_at_every_call_and_in_a_graph() {
    on_the_device(|stream| {
        let x = stream.upload(&random::<f32>(&mut Rng::with_seed(2), 140_000, 1.0)).unwrap();
        let [mut first, mut second] = [(); 2].map(|()| stream.zeros::<f32>(x.len()).unwrap());
        ml::cumsum(stream, &x, &mut first, Cumsum::new(0)).unwrap();
        let graph = stream.record(|recording| ml::cumsum(recording, &x, &mut second, Cumsum::new(0))).unwrap();
        stream.replay(&graph).unwrap();
        let [first, second] = [&first, &second].map(|sums| stream.to_vec(sums).unwrap());
        assert!(first[139_999] != 0.0 && first == second);
    });
}

#[test]
fn even_a_single_row_is_split_between_bindings() {
    let cases = [([2, 30_000], 1, MODES[3]), ([5, 9000], 0, MODES[2]), ([2, 30_001], 1, MODES[0])];
    on_a_cramped_device(|stream| {
        sampled(stream, cases, 3).for_each(|(shape, axis, mode)| check(stream, PLAIN, &shape, axis, mode));
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let (mut floats, mut bytes) = (stream.zeros::<f32>(6).unwrap(), stream.zeros::<u8>(4).unwrap());
        let (all, forward) = (floats.view_mut(), Cumsum::new(0));
        let (x, flags) = (all.slice(0..4).unwrap(), TensorMut::from_bytes(&mut bytes, Bool, &[4]).unwrap());
        assert_invalid(ml::cumsum(stream, x, x, Cumsum::new(1)), "no axis 1");
        assert_invalid(ml::cumsum(stream, x, all.slice(2..6).unwrap(), forward), "`x` overlaps");
        assert_invalid(ml::cumsum(stream, all, x, forward), "`x` has the shape [6]");
        assert_invalid(ml::cumsum(stream, x, flags, forward), "must be F32");
        assert_invalid(ml::cumsum(stream, flags, flags, forward), "`out` is Bool");
    });
}
