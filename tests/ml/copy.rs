use crate::array::{Form::*, *};
use crate::harness::*;
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::{self, DType::*, Element, Tensor, bf16, f16};
use std::any::type_name;

fn check(stream: &Stream, from: Kind, to: Kind, shape: &[usize], out_shape: &[usize]) {
    let x = Array::random(stream, &mut Rng::with_seed(1), from, shape, 1000.0);
    let mut out = Array::dirty(stream, to, out_shape);
    ml::copy(stream, x.tensor(), out.tensor_mut()).unwrap();
    let same_len = x.values.len() == out_shape.iter().product::<usize>();
    out.assert_equals(&if same_len { x.values } else { x.broadcast(out_shape) }, (from, shape));
}

const PAIRS: [(Kind, Kind); 6] = [
    (PLAIN, (F16, Padded)),
    ((F32, Transposed), PLAIN),
    ((F16, Packed), (F16, Transposed)),
    ((Bf16, Transposed), (F16, Shifted)),
    ((F16, Shifted), (Bf16, Sparse)),
    ((U32, Sparse), (U32, Transposed)),
];

#[test]
fn elements_move_between_any_types_and_layouts() {
    on_the_device(|stream| {
        for (from, to) in PAIRS {
            for shape in [&[0, 9][..], &[3, 5], &[64, 96], &[33, 67], &[37, 2, 3, 9]] {
                check(stream, from, to, shape, shape);
            }
            check(stream, from, to, &[9, 1, 35], &[2, 9, 3, 35]);
        }
        check(stream, (F32, ChannelsLast), PLAIN, &[2, 11, 5, 7], &[2, 11, 5, 7]);
    });
}

#[test]
fn shapes_with_as_many_elements_pair_them_in_order() {
    on_the_device(|stream| {
        for (from, to) in [((F32, Transposed), PLAIN), (PLAIN, (F16, Padded)), ((F32, Transposed), (F16, Padded))] {
            check(stream, from, to, &[3, 5, 7], &[7, 15]);
            check(stream, from, to, &[12, 10], &[3, 4, 2, 5]);
        }
    });
}

#[test]
fn a_transpose_larger_than_a_binding_is_split() {
    on_a_cramped_device(|stream| check(stream, (F32, Transposed), (F16, Shifted), &[131, 257], &[131, 257]));
}

#[test]
fn a_cast_rounds_to_the_nearest_even_at_every_magnitude() {
    fn check<T: Number + Element>(stream: &Stream, values: &[f32]) {
        let (x, mut out) = (stream.upload(values).unwrap(), stream.zeros::<T>(values.len()).unwrap());
        ml::copy(stream, &x, &mut out).unwrap();
        for (&value, actual) in values.iter().zip(stream.to_vec(&out).unwrap()) {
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
fn a_copy_within_one_type_keeps_every_bit() {
    let every: Vec<_> = (0..=u16::MAX).map(f16::from_bits).collect();
    on_the_device(|stream| {
        let (x, mut out) = (stream.upload(&every).unwrap(), stream.zeros::<f16>(every.len()).unwrap());
        ml::copy(stream, Tensor::new(&x, &[256, 256]).unwrap().transpose(0, 1).unwrap(), &mut out).unwrap();
        let bits = stream.to_vec(&out).unwrap().into_iter().map(f16::to_bits);
        assert!(bits.eq((0..=u16::MAX).map(u16::swap_bytes)));
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let (mut x, indices) = (stream.zeros::<f32>(6).unwrap(), stream.zeros::<u32>(6).unwrap());
        assert_invalid(ml::copy(stream, indices.slice(..4).unwrap(), indices.share().view_mut()), "must broadcast");
        let x = x.view_mut();
        assert_invalid(ml::copy(stream, Tensor::new(x, &[2, 3]).unwrap().transpose(0, 1).unwrap(), x), "`x` overlaps");
    });
}
