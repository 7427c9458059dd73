//! Norms, softmax, reductions, pooling, element-wise operations and sampling.

use crate::array::{Array, Form, PLAIN};
use crate::data::BIASED;
use crate::harness::{on_a_full_and_a_weak_device, on_the_device};
use crate::reference;
use lapilli::Stream;
use lapilli::ml::{self, DType, Norm, Pool2d, Reduction, Rope, Sampling, Softmax};

fn check_layer_norm(stream: &Stream, row: &[f64], epsilon: f32) {
    let (x, mut out) = (Array::new(stream, PLAIN, &[row.len()], row), Array::dirty(stream, PLAIN, &[row.len()]));
    ml::layer_norm(stream, x.tensor(), out.tensor_mut(), Norm::new(epsilon)).unwrap();
    let mean = x.values[0] + x.values.iter().map(|value| value - x.values[0]).sum::<f64>() / row.len() as f64;
    let centered: Vec<_> = x.values.iter().map(|value| value - mean).collect();
    let expected = reference::rms_norm(&centered, &vec![1.0; row.len()], epsilon);
    let is_constant = centered.iter().all(|&value| value == 0.0);
    out.assert_close(&expected, 1e-6, if is_constant { 0.0 } else { 2e-5 }, (row[0], epsilon));
}

fn check_rms_norm(stream: &Stream, row: &[f64], epsilon: f32) {
    let (x, mut out) = (Array::new(stream, PLAIN, &[row.len()], row), Array::dirty(stream, PLAIN, &[row.len()]));
    ml::rms_norm(stream, x.tensor(), out.tensor_mut(), Norm::new(epsilon)).unwrap();
    // A GPU may flush an element that is subnormal once the row's peak is scaled to 1. That peak's result is up to √len.
    let flushed = 1e-37 * (row.len() as f64).sqrt();
    out.assert_close(&reference::rms_norm(&x.values, &vec![1.0; row.len()], epsilon), 2e-5, flushed, (row[0], epsilon));
}

#[test]
fn the_layer_norm_of_a_constant_row_is_zero() {
    on_a_full_and_a_weak_device(|stream| {
        for (value, len) in [(7.7, 768), (-0.1, 767), (1e10, 768), (3e38, 768), (7.7, 40_000)] {
            check_layer_norm(stream, &vec![value; len], 1e-12);
        }
    });
}

#[test]
fn a_layer_norm_of_halves_takes_constant_huge_and_tiny_rows() {
    let rows: [fn(usize) -> f64; 5] = [
        |_| -7.7,
        |_| 65_504.0,
        |at| if at % 3 == 0 { 65_504.0 } else { -65_504.0 },
        |at| (at % 5) as f64 * 0.5f64.powi(24),
        |at| if at == 0 { 60_000.0 } else { 1000.0 + (at % 2) as f64 },
    ];
    let shape = [rows.len(), 760];
    let values = Vec::from_iter(rows.iter().flat_map(|&row| (0..shape[1]).map(row)));
    on_the_device(|stream| {
        let x = Array::new(stream, (DType::F16, Form::Packed), &shape, &values);
        let mut out = Array::dirty(stream, PLAIN, &shape);
        ml::layer_norm(stream, x.tensor(), out.tensor_mut(), Norm::new(1e-20)).unwrap();
        let expected = x.values.chunks(shape[1]).flat_map(|row| reference::standardized(row, 1e-20));
        out.assert_close(&Vec::from_iter(expected), 2e-6, 2e-6, "layer_norm");
    });
}

#[test]
fn a_long_row_may_grow_past_the_range_of_its_squares() {
    let row = Vec::from_iter((0..70_000).map(|at| 10f64.powf(f64::from(at) / 1400.0 - 20.0)));
    on_a_full_and_a_weak_device(|stream| check_rms_norm(stream, &row, 0.0));
}

#[test]
fn norms_keep_their_bounds_on_biased_rows() {
    on_a_full_and_a_weak_device(|stream| {
        for data in BIASED {
            for len in [768, 40_000] {
                let mut row = data.values(1, len);
                check_layer_norm(stream, &Vec::from_iter(row.iter().map(|value| value + 1000.0)), 1e-12);
                row[5] = -300.0;
                check_layer_norm(stream, &row, 1e-5);
            }
            check_rms_norm(stream, &data.values(1, 1_000_000), 1e-5);
        }
    });
}

#[test]
fn norms_take_rows_whose_squares_are_out_of_range() {
    on_a_full_and_a_weak_device(|stream| {
        for (row, epsilon) in [
            ([2e19, 1.0, -1.0, 3.0], 1e-5),
            ([3e38, -3e38, 3e38, 1e38], 1e-5),
            ([1e-25, -2e-25, 0.0, 3e-25], 0.0),
            ([1e-25, -2e-25, 0.0, 3e-25], 1e-5),
        ] {
            check_rms_norm(stream, &row, epsilon);
            check_layer_norm(stream, &row, epsilon);
        }
    });
}

