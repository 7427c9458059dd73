use crate::array::{Form::*, *};
use crate::data::{BIASED, Data, Data::Noise};
use crate::harness::*;
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::{self, DType::*, GridPadding, GridPadding::*, GridSample};

/// The taps along one axis, the padding, and whether corners are aligned.
type Mode = (usize, GridPadding, bool);

/// The pixels that a coordinate reads, with their weights. Like PyTorch, it pads the place itself unless the filter is cubic.
fn taps((count, padding, is_aligned): Mode, unit: f64, len: usize) -> Vec<(usize, f64)> {
    let (last, edge) = (len as f64 - 1.0, if is_aligned { 0.0 } else { 0.5 });
    let pad = |mut place: f64| {
        while padding == Reflection && last + edge > 0.0 && !(-edge..=last + edge).contains(&place) {
            place = if place < 0.0 { -2.0 * edge - place } else { 2.0 * (last + edge) - place };
        }
        if padding == Zeros { place } else { place.clamp(0.0, last) }
    };
    let place = (unit + 1.0) / 2.0 * (last + 2.0 * edge) - edge;
    let cubic = |x: f64| {
        if x <= 1.0 { 1.25 * x.powi(3) - 2.25 * x * x + 1.0 } else { -0.75 * (x.powi(3) - 5.0 * x * x + 8.0 * x - 4.0) }
    };
    let taps = match count {
        1 => vec![(pad(place).round_ties_even(), 1.0)],
        2 => [0.0, 1.0].map(|tap| pad(place).floor() + tap).map(|at| (at, 1.0 - (at - pad(place)).abs())).to_vec(),
        _ => {
            [-1.0, 0.0, 1.0, 2.0].map(|tap| place.floor() + tap).map(|at| (pad(at), cubic((at - place).abs()))).to_vec()
        }
    };
    taps.into_iter().filter(|(at, _)| (0.0..=last).contains(at)).map(|(at, weight)| (at as usize, weight)).collect()
}

fn options((count, padding, is_aligned): Mode) -> GridSample {
    [GridSample::nearest(), GridSample::linear(), GridSample::cubic()][count / 2]
        .padding(padding)
        .align_corners(is_aligned)
}

fn check(
    stream: &Stream,
    data: Data,
    mode: Mode,
    kind: Kind,
    shape @ [images, channels, height, width]: [usize; 4],
    [rows, columns]: [usize; 2],
) {
    let rng = &mut Rng::with_seed(1);
    let x = Array::of(stream, data, rng, kind, &shape, 1.0);
    // Many of these lie halfway between two pixels.
    let places = Vec::from_iter((0..2 * images * rows * columns).map(|_| f32::from(rng.i8(-56..=56)) / 16.0));
    let grid = Array::new(stream, kind, &[images, rows, columns, 2], &places);
    let mut out = Array::dirty(stream, kind, &[images, channels, rows, columns]);
    ml::grid_sample(stream, x.tensor(), grid.tensor(), out.tensor_mut(), options(mode)).unwrap();

    let mut expected = Vec::new();
    for (number, plane) in x.values.chunks(height * width).enumerate() {
        for place in grid.values.chunks(2).skip(number / channels * rows * columns).take(rows * columns) {
            let across = |row: usize| {
                taps(mode, place[0], width).iter().map(|(at, weight)| weight * plane[row * width + at]).sum::<f64>()
            };
            expected.push(taps(mode, place[1], height).iter().map(|&(row, weight)| weight * across(row)).sum());
        }
    }
    out.assert_close(&expected, 0.0, 3e-6, mode);
}

#[test]
fn the_bound_holds_on_biased_data() {
    on_the_device(|stream| {
        BIASED.into_iter().for_each(|data| check(stream, data, (4, Border, false), PLAIN, [2, 5, 4, 7], [9, 11]));
    });
}

#[test]
fn every_filter_and_padding_matches_the_reference() {
    on_the_device(|stream| {
        let modes = [1, 2, 4].into_iter().flat_map(|count| [Reflection, Zeros, Border].map(|padding| (count, padding)));
        let modes = modes.flat_map(|(count, padding)| [false, true].map(|is_aligned| (count, padding, is_aligned)));
        for mode in modes.enumerate().filter(|(number, _)| [0, 13].contains(number) || !is_sampling(stream)) {
            for shape in [[2, 5, 4, 7], [1, 2, 1, 2], [0, 2, 3, 3]] {
                check(stream, Noise, mode.1, PLAIN, shape, [9, 11]);
            }
        }
    });
}

#[test]
fn images_of_any_type_and_layout_are_split_between_bindings() {
    on_a_cramped_device(|stream| {
        for kind in sampled(stream, [(F16, ChannelsLast), (Bf16, Sparse), PLAIN], 3) {
            check(stream, Noise, (2, Zeros, false), kind, [2, 8, 20, 21], [40, 37]);
        }
    });
}

#[test]
fn a_place_that_is_not_finite_reads_nothing_outside_the_image() {
    on_the_device(|stream| {
        let x = Array::new(stream, PLAIN, &[1, 1, 1, 2], &[2.0f32, 4.0]);
        let grid = Array::new(stream, PLAIN, &[1, 1, 3, 2], &[f32::NAN, 0.0, f32::INFINITY, 0.0, -1e30, 0.0]);
        let mut out = Array::dirty(stream, PLAIN, &[1, 1, 1, 3]);
        ml::grid_sample(stream, x.tensor(), grid.tensor(), out.tensor_mut(), options((4, Border, false))).unwrap();
        out.assert_equals(&[f64::NAN, 4.0, 2.0], "border");
        assert_invalid(
            ml::grid_sample(stream, x.tensor(), x.tensor(), out.tensor_mut(), GridSample::linear()),
            "must have [1, 1, 1, 1]",
        );
    });
}
