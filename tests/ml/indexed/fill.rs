use super::bits::*;
use crate::array::{Form::*, Kind};
use crate::harness::*;
use lapilli::Stream;
use lapilli::ml::{self, DType::*, Scalar};

fn check_range(stream: &Stream, kind: Kind, len: usize) {
    let (mut out, dtype) = (Bits::dirty(stream, kind, &[len]), kind.0);
    if dtype.is_float() {
        ml::arange(stream, out.tensor_mut(), 7, -0.25).unwrap();
        out.assert_equals((0..len).map(|at| from_float(dtype, 7.0 - 0.25 * at as f32)), "floats");
    } else {
        // It passes through zero, and carries between the words.
        let step = (1i64 << 50) + 0xffff_fffd;
        ml::arange(stream, out.tensor_mut(), -5 * step, step).unwrap();
        out.assert_equals((0..len as i64).map(|at| from_integer(dtype, (at - 5).wrapping_mul(step))), "integers");
    }
}

#[test]
fn ranges_are_exact_for_integers() {
    on_the_device(|stream| {
        in_parallel(stream, some_kinds(stream, 5), |kind| {
            [0, 1, 4099].into_iter().for_each(|len| check_range(stream, kind, len))
        });
    });
    on_a_cramped_device(|stream| check_range(stream, (I64, Shifted), 9001));
}

#[test]
fn a_range_of_floats_rounds_each_index_once() {
    on_the_device(|stream| {
        let (first, len) = ((1 << 24) - 9, (1 << 24) + 99);
        let mut out = stream.zeros::<f32>(len).unwrap();
        ml::arange(stream, &mut out, 0, 1).unwrap();
        let expected = Vec::from_iter((first..len).map(|index| index as f32));
        assert_eq!(stream.to_vec(out.slice(first..).unwrap()).unwrap(), expected);
    });
}

#[test]
fn a_fill_sets_every_element_and_no_other() {
    on_the_device(|stream| {
        in_parallel(stream, some_kinds(stream, 5), |kind| {
            for shape in [&[][..], &[3, 0], &[5, 7], &[2, 1, 3, 2, 2, 3, 2, 3]] {
                let mut out = Bits::dirty(stream, kind, shape);
                ml::fill(stream, out.tensor_mut(), -3).unwrap();
                out.assert_equals(coordinates(shape).map(|_| from_integer(kind.0, -3)), "fill");
            }
        });
    });
}

#[test]
fn a_scalar_converts_as_an_element_does() {
    on_the_device(|stream| {
        let cases: [(Scalar, _, u64); 8] = [
            (300.7.into(), U8, 255),
            (300.into(), U8, 44),
            ((-1.9).into(), I64, u64::MAX),
            (f32::NAN.into(), I32, 0),
            (f32::NAN.into(), Bool, 1),
            ((1i64 << 32).into(), Bool, 1),
            (70_000.into(), F16, 0x7c00),
            // Just above a tie, which rounding to f32 first would make one.
            ((-(1i64 << 32) - (1 << 24) - 1).into(), Bf16, 0xcf81),
        ];
        for (value, dtype, expected) in cases {
            let mut out = Bits::dirty(stream, (dtype, Shifted), &[1]);
            ml::fill(stream, out.tensor_mut(), value).unwrap();
            out.assert_equals([expected], value);
        }
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let mut out = Bits::dirty(stream, (I32, Packed), &[2, 2]);
        assert_invalid(ml::arange(stream, out.tensor_mut(), 0, 1), "must have one axis");
        assert_invalid(ml::arange(stream, out.tensor_mut().reshape(&[4]).unwrap(), 0, 0.5), "must be integers");
    });
}
