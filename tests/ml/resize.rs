use crate::array::{Form::*, *};
use crate::data::{BIASED, Data, Data::Noise};
use crate::harness::*;
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::{self, DType::*, NearestRounding::*, PixelGrid, PixelGrid::*, Resize};

#[derive(Clone, Copy, Debug)]
enum Filter {
    Nearest,
    Linear,
    Cubic(f32),
}

type Mode = (Filter, PixelGrid, bool);

/// The pixels that one output reads along an axis, with their weights.
fn taps((filter, grid, antialias): Mode, index: usize, from: usize, to: usize) -> Vec<(usize, f64)> {
    let (i, m, n) = (index as f64, from as f64, to as f64);
    let (center, step) = match grid {
        AlignCorners if to == 1 => (0.0, m - 1.0),
        AlignCorners => (i * (m - 1.0) / (n - 1.0), (m - 1.0) / (n - 1.0)),
        PytorchHalfPixel if to == 1 => (0.0, m),
        Asymmetric => (i * m / n, m / n),
        _ => ((i + 0.5) * m / n - 0.5, m / n),
    };
    let weight = |x: f64| match filter {
        Filter::Cubic(a) if x < 1.0 => (f64::from(a) + 2.0) * x.powi(3) - (f64::from(a) + 3.0) * x * x + 1.0,
        Filter::Cubic(a) if x < 2.0 => f64::from(a) * (x.powi(3) - 5.0 * x * x + 8.0 * x - 4.0),
        Filter::Linear if x < 1.0 => 1.0 - x,
        _ => 0.0,
    };
    if matches!(filter, Filter::Nearest) {
        let place = if grid == Asymmetric { center } else { center + 0.5 };
        return vec![(((place + 1e-9) as usize).min(from - 1), 1.0)];
    }
    let (stretch, places) = if antialias { (step.max(1.0), 0..from as isize) } else { (1.0, -3..from as isize + 3) };
    let tap = |at: isize| (at.clamp(0, from as isize - 1) as usize, weight((at as f64 - center).abs() / stretch));
    let taps: Vec<_> = places.map(tap).filter(|&(_, weight)| weight != 0.0).collect();
    let total: f64 = taps.iter().map(|(_, weight)| weight).sum();
    taps.into_iter().map(|(at, weight)| (at, weight / total)).collect()
}

fn check(stream: &Stream, data: Data, mode: Mode, kinds: [Kind; 2], shape: [usize; 4], size: [usize; 2]) {
    let x = Array::of(stream, data, &mut Rng::with_seed(1), kinds[0], &shape, 1.0);
    let mut out = Array::dirty(stream, kinds[1], &[shape[0], shape[1], size[0], size[1]]);
    let options = match mode.0 {
        Filter::Nearest => Resize::nearest(),
        Filter::Linear => Resize::linear(),
        Filter::Cubic(a) => Resize::cubic(a),
    };
    ml::resize(stream, x.tensor(), out.tensor_mut(), options.grid(mode.1).antialias(mode.2)).unwrap();

    let [rows, columns] =
        [0, 1].map(|axis| Vec::from_iter((0..size[axis]).map(|at| taps(mode, at, shape[2 + axis], size[axis]))));
    let mut expected = Vec::new();
    for plane in x.values.chunks(shape[2] * shape[3]) {
        for (rows, columns) in rows.iter().flat_map(|rows| columns.iter().map(move |columns| (rows, columns))) {
            let across =
                |row: usize| columns.iter().map(|(at, weight)| weight * plane[row * shape[3] + at]).sum::<f64>();
            expected.push(rows.iter().map(|&(row, weight)| weight * across(row)).sum());
        }
    }
    out.assert_close(&expected, 0.0, 3e-6, (mode, kinds, shape, size));
}

#[test]
fn the_bound_holds_on_biased_data() {
    on_the_device(|stream| {
        for data in BIASED {
            check(stream, data, (Filter::Cubic(-0.75), HalfPixel, false), [PLAIN; 2], [1, 2, 6, 7], [9, 21]);
            check(stream, data, (Filter::Cubic(-0.5), HalfPixel, true), [PLAIN; 2], [1, 2, 900, 700], [3, 2]);
        }
    });
}

#[test]
fn every_filter_and_grid_matches_the_reference() {
    on_the_device(|stream| {
        let filters = [
            (Filter::Nearest, false),
            (Filter::Linear, false),
            (Filter::Cubic(-0.75), false),
            (Filter::Cubic(-0.5), true),
        ];
        for (filter, antialias) in filters {
            for grid in [HalfPixel, AlignCorners, Asymmetric, PytorchHalfPixel, HalfPixelSymmetric] {
                for (from, to) in [([6, 7], [9, 21]), ([21, 10], [7, 5]), ([1, 5], [3, 1]), ([3, 6], [3, 6])] {
                    check(stream, Noise, (filter, grid, antialias), [PLAIN; 2], [2, 3, from[0], from[1]], to);
                }
            }
        }
    });
}

/// Resizes the row 1, 2, 3 and so on.
#[track_caller]
fn check_ramp(stream: &Stream, len: u8, options: Resize, expected: &[f64]) {
    let x = Array::new(stream, PLAIN, &[len.into()], &Vec::from_iter(1..=len));
    let mut out = Array::dirty(stream, PLAIN, &[expected.len()]);
    ml::resize(stream, x.tensor(), out.tensor_mut(), options).unwrap();
    out.assert_close(expected, 0.0, 1e-5, options);
}

