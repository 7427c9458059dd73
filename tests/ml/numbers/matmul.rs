//! GEMM, GEMV and convolution.

use crate::array::{Array, Form, Kind, PLAIN};
use crate::blocks::{dequantize, random_weights};
use crate::data::{BIASED, Data};
use crate::gemm::on_every_path;
use crate::harness::{
    WITHOUT_MATRICES, has_software_tiles, is_sampling, is_unsuitable, on_a_cramped_device, on_a_full_and_a_weak_device,
    on_the_device, plans,
};
use crate::{common, reference};
use lapilli::Stream;
use lapilli::ml::DType::{Bf16, F16, F32, Mxfp4, Q4K, Q6K, Q8_0};
use lapilli::ml::{self, Activation, Conv2d, Input, Matmul, Precision, Projection, Tensor, TensorMut, f16};

const HALVES: Kind = (F16, Form::Packed);

/// Checks `a × bᵀ`, given the values of `b`.
#[track_caller]
fn check(stream: &Stream, a: &Array, b: (Tensor, &[f64]), precision: Precision, bound: [f64; 2]) {
    assert!(check_with(stream, a, b, Matmul::linear().precision(precision), bound));
}

/// Checks the default plan, and the first that suits of each kernel that decodes or converts its operands itself.
#[track_caller]
fn check_each_kernel(stream: &Stream, a: &Array, b: (Tensor, &[f64]), bound: [f64; 2]) {
    check(stream, a, b, Precision::Mixed, bound);
    let sample = [if a.shape[0] <= 8 { "highlow" } else { "converted" }, "runs_integer"];
    for &kernel in if is_sampling(stream) { &sample[..] } else { &["highlow", "converted", "_packed", "runs_integer"] }
    {
        let mut plans = plans(stream, &[kernel, "whole"]).into_iter();
        plans.any(|plan| check_with(stream, a, b, Matmul::linear().plan(Some(plan)), bound));
    }
    if let Some(plan) = plans(stream, &["on_matrices"]).pop() {
        check_with(stream, a, b, Matmul::linear().plan(Some(plan)), bound);
    }
}

/// Returns whether the plan suits.
#[track_caller]
fn check_with(
    stream: &Stream,
    a: &Array,
    b: (Tensor, &[f64]),
    options: Matmul,
    [relative, absolute]: [f64; 2],
) -> bool {
    let k = a.shape[1];
    let mut out = Array::dirty(stream, PLAIN, &[a.shape[0], b.1.len() / k]);
    let queued = ml::matmul(stream, a.tensor(), b.0, out.tensor_mut(), options);
    if is_unsuitable(&queued) {
        return false;
    }
    queued.unwrap();
    let expected = a.values.chunks(k).flat_map(|row| b.1.chunks(k).map(|column| reference::dot(row, column)));
    out.assert_close(&Vec::from_iter(expected), relative, absolute, (a.values[0], k, b.0.dtype(), options));
    true
}

/// Q8_0 blocks with one scale, and their weights.
fn q8_0(scale: f32, codes: &[i8]) -> (Vec<u8>, Vec<f64>) {
    let scale = f16::from_f32(scale);
    let block = |codes: &[i8]| [&scale.to_le_bytes(), bytemuck::cast_slice(codes)].concat();
    (codes.chunks(32).flat_map(block).collect(), codes.iter().map(|&code| scale.to_f64() * f64::from(code)).collect())
}

/// Rows of 64 that each have one of these magnitudes, so that no common scale would serve.
fn rows_of_every_magnitude(rows: usize) -> Vec<f64> {
    let magnitudes = [1e5, 1e-8, 1.0, 1e30, 1e-25, 0.0].into_iter().cycle().take(rows);
    magnitudes.flat_map(|magnitude| [magnitude; 64]).collect()
}

