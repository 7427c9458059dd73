use crate::array::{Form::*, *};
use crate::harness::*;
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::{self, DType::*, Pool2d};

/// A window, its stride, the padding and the dilation.
type Geometry = [[usize; 2]; 4];

/// A constructor, and the result for the part of a window that lies in the image and the size of the whole.
type Pooling = (fn([usize; 2]) -> Pool2d, fn(&[f64], usize) -> f64);

const MAX: Pooling = (Pool2d::max, |taps, _| taps.iter().copied().fold(f64::NEG_INFINITY, f64::max));
const AVERAGE: Pooling = (Pool2d::average, |taps, size| taps.iter().sum::<f64>() / size as f64);
const UNPADDED: Pooling = (Pool2d::average_without_padding, |taps, _| taps.iter().sum::<f64>() / taps.len() as f64);

/// For each window along an axis, the places in the image that it covers, and the number of its places that a mean may count.
type Windows = Vec<(Vec<usize>, usize)>;

fn check(stream: &Stream, pooling: Pooling, kinds: [Kind; 2], shape: [usize; 4], geometry: Geometry) {
    check_sides(stream, pooling, kinds, shape, geometry, geometry[2], false);
}

/// The geometry has the padding before the image.
fn check_sides(
    stream: &Stream,
    pooling: Pooling,
    kinds: [Kind; 2],
    shape: [usize; 4],
    geometry: Geometry,
    after: [usize; 2],
    ceil_mode: bool,
) {
    let [window, stride, before, dilation] = geometry;
    let windows = [0, 1].map(|axis| {
        let (len, reach) = (shape[2 + axis], dilation[axis] * (window[axis] - 1));
        let padded = before[axis] + len + after[axis];
        let covered = |start: usize| {
            let places = (start..padded.min(start + reach + 1)).step_by(dilation[axis]);
            (
                places.clone().filter_map(|at| at.checked_sub(before[axis])).filter(|&at| at < len).collect(),
                places.count(),
            )
        };
        let end = if ceil_mode { (padded + stride[axis] - 1 - reach).min(before[axis] + len) } else { padded - reach };
        (0..end).step_by(stride[axis]).map(covered).collect()
    });
    let options = pooling.0(window).stride(stride).dilation(dilation).ceil_mode(ceil_mode);
    let options = options.padding_by_side([0, 1].map(|axis| [before[axis], after[axis]]));
    compare(stream, options, pooling, kinds, shape, windows);
}

fn compare(
    stream: &Stream,
    options: Pool2d,
    pooling: Pooling,
    kinds: [Kind; 2],
    shape: [usize; 4],
    [rows, columns]: [Windows; 2],
) {
    let x = Array::random(stream, &mut Rng::with_seed(1), kinds[0], &shape, 1.0);
    let mut out = Array::dirty(stream, kinds[1], &[shape[0], shape[1], rows.len(), columns.len()]);
    ml::pool2d(stream, x.tensor(), out.tensor_mut(), options).unwrap();

    let mut expected = Vec::new();
    for plane in x.values.chunks(shape[2] * shape[3]) {
        for (rows, columns) in rows.iter().flat_map(|rows| columns.iter().map(move |columns| (rows, columns))) {
            let taps = rows.0.iter().flat_map(|row| columns.0.iter().map(move |column| plane[row * shape[3] + column]));
            expected.push(pooling.1(&Vec::from_iter(taps), rows.1 * columns.1));
        }
    }
    out.assert_close(&expected, 0.0, 1e-6, (options, kinds));
}

const RESNET: Geometry = [[3, 3], [2, 2], [1, 1], [1, 1]];

#[test]
fn windows_of_any_stride_padding_and_dilation_match_the_reference() {
    on_the_device(|stream| {
        for pooling in [MAX, AVERAGE, UNPADDED] {
            for kinds in [[PLAIN; 2], [(F16, ChannelsLast); 2], [(Bf16, Shifted), (F16, Sparse)]] {
                for geometry in [RESNET, [[2, 4], [3, 1], [0, 2], [3, 2]], [[1, 1], [1, 2], [1, 0], [1, 1]]] {
                    check(stream, pooling, kinds, [2, 8, 13, 15], geometry);
                }
            }
        }
        check(stream, MAX, [PLAIN, (F32, ChannelsLast)], [2, 5, 9, 7], RESNET);
        check(stream, MAX, [PLAIN; 2], [0, 5, 9, 7], RESNET);
        for pooling in [MAX, AVERAGE] {
            check(stream, pooling, [(F16, ChannelsLast); 2], [2, 24, 9, 7], [[5, 4], [1, 2], [2, 1], [1, 1]]);
        }
    });
}

