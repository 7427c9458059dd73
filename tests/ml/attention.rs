use crate::{harness::*, reference};
use fastrand::Rng;
use lapilli::{
    Stream,
    ml::{self, Attention, bf16, f16},
};
use std::any::type_name;

/// Query heads, key-value heads, and the head size.
type Shape = (usize, usize, usize);

const SMOL: Shape = (9, 3, 64);

/// Attends to `length` rows of a cache of `rows`, whose other rows are poison: into another view, and then in place.
fn check<T: Number>(stream: &Stream, shape: Shape, length: usize, rows: usize, offset: usize) {
    let ((heads, kv_heads, head_size), mut rng) = (shape, Rng::with_seed(length as u64));
    let width = kv_heads * head_size;
    let query = random::<f32>(&mut rng, heads * head_size, 4.0);
    let [keys, values] = [(); 2].map(|()| random::<T>(&mut rng, length * width, 1.0));
    let expected = reference::attention(&query, (&keys, &values), width, head_size, 1.0 / (head_size as f64).sqrt());

    let cache = |used: Vec<T>| Guarded::new(stream, &[used, poison((rows - length) * width)].concat(), offset);
    let (keys, values, used) = (cache(keys), cache(values), Guarded::new(stream, &[length as u32], offset));
    let (mut query, mut out) = (Guarded::new(stream, &query, offset), Guarded::dirty(stream, query.len(), 1));
    let mut attention = Attention::builder(heads, head_size).kv_heads(kv_heads).build(stream).unwrap();
    let view = query.view_mut();
    for out in [out.view_mut(), view] {
        ml::attention(stream, view, keys.view(), values.view(), used.view(), out, &mut attention).unwrap();
    }
    assert_close(&out.read(), &expected, 0.0, 5e-6, (type_name::<T>(), shape, length, rows, offset));
    assert_eq!(query.read(), out.read());
}

#[test]
fn the_reference_gives_a_known_value() {
    let out = reference::attention(&[1.0, 0.0], (&[0.0, 1.0], &[4.0, 8.0]), 1, 1, 3f64.ln());
    assert_close(&[7.0f32, 6.0], &out, 1e-12, 0.0, "weights of 1:3, and equal ones");
}

#[test]
fn any_length_matches_the_reference_whatever_lies_past_it() {
    on_a_full_and_a_weak_device(|stream| {
        for (length, rows) in [(1, 1), (1, 200), (37, 37), (129, 250), (700, 700), (5, 3000), (2999, 3000)] {
            check::<f16>(stream, SMOL, length, rows, 0);
        }
    });
}

#[test]
fn any_head_size_and_grouping_matches_the_reference() {
    on_a_full_and_a_weak_device(|stream| {
        for shape in [(1, 1, 1), (4, 1, 19), (2, 2, 80), (4, 2, 256)] {
            for length in [45, 1100] {
                check::<f16>(stream, shape, length, length + 2, 0);
                check::<f32>(stream, shape, length, length + 2, 0);
            }
        }
    });
}

#[test]
fn every_type_works_at_an_odd_offset() {
    on_the_device(|stream| {
        check::<f32>(stream, SMOL, 70, 71, 1);
        check::<f16>(stream, SMOL, 70, 71, 1);
        check::<bf16>(stream, SMOL, 70, 71, 3);
    });
}

#[test]
fn a_cache_of_a_million_rows_is_read_whole() {
    on_the_device(|stream| check::<f16>(stream, (1, 1, 8), 1_000_000, 1_000_000, 0));
}

#[test]
fn a_length_of_zero_gives_zeros() {
    on_a_full_and_a_weak_device(|stream| {
        for rows in [0, 10, 3000] {
            check::<f16>(stream, SMOL, 0, rows, 0);
        }
    });
}

#[test]
fn a_length_past_the_cache_gives_nan() {
    on_the_device(|stream| {
        let mut attention = Attention::builder(2, 64).build(stream).unwrap();
        for (rows, length) in [(0, 1), (10, 11), (3000, 3001), (3000, u32::MAX)] {
            let (cache, length) = (stream.zeros::<f16>(rows * 128).unwrap(), stream.upload(&[length]).unwrap());
            let (query, mut out) = (stream.zeros::<f32>(128).unwrap(), stream.zeros::<f32>(128).unwrap());
            ml::attention(stream, &query, &cache, &cache, &length, &mut out, &mut attention).unwrap();
            assert!(stream.to_vec(&out).unwrap().iter().all(|value| value.is_nan()), "{rows} rows");
        }
    });
}

#[test]
fn a_large_scale_picks_the_best_row_and_nothing_overflows() {
    on_the_device(|stream| {
        let mut attention = Attention::builder(1, 1).scale(1e4).build(stream).unwrap();
        let (keys, values) =
            (stream.upload(&[-9.0f32, 3.0, 2.9]).unwrap(), stream.upload(&[1.0f32, 2.0, 3.0]).unwrap());
        let (query, length) = (stream.upload(&[1.0f32]).unwrap(), stream.upload(&[3u32]).unwrap());
        let mut out = stream.zeros::<f32>(1).unwrap();
        ml::attention(stream, &query, &keys, &values, &length, &mut out, &mut attention).unwrap();
        assert_close(&stream.to_vec(&out).unwrap(), &[2.0], 1e-6, 0.0, "the second row");
    });
}

#[test]
fn a_cache_larger_than_a_binding_is_split() {
    on_a_cramped_device(|stream| {
        for (length, offset) in [(0, 0), (3, 0), (199, 0), (200, 1)] {
            check::<f16>(stream, SMOL, length, 200, offset);
        }
        check::<f32>(stream, (2, 1, 1), 20_000, 30_000, 0);
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        assert_invalid(Attention::builder(0, 64).build(stream), "number of heads");
        assert_invalid(Attention::builder(1, 257).build(stream), "head size");
        assert_invalid(Attention::builder(9, 64).kv_heads(2).build(stream), "cannot share 2");
        assert_invalid(Attention::builder(9, 64).kv_heads(0).build(stream), "cannot share 0");
        assert_invalid(Attention::builder(9, 64).scale(f32::NAN).build(stream), "scale");

        let mut attention = Attention::builder(2, 2).build(stream).unwrap();
        let (mut buffer, lengths) = (stream.zeros::<f32>(32).unwrap(), stream.zeros::<u32>(2).unwrap());
        let all = buffer.view_mut();
        let mut attend = |query, keys, values, length, out| {
            let [query, keys, values, out] = [query, keys, values, out].map(|range| all.slice(range).unwrap());
            ml::attention(stream, query, keys, values, lengths.slice(length).unwrap(), out, &mut attention)
        };
        assert_invalid(attend(0..3, 8..16, 16..24, 0..1, 4..8), "`query` has 3");
        assert_invalid(attend(0..4, 8..16, 16..20, 0..1, 4..8), "`values` has 4");
        assert_invalid(attend(0..4, 8..14, 16..22, 0..1, 4..8), "not whole rows of 4");
        assert_invalid(attend(0..4, 8..16, 16..24, 0..2, 4..8), "`length` has 2");
        assert_invalid(attend(0..4, 8..16, 16..24, 0..1, 8..12), "`keys` overlaps");
    });
}