#[test]
fn activations_keep_the_range_of_f32_at_any_number_of_rows() {
    let test = |stream: &Stream| {
        let (ones, (blocks, weights)) = (Array::new(stream, HALVES, &[16, 64], &[1.0; 1024]), q8_0(1.0, &[1; 1024]));
        let blocks = stream.upload(&blocks).unwrap();
        for (rows, form) in [(8, Form::Packed), (9, Form::Packed), (100, Form::Shifted), (24, Form::Transposed)] {
            let a = Array::new(stream, (F32, form), &[rows, 64], &rows_of_every_magnitude(rows));
            for b in [ones.tensor(), Tensor::from_bytes(&blocks, Q8_0, &[16, 64]).unwrap()] {
                check_each_kernel(stream, &a, (b, &weights), [1e-3, 0.0]);
            }
        }
    };
    on_every_path(test);
    on_a_cramped_device(test);
}

#[test]
fn activations_near_the_least_normal_number_end_and_keep_their_value() {
    on_the_device(|stream| {
        let (blocks, weights) = q8_0(1.0, &[1; 1024]);
        let blocks = stream.upload(&blocks).unwrap();
        let rows = [[1.5e-33; 2], [1e-35; 2], [1e-37; 2], [1.0, 1e-37]].map(|pair| pair.repeat(32)).concat();
        let a = Array::new(stream, PLAIN, &[8, 64], &rows.repeat(2));
        check_each_kernel(stream, &a, (Tensor::from_bytes(&blocks, Q8_0, &[16, 64]).unwrap(), &weights), [1e-3, 1e-36]);
    });
}

#[test]
fn activations_near_the_largest_number_keep_their_value() {
    on_the_device(|stream| {
        let (blocks, weights) = q8_0(1.0 / 1024.0, &[1; 1024]);
        let blocks = stream.upload(&blocks).unwrap();
        for rows in [1, 16] {
            let values = [3e38, -1e38].into_iter().cycle().take(rows).flat_map(|value| [value; 64]);
            let a = Array::new(stream, PLAIN, &[rows, 64], &Vec::from_iter(values));
            check_each_kernel(
                stream,
                &a,
                (Tensor::from_bytes(&blocks, Q8_0, &[16, 64]).unwrap(), &weights),
                [1e-3, 0.0],
            );
        }
    });
}

#[test]
fn a_row_has_the_same_sums_whatever_rows_share_its_tile() {
    on_the_device(|stream| {
        let (blocks, _) = q8_0(1.0, &[0, 1].repeat(512));
        let blocks = stream.upload(&blocks).unwrap();
        let b = Tensor::from_bytes(&blocks, Q8_0, &[16, 64]).unwrap();
        let sums = |plan, neighbour: f64| {
            let a = Array::new(stream, PLAIN, &[12, 64], &[[1e-3, 1e-6].repeat(32 * 11), vec![neighbour; 64]].concat());
            let mut out = Array::dirty(stream, PLAIN, &[12, 16]);
            let queued = ml::matmul(stream, a.tensor(), b, out.tensor_mut(), Matmul::linear().plan(Some(plan)));
            (!is_unsuitable(&queued)).then(|| out.read()[..11 * 16].to_vec())
        };
        for plan in plans(stream, &["quantized_converted", "whole"]) {
            assert_eq!(sums(plan, 1.0), sums(plan, 1e5), "{plan}");
        }
    });
}

#[test]
fn an_infinite_weight_stays_infinite_where_k_is_no_multiple_of_a_step() {
    on_the_device(|stream| {
        let (ones, mut weights) = (Array::new(stream, HALVES, &[12, 72], &[1.0; 864]), [1.0; 576]);
        weights[71] = f64::INFINITY;
        let b = Array::new(stream, HALVES, &[8, 72], &weights);
        check_each_kernel(stream, &ones, (b.tensor(), &b.values), [0.0; 2]);
    });
}

