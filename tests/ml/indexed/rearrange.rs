use super::bits::*;
use crate::array::{Array, Form::*, Kind};
use crate::harness::*;
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::{self, DType::*, Padding, Scalar, TensorMut};

const PADDINGS: [Padding; 4] = [Padding::Constant(Scalar::Integer(-3)), Padding::Reflect, Padding::Edge, Padding::Wrap];

/// Where a coordinate outside `0..len` leads, by stepping as the border does.
fn continued(padding: Padding, mut at: isize, len: isize) -> Option<usize> {
    while !(0..len).contains(&at) {
        at = match padding {
            Padding::Edge => at.clamp(0, len - 1),
            Padding::Wrap => at - at.signum() * len,
            Padding::Reflect if len == 1 => 0,
            Padding::Reflect if at < 0 => -at,
            Padding::Reflect => 2 * (len - 1) - at,
            _ => return None,
        };
    }
    Some(at as usize)
}

fn check_pad(stream: &Stream, kind: Kind, shape: &[usize], amounts: &[[isize; 2]], padding: Padding) {
    let x = Bits::random(stream, &mut Rng::with_seed(1), kind, shape);
    let padded = shape.iter().zip(amounts).map(|(&len, [before, after])| (len as isize + before + after) as usize);
    let mut out = Bits::dirty(stream, kind, &Vec::from_iter(padded));
    ml::pad(stream, x.tensor(), out.tensor_mut(), amounts, padding).unwrap();
    let source = |(axis, &at): (usize, &usize)| {
        let [before, after] = amounts[axis];
        let within =
            continued(padding, at as isize - before.max(0), shape[axis] as isize + before.min(0) + after.min(0));
        within.map(|at| at + before.min(0).unsigned_abs())
    };
    let element = |at: Vec<usize>| match at.iter().enumerate().map(source).collect::<Option<Vec<_>>>() {
        Some(at) => x.at(&at),
        None => from_integer(kind.0, -3),
    };
    out.assert_equals(coordinates(&out.shape).map(element), (amounts, padding));
}

fn check_flip(stream: &Stream, kind: Kind, shape: &[usize], axes: &[usize]) {
    let (x, mut out) = (Bits::random(stream, &mut Rng::with_seed(2), kind, shape), Bits::dirty(stream, kind, shape));
    ml::flip(stream, x.tensor(), out.tensor_mut(), axes).unwrap();
    let element = |mut at: Vec<usize>| {
        axes.iter().for_each(|&axis| at[axis] = shape[axis] - 1 - at[axis]);
        x.at(&at)
    };
    out.assert_equals(coordinates(shape).map(element), axes);
}

fn check_triangles(stream: &Stream, kind: Kind, x_shape: &[usize], shape: &[usize], diagonals: &[i64]) {
    let x = Bits::random(stream, &mut Rng::with_seed(3), kind, x_shape);
    for (&diagonal, is_upper) in diagonals.iter().flat_map(|diagonal| [(diagonal, true), (diagonal, false)]) {
        let (mut out, triangle) = (Bits::dirty(stream, kind, shape), if is_upper { ml::triu } else { ml::tril });
        triangle(stream, x.tensor(), out.tensor_mut(), diagonal).unwrap();
        let element = |at: Vec<usize>| {
            let own = at[at.len() - 1] as i64 - at[at.len() - 2] as i64;
            if own == diagonal || (own > diagonal) == is_upper { x.at(&at) } else { 0 }
        };
        out.assert_equals(coordinates(shape).map(element), (diagonal, is_upper));
    }
}

#[test]
fn padding_continues_each_side_by_its_own_amount() {
    on_the_device(|stream| {
        in_parallel(stream, some_kinds(stream, 4).enumerate(), |(number, kind)| {
            let padding = PADDINGS[number % 4];
            check_pad(stream, kind, &[2, 3, 9, 13], &[[0, 0], [0, 0], [1, 2], [3, 1]], padding);
            check_pad(stream, kind, &[3, 1, 2], &[[11, 7], [2, 3], [6, 9]], padding);
            check_pad(stream, kind, &[7, 9], &[[-2, 8], [4, -3]], padding);
            check_pad(stream, kind, &[5, 3, 8], &[[2, 1], [0, 0], [0, 0]], padding);
            check_pad(stream, kind, &[2, 1, 2, 2, 1, 2, 2, 3], &[[1, 0], [0, 1], [0, 0], [1, 1]].repeat(2), padding);
            check_pad(stream, kind, &[0, 3], &[[0, 0], [1, 1]], padding);
        });
        check_pad(stream, (I8, Packed), &[0, 3], &[[2, 3], [0, 0]], PADDINGS[0]);
    });
}

#[test]
fn flips_reverse_the_named_axes() {
    on_the_device(|stream| {
        in_parallel(stream, some_kinds(stream, 3), |kind| {
            for axes in [&[2][..], &[0], &[1, 2, 0], &[]] {
                check_flip(stream, kind, &[3, 2, 12], axes);
            }
        });
        check_flip(stream, (U8, Shifted), &[2, 3, 1, 2, 2, 3, 2, 3], &[0, 2, 3, 5, 6, 7]);
        check_flip(stream, (U8, Shifted), &[3, 0], &[1]);
    });
}

