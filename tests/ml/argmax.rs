use crate::harness::*;
use fastrand::Rng;
use lapilli::{Stream, ml};

fn argmax(stream: &Stream, values: &[f32], rows: usize, offset: usize) -> Vec<u32> {
    let (x, mut out) = (Guarded::new(stream, values, offset), Guarded::dirty(stream, rows, offset));
    ml::argmax(stream, x.view(), out.view_mut()).unwrap();
    out.read()
}

/// The values are negative, so that padding of zero would win, and few, so that long rows have ties.
fn check(stream: &Stream, rows: usize, width: usize, offset: usize) {
    let mut rng = Rng::with_seed(width as u64);
    let values: Vec<_> = (0..rows * width).map(|_| -f32::from(rng.u16(1..5000))).collect();
    let first_best = |row: &[f32]| (0..width).fold(0, |best, i| if row[i] > row[best] { i } else { best }) as u32;
    let expected: Vec<_> = values.chunks(width).map(first_best).collect();
    assert_eq!(argmax(stream, &values, rows, offset), expected, "{rows} rows of {width} at {offset}");
}

#[test]
fn the_first_largest_element_of_each_row_is_found() {
    on_a_full_and_a_weak_device(|stream| {
        for (rows, width, offset) in
            [(0, 1, 0), (200, 1, 0), (67, 10, 1), (5, 300, 0), (2, 49_152, 0), (3, 50_257, 0), (1, 128_256, 1)]
        {
            check(stream, rows, width, offset);
        }
    });
}

#[test]
fn the_last_of_a_million_elements_can_win() {
    let mut values = vec![1.0; 1_000_003];
    values[1_000_002] = 1.000_000_1;
    on_a_full_and_a_weak_device(|stream| assert_eq!(argmax(stream, &values, 1, 0), [1_000_002]));
}

#[test]
fn nan_wins_zeros_are_equal_and_a_masked_row_gives_its_first_index() {
    const INFINITY: f32 = f32::INFINITY;
    let rows = [[INFINITY, -f32::NAN, f32::NAN], [-1.0, -0.0, 0.0], [-INFINITY; 3], [0.0, -1e-45, 1e-45]];
    on_the_device(|stream| assert_eq!(argmax(stream, rows.as_flattened(), 4, 0), [1, 1, 0, 2]));
}

#[test]
fn rows_are_split_between_bindings_and_a_row_that_cannot_bind_is_an_error() {
    on_a_cramped_device(|stream| {
        check(stream, 100, 300, 0);
        check(stream, 9000, 1, 1);
        let (x, mut out) = (stream.zeros::<f32>(CRAMPED_RANGE).unwrap(), stream.zeros::<u32>(2).unwrap());
        assert_past_limit(ml::argmax(stream, &x, &mut out));
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let (mut x, mut out) = (stream.zeros::<f32>(7).unwrap(), stream.zeros::<u32>(2).unwrap());
        assert_invalid(ml::argmax(stream, &x, &mut out), "not 2 equal rows");
        assert_invalid(ml::argmax(stream, x.slice(0..0).unwrap(), &mut out), "empty");
        let x = x.view_mut();
        assert_invalid(ml::argmax(stream, x, x.slice(0..1).unwrap().cast::<u32>().unwrap()), "`x` overlaps");
    });
}