#[test]
fn a_gate_may_be_less_aligned_than_the_other_weights() {
    on_every_path(|stream| {
        let (tokens, side) = (64, 256);
        let x = Array::new(stream, PLAIN, &[tokens, side], &Data::OneSigned.values(1, tokens * side));
        let [gate, up] = [Form::Shifted, Form::Packed]
            .map(|form| Array::new(stream, (F32, form), &[side, side], &Data::OneSigned.values(2, side * side)));
        let mut out = Array::dirty(stream, PLAIN, &[tokens, side]);
        ml::project_gated(stream, x.tensor(), gate.tensor(), up.tensor(), out.tensor_mut(), Activation::Relu).unwrap();
        let squares = |row| up.values.chunks(side).map(move |weights| reference::dot(row, weights).powi(2));
        out.assert_close(&Vec::from_iter(x.values.chunks(side).flat_map(squares)), 1e-5, 0.0, "gated");
    });
}

#[test]
fn the_steps_around_a_projection_take_bounded_scratch_memory() {
    on_the_device(|stream| {
        let (tokens, k, n) = (1 << 15, 64, 1 << 13);
        let (x, weights) = (stream.zeros::<f32>(tokens * k).unwrap(), stream.zeros::<f32>(n * k).unwrap());
        // SAFETY: it is never read.
        let mut out = unsafe { stream.uninit::<f16>(tokens * n) }.unwrap();
        let (x, up) = (Tensor::new(&x, &[tokens, k]).unwrap(), Tensor::new(&weights, &[n, k]).unwrap());
        let gate = Tensor::from_bytes(up.bytes().slice(..2 * n * k).unwrap(), F16, &[n, k]).unwrap();
        let out = TensorMut::new(&mut out, &[tokens, n]).unwrap();
        let graph = stream.record(|stream| ml::project_gated(stream, x, gate, up, out, Activation::Silu)).unwrap();
        // A graph may take twice its eager peak.
        assert!(graph.temporary_bytes() <= 512 << 20, "{}", graph.temporary_bytes());
    });
}

#[test]
fn weights_keep_the_range_of_f32_too() {
    on_every_path(|stream| {
        let ones = Array::new(stream, HALVES, &[12, 64], &[1.0; 768]);
        let extreme = Array::new(stream, PLAIN, &[12, 64], &rows_of_every_magnitude(12));
        check(stream, &ones, (extreme.tensor(), &extreme.values), Precision::Mixed, [1e-3, 0.0]);

        let (blocks, weights) = q8_0(60_000.0, &[127; 1024]);
        let blocks = stream.upload(&blocks).unwrap();
        let large = Tensor::from_bytes(&blocks, Q8_0, &[16, 64]).unwrap();
        check_each_kernel(stream, &ones, (large, &weights), [1e-3, 0.0]);

        // MXFP4's scales span all of f32's range, and the least scale of another format is far below f16's normal numbers.
        let exponents = [30, 100, 127, 220].into_iter().flat_map(|exponent| [exponent; 8]);
        let wide: Vec<_> = exponents.flat_map(|exponent| [&[exponent][..], &[0x37; 16]].concat()).collect();
        for (dtype, bytes) in [(Mxfp4, wide), (Q8_0, q8_0(6e-8, &[3; 1024]).0)] {
            let (blocks, weights) = (stream.upload(&bytes).unwrap(), reference::widen(&dequantize(dtype, &bytes)));
            check_each_kernel(
                stream,
                &ones,
                (Tensor::from_bytes(&blocks, dtype, &[16, 64]).unwrap(), &weights),
                [1e-3, 0.0],
            );
        }

        let huge = Array::new(stream, (Bf16, Form::Packed), &[12, 64], &[1e30; 768]);
        let tiny = Array::new(stream, PLAIN, &[12, 64], &[1e-33; 768]);
        check(stream, &huge, (tiny.tensor(), &tiny.values), Precision::F16, [1e-3, 0.0]);
    });
}

#[test]
fn an_infinite_activation_reaches_only_its_own_row() {
    on_every_path(|stream| {
        let mut values = vec![1e5; 12 * 256];
        (values[3], values[256 + 200]) = (f64::INFINITY, f64::NAN);
        let a = Array::new(stream, PLAIN, &[12, 256], &values);
        for kind in [HALVES, PLAIN] {
            let ones = Array::new(stream, kind, &[8, 256], &[1.0; 2048]);
            check_each_kernel(stream, &a, (ones.tensor(), &ones.values), [1e-3, 0.0]);
        }
        let (blocks, weights) = q8_0(1.0, &[1; 2048]);
        let blocks = stream.upload(&blocks).unwrap();
        check_each_kernel(stream, &a, (Tensor::from_bytes(&blocks, Q8_0, &[8, 256]).unwrap(), &weights), [1e-3, 0.0]);
    });
}

