//! Tensors of up to eight axes, and slices that interleave.

use crate::array::{Form::*, *};
use crate::{harness::*, reference};
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::DType::*;
use lapilli::ml::{self, Attention, Conv2d, Matmul, Norm, Pool2d, Reduction, Rope, Routing, Softmax, TensorMut};

const SHAPE: [usize; 8] = [2, 3, 2, 3, 2, 2, 3, 5];
/// It broadcasts along every other axis, so no two axes merge.
const CHEQUERED: [usize; 8] = [2, 1, 2, 1, 2, 1, 3, 1];

fn on_both_devices(test: impl Fn(&Stream)) {
    on_the_device(&test);
    on_a_cramped_device(&test);
}

#[test]
fn elements_are_paired_along_eight_axes() {
    on_both_devices(|stream| {
        let (rng, shape) = (&mut Rng::with_seed(1), [3, 3, 2, 3, 2, 2, 3, 15]);
        for (kind, out_kind) in [((F32, Transposed), PLAIN), ((F16, Padded), (U8, Sparse))] {
            let x = Array::random(stream, rng, kind, &shape, 100.0);
            let mut out = Array::dirty(stream, out_kind, &shape);
            ml::copy(stream, x.tensor(), out.tensor_mut()).unwrap();
            out.assert_equals(&x.values, kind);

            let condition = Array::random(stream, rng, (U8, Packed), &CHEQUERED[1..], 2.0).values;
            let condition = Array::new(stream, (Bool, Packed), &[1, 2, 1, 2, 1, 3, 1], &condition);
            let other = Array::random(stream, rng, PLAIN, &[3, 1, 3, 1, 2, 1, 15], 100.0);
            ml::select(stream, condition.tensor(), x.tensor(), other.tensor(), out.tensor_mut()).unwrap();
            let choices = condition.broadcast(&shape).into_iter().zip(&x.values).zip(other.broadcast(&shape));
            out.assert_equals(&Vec::from_iter(choices.map(|((flag, &a), b)| if flag != 0.0 { a } else { b })), kind);
        }
        let mut empty = Array::dirty(stream, PLAIN, &[2, 3, 0, 3, 2, 2, 3, 5]);
        ml::copy(stream, Array::dirty(stream, (I64, Transposed), &empty.shape).tensor(), empty.tensor_mut()).unwrap();
        assert!(empty.read().is_empty());
    });
}

#[test]
fn rows_are_reduced_and_normalized_under_seven_outer_axes() {
    on_both_devices(|stream| {
        let rng = &mut Rng::with_seed(2);
        let x = Array::random(stream, rng, (F32, Padded), &SHAPE, 3.0);
        let addend = Array::random(stream, rng, (F16, Packed), &[2, 1, 2, 1, 2, 1, 3, 5], 3.0);
        let sums: Vec<_> = x.values.iter().zip(addend.broadcast(&SHAPE)).map(|(x, addend)| x + addend).collect();
        let scaled = |factor: fn(&[f64]) -> f64, function: fn(f64) -> f64| {
            Vec::from_iter(sums.chunks(5).flat_map(|row| row.iter().map(move |&value| function(value) / factor(row))))
        };
        let mut out = Array::dirty(stream, PLAIN, &SHAPE);
        ml::softmax(stream, x.tensor(), out.tensor_mut(), Softmax::new().mask(addend.tensor())).unwrap();
        out.assert_close(&scaled(|row| row.iter().map(|value| value.exp()).sum(), f64::exp), 2e-5, 0.0, "softmax");
        ml::rms_norm(stream, x.tensor(), out.tensor_mut(), Norm::new(0.0).residual(addend.tensor())).unwrap();
        out.assert_close(&scaled(|row| (reference::dot(row, row) / 5.0).sqrt(), |value| value), 2e-5, 1e-6, "rms_norm");

        let mut totals = Array::dirty(stream, PLAIN, &SHAPE[1..]);
        ml::reduce(stream, x.tensor(), totals.tensor_mut(), Reduction::Sum, 0).unwrap();
        let (first, second) = x.values.split_at(x.values.len() / 2);
        totals.assert_close(&Vec::from_iter(first.iter().zip(second).map(|(a, b)| a + b)), 1e-6, 0.0, "sum");
    });
}

