use super::bits::*;
use crate::array::{Form::*, Kind};
use crate::harness::*;
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::SortOrder::{self, Ascending, Descending};
use lapilli::ml::{self, DType, DType::*, TensorMut};
use std::cmp::Ordering;

fn compare(dtype: DType, a: u64, b: u64) -> Ordering {
    if dtype.is_integer() {
        return to_integer(dtype, a).cmp(&to_integer(dtype, b));
    }
    let (a, b) = (to_float(dtype, a), to_float(dtype, b));
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// Any bits, and for half of the elements one of a few values at the ends of the type's range and around zero.
fn element(rng: &mut Rng, dtype: DType) -> u64 {
    let floats = [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -f32::NAN];
    let integers = [0, -1, i64::MAX, i64::MIN, 1 << 31, 1 << 32];
    match rng.usize(..12) {
        6.. => random_bits(rng, dtype),
        at if dtype.is_float() => from_float(dtype, floats[at]),
        at => from_integer(dtype, integers[at]),
    }
}

/// Checks the top k for each of `ks` in both orders.
fn check(stream: &Stream, kind: Kind, index_type: DType, shape: &[usize], axis: usize, ks: &[usize]) {
    let mut rng = Rng::with_seed(1);
    let x = Bits::new(stream, kind, shape, || element(&mut rng, kind.0));
    let (len, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    let value = |row: usize, at: usize| x.elements[(row / inner * len + at) * inner + row % inner];
    for order in [Ascending, Descending] {
        let sorted_row = |row| {
            let mut indices = Vec::from_iter(0..len);
            let ascending = |a, b| compare(kind.0, value(row, a), value(row, b));
            indices.sort_by(|&a, &b| if order == Ascending { ascending(a, b) } else { ascending(b, a) });
            indices
        };
        let rows = Vec::from_iter((0..x.elements.len() / len.max(1)).map(sorted_row));
        for &k in ks {
            let shape = [&shape[..axis], &[k], &shape[axis + 1..]].concat();
            let [mut values, mut indices] =
                [kind.0, index_type].map(|dtype| Bits::dirty(stream, (dtype, kind.1), &shape));
            ml::top_k(stream, x.tensor(), Some(values.tensor_mut()), Some(indices.tensor_mut()), axis, order).unwrap();
            let places = (0..values.elements.len()).map(|at| (at / inner / k * inner + at % inner, at / inner % k));
            indices.assert_equals(places.clone().map(|(row, rank)| rows[row][rank] as u64), (order, len));
            values.assert_equals(places.map(|(row, rank)| value(row, rows[row][rank])), (order, len));
        }
    }
}

#[test]
fn every_type_is_sorted_stably_with_nan_above_all_numbers() {
    on_the_device(|stream| {
        in_parallel(stream, some_kinds(stream, 9).enumerate(), |(number, kind)| {
            check(stream, kind, [U32, I64, I32][number % 3], &[70, 37], 1, &[37, 5]);
        });
    });
}

#[test]
fn rows_of_any_length_give_any_number_of_their_first_elements() {
    on_a_full_and_a_weak_device(|stream| {
        for len in [1, 2, 3, 5, 63, 1023, 1025, 2049, 5001] {
            let ks = [1, 2, 50, 255, 257, 1023, 1030, 3001].into_iter().filter(|&k| k < len).chain([len]);
            check(stream, (F32, Shifted), I32, &[2, len], 1, &Vec::from_iter(ks));
        }
    });
    on_the_device(|stream| check(stream, (I64, Shifted), I64, &[2, 4100], 1, &[7, 1501, 4100]));
}

#[test]
fn any_axis_of_up_to_eight_is_sorted() {
    on_the_device(|stream| {
        for (axis, form) in [(0, Shifted), (3, Transposed), (7, Sparse)] {
            let shape = [5, 2, 1, 7, 2, 3, 2, 3];
            check(stream, (F32, form), I32, &shape, axis, &[2, shape[axis]]);
        }
        check(stream, (F32, Shifted), I32, &[1100, 3], 0, &[0, 1100]);
        check(stream, (F32, Shifted), I32, &[3, 0], 1, &[0]);
    });
}

#[test]
fn the_top_of_a_vocabulary_is_selected() {
    on_the_device(|stream| check(stream, (F32, Shifted), I32, &[128_256], 0, &[50]));
}

#[test]
fn a_long_row_is_sorted() {
    on_the_device(|stream| {
        let (mut rng, len) = (Rng::with_seed(2), if is_sampling(stream) { 70_001 } else { 3_000_001 });
        let values = Vec::from_iter((0..len).map(|_| rng.i32(-50_000..50_000)));
        let x = stream.upload(&values).unwrap();
        let (mut sorted, mut indices) = (stream.zeros::<i32>(len).unwrap(), stream.zeros::<u32>(len).unwrap());
        ml::sort(stream, &x, &mut sorted, 0, Ascending).unwrap();
        ml::argsort(stream, &x, &mut indices, 0, Ascending).unwrap();
        let mut expected = Vec::from_iter(0..len as u32);
        expected.sort_by_key(|&index| values[index as usize]);
        assert!(stream.to_vec(&sorted).unwrap().into_iter().eq(expected.iter().map(|&index| values[index as usize])));
        assert!(stream.to_vec(&indices).unwrap() == expected);
    });
}

#[test]
fn many_rows_are_split_and_one_that_cannot_bind_is_a_limit_error() {
    on_a_cramped_device(|stream| {
        check(stream, (F32, Shifted), I32, &[7, 1500], 1, &[9, 1500]);
        // The first binds, but its scratch memory does not.
        for len in [3000, 5000] {
            let (x, mut out) = (stream.zeros::<f32>(len).unwrap(), stream.zeros::<f32>(len).unwrap());
            assert_past_limit(ml::sort(stream, &x, &mut out, 0, SortOrder::default()));
        }
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let (x, mut buffer) = (stream.zeros::<i32>(3).unwrap(), stream.zeros::<i32>(8).unwrap());
        let (all, mut floats) = (TensorMut::from(&mut buffer), stream.zeros::<f32>(3).unwrap());
        let part = |range| all.slice(0, range).unwrap();
        let top_k = |values, indices| ml::top_k(stream, &x, values, indices, 0, Descending);
        assert_invalid(top_k(None, None), "neither");
        assert_invalid(top_k(Some(part(0..4)), None), "`values` has the shape [4]");
        assert_invalid(top_k(Some(part(0..2)), Some(part(2..5))), "differ");
        assert_invalid(top_k(Some(part(0..2)), Some(part(1..3))), "`values` overlaps `indices`");
        assert_invalid(ml::sort(stream, &x, part(0..2), 0, Ascending), "must have [3]");
        assert_invalid(ml::sort(stream, &x, part(0..3), 1, Ascending), "no axis 1");
        assert_invalid(ml::sort(stream, part(0..3), part(0..3), 0, Ascending), "`x` overlaps");
        assert_invalid(ml::argsort(stream, &x, &mut floats, 0, Ascending), "must be U32, I32 or I64");
    });
}