#[test]
fn padding_may_differ_by_side_and_the_last_window_may_overhang() {
    on_the_device(|stream| {
        for (pooling, kinds) in
            [(MAX, [PLAIN; 2]), (AVERAGE, [PLAIN; 2]), (AVERAGE, [(F16, ChannelsLast); 2]), (UNPADDED, [PLAIN; 2])]
        {
            for side in 2..9 {
                for (after, ceil_mode) in [([0, 2], false), ([0, 1], true), ([1, 0], true)] {
                    let geometry = [[3, 2], [2, 3], [1, 0], [1, 2]];
                    check_sides(stream, pooling, kinds, [2, 8, side, side], geometry, after, ceil_mode);
                }
            }
        }
    });
}

#[test]
fn adaptive_windows_divide_the_image() {
    on_a_cramped_device(|stream| {
        for (from, to) in [([13, 10], [5, 7]), ([6, 8], [3, 2]), ([3, 5], [70, 67]), ([9, 7], [1, 1])] {
            let windows = [0, 1].map(|axis| {
                let (m, n): (usize, usize) = (from[axis], to[axis]);
                Windows::from_iter((0..n).map(|i| ((i * m / n..((i + 1) * m).div_ceil(n)).collect(), 0)))
            });
            let shape = [2, 4, from[0], from[1]];
            compare(stream, Pool2d::adaptive_average(to), UNPADDED, [PLAIN; 2], shape, windows.clone());
            compare(stream, Pool2d::adaptive_max(to), MAX, [(F16, ChannelsLast); 2], shape, windows);
        }
    });
}

#[test]
fn the_largest_windows_are_taken_whole() {
    on_the_device(|stream| {
        for window in [[128, 128], [1 << 14, 1]] {
            check(stream, AVERAGE, [PLAIN; 2], [1, 1, window[0], window[1] + 1], [window, [1; 2], [0; 2], [1; 2]]);
        }
    });
}

#[test]
fn nan_is_the_largest_of_its_window() {
    on_the_device(|stream| {
        let x = Array::new(stream, PLAIN, &[1, 6], &[f32::NAN, 1.0, 2.0, f32::NAN, -3.0, -4.0]);
        let mut out = Array::dirty(stream, PLAIN, &[1, 3]);
        ml::pool2d(stream, x.tensor(), out.tensor_mut(), Pool2d::max([1, 2])).unwrap();
        out.assert_equals(&[f64::NAN, f64::NAN, -3.0], "max");
        let x = Array::new(stream, PLAIN, &[1, 6], &[f32::INFINITY, -f32::INFINITY, 3e38, 2e38, -f32::INFINITY, -4.0]);
        ml::pool2d(stream, x.tensor(), out.tensor_mut(), Pool2d::max([1, 2])).unwrap();
        out.assert_equals(&[f64::INFINITY, 3e38, -4.0], "infinities are no NaN");
    });
}

#[test]
fn images_and_windows_are_split_between_bindings() {
    on_a_cramped_device(|stream| {
        check(stream, MAX, [PLAIN; 2], [3, 5, 41, 37], RESNET);
        // One channel spans more than a binding.
        check(stream, MAX, [(F32, ChannelsLast), PLAIN], [1, 16, 41, 37], RESNET);
        check(stream, AVERAGE, [(F16, Packed), PLAIN], [2, 1, 81, 77], [[3, 3], [1, 1], [1, 1], [1, 1]]);
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let (x, mut out) = (Array::dirty(stream, PLAIN, &[4, 4]), Array::dirty(stream, PLAIN, &[2, 2]));
        let (mut pool, halve) =
            (|options| ml::pool2d(stream, x.tensor(), out.tensor_mut(), options), Pool2d::max([2; 2]));
        assert_invalid(pool(halve.stride([1, 2])), "must have [1, 1, 3, 2]");
        assert_invalid(pool(Pool2d::adaptive_max([2; 2]).padding([1, 0])), "takes no stride");
        assert_invalid(pool(Pool2d::adaptive_max([0, 2])), "along the height, the output's length is 0");
        assert_invalid(pool(Pool2d::max([1000; 2])), "more than 16384");
        assert_invalid(pool(halve.stride([2, 0])), "along the width, the stride is 0");
        assert_invalid(pool(halve.dilation([4, 1])), "the window spans 5, and the padded height is only 4");
        assert_invalid(pool(halve.padding([usize::MAX, 0])), "the padded length is");
        assert_invalid(pool(Pool2d::max([0; 2]).stride([1; 2])), "the window is 0");
    });
}
