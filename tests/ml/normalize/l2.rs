//! `l2_norm`.

use super::*;
use crate::reduce::lines;

fn check(stream: &Stream, mut x: Array, axis: usize, epsilon: f32) {
    let tensor = x.tensor_mut();
    ml::l2_norm(stream, tensor, tensor, Norm::new(epsilon), axis).unwrap();
    let mut expected = x.values.clone();
    for line in lines(&Vec::from_iter(0..expected.len()), &x.shape, &[axis]) {
        let unit = reference::l2_norm(&Vec::from_iter(line.iter().map(|&index| x.values[index])), epsilon);
        line.into_iter().zip(unit).for_each(|(index, value)| expected[index] = value);
    }
    x.assert_close(&expected, TOLERANCE, 1e-37, (axis, epsilon));
}

#[test]
fn channels_are_normalized_whether_they_are_first_or_last() {
    let cases: [(_, &[usize], _); 5] = [
        (PLAIN, &[2, 37, 5, 7], 1),
        ((F16, ChannelsLast), &[2, 40, 5, 7], 1),
        ((Bf16, Sparse), &[2, 2, 3, 2, 2, 2, 2, 2], 2),
        (PLAIN, &[2, 40_001], 1),
        (PLAIN, &[3, 0], 0),
    ];
    on_the_device(|stream| {
        for (kind, shape, axis) in sampled(stream, cases, 2) {
            check(stream, Array::random(stream, &mut Rng::with_seed(1), kind, shape, 8.0), axis, 1e-12);
        }
    });
}

#[test]
fn epsilon_is_the_least_divisor_and_zeros_stay_zero() {
    let rows = [[0.0; 3], [3e38, -3e38, 1e38], [1e-25, -2e-25, 0.0], [0.3, 0.0, -0.4], [1.0, f32::NAN, 2.0]];
    on_the_device(|stream| {
        for epsilon in [0.0, 1e-12, 0.6] {
            check(stream, Array::new(stream, PLAIN, &[5, 3], rows.as_flattened()), 1, epsilon);
        }
    });
}

#[test]
fn the_residual_the_weight_and_the_bias_follow_the_axis() {
    on_the_device(|stream| {
        let array = |shape: &[usize], values: &[f32]| Array::new(stream, PLAIN, shape, values);
        let (x, residual) = (array(&[2, 3], &[2.0, 0.0, 4.0, 3.0, 7.0, -3.0]), array(&[3], &[1.0, 0.0, 0.0]));
        let (weight, bias) = (array(&[2], &[10.0, 5.0]), array(&[2], &[0.0, 1.0]));
        let [mut sum, mut out] = [(); 2].map(|()| array(&[2, 3], &[]));
        let options = Norm::new(0.0).weight(weight.tensor()).bias(bias.tensor()).residual(residual.tensor());
        assert_invalid(ml::l2_norm(stream, x.tensor(), out.tensor_mut(), options, 2), "no axis 2");
        assert_invalid(ml::l2_norm(stream, x.tensor(), out.tensor_mut(), options, 1), "`weight` has the shape [2]");
        ml::l2_norm(stream, x.tensor(), out.tensor_mut(), options.sum(sum.tensor_mut()), 0).unwrap();
        sum.assert_equals(&[3.0, 0.0, 4.0, 4.0, 7.0, -3.0], "the sum");
        out.assert_close(&[6.0, 0.0, 8.0, 5.0, 6.0, -2.0], TOLERANCE, 0.0, "l2_norm");
    });
}
