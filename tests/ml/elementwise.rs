use crate::{harness::*, reference};
use fastrand::Rng;
use lapilli::{Result, Stream, View, ViewMut, ml};

type Kernel = for<'a> fn(&Stream, View<'a, f32>, View<'a, f32>, ViewMut<'a, f32>) -> Result<()>;
type Operation = (&'static str, Kernel, fn(f64, f64) -> f64);

const OPERATIONS: [Operation; 6] = [
    ("add", |stream, a, b, out| ml::add(stream, a, b, out), |a, b| a + b),
    ("mul", |stream, a, b, out| ml::mul(stream, a, b, out), |a, b| a * b),
    ("silu_mul", |stream, a, b, out| ml::silu_mul(stream, a, b, out), |a, b| reference::silu(a) * b),
    ("scale", |stream, x, _, out| ml::scale(stream, x, out, -0.375), |x, _| x * -0.375),
    ("silu", |stream, x, _, out| ml::silu(stream, x, out), |x, _| reference::silu(x)),
    ("gelu", |stream, x, _, out| ml::gelu(stream, x, out), |x, _| reference::gelu(x)),
];

fn check(stream: &Stream, a: &[f32], b: &[f32], offsets: [usize; 3]) {
    let (left, right) = (Guarded::new(stream, a, offsets[0]), Guarded::new(stream, b, offsets[1]));
    for (name, kernel, definition) in OPERATIONS {
        let mut out = Guarded::dirty(stream, a.len(), offsets[2]);
        kernel(stream, left.view(), right.view(), out.view_mut()).unwrap();
        let expected: Vec<_> = a.iter().zip(b).map(|(&a, &b)| definition(a.into(), b.into())).collect();
        assert_close(&out.read(), &expected, 2e-6, 1e-7, (name, a.len(), offsets));
    }
}

fn check_random(stream: &Stream, len: usize, offsets: [usize; 3]) {
    let mut rng = Rng::with_seed(len as u64);
    check(stream, &random(&mut rng, len, 6.0), &random(&mut rng, len, 2.0), offsets);
}

#[test]
fn the_references_give_known_values() {
    assert!((reference::silu(1.0) - 0.731_058_578_6).abs() < 1e-9);
    assert!((reference::gelu(1.0) - 0.841_191_990_6).abs() < 1e-9);
}

#[test]
fn every_operation_matches_its_reference_at_any_length_and_offset() {
    on_the_device(|stream| {
        for len in [0, 1, 3, 4, 1023, 1024, 5001] {
            for offsets in [[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 3]] {
                check_random(stream, len, offsets);
            }
        }
    });
}

#[test]
fn activations_stay_finite_far_from_zero() {
    let x = [0.0, 20.0, -20.0, 100.0, -100.0, 1e4, -1e4, 1e30, -1e30];
    on_the_device(|stream| check(stream, &x, &[1.0; 9], [0; 3]));
}

#[test]
fn a_view_larger_than_a_binding_is_split() {
    on_a_cramped_device(|stream| {
        check_random(stream, CRAMPED_RANGE + 3, [0, 0, 0]);
        check_random(stream, CRAMPED_RANGE + 3, [1, 55, 30]);
    });
}

#[test]
fn the_output_may_be_either_input_or_both() {
    on_the_device(|stream| {
        let (mut a, mut b) = (Guarded::new(stream, &[1.0, 2.0, 3.0], 1), Guarded::new(stream, &[4.0, 5.0, 6.0], 0));
        let (x, y) = (a.view_mut(), b.view_mut());
        ml::add(stream, x, y, x).unwrap();
        ml::mul(stream, x, y, y).unwrap();
        ml::add(stream, x, x, x).unwrap();
        assert_eq!((a.read(), b.read()), (vec![10.0, 14.0, 18.0], vec![20.0, 35.0, 54.0]));
    });
}

#[test]
fn unequal_lengths_and_a_partial_overlap_are_errors() {
    on_the_device(|stream| {
        let mut buffer = stream.zeros::<f32>(16).unwrap();
        let all = buffer.view_mut();
        let part = |range| all.slice(range).unwrap();
        assert_invalid(ml::add(stream, part(0..4), part(4..7), part(8..12)), "`b` has 3 elements");
        assert_invalid(ml::silu(stream, part(0..4), part(3..7)), "`x` overlaps");
    });
}