#[test]
fn triangles_keep_one_side_of_any_diagonal() {
    on_the_device(|stream| {
        in_parallel(stream, some_kinds(stream, 4), |kind| {
            check_triangles(stream, kind, &[2, 9, 12], &[2, 9, 12], &[0, 1, -3, 11, -40, i64::MAX, i64::MIN]);
        });
        check_triangles(stream, (I8, Transposed), &[2, 1, 2, 1, 2, 2, 1, 5], &[2, 2, 2, 2, 2, 2, 3, 5], &[1]);
        check_triangles(stream, (I8, Packed), &[0, 5], &[0, 5], &[0]);
    });
}

#[test]
fn concatenation_joins_any_number_of_inputs() {
    on_the_device(|stream| {
        for (axis, kind) in some_kinds(stream, 3).enumerate().map(|(number, kind)| (number % 3, kind)) {
            let (mut rng, lens) = (Rng::with_seed(4), [1, 0, 3].repeat(7));
            let shape = |len| Vec::from_iter((0..3).map(|other| if other == axis { len } else { 3 }));
            let inputs = Vec::from_iter(lens.iter().map(|&len| Bits::random(stream, &mut rng, kind, &shape(len))));
            let mut out = Bits::dirty(stream, kind, &shape(lens.iter().sum()));
            ml::concat(stream, &Vec::from_iter(inputs.iter().map(Bits::tensor)), out.tensor_mut(), axis).unwrap();
            let sources =
                Vec::from_iter(inputs.iter().flat_map(|input| (0..input.shape[axis]).map(move |at| (input, at))));
            let element = |mut at: Vec<usize>| {
                let (input, position) = sources[at[axis]];
                at[axis] = position;
                input.at(&at)
            };
            out.assert_equals(coordinates(&out.shape).map(element), axis);
        }
    });
}

#[test]
fn floats_convert_on_their_way() {
    on_the_device(|stream| {
        let x = Array::new(stream, (F32, Shifted), &[2, 2], &[0.1, 1e5, -3.3, 1e-7]);
        let (column, [a, b, c, d]) = (stream.upload(&[1, 0]).unwrap(), x.values[..].try_into().unwrap());
        let check = |expected: [f64; 4], run: &dyn Fn(TensorMut) -> lapilli::Result<()>| {
            let mut out = Array::dirty(stream, (F16, Shifted), &[2, 2]);
            run(out.tensor_mut()).unwrap();
            out.assert_equals(&expected, expected);
        };
        let (x, half) = (x.tensor(), Padding::Constant(0.5.into()));
        check([b, a, d, c], &|out| ml::gather_slices(stream, x, &column, out, 1));
        check([b, a, d, c], &|out| ml::scatter_slices(stream, x, &column, out, 1, ml::Combine::Replace));
        check([b, 0.5, d, 0.5], &|out| ml::pad(stream, x, out, &[[0, 0], [-1, 1]], half));
        check([a, 0.0, c, d], &|out| ml::tril(stream, x, out, 0));
    });
}

#[test]
fn an_input_that_is_already_in_its_place_is_left_there() {
    on_the_device(|stream| {
        let (mut cache, new) = (stream.upload(&[1.0f32, 2.0, 0.0]).unwrap(), stream.upload(&[3.0f32]).unwrap());
        let all = TensorMut::from(&mut cache);
        let old = all.slice(0, ..2).unwrap().view();
        ml::concat(stream, &[old, (&new).into()], all, 0).unwrap();
        assert_invalid(ml::concat(stream, &[(&new).into(), old], all, 0), "input 1 overlaps");
        assert_eq!(stream.to_vec(&cache).unwrap(), [1.0, 2.0, 3.0]);
    });
}

#[test]
fn tensors_larger_than_a_binding_are_split() {
    on_a_cramped_device(|stream| {
        let kind = (F32, Shifted);
        for padding in PADDINGS {
            check_pad(stream, kind, &[9001], &[[9100, 77]], padding);
            check_pad(stream, kind, &[90, 101], &[[3, 95], [2, 1]], padding);
        }
        check_flip(stream, kind, &[3, 9001], &[0, 1]);
        check_triangles(stream, kind, &[3, 5001], &[3, 5001], &[4000]);
        check_triangles(stream, kind, &[131, 101], &[131, 101], &[-7]);
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let (x, mut buffer) = (stream.zeros::<f32>(3).unwrap(), stream.zeros::<f32>(4).unwrap());
        let out = TensorMut::from(&mut buffer);
        let three = out.slice(0, ..3).unwrap();
        assert_invalid(ml::pad(stream, &x, out, &[[1, 1]], Padding::Edge), "with the amounts [[1, 1]]");
        assert_invalid(ml::pad(stream, &x, out, &[], Padding::Edge), "with the amounts []");
        assert_invalid(ml::pad(stream, &x, out, &[[-4, 5]], Padding::Edge), "remove more than the 3 elements");
        assert_invalid(ml::pad(stream, &x, out, &[[-3, 4]], Padding::Wrap), "Wrap needs one");
        assert_invalid(ml::pad(stream, three, out, &[[0, 1]], Padding::Wrap), "`x` overlaps");
        assert_invalid(ml::flip(stream, &x, out, &[0]), "must have [3]");
        assert_invalid(ml::flip(stream, &x, three, &[1]), "no axis 1");
        assert_invalid(ml::flip(stream, &x, three, &[0, 0]), "axis 0 twice");
        assert_invalid(ml::triu(stream, &x, three, 0), "at least two axes");
        assert_invalid(ml::concat(stream, &[(&x).into()], out, 0), "3 elements along axis 0, and `out` has 4");
        assert_invalid(
            ml::concat(stream, &[(&x).into()], out.reshape(&[2, 2]).unwrap(), 0),
            "input 0 has the shape [3]",
        );
    });
}
