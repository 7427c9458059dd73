//! Thin matmuls, which `matmul` gives to the matrix-vector kernels. `project.rs` has more formats and tilings.

use crate::{blocks::random_weights, harness::*, reference};
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::{self, Activation, DType, Matmul, Tensor, TensorMut, f16};

/// Checks the plain matmul, and the matmul added to its own output. `offsets` are the matrix's and the vector's.
fn check(stream: &Stream, dtype: DType, [rows, width]: [usize; 2], offsets: [usize; 2]) {
    let mut rng = Rng::with_seed((rows + width) as u64);
    let ((bytes, weights), vector) =
        (random_weights(&mut rng, dtype, rows * width), random::<f32>(&mut rng, width, 1.0));
    let addend = random::<f32>(&mut rng, rows, 1.0);
    let matrix = Guarded::new(stream, &bytes, 8 + offsets[0] * dtype.block_bytes());
    let (matrix, x) =
        (Tensor::from_bytes(matrix.view(), dtype, &[rows, width]).unwrap(), Guarded::new(stream, &vector, offsets[1]));
    let (mut plain, mut added) = (Guarded::<f32>::dirty(stream, rows, 1), Guarded::new(stream, &addend, 3));

    ml::matmul(stream, x.view(), matrix, plain.view_mut(), Matmul::linear()).unwrap();
    let residual = added.view_mut();
    ml::matmul(stream, x.view(), matrix, residual, Matmul::linear().residual(residual)).unwrap();

    // Rounding errors add up like a random walk.
    let (case, tolerance) = ((dtype, rows, width, offsets), 1e-6 * (width as f64).sqrt());
    let mut expected: Vec<_> = (0..rows).map(|row| reference::dot(&weights[row * width..], &vector)).collect();
    assert_close(&plain.read(), &expected, 1e-6, tolerance, case);
    expected.iter_mut().zip(addend).for_each(|(sum, addend)| *sum += f64::from(addend));
    assert_close(&added.read(), &expected, 1e-6, tolerance, case);
}

/// Checks a matmul with a scale, a bias, an activation and a residual that the vectors share. `batches` are those of
/// the output, of `x` and of the matrix. The output's outer axes are swapped in memory, and its rows are strided.
fn check_batches(stream: &Stream, dtype: DType, batches: [[usize; 2]; 3], [vectors, rows, width]: [usize; 3]) {
    let (rng, [all, of_x, of_matrix]) = (&mut Rng::with_seed(1), batches);
    let shape = |[outer, inner]: [usize; 2], rows, width| [outer, inner, rows, width];
    let (x_shape, matrix_shape) = (shape(of_x, vectors, width), shape(of_matrix, rows, width));
    let x = random::<f32>(rng, x_shape.iter().product(), 1.0);
    let (bytes, weights) = random_weights(rng, dtype, matrix_shape.iter().product());
    let (bias, residual) = (random::<f32>(rng, rows, 1.0), random::<f32>(rng, all[0] * all[1] * rows, 1.0));
    let [on_x, on_bias, on_residual] = [&x, &bias, &residual].map(|values| Guarded::new(stream, values, 0));
    let on_matrix = Guarded::new(stream, &bytes, 8);
    let mut out = Guarded::<f32>::dirty(stream, residual.len() * vectors, 1);

    let options = Matmul::linear().scale(0.5).bias(on_bias.view()).activation(Activation::Silu);
    ml::matmul(
        stream,
        Tensor::new(on_x.view(), &x_shape).unwrap(),
        Tensor::from_bytes(on_matrix.view(), dtype, &matrix_shape).unwrap(),
        TensorMut::new(out.view_mut(), &[all[1], all[0], rows, vectors]).unwrap().permute(&[1, 0, 3, 2]).unwrap(),
        options.residual(Tensor::new(on_residual.view(), &shape(all, 1, rows)).unwrap()),
    )
    .unwrap();

    let expected = (0..residual.len() * vectors).map(|at| {
        let (vector, row, batch) = (at % vectors, at / vectors % rows, at / vectors / rows);
        let (outer, inner) = (batch % all[0], batch / all[0]);
        let batch_of = |own: [usize; 2]| outer * own[0] / all[0] * own[1] + inner * own[1] / all[1];
        let x = &x[(batch_of(of_x) * vectors + vector) * width..][..width];
        let sum = reference::dot(&weights[(batch_of(of_matrix) * rows + row) * width..], x);
        reference::silu(0.5 * sum + f64::from(bias[row])) + f64::from(residual[batch_of(all) * rows + row])
    });
    let tolerance = if dtype.is_quantized() { 2e-5 } else { 1e-6 } * (width as f64).sqrt();
    assert_close(&out.read(), &expected.collect::<Vec<_>>(), 2e-6, tolerance, (dtype, batches));
}