#[test]
fn eight_rows_keep_the_bound_for_decoding_on_biased_data() {
    on_the_device(|stream| {
        let k = 14_336;
        // Every weight of a row is the same, and has all the bits that the format can give it.
        let same_q4_k =
            |row: u8| [&[0x57, 0x13 - row, 0x9b, 0x11][..], &[0xbd; 12], &[0xdd; 128]].concat().repeat(k / 256);
        let halves = f16::from_f32(0.777).to_le_bytes().repeat(4 * k);
        for (dtype, bytes) in
            [(Q4K, (0..4).flat_map(same_q4_k).collect()), (Q8_0, q8_0(0.0077, &vec![117; 4 * k]).0), (F16, halves)]
        {
            let (blocks, weights) = (stream.upload(&bytes).unwrap(), reference::widen(&dequantize(dtype, &bytes)));
            let (matrix, root) = (Tensor::from_bytes(&blocks, dtype, &[4, k]).unwrap(), (k as f64).sqrt());
            for data in BIASED {
                let x = Array::new(stream, PLAIN, &[8, k], &data.values(1, 8 * k));
                check_each_kernel(
                    stream,
                    &x,
                    (matrix, &weights),
                    [2e-6, if dtype == F16 { 1e-6 } else { 2e-5 } * root],
                );
            }
        }
    });
}

#[test]
fn unrounded_gemms_keep_their_bound_on_biased_data() {
    on_every_path(|stream| {
        for (data, k) in BIASED.into_iter().flat_map(|data| [(data, 1024), (data, 65_536)]) {
            for (kind, precision) in [(PLAIN, Precision::Mixed), (HALVES, Precision::Exact)] {
                let a = Array::new(stream, kind, &[16, k], &data.values(1, 16 * k));
                let weights = if let Data::Constant(_) = data { vec![1.0; 4 * k] } else { data.values(2, 4 * k) };
                let b = Array::new(stream, kind, &[4, k], &weights);
                check(stream, &a, (b.tensor(), &b.values), precision, [2e-6, 1e-6 * (k as f64).sqrt()]);
            }
        }
    });
}

#[test]
fn rounded_gemms_keep_their_bounds_on_biased_data() {
    on_every_path(|stream| {
        for data in BIASED {
            let [a, b] = [1, 2].map(|seed| Array::new(stream, PLAIN, &[16, 4096], &data.values(seed, 16 * 4096)));
            for (precision, unit) in [(Precision::F16, 1e-3), (Precision::Bf16, 8e-3)] {
                check(stream, &a, (b.tensor(), &b.values), precision, [unit, 64.0 * unit]);
            }
        }
    });
}

#[test]
fn activations_rounded_to_bytes_are_off_by_half_a_step_at_most() {
    WITHOUT_MATRICES.run(|stream| {
        let ([m, n, k], rng) = ([37, 70, 768], &mut fastrand::Rng::with_seed(1));
        let scaled = |scale: f64| Vec::from_iter((0..m * k).map(|i| scale * ((i * 37 % 101) as f64 / 50.0 - 1.0)));
        let inputs = BIASED.map(|data| data.values(1, m * k)).into_iter().chain([1.0, 1e30, 1e-25].map(scaled));
        let plans = plans(stream, &["runs_int8", "whole"]);
        let int16 = crate::harness::plans(stream, &["runs_integer", "whole"]).into_iter().next();
        for (index, (values, dtype)) in inputs.zip([Q8_0, Q4K, Q6K].into_iter().cycle()).enumerate() {
            let (blocks, weights) = random_weights(rng, dtype, n * k);
            let (a, blocks) = (Array::new(stream, PLAIN, &[m, k], &values), stream.upload(&blocks).unwrap());
            let weights = Vec::from_iter(weights.into_iter().map(f64::from));
            let peak = a.values.iter().fold(0.0, |peak, value| value.abs().max(peak));
            let row_norms = weights.chunks(k).map(|row| row.iter().map(|weight| weight.abs()).sum::<f64>());
            let bound = [1e-5, peak / 250.0 * row_norms.fold(0.0, f64::max)];
            let b = (Tensor::from_bytes(&blocks, dtype, &[n, k]).unwrap(), &weights[..]);
            let Some(&plan) = plans.get(index % plans.len().max(1)) else { continue };
            let options = Matmul::linear().plan(Some(plan));
            let has_run = check_with(stream, &a, b, options.precision(Precision::Fast), bound);
            assert!(has_run || !check_with(stream, &a, b, options.plan(int16), bound), "{plan} does not suit");
            assert!(!check_with(stream, &a, b, options, bound), "only `Fast` may round so far");
        }
    });
}

