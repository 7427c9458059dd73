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

fn check(stream: &Stream, (new, definition): Pooling, kinds: [Kind; 2], shape: [usize; 4], geometry: Geometry) {
    let [window, stride, padding, dilation] = geometry;
    // For each window along an axis, the places in the image that it covers.
    let [rows, columns] = [0, 1].map(|axis| {
        let (len, reach) = (shape[2 + axis], dilation[axis] * (window[axis] - 1));
        let covered = |start: usize| {
            let places = (start..=start + reach).step_by(dilation[axis]);
            Vec::from_iter(places.filter_map(|at| at.checked_sub(padding[axis])).filter(|&at| at < len))
        };
        Vec::from_iter((0..len + 2 * padding[axis] - reach).step_by(stride[axis]).map(covered))
    });
    let x = Array::random(stream, &mut Rng::with_seed(1), kinds[0], &shape, 1.0);
    let mut out = Array::dirty(stream, kinds[1], &[shape[0], shape[1], rows.len(), columns.len()]);
    let options = new(window).stride(stride).padding(padding).dilation(dilation);
    ml::pool2d(stream, x.tensor(), out.tensor_mut(), options).unwrap();

    let mut expected = Vec::new();
    for plane in x.values.chunks(shape[2] * shape[3]) {
        for (rows, columns) in rows.iter().flat_map(|rows| columns.iter().map(move |columns| (rows, columns))) {
            let taps = rows.iter().flat_map(|row| columns.iter().map(move |column| plane[row * shape[3] + column]));
            expected.push(definition(&Vec::from_iter(taps), window[0] * window[1]));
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
    });
}

#[test]
fn images_and_windows_are_split_between_bindings() {
    on_a_cramped_device(|stream| {
        check(stream, MAX, [PLAIN; 2], [3, 5, 41, 37], RESNET);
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
        assert_invalid(pool(Pool2d::max([1000; 2])), "more than 16384");
        for options in
            [halve.stride([0, 2]), halve.dilation([4, 1]), halve.padding([usize::MAX, 0]), Pool2d::max([0; 2])]
        {
            assert_invalid(pool(options), "does not fit in 4 × 4");
        }
    });
}