#[test]
fn matmuls_of_any_shape_match_the_reference() {
    on_a_full_and_a_weak_device(|stream| {
        for shape in [[0, 8], [3, 0], [1, 1], [131, 7], [37, 1536], [8195, 64]] {
            check(stream, DType::F16, shape, [0, 0]);
        }
    });
}

#[test]
fn every_type_works_at_any_offset() {
    on_the_device(|stream| {
        for (width, offsets) in [(576, [0, 0]), (576, [1, 0]), (576, [0, 1]), (580, [4, 0]), (577, [3, 2])] {
            [DType::F32, DType::F16, DType::Bf16]
                .into_iter()
                .for_each(|dtype| check(stream, dtype, [11, width], offsets));
        }
    });
}

#[test]
fn batches_may_share_matrices_or_vectors() {
    on_the_device(|stream| {
        for (batches, vectors) in [
            ([[2, 3], [2, 3], [2, 3]], 2),
            ([[2, 3], [1, 3], [2, 1]], 2),
            ([[2, 2], [2, 1], [1, 1]], 1),
            ([[4, 6], [4, 6], [2, 3]], 1),
            ([[2, 6], [1, 1], [1, 2]], 2),
        ] {
            check_batches(stream, DType::F16, batches, [vectors, 13, 64]);
        }
        check_batches(stream, DType::Q4_1, [[2, 4], [2, 4], [2, 2]], [2, 13, 96]);
    });
}

#[test]
fn a_row_of_a_million_elements_is_summed_whole() {
    on_a_full_and_a_weak_device(|stream| check(stream, DType::F16, [2, 1_000_001], [0, 0]));
}

#[test]
fn partial_sums_may_pass_the_largest_f16() {
    on_the_device(|stream| {
        let row = [[f16::from_f32(60_000.0); 288], [f16::from_f32(-30_000.0); 288]];
        let (matrix, x) = (stream.upload(row.as_flattened()).unwrap(), stream.upload(&[2.0f32; 576]).unwrap());
        let mut out = stream.zeros::<f32>(1).unwrap();
        ml::matmul(stream, &x, Tensor::new(&matrix, &[1, 576]).unwrap(), &mut out, Matmul::linear()).unwrap();
        assert_eq!(stream.to_vec(&out).unwrap(), [288.0 * 60_000.0]);
    });
}

#[test]
fn rows_and_batches_are_split_between_bindings() {
    on_a_cramped_device(|stream| {
        check(stream, DType::F16, [9000, 1], [1, 0]);
        check_batches(stream, DType::F16, [[3, 4], [3, 4], [3, 2]], [2, 150, 64]);
    });
}

#[cfg(feature = "profile")]
#[test]
fn a_profile_gives_a_matmuls_bytes_and_operations() {
    let device = crate::common::device();
    let stream = device.stream();
    let [matrix, x, mut out] = [37 * 100, 100, 37].map(|len| stream.zeros::<f32>(len).unwrap());
    let profiler = device.profile().unwrap();
    ml::matmul(&stream, &x, Tensor::new(&matrix, &[37, 100]).unwrap(), &mut out, Matmul::linear()).unwrap();
    let profile = profiler.finish().unwrap();
    let row = &profile.kernels()[0];
    let intensity = row.flops_per_second().unwrap() / row.bytes_per_second().unwrap();
    assert!((intensity - 2.0 * 3700.0 / (4.0 * 3837.0)).abs() < 1e-9, "{profile}");
}