#[test]
fn gemvs_keep_their_bounds_on_biased_data() {
    on_a_full_and_a_weak_device(|stream| {
        // The second shape has rows enough for a software device to give each to one invocation.
        for (data, [n, k]) in BIASED.into_iter().flat_map(|data| [(data, [2, 262_144]), (data, [512, 4096])]) {
            let (x, root) = (Array::new(stream, PLAIN, &[1, k], &data.values(1, k)), (k as f64).sqrt());
            let floats = Array::new(stream, PLAIN, &[n, k], &data.values(2, n * k));
            check(stream, &x, (floats.tensor(), &floats.values), Precision::Mixed, [2e-6, 1e-6 * root]);

            let (blocks, weights) =
                q8_0(0.0077, &Vec::from_iter(floats.values.iter().map(|value| (127.0 * value) as i8)));
            let blocks = stream.upload(&blocks).unwrap();
            let quantized = Tensor::from_bytes(&blocks, Q8_0, &[n, k]).unwrap();
            check(stream, &x, (quantized, &weights), Precision::Mixed, [2e-6, 2e-5 * root]);
        }
    });
}

#[test]
fn an_outlier_does_not_drown_the_activations_beside_it() {
    on_a_full_and_a_weak_device(|stream| {
        // The longest row is staged in several chunks.
        for (rows, k) in [(1, 64), (3, 4096), (1, 65_536)] {
            let is_outlier = |index: usize| index % k == 21 || index % k == k - 3;
            let mut values = Data::Offset.values(1, rows * k);
            values.iter_mut().enumerate().filter(|&(index, _)| is_outlier(index)).for_each(|(_, value)| *value = 1e5);
            let code = |index: usize| if is_outlier(index) { 0 } else { 100 - (index / k) as i8 };
            let (blocks, weights) = q8_0(0.01, &Vec::from_iter((0..7 * k).map(code)));
            let (x, blocks) = (Array::new(stream, PLAIN, &[rows, k], &values), stream.upload(&blocks).unwrap());
            let matrix = Tensor::from_bytes(&blocks, Q8_0, &[7, k]).unwrap();
            check_each_kernel(stream, &x, (matrix, &weights), [2e-6, 2e-5 * (k as f64).sqrt()]);
        }
    });
}

#[test]
fn a_fused_norm_takes_rows_whose_squares_are_out_of_range() {
    on_a_full_and_a_weak_device(|stream| {
        let (ones, (blocks, _)) = (Array::new(stream, HALVES, &[6, 64], &[1.0; 384]), q8_0(1.0, &[1; 384]));
        let (blocks, norm) = (stream.upload(&blocks).unwrap(), stream.upload(&[0.5f32; 64]).unwrap());
        let rows = [2e19, 1.0, -1e30, 1e-25].map(|value| [value; 64]);
        let x = Array::new(stream, PLAIN, &[4, 64], rows.as_flattened());
        for matrix in [ones.tensor(), Tensor::from_bytes(&blocks, Q8_0, &[6, 64]).unwrap()] {
            let (normed, mut out) = (Input::new(x.tensor()).rms_norm(&norm, 0.0), Array::dirty(stream, PLAIN, &[4, 6]));
            ml::project(stream, normed, matrix, out.tensor_mut(), Projection::new()).unwrap();
            out.assert_close([32.0, 32.0, -32.0, 32.0].map(|sum| [sum; 6]).as_flattened(), 1e-5, 0.0, matrix.dtype());
        }
    });
}

