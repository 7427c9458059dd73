//! Products, variances, norms and log-sum-exp, on the data that breaks their plain formulas.

use super::*;

const INFINITY: f32 = f32::INFINITY;

#[test]
fn the_references_give_known_values() {
    let expected = [(Product, -12.0), (Variance, 12.25), (SampleVariance, 24.5), (L1, 7.0), (L2, 5.0)];
    for (reduction, expected) in expected {
        assert_eq!(reference(reduction, &[3.0, -4.0]), expected);
    }
    assert!((reference(LogSumExp, &[0.0, 3f64.ln()]) - 4f64.ln()).abs() < 1e-12);
}

#[test]
fn long_rows_keep_their_bounds_on_constant_offset_and_rising_data() {
    on_the_device(|stream| {
        let (mut rng, len) = (Rng::with_seed(1), if is_sampling(stream) { 140_000 } else { 1_000_003 });
        let offset = Vec::from_iter((0..len).map(|_| 1e5 + rng.f32()));
        let outlier = [&[-3e4], &offset[1..]].concat();
        let rising = Vec::from_iter((0..len).map(|index| index as f32 * 1e-5));
        let rows = [vec![0.7; len], offset, outlier, rising].concat();
        for reduction in
            [Variance, L2, LogSumExp].into_iter().chain([L1, SumOfSquares].into_iter().filter(|_| !is_sampling(stream)))
        {
            check_values(stream, reduction, PLAIN, &[4, len], 1, &rows);
        }
    });
}

#[test]
fn a_large_mean_does_not_cancel_the_variance_of_columns_or_of_short_partial_rows() {
    let mut rng = Rng::with_seed(2);
    let values = Vec::from_iter((0..60_000).map(|_| -1e6 + rng.f32()));
    let cases: [(&[usize], &[usize]); 2] = [(&[3, 5000, 4], &[0, 2]), (&[3000, 20], &[0])];
    on_the_device(|stream| {
        for (shape, axes) in sampled(stream, cases, 2) {
            check_axes(stream, SampleVariance, PLAIN, shape, axes, &values);
        }
    });
}

#[test]
fn a_product_does_not_overflow_on_the_way_to_its_result() {
    let alternating = Vec::from_iter((0..70_001).map(|index| if index % 2 == 0 { -1e30 } else { 1e-30 }));
    // The mantissas alone have a product that is far out of range.
    let large_mantissas = [1.5f32, 1.0 / 1.5].repeat(2048);
    on_the_device(|stream| {
        for values in [&alternating, &large_mantissas] {
            check_values(stream, Product, PLAIN, &[values.len()], 0, values);
        }
    });
}

#[test]
fn huge_tiny_and_special_values_give_what_the_definitions_give() {
    let rows = [
        [1e38, -1e38, 2e38],
        [1e-25, -2e-25, 3e-25],
        [0.0, 0.0, -0.0],
        [1e-42, 1e30, -1e20],
        [1.0, INFINITY, -2.0],
        [0.0, INFINITY, INFINITY],
        [-INFINITY; 3],
        [1.0, f32::NAN, 0.0],
    ];
    on_the_device(|stream| {
        for reduction in [Product, L2, LogSumExp] {
            check_values(stream, reduction, PLAIN, &[rows.len(), 3], 1, rows.as_flattened());
        }
        let rows = [[3e38; 3], [1e18, -1e18, 0.0], [1e-15, 0.0, 3e-15], [1.0, INFINITY, 1.0], [1.0, 1.0, f32::NAN]];
        check_values(stream, Variance, PLAIN, &[rows.len(), 3], 1, rows.as_flattened());
    });
}

#[test]
fn too_few_elements_give_the_identity_or_nan() {
    on_the_device(|stream| {
        for reduction in [Product, L2, LogSumExp, Variance, SampleVariance] {
            check(stream, reduction, PLAIN, &[2, 0], 1);
        }
        check(stream, Variance, PLAIN, &[2, 1], 1);
        check(stream, SampleVariance, PLAIN, &[2, 1], 1);
    });
}
