use fastrand::Rng;
use lapilli::{Error, Limit, Result, Stream};

use crate::common::{device, device_with};
use crate::train::product::{Factor, Product, TILES};
use crate::train::tensor::Tensor;
use crate::{assert_close, assert_fails_with, random_tensor, read, soil};

const TRANSPOSES: [[bool; 2]; 4] = [[false, false], [false, true], [true, false], [true, true]];

fn check(
    stream: &Stream,
    sides @ [m, n, k]: [usize; 3],
    transposes: [bool; 2],
    multiply: impl FnOnce(Factor, Factor) -> Result<Tensor>,
) -> Result<()> {
    let mut random = Rng::with_seed(1);
    let (a, host_a) = random_tensor(stream, if transposes[0] { [k, m] } else { [m, k] }, &mut random);
    let (b, host_b) = random_tensor(stream, if transposes[1] { [n, k] } else { [k, n] }, &mut random);
    let term = |row: usize, column: usize, i: usize| {
        host_a[if transposes[0] { i * m + row } else { row * k + i }]
            * host_b[if transposes[1] { column * k + i } else { i * n + column }]
    };
    let expected: Vec<f64> = (0..m * n).map(|at| (0..k).map(|i| term(at / n, at % n, i)).sum()).collect();

    soil(stream, [m, n]);
    let [a, b] = [(&a, transposes[0]), (&b, transposes[1])]
        .map(|(tensor, is_transposed)| if is_transposed { tensor.transposed() } else { tensor.into() });
    let c = multiply(a, b)?;
    assert_eq!(c.shape(), [m, n]);
    // The partial sums grow as √k, and so does the effect of k roundings.
    let tolerance = 2.0 * k as f64 * f64::from(f32::EPSILON);
    assert_close(&read(stream, &c), &expected, tolerance, &format!("{sides:?}, transposed {transposes:?}"));
    Ok(())
}

#[test]
fn every_tile_matches_the_cpu_at_awkward_sizes_with_either_side_transposed() {
    let device = device();
    let (stream, product) = (device.stream(), Product::new(&device).unwrap());
    let awkward = [[1, 1, 1], [3, 5, 7], [64, 64, 16], [65, 129, 33], [131, 2, 1025], [2, 3, 70_001]];
    let empty = [[0, 3, 2], [3, 0, 2], [5, 3, 0]];
    for (index, tile) in TILES.iter().enumerate() {
        for transposes in TRANSPOSES {
            for sides in awkward.into_iter().chain(empty) {
                match check(&stream, sides, transposes, |a, b| product.multiply_with(&stream, tile, a, b)) {
                    // The last tile has more invocations than some devices allow.
                    Err(Error::Limit { .. }) if index == TILES.len() - 1 => {}
                    result => result.unwrap(),
                }
            }
        }
    }
}

#[test]
fn the_tuned_product_is_right_on_a_device_too_weak_for_some_tiles_and_for_the_grid() {
    let device = device_with(|builder| builder.limit(Limit::WorkgroupInvocations, 128).limit(Limit::WorkgroupCount, 7));
    let (stream, product) = (device.stream(), Product::new(&device).unwrap());
    for sides in [[300, 33, 19], [0, 3, 2], [5, 3, 0]] {
        check(&stream, sides, [true, false], |a, b| product.multiply(&stream, a, b)).unwrap();
    }
}

#[test]
fn shapes_that_do_not_fit_are_refused() {
    let device = device();
    let (stream, product) = (device.stream(), Product::new(&device).unwrap());
    let a = &Tensor::zeros(&stream, [2, 3]).unwrap();
    assert_fails_with(product.multiply(&stream, a.into(), a.into()), "[2, 3] cannot be multiplied by [2, 3]");
    assert_fails_with(Tensor::upload(&stream, [2, 3], &[0.0; 5]), "5 values do not fill [2, 3]");
    for shape in [[1 << 16, 1 << 15], [usize::MAX, 2], [0, 1 << 31]] {
        assert_fails_with(Tensor::zeros(&stream, shape), "too large");
    }
}
