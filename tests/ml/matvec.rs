use crate::{harness::*, reference};
use fastrand::Rng;
use lapilli::{
    Result, Stream, View, ViewMut,
    ml::{self, Element, Matmul, Tensor, bf16, f16},
};
use std::any::type_name;

/// `out = matrix · x`, with what the options add.
fn matvec<T: Element>(
    stream: &Stream,
    matrix: View<T>,
    x: View<f32>,
    out: ViewMut<f32>,
    options: Matmul,
) -> Result<()> {
    ml::matmul(stream, x, Tensor::new(matrix, &[out.len(), x.len()])?, out, options)
}

/// Checks the plain product, and the product added to its own output. `offsets` are the matrix's and the vector's.
fn check<T: Number + Element>(stream: &Stream, rows: usize, width: usize, offsets: [usize; 2]) {
    let mut rng = Rng::with_seed((rows + width) as u64);
    let (weights, vector) = (random::<T>(&mut rng, rows * width, 1.0), random::<f32>(&mut rng, width, 1.0));
    let addend = random::<f32>(&mut rng, rows, 1.0);
    let (matrix, x) = (Guarded::new(stream, &weights, offsets[0]), Guarded::new(stream, &vector, offsets[1]));
    let (mut plain, mut added) = (Guarded::dirty(stream, rows, 1), Guarded::new(stream, &addend, 3));

    matvec(stream, matrix.view(), x.view(), plain.view_mut(), Matmul::linear()).unwrap();
    let residual = added.view_mut();
    matvec(stream, matrix.view(), x.view(), residual, Matmul::linear().residual(residual)).unwrap();

    // Rounding errors add up like a random walk.
    let (case, tolerance) = ((type_name::<T>(), rows, width, offsets), 1e-6 * (width as f64).sqrt());
    let mut expected: Vec<_> = (0..rows).map(|row| reference::dot(&weights[row * width..], &vector)).collect();
    assert_close(&plain.read(), &expected, 1e-6, tolerance, case);
    expected.iter_mut().zip(addend).for_each(|(sum, addend)| *sum += f64::from(addend));
    assert_close(&added.read(), &expected, 1e-6, tolerance, case);
}

#[test]
fn products_of_any_shape_match_the_reference() {
    on_a_full_and_a_weak_device(|stream| {
        for (rows, width) in
            [(0, 8), (3, 0), (1, 1), (131, 7), (193, 576), (37, 1536), (5, 9000), (8195, 64), (515, 77)]
        {
            check::<f16>(stream, rows, width, [0, 0]);
        }
    });
}

#[test]
fn a_matrix_that_is_both_tall_and_wide_matches_the_reference() {
    on_the_device(|stream| check::<f16>(stream, 4097, 8200, [0, 0]));
}

#[test]
fn every_type_works_at_any_offset() {
    on_the_device(|stream| {
        for (width, offsets) in [(576, [0, 0]), (576, [1, 0]), (576, [0, 1]), (580, [4, 0]), (577, [3, 2])] {
            check::<f32>(stream, 11, width, offsets);
            check::<f16>(stream, 11, width, offsets);
            check::<bf16>(stream, 11, width, offsets);
        }
    });
}

#[test]
fn a_row_of_a_million_elements_is_summed_whole() {
    on_a_full_and_a_weak_device(|stream| {
        check::<f32>(stream, 2, 1_000_000, [0, 0]);
        check::<f16>(stream, 2, 1_000_001, [0, 0]);
    });
}

#[test]
fn partial_sums_may_pass_the_largest_f16() {
    on_the_device(|stream| {
        let row = [[f16::from_f32(60_000.0); 288], [f16::from_f32(-30_000.0); 288]];
        let (matrix, x) = (stream.upload(row.as_flattened()).unwrap(), stream.upload(&[2.0f32; 576]).unwrap());
        let mut out = stream.zeros::<f32>(1).unwrap();
        matvec(stream, matrix.view(), x.view(), out.view_mut(), Matmul::linear()).unwrap();
        assert_eq!(stream.to_vec(&out).unwrap(), [288.0 * 60_000.0]);
    });
}

#[test]
fn rows_are_split_between_bindings_and_a_row_that_cannot_bind_is_an_error() {
    on_a_cramped_device(|stream| {
        check::<f16>(stream, 193, 576, [0, 0]);
        check::<f16>(stream, 9000, 1, [1, 0]);
        let (matrix, mut out) = (stream.zeros::<f32>(CRAMPED_RANGE).unwrap(), stream.zeros::<f32>(2).unwrap());
        let x = matrix.slice(0..CRAMPED_RANGE / 2).unwrap();
        assert_past_limit(matvec(stream, matrix.view(), x, out.view_mut(), Matmul::linear()));
    });
}

#[cfg(feature = "profile")]
#[test]
fn a_profile_gives_a_products_bytes_and_operations() {
    let device = crate::common::device();
    let stream = device.stream();
    let [matrix, x, mut out] = [37 * 100, 100, 37].map(|len| stream.zeros::<f32>(len).unwrap());
    let profiler = device.profile().unwrap();
    matvec(&stream, matrix.view(), x.view(), out.view_mut(), Matmul::linear()).unwrap();
    let profile = profiler.finish().unwrap();
    let row = &profile.kernels()[0];
    let intensity = row.flops_per_second().unwrap() / row.bytes_per_second().unwrap();
    assert!((intensity - 2.0 * 3700.0 / (4.0 * 3837.0)).abs() < 1e-9, "{profile}");
}
