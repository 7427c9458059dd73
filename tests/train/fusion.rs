use fastrand::Rng;
use lapilli::Limit;

use crate::common::{device, device_with};
use crate::train::backend::Backend;
use crate::train::expr::Expr;
use crate::train::tensor::Tensor;
use crate::{assert_close, assert_fails_with, random_tensor, read, soil};

#[test]
fn every_operation_and_way_of_repeating_matches_the_cpu_at_awkward_sizes() {
    // The largest shape needs its grid folded.
    let device = device_with(|builder| builder.limit(Limit::WorkgroupCount, 7));
    let (stream, mut backend, mut random) = (device.stream(), Backend::new(&device).unwrap(), Rng::with_seed(1));
    for shape @ [rows, columns] in [[1, 1], [1, 129], [127, 1], [16, 16], [131, 67], [0, 5], [5, 0]] {
        let [(x, xs), (row, in_row), (column, in_column), (one, in_one)] =
            [shape, [1, columns], [rows, 1], [1, 1]].map(|shape| random_tensor(&stream, shape, &mut random));
        let sum = &x * &row - &column;
        let formulas = [
            (-sum.abs()).exp() / (&one + 2.5),
            (sum.max(&row) + 1.5).ln() + (&x + 1.25).sqrt() - Expr::from(&x).sign().min(-0.1),
        ];
        soil(&stream, shape);
        let results = backend.evaluate(&stream, shape, formulas).unwrap();

        let (first, second): (Vec<_>, Vec<_>) = (0..rows * columns)
            .map(|i| {
                let (x, row) = (xs[i], in_row[i % columns]);
                let sum = x * row - in_column[i / columns];
                let second = (sum.max(row) + 1.5).ln() + (x + 1.25).sqrt() - if x < 0.0 { -1.0 } else { -0.1 };
                ((-sum.abs()).exp() / (in_one[0] + 2.5), second)
            })
            .unzip();
        for (result, expected) in results.iter().zip([first, second]) {
            assert_close(&read(&stream, result), &expected, 5e-6, &format!("{shape:?}"));
        }
    }
}

#[test]
fn formulas_see_their_targets_as_they_were() {
    let device = device();
    let (stream, mut backend, mut random) = (device.stream(), Backend::new(&device).unwrap(), Rng::with_seed(1));
    let [(a, old_a), (b, old_b)] = [(); 2].map(|()| random_tensor(&stream, [13, 11], &mut random));
    backend.assign(&stream, &[(&a, (&b).into()), (&b, (&a).into())]).unwrap();
    assert_eq!((read(&stream, &a), read(&stream, &b)), (old_b, old_a));
}

#[test]
fn a_kernel_is_shared_by_formulas_of_one_structure_and_by_no_others() {
    let device = device();
    let (stream, mut backend) = (device.stream(), Backend::new(&device).unwrap());
    let tensor = |shape, value| Tensor::upload(&stream, shape, &vec![value; shape[0] * shape[1]]).unwrap();
    let (a, b, row) = (&tensor([2, 3], 2.0), &tensor([2, 3], 3.0), &tensor([1, 3], 4.0));
    let (c, d) = (&tensor([7, 5], 5.0), &tensor([7, 5], 6.0));
    for (shape, formula, value, kernels) in [
        ([2, 3], a * b + 1.0, 7.0, 1),
        ([7, 5], c * d + 1.0, 31.0, 1),
        ([2, 3], a * b + 2.0, 8.0, 2),
        ([2, 3], a * b - 1.0, 5.0, 3),
        ([2, 3], a * a + 1.0, 5.0, 4),
        ([2, 3], a * row + 1.0, 9.0, 5),
        ([2, 3], b * a + 1.0, 7.0, 5),
        // As a tree, this has 2⁴⁰ leaves.
        ([2, 3], (0..40).fold(a.into(), |sum: Expr, _| &sum + &sum), 2f64.powi(41), 6),
    ] {
        let [result] = backend.evaluate(&stream, shape, [formula]).unwrap();
        assert_eq!((read(&stream, &result), backend.fused_kernels()), (vec![value; shape[0] * shape[1]], kernels));
    }
}

#[test]
fn shapes_that_do_not_fit_and_too_many_tensors_are_refused() {
    let device = device();
    let (stream, mut backend) = (device.stream(), Backend::new(&device).unwrap());
    let zeros = |shape| Tensor::zeros(&stream, shape).unwrap();
    let (a, b) = (&zeros([2, 3]), &zeros([1, 2]));
    assert_fails_with(backend.assign(&stream, &[(a, a + b)]), "[1, 2] cannot be repeated to [2, 3]");
    assert_fails_with(backend.assign(&stream, &[(a, 0.0.into()), (b, 0.0.into())]), "the shapes [2, 3] and [1, 2]");
    let sum = (0..16).fold(Expr::from(a), |sum, _| sum + &zeros([2, 3]));
    assert_fails_with(backend.assign(&stream, &[(a, sum)]), "16 tensors, not 17");
}