#[test]
fn a_matmul_broadcasts_along_six_axes_of_batches() {
    on_the_device(|stream| {
        let rng = &mut Rng::with_seed(3);
        let (a_shape, b_shape, shape) = ([2, 1, 2, 3, 1, 2, 3, 7], [3, 2, 1, 2, 1, 5, 7], SHAPE);
        let [a, b] = [&a_shape[..], &b_shape].map(|shape| Array::random(stream, rng, PLAIN, shape, 1.0));
        let mut out = Array::random(stream, rng, PLAIN, &shape, 1.0);
        let (rows, weights) =
            (a.broadcast(&[&shape[..6], &[3, 7]].concat()), b.broadcast(&[&shape[..6], &[5, 7]].concat()));
        let sum = |(index, residual): (usize, &f64)| {
            residual + reference::dot(&rows[index / 5 * 7..][..7], &weights[(index / 15 * 5 + index % 5) * 7..][..7])
        };
        let expected = Vec::from_iter(out.values.iter().enumerate().map(sum));
        let target = out.tensor_mut();
        ml::matmul(stream, a.tensor(), b.tensor(), target, Matmul::linear().residual(target)).unwrap();
        assert_invalid(ml::matmul(stream, b.tensor(), b.tensor(), target, Matmul::linear()), "cannot have the shape");
        out.assert_close(&expected, 2e-6, 3e-6, "matmul");
    });
}

#[test]
fn operations_that_give_each_axis_a_meaning_refuse_a_fifth() {
    on_the_device(|stream| {
        let (x, mut out) = (Array::dirty(stream, PLAIN, &[2; 5]), Array::dirty(stream, PLAIN, &[2; 4]));
        let (mut wide, mut indices) = (Array::dirty(stream, PLAIN, &[2; 5]), Array::dirty(stream, (U32, Packed), &[2]));
        let (x, out, wide, indices) = (x.tensor(), out.tensor_mut(), wide.tensor_mut(), indices.tensor_mut());
        let rope = Rope::builder(2).build(stream).unwrap();
        for refused in [
            ml::attention(stream, x, x, x, out, Attention::new()),
            ml::conv2d(stream, x, x, out, Conv2d::new()),
            ml::pool2d(stream, x, out, Pool2d::max([1, 1])),
            ml::rope(stream, x, indices, wide, &rope),
            ml::gather(stream, x, indices, out),
            ml::scatter(stream, out, indices, wide),
            ml::route(stream, x, indices, out, Routing::softmax()),
            ml::matmul(stream, x, x, out, Matmul::new()),
            ml::project(stream, x, x, wide, ml::Projection::new()),
        ] {
            assert_invalid(refused, "more than four axes");
        }
    });
}

#[test]
fn blocks_of_columns_of_one_buffer_do_not_overlap() {
    on_the_device(|stream| {
        // With an odd width, neighbouring blocks of f16 share words.
        let (rows, width) = (33, 7);
        let mut packed = Array::random(stream, &mut Rng::with_seed(4), (F16, Packed), &[rows, 3, width], 4.0);
        let mut expected = packed.values.clone();
        for row in expected.chunks_mut(3 * width) {
            (0..width).for_each(|column| row[2 * width + column] = row[column] * row[width + column]);
        }
        let all = packed.tensor_mut();
        let block = |index: usize| all.slice(1, index..index + 1).unwrap();
        ml::mul(stream, block(0), block(1), block(2)).unwrap();

        let columns = |first: usize| -> TensorMut {
            all.reshape(&[rows, 3 * width]).unwrap().slice(1, first..first + width).unwrap()
        };
        assert_invalid(ml::copy(stream, columns(0), columns(width - 1)), "`x` overlaps");
        packed.assert_equals(&expected, "product");
    });
}
