use crate::{harness::*, reference};
use fastrand::Rng;
use lapilli::{Stream, ml};

const EPSILON: f32 = 1e-5;

/// `exp` loses a bit for each doubling of its argument, and a lane's sum grows with the row.
const TOLERANCE: f64 = 2e-5;

fn check_softmax(stream: &Stream, values: &[f32], width: usize, offset: usize) {
    let (x, mut out) = (Guarded::new(stream, values, offset), Guarded::dirty(stream, values.len(), 2 * offset));
    ml::softmax(stream, x.view(), out.view_mut(), width).unwrap();
    let expected: Vec<_> = values.chunks(width).flat_map(reference::softmax).collect();
    assert_close(&out.read(), &expected, TOLERANCE, 1e-30, ("softmax", values.len(), width, offset));
}

fn check(stream: &Stream, rows: usize, width: usize, offset: usize) {
    let mut rng = Rng::with_seed(width as u64);
    let (values, weights) = (random(&mut rng, rows * width, 8.0), random(&mut rng, width, 2.0));
    check_softmax(stream, &values, width, offset);

    let (x, weight) = (Guarded::new(stream, &values, 0), Guarded::new(stream, &weights, offset));
    let mut out = Guarded::dirty(stream, values.len(), 0);
    ml::rms_norm(stream, x.view(), weight.view(), out.view_mut(), EPSILON).unwrap();
    let expected: Vec<_> = values.chunks(width).flat_map(|row| reference::rms_norm(row, &weights, EPSILON)).collect();
    assert_close(&out.read(), &expected, TOLERANCE, 0.0, ("rms_norm", rows, width, offset));
}

#[test]
fn the_references_give_known_values() {
    assert_close(&[0.25f32, 0.75], &reference::softmax(&[0.0, 3f64.ln()]), 1e-12, 0.0, "softmax");
    assert_close(&[0.2f32, -2.8], &reference::rms_norm(&[1.0, 7.0], &[1.0, -2.0], 0.0), 1e-7, 0.0, "rms_norm");
}

#[test]
fn rows_of_any_width_and_offset_match_the_reference() {
    on_a_full_and_a_weak_device(|stream| {
        for (rows, width, offset) in
            [(0, 5, 0), (300, 1, 0), (70, 31, 0), (9, 200, 0), (1, 576, 0), (3, 576, 1), (3, 4096, 0), (2, 40_001, 3)]
        {
            check(stream, rows, width, offset);
        }
    });
}

#[test]
fn a_row_of_a_million_elements_is_summed_whole() {
    on_a_full_and_a_weak_device(|stream| {
        check(stream, 1, 1_000_000, 0);
        check(stream, 1, 1_000_001, 0);
    });
}

#[test]
fn softmax_gives_zeros_where_it_is_masked_and_survives_huge_scores() {
    const MASK: f32 = f32::NEG_INFINITY;
    let rows = [[MASK; 3], [MASK, 2.0, MASK], [1e4, 1e4, -1e4], [-3e38, -3e38, MASK], [f32::MIN, f32::MAX, 0.0]];
    let mut long = vec![MASK; 2 * 40_001];
    long[40_000] = -5.0;
    on_a_full_and_a_weak_device(|stream| {
        check_softmax(stream, rows.as_flattened(), 3, 0);
        check_softmax(stream, &long, 40_001, 0);
    });
}

#[test]
fn nan_spoils_its_own_row_of_a_softmax_and_no_other() {
    on_the_device(|stream| {
        let mut x = stream.upload(&[1.0, f32::NAN, 1.0, 0.0, f32::NEG_INFINITY, 0.0]).unwrap();
        let x = x.view_mut();
        ml::softmax(stream, x, x, 3).unwrap();
        let out = stream.to_vec(x).unwrap();
        assert!(out[..3].iter().all(|value| value.is_nan()), "{out:?}");
        assert_close(&out[3..], &[0.5, 0.0, 0.5], TOLERANCE, 0.0, "the second row");
    });
}

#[test]
fn both_work_in_place_on_rows_that_are_read_twice() {
    let mut rng = Rng::with_seed(1);
    let (values, weights) = (random(&mut rng, 40_001, 8.0), random(&mut rng, 40_001, 2.0));
    on_the_device(|stream| {
        let (mut x, weight) = (Guarded::new(stream, &values, 1), stream.upload(&weights).unwrap());
        let view = x.view_mut();
        ml::rms_norm(stream, view, &weight, view, EPSILON).unwrap();
        ml::softmax(stream, view, view, values.len()).unwrap();
        let expected = reference::softmax(&reference::rms_norm(&values, &weights, EPSILON));
        assert_close(&x.read(), &expected, TOLERANCE, 0.0, "in place");
    });
}

#[test]
fn rows_are_split_between_bindings_and_a_row_that_cannot_bind_is_an_error() {
    on_a_cramped_device(|stream| {
        check(stream, 401, 200, 0);
        check(stream, 1000, 31, 1);
        let mut x = stream.zeros::<f32>(CRAMPED_RANGE / 4 + 1).unwrap();
        let x = x.view_mut();
        assert_past_limit(ml::softmax(stream, x, x, x.len()));
        let fits = x.slice(0..CRAMPED_RANGE / 4).unwrap();
        ml::softmax(stream, fits, fits, fits.len()).unwrap();
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let mut buffer = stream.zeros::<f32>(32).unwrap();
        let all = buffer.view_mut();
        let part = |range| all.slice(range).unwrap();
        assert_invalid(ml::softmax(stream, part(0..8), part(8..16), 3), "not whole rows of 3");
        assert_invalid(ml::softmax(stream, part(0..8), part(8..16), 0), "not whole rows of 0");
        assert_invalid(ml::softmax(stream, part(0..8), part(4..12), 4), "`x` overlaps");
        assert_invalid(ml::rms_norm(stream, part(0..8), part(8..12), part(8..16), EPSILON), "`weight` overlaps");
        assert_invalid(ml::rms_norm(stream, part(0..8), part(16..20), part(8..16), f32::NAN), "`epsilon`");
    });
}