#[test]
fn a_fused_norm_takes_rows_whose_products_are_out_of_range() {
    on_a_full_and_a_weak_device(|stream| {
        let (outputs, k) = (7, 256);
        let codes = Vec::from_iter((0..2 * outputs * k).map(|index| (index % 97 + index / k) as i8));
        let (blocks, weights) = q8_0(1.0 / 64.0, &codes);
        let halves = Array::new(stream, HALVES, &[2 * outputs, k], &weights);
        let blocks = stream.upload(&blocks).unwrap();
        let blocks = Tensor::from_bytes(&blocks, Q8_0, &[2 * outputs, k]).unwrap();
        let norm = Array::new(stream, PLAIN, &[k], &Vec::from_iter((0..k).map(|index| (1 + index % 3) as f64 / 128.0)));

        // Before the division, the first row's sums overflow, and the last row's products underflow.
        let rows = [3e38, 1.0, -1e-37].map(|peak| (0..k).map(move |index| peak * (1.0 - (index % 5) as f64 / 8.0)));
        let x = Array::new(stream, PLAIN, &[3, k], &Vec::from_iter(rows.into_iter().flatten()));
        let sums = x.values.chunks(k).map(|row| {
            let normed = reference::rms_norm(row, &norm.values, 0.0);
            Vec::from_iter(weights.chunks(k).map(|weights| reference::dot(&normed, weights)))
        });
        let (mut plain, mut gated) = (Vec::new(), Vec::new());
        for sums in sums {
            let (gate, up) = sums.split_at(outputs);
            plain.extend(up);
            gated.extend(gate.iter().zip(up).map(|(&gate, up)| reference::silu(gate) * up));
        }

        let on_matrices = plans(stream, &["on_matrices"]).pop().map(|plan| (blocks, Some(plan)));
        for (matrix, plan) in [(halves.tensor(), None), (blocks, None)].into_iter().chain(on_matrices) {
            let [gate, up] = [0, outputs].map(|first| matrix.slice(0, first..first + outputs).unwrap());
            let normed = Input::new(x.tensor()).rms_norm(norm.tensor(), 0.0).plan(plan);
            let mut out = Array::dirty(stream, PLAIN, &[3, outputs]);
            let queued = ml::project(stream, normed, up, out.tensor_mut(), Projection::new());
            if plan.is_some() && is_unsuitable(&queued) {
                continue;
            }
            queued.unwrap();
            out.assert_close(&plain, 1e-4, 0.0, (matrix.dtype(), plan));
            ml::project_gated(stream, normed, gate, up, out.tensor_mut(), Activation::Silu).unwrap();
            out.assert_close(&gated, 1e-3, 0.0, (matrix.dtype(), plan));
        }
    });
}

/// Recomputing such a row in one invocation would pass lavapipe's limit on loop iterations.
#[test]
fn a_fused_norm_takes_a_long_row_whose_products_are_out_of_range() {
    on_a_full_and_a_weak_device(|stream| {
        let k = 1 << 17;
        let (blocks, weights) = q8_0(1.0, &vec![1; 8 * k]);
        let (halves, blocks) = (Array::new(stream, HALVES, &[8, k], &weights), stream.upload(&blocks).unwrap());
        let [x, norm] = [3e38f32, 0.5].map(|value| stream.upload(&vec![value; k]).unwrap());
        for matrix in [halves.tensor(), Tensor::from_bytes(&blocks, Q8_0, &[8, k]).unwrap()] {
            let (normed, mut out) = (Input::new(&x).rms_norm(&norm, 0.0), Array::dirty(stream, PLAIN, &[8]));
            ml::project(stream, normed, matrix, out.tensor_mut(), Projection::new()).unwrap();
            out.assert_close(&[65_536.0; 8], 1e-5, 0.0, matrix.dtype());
        }
    });
}