#[test]
fn softmax_keeps_its_bound_on_biased_rows() {
    on_a_full_and_a_weak_device(|stream| {
        let len = 1_000_000;
        let ramp = Vec::from_iter((0..len).map(|index| index as f64 * 1e-6));
        for (case, mut row) in BIASED.into_iter().map(|data| data.values(1, len)).chain([ramp]).enumerate() {
            // The rest of a constant row then has weights that are equal, but not 1.
            row[..1024].iter_mut().for_each(|value| *value += 0.3);
            let (x, mut out) = (Array::new(stream, PLAIN, &[len], &row), Array::dirty(stream, PLAIN, &[len]));
            ml::softmax(stream, x.tensor(), out.tensor_mut(), Softmax::new()).unwrap();
            out.assert_close(&reference::softmax(&x.values), 2e-5, 0.0, case);
        }
    });
}

#[test]
fn sums_keep_their_bound_on_biased_rows() {
    on_a_full_and_a_weak_device(|stream| {
        // Along the first axis, each invocation takes a column by itself.
        for (data, [len, columns]) in BIASED.into_iter().flat_map(|data| [(data, [1_000_000, 1]), (data, [128, 64])]) {
            let x = Array::new(stream, PLAIN, &[len, columns], &data.values(1, len * columns));
            let mut out = Array::dirty(stream, PLAIN, &[columns]);
            ml::reduce(stream, x.tensor(), out.tensor_mut(), Reduction::Sum, 0).unwrap();
            let sum = |column| x.values.iter().skip(column).step_by(columns).sum();
            out.assert_close(&Vec::from_iter((0..columns).map(sum)), 1e-6, 0.0, data);
        }
    });
}

#[test]
fn an_infinite_term_gives_an_infinite_sum() {
    on_the_device(|stream| {
        let mut row = vec![1.0; 128 * 128];
        row[3] = f64::INFINITY;
        let (x, mut out) = (Array::new(stream, PLAIN, &[128, 128], &row), Array::dirty(stream, PLAIN, &[1, 1]));
        ml::pool2d(stream, x.tensor(), out.tensor_mut(), Pool2d::average([128, 128])).unwrap();
        out.assert_equals(&[f64::INFINITY], "pool2d");
        ml::reduce(stream, x.tensor().reshape(&[1, row.len()]).unwrap(), out.tensor_mut(), Reduction::Sum, 1).unwrap();
        out.assert_equals(&[f64::INFINITY], "reduce");
    });
}

#[test]
fn the_mean_of_the_largest_window_keeps_its_bound_on_biased_images() {
    on_the_device(|stream| {
        for (data, form) in BIASED.into_iter().zip([Form::Packed, Form::ChannelsLast].repeat(2)) {
            let x = Array::new(stream, (DType::F32, form), &[1, 2, 128, 128], &data.values(1, 2 << 14));
            let mut out = Array::dirty(stream, (DType::F32, form), &[1, 2, 1, 1]);
            ml::pool2d(stream, x.tensor(), out.tensor_mut(), Pool2d::average([128, 128])).unwrap();
            let means = x.values.chunks(1 << 14).map(|image| image.iter().sum::<f64>() / 16_384.0);
            out.assert_close(&Vec::from_iter(means), 0.0, 1e-6, data);
        }
    });
}

#[test]
fn element_wise_operations_and_rope_keep_their_bounds_on_biased_data() {
    on_the_device(|stream| {
        let (rope, position) = (Rope::builder(64).build(stream).unwrap(), stream.upload(&[100_000u32]).unwrap());
        for data in BIASED {
            let (x, mut out) =
                (Array::new(stream, PLAIN, &[64], &data.values(1, 64)), Array::dirty(stream, PLAIN, &[64]));
            ml::gated(stream, x.tensor(), x.tensor(), out.tensor_mut(), ml::Activation::Gelu).unwrap();
            out.assert_close(&Vec::from_iter(x.values.iter().map(|&x| reference::gelu(x) * x)), 2e-6, 2e-7, data);

            ml::rope(stream, x.tensor(), &position, out.tensor_mut(), &rope).unwrap();
            let rotated = |index: usize| {
                let (pair, (first, second)) = (index % 32, x.values.split_at(32));
                let (sin, cos) = (1e5 * 1e4f64.powf(-(pair as f64) / 32.0)).sin_cos();
                if index < 32 { first[pair] * cos - second[pair] * sin } else { first[pair] * sin + second[pair] * cos }
            };
            out.assert_close(&Vec::from_iter((0..64).map(rotated)), 0.0, 4e-6, data);
        }
    });
}

#[test]
fn logits_with_no_softmax_give_no_token() {
    on_the_device(|stream| {
        let mut long = vec![1.0; 200_000];
        long[150_001] = f32::NAN;
        let mut masked = vec![f32::NEG_INFINITY; 200_000];
        masked[77] = 0.0;
        let cases: [(&[f32], _); 5] = [
            (&[0.0, 50.0, f32::NAN, 1.0], u32::MAX),
            (&[f32::NEG_INFINITY; 4], u32::MAX),
            (&[0.0, f32::INFINITY, 1.0, 2.0], 1),
            (&long, u32::MAX),
            (&masked, 77),
        ];
        let (draw, mut token) = (stream.zeros::<u32>(1).unwrap(), stream.zeros::<u32>(1).unwrap());
        for (logits, expected) in cases {
            for temperature in [0.0, 0.8, 3e38] {
                let logits = stream.upload(logits).unwrap();
                ml::sample(stream, &logits, &draw, &mut token, Sampling::new(temperature)).unwrap();
                assert_eq!(stream.to_vec(&token).unwrap(), [expected], "{} logits at {temperature}", logits.len());
            }
        }
    });
}