#[test]
fn each_rounding_picks_its_pixel() {
    on_the_device(|stream| {
        for (from, to) in [(3, 12), (4, 6), (7, 3), (5, 5), (9, 2), (2, 7)] {
            for rounding in [Floor, Ceil, PreferFloor, PreferCeil] {
                for (grid, shift) in [(Asymmetric, 0.0), (HalfPixel, 0.5)] {
                    let pixel = |i: u8| {
                        let place = (f64::from(i) + shift) * f64::from(from) / f64::from(to) - shift;
                        let pixel = match rounding {
                            Floor => place.floor(),
                            Ceil => place.ceil(),
                            PreferFloor => (place - 0.5).ceil(),
                            PreferCeil => (place + 0.5).floor(),
                        };
                        (pixel + 1.0).clamp(1.0, from.into())
                    };
                    check_ramp(
                        stream,
                        from,
                        Resize::nearest().grid(grid).rounding(rounding),
                        &Vec::from_iter((0..to).map(pixel)),
                    );
                }
            }
        }
    });
}

#[test]
fn a_scale_takes_the_place_of_the_ratio_of_the_sides() {
    on_the_device(|stream| {
        let linear = Resize::linear().scales([1.0, 0.6]);
        check_ramp(stream, 4, linear, &[4.0 / 3.0, 3.0]);
        check_ramp(stream, 4, linear.grid(AlignCorners), &[1.0, 22.0 / 7.0]);
        check_ramp(stream, 4, linear.grid(HalfPixelSymmetric), &[5.0 / 3.0, 10.0 / 3.0]);
        check_ramp(stream, 10, Resize::nearest().grid(Asymmetric).scales([1.0, 1.0 / 3.0]), &[1.0, 4.0, 7.0]);
    });
}

#[test]
fn taps_outside_the_image_are_left_out_with_or_without_antialiasing() {
    on_the_device(|stream| {
        // The first output's weights are 111/128 and −9/128.
        let edge = (111.0 - 18.0) / 102.0;
        check_ramp(
            stream,
            2,
            Resize::cubic(-0.5).exclude_outside(true),
            &[edge, 169.0 / 140.0, 251.0 / 140.0, 3.0 - edge],
        );
        check_ramp(stream, 4, Resize::linear().antialias(true).exclude_outside(false), &[1.625, 3.375]);
    });
}

#[test]
fn images_may_have_any_float_type_and_any_strides() {
    on_the_device(|stream| {
        for kinds in [[(F16, ChannelsLast); 2], [(Bf16, Shifted), (F16, Sparse)], [PLAIN, (F32, ChannelsLast)]] {
            check(stream, Noise, (Filter::Linear, HalfPixel, false), kinds, [2, 8, 5, 7], [11, 4]);
        }
        check(stream, Noise, (Filter::Linear, HalfPixel, false), [PLAIN; 2], [0, 3, 5, 7], [2, 2]);
    });
}

#[test]
fn a_wide_filter_takes_a_pass_for_each_axis() {
    on_the_device(|stream| {
        check(stream, Noise, (Filter::Linear, HalfPixel, true), [PLAIN; 2], [1, 2, 201, 1024], [3, 1]);
        check(stream, Noise, (Filter::Cubic(-0.5), AlignCorners, true), [PLAIN; 2], [1, 2, 40, 37], [5, 6]);
    });
}

#[test]
fn long_sides_keep_their_positions_when_they_are_split_between_bindings() {
    on_a_cramped_device(|stream| {
        check(stream, Noise, (Filter::Nearest, Asymmetric, false), [PLAIN; 2], [1, 2, 1, 3000], [1, 45_001]);
        check(stream, Noise, (Filter::Linear, HalfPixel, false), [PLAIN; 2], [1, 2, 30, 31], [301, 77]);
        // One channel spans more than a binding, and so would the image between the passes if its height came first.
        check(
            stream,
            Noise,
            (Filter::Linear, HalfPixel, true),
            [(F32, ChannelsLast), PLAIN],
            [1, 16, 2, 1024],
            [64, 16],
        );
    });
}

#[test]
fn an_infinity_stays_within_its_filters_reach() {
    on_the_device(|stream| {
        let x = Array::new(stream, PLAIN, &[3], &[1.0, 2.0, f32::INFINITY]);
        let mut out = Array::dirty(stream, PLAIN, &[5]);
        ml::resize(stream, x.tensor(), out.tensor_mut(), Resize::linear().grid(AlignCorners)).unwrap();
        out.assert_equals(&[1.0, 1.5, 2.0, f64::INFINITY, f64::INFINITY], "linear");
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let resize = |from: &[usize], to: &[usize], options| {
            let (x, mut out) = (Array::dirty(stream, PLAIN, from), Array::dirty(stream, PLAIN, to));
            ml::resize(stream, x.tensor(), out.tensor_mut(), options)
        };
        assert_invalid(resize(&[2, 4, 4], &[3, 2, 2], Resize::linear()), "may differ only in two axes");
        assert_invalid(resize(&[0, 4], &[2, 2], Resize::linear()), "it is empty");
        assert_invalid(resize(&[4], &[2], Resize::cubic(f32::NAN)), "must be from −1 to 0");
        for scale in [0.6, 0.0, f32::NAN, f32::INFINITY] {
            assert_invalid(
                resize(&[4], &[3], Resize::linear().scales([1.0, scale])),
                "too small to make 3 pixels of 4",
            );
        }
        assert_invalid(resize(&[1025], &[1], Resize::linear().antialias(true)), "wider than 2048 pixels");
    });
}
