use crate::harness::*;
use bytemuck::cast_slice;
use fastrand::Rng;
use lapilli::{
    Stream,
    ml::{self, bf16, f16},
};
use std::any::type_name;

/// Every other row of a table in a random order, and some indices past its end.
fn some_indices(rng: &mut Rng, rows: usize) -> Vec<u32> {
    let mut indices: Vec<_> = (0..rows as u32).step_by(2).chain([rows as u32, 1 << 31, u32::MAX]).collect();
    rng.shuffle(&mut indices);
    indices
}

fn check_gather<T: Number>(stream: &Stream, rows: usize, width: usize, offset: usize) {
    let mut rng = Rng::with_seed(width as u64);
    let (values, indices) = (random::<T>(&mut rng, rows * width, 4.0), some_indices(&mut rng, rows).repeat(2));
    let (table, at) = (Guarded::new(stream, &values, offset), Guarded::new(stream, &indices, offset));
    let mut out = Guarded::new(stream, &vec![9.0; indices.len() * width], 0);
    ml::gather(stream, table.view(), at.view(), out.view_mut()).unwrap();

    for (row, index) in out.read().chunks(width).zip(indices) {
        let case = (type_name::<T>(), rows, width, offset, index);
        match values.chunks(width).nth(index as usize) {
            Some(expected) => assert_close(row, &crate::reference::widen(expected), 0.0, 0.0, case),
            None => assert!(row.iter().all(|value| value.is_nan()), "{case:?}"),
        }
    }
}

fn check_scatter<T: Number>(stream: &Stream, rows: usize, width: usize, offset: usize) {
    let mut rng = Rng::with_seed(width as u64);
    let (mut expected, indices) = (random::<T>(&mut rng, rows * width, 4.0), some_indices(&mut rng, rows));
    let values = random::<f32>(&mut rng, indices.len() * width, 4.0);
    let (x, at) = (Guarded::new(stream, &values, 0), Guarded::new(stream, &indices, offset));
    let mut table = Guarded::new(stream, &expected, offset);
    ml::scatter(stream, x.view(), at.view(), table.view_mut()).unwrap();

    for (row, index) in values.chunks(width).zip(indices) {
        let target = expected.chunks_mut(width).nth(index as usize).unwrap_or_default();
        target.iter_mut().zip(row).for_each(|(target, &value)| *target = T::round(value));
    }
    let same = cast_slice::<T, u8>(&table.read()) == cast_slice::<T, u8>(&expected);
    assert!(same, "{:?}", (type_name::<T>(), rows, width, offset));
}

const SHAPES: [(usize, usize, usize); 6] = [(0, 8, 0), (1, 3, 1), (9, 1, 0), (50, 576, 0), (7, 576, 1), (21, 77, 2)];

#[test]
fn gather_widens_the_named_rows_and_gives_nan_for_a_bad_index() {
    on_the_device(|stream| {
        for (rows, width, offset) in SHAPES {
            check_gather::<f32>(stream, rows, width, offset);
            check_gather::<f16>(stream, rows, width, offset);
            check_gather::<bf16>(stream, rows, width, offset);
        }
    });
}

#[test]
fn scatter_writes_the_named_rows_alone_and_drops_a_bad_index() {
    on_a_full_and_a_weak_device(|stream| {
        for (rows, width, offset) in SHAPES {
            check_scatter::<f32>(stream, rows, width, offset);
            check_scatter::<f16>(stream, rows, width, offset);
            check_scatter::<bf16>(stream, rows, width, offset);
        }
    });
}

#[test]
fn scatter_rounds_to_the_nearest_even_at_every_magnitude() {
    fn check<T: Number>(stream: &Stream, values: &[f32]) {
        let (x, index) = (stream.upload(values).unwrap(), stream.zeros::<u32>(1).unwrap());
        let mut table = stream.zeros::<T>(values.len()).unwrap();
        ml::scatter(stream, &x, &index, &mut table).unwrap();
        for (&value, actual) in values.iter().zip(stream.to_vec(&table).unwrap()) {
            let (actual, expected): (f64, f64) = (actual.into(), T::round(value).into());
            let same = actual.to_bits() == expected.to_bits() || actual.is_nan() && expected.is_nan();
            assert!(same, "{value:e} became {actual:e} as {}, and should be {expected:e}", type_name::<T>());
        }
    }
    // Every value, and every tie between two values, of both types is a multiple of 2^12 in the bits of an f32.
    let around = |high: u32| [0, 1, 0xfff].map(|low| f32::from_bits(high << 12 | low));
    let values: Vec<_> = (0..1 << 20).flat_map(around).collect();
    on_the_device(|stream| {
        check::<f16>(stream, &values);
        check::<bf16>(stream, &values);
    });
}

#[test]
fn the_result_of_argmax_picks_a_row_with_no_wait() {
    on_the_device(|stream| {
        let (logits, table) =
            (stream.upload(&[1.0f32, 5.0, 2.0]).unwrap(), stream.upload(&[7.0f32, 8.0, 9.0]).unwrap());
        let (mut token, mut out) = (stream.zeros::<u32>(1).unwrap(), stream.zeros::<f32>(1).unwrap());
        ml::argmax(stream, &logits, &mut token).unwrap();
        ml::gather(stream, &table, &token, &mut out).unwrap();
        assert_eq!(stream.to_vec(&out).unwrap(), [8.0]);
    });
}

#[test]
fn tables_and_rows_larger_than_a_binding_are_split() {
    on_a_cramped_device(|stream| {
        for (rows, width, offset) in [(50, 576, 0), (301, 77, 1), (9000, 1, 1)] {
            check_gather::<f16>(stream, rows, width, offset);
            check_scatter::<f16>(stream, rows, width, offset);
        }
    });
}

#[test]
fn no_indices_is_no_work_and_bad_arguments_are_named() {
    on_the_device(|stream| {
        let (mut buffer, indices) = (stream.zeros::<f32>(32).unwrap(), stream.zeros::<u32>(2).unwrap());
        let (all, none) = (buffer.view_mut(), indices.slice(0..0).unwrap());
        let part = |range| all.slice(range).unwrap();
        ml::gather(stream, part(0..9), none, part(9..9)).unwrap();
        ml::scatter(stream, part(9..9), none, part(0..9)).unwrap();
        assert_invalid(ml::gather(stream, part(0..9), &indices, part(9..14)), "`out` has 5 elements");
        assert_invalid(ml::gather(stream, part(0..9), &indices, part(9..13)), "not whole rows of 2");
        assert_invalid(ml::gather(stream, part(0..8), &indices, part(4..8)), "`table` overlaps");
        assert_invalid(ml::scatter(stream, part(4..8), &indices, part(0..8)), "`x` overlaps");
    });
}