/// Checks a convolution whose filters are as large as its images.
fn check_convolution(stream: &Stream, input: &Array, filters: &Array, [relative, absolute]: [f64; 2]) {
    let terms = filters.shape[1..].iter().product();
    let mut out = Array::dirty(stream, PLAIN, &[input.shape[0], filters.shape[0], 1, 1]);
    ml::conv2d(stream, input.tensor(), filters.tensor(), out.tensor_mut(), Conv2d::new()).unwrap();
    let sums = |image| filters.values.chunks(terms).map(move |filter| reference::dot(image, filter));
    out.assert_close(&Vec::from_iter(input.values.chunks(terms).flat_map(sums)), relative, absolute, &input.shape);
}

#[test]
fn convolutions_keep_the_range_of_f32() {
    on_every_path(|stream| {
        for (shape, form) in
            [([6, 16, 2, 2], Form::ChannelsLast), ([6, 16, 2, 2], Form::Packed), ([6, 64, 1, 1], Form::Packed)]
        {
            let extreme = Array::new(stream, (F32, form), &shape, &rows_of_every_magnitude(6));
            let ones = Array::new(stream, (F16, form), &shape, &[1.0; 384]);
            check_convolution(stream, &extreme, &ones, [1e-3, 0.0]);
            check_convolution(stream, &ones, &extreme, [1e-3, 0.0]);
        }
    });
}

#[test]
fn convolutions_keep_their_bound_on_biased_data() {
    on_the_device(|stream| {
        // The first is summed directly, and the second as a GEMM.
        for (data, shape) in BIASED.into_iter().flat_map(|data| [(data, [2, 1, 64, 64]), (data, [8, 256, 4, 4])]) {
            let [input, filters] =
                [1, 2].map(|seed| Array::new(stream, PLAIN, &shape, &data.values(seed, shape[0] << 12)));
            check_convolution(stream, &input, &filters, [2e-6, 64e-6]);
        }
    });
}

#[cfg(feature = "fault")]
#[test]
fn batches_of_ever_new_sizes_share_a_few_pipelines() {
    let device = common::device_with(|builder| builder.fault(lapilli::Fault::FailedPipeline, 24));
    let stream = device.stream();
    let (ones, mut out) = (stream.upload(&vec![1.0f32; 700 << 11]).unwrap(), stream.zeros::<f32>(700 << 10).unwrap());
    let operand = |batches: usize| Tensor::new(ones.slice(..batches << 11).unwrap(), &[batches, 32, 64]).unwrap();
    for batches in (2..=700).step_by(2) {
        let target = TensorMut::new(out.slice_mut(..batches << 10).unwrap(), &[batches, 32, 32]).unwrap();
        let work = |stream: &Stream| ml::matmul(stream, operand(batches), operand(2), target, Matmul::linear());
        // Recording compiles the pipelines, and is much quicker than running.
        if batches < 700 { stream.record(work).map(drop) } else { work(&stream) }.unwrap();
    }
    assert!(stream.to_vec(&out).unwrap().iter().all(|&sum| sum == 64.0));
}

#[test]
fn tuning_a_small_convolution_does_not_hang() {
    let device = common::device();
    let (stream, form) = (device.stream(), (F16, Form::ChannelsLast));
    let input = Array::new(&stream, form, &[1, 64, 6, 6], &[0.5; 64 * 36]);
    let filters = Array::new(&stream, form, &[64, 64, 3, 3], &vec![0.25; 64 * 64 * 9]);
    let mut out = Array::dirty(&stream, form, &[1, 64, 4, 4]);
    ml::conv2d(&stream, input.tensor(), filters.tensor(), out.tensor_mut(), Conv2d::new().tune(true)).unwrap();
    out.assert_equals(&[72.0; 1024], "tuned");
    // One such tile would keep lavapipe's compiler busy for a minute.
    assert!(!has_software_tiles(&stream) || plans(&stream, &["shared_128"]).is_empty());
}
