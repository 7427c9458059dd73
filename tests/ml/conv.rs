//! `ml::conv` in each dimension, transposed, and with a residual. `gemm/conv.rs` has the plain cases in two dimensions.

use crate::array::{Form::*, *};
use crate::gemm::on_every_path;
use crate::harness::*;
use fastrand::Rng;
use lapilli::ml::{self, Activation, Conv, DType::*, Op, TensorType};
use lapilli::{Error, Stream};
use std::ops::Range;

const HALF_LAST: Kind = (F16, ChannelsLast);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Residual {
    Before(Kind),
    After(Kind),
    /// The output itself, before the activation.
    InPlace,
}

/// An empty slice stands for the default.
#[derive(Clone, Copy, Debug)]
struct Case<'a> {
    input: &'a [usize],
    filters: &'a [usize],
    groups: usize,
    kinds: [Kind; 3],
    stride: &'a [usize],
    padding: &'a [[usize; 2]],
    dilation: &'a [usize],
    /// It is there if the convolution is transposed.
    output_padding: Option<&'a [usize]>,
    residual: Option<Residual>,
    activation: Activation,
}

fn case<'a>(input: &'a [usize], filters: &'a [usize], kind: Kind) -> Case<'a> {
    Case {
        input,
        filters,
        groups: input[1] / filters[1].max(1),
        kinds: [kind; 3],
        stride: &[],
        padding: &[],
        dilation: &[],
        output_padding: None,
        residual: None,
        activation: Activation::Relu6,
    }
}

fn transposed<'a>(input: &'a [usize], filters: &'a [usize], kind: Kind) -> Case<'a> {
    Case { groups: 1, output_padding: Some(&[]), ..case(input, filters, kind) }
}

/// Multiples of 1/8, whose sums of products no path rounds.
fn coarse(stream: &Stream, rng: &mut Rng, kind: Kind, shape: &[usize]) -> Array {
    let values = Vec::from_iter((0..shape.iter().product()).map(|_| f32::from(rng.i8(-8..=8)) / 8.0));
    Array::new(stream, kind, shape, &values)
}

impl Case<'_> {
    /// The output's sides, and each triple of an input pixel, a tap and an output pixel that meet.
    fn meetings(&self) -> (Vec<usize>, Vec<[usize; 3]>) {
        let (mut sides, mut all) = (Vec::new(), vec![[0; 3]]);
        for (axis, (&len, &taps)) in self.input[2..].iter().zip(&self.filters[2..]).enumerate() {
            let [stride, dilation] = [self.stride, self.dilation].map(|given| given.get(axis).copied().unwrap_or(1));
            let ([before, after], span) =
                (self.padding.get(axis).copied().unwrap_or_default(), (taps - 1) * dilation + 1);
            let side = match self.output_padding {
                Some(extra) => (len - 1) * stride + span + extra.get(axis).unwrap_or(&0) - before - after,
                None => (len + before + after - span) / stride + 1,
            };
            let is_transposed = self.output_padding.is_some();
            let [coarse, fine] = if is_transposed { [len, side] } else { [side, len] };
            let meeting = |pair: usize| {
                let (at, tap) = (pair / taps, pair % taps);
                let met = (at * stride + tap * dilation).checked_sub(before).filter(|&met| met < fine)?;
                Some(if is_transposed { [at, tap, met] } else { [met, tap, at] })
            };
            let own = Vec::from_iter((0..coarse * taps).filter_map(meeting));
            let within =
                |[a, b, c]: [usize; 3]| own.iter().map(move |[i, j, k]| [a * len + i, b * taps + j, c * side + k]);
            all = all.into_iter().flat_map(within).collect();
            sides.push(side);
        }
        (sides, all)
    }

    fn options(&self) -> Conv<'static> {
        let options = self.output_padding.map_or(Conv::new(), |extra| Conv::transposed().output_padding(extra));
        options.stride(self.stride).padding(self.padding).dilation(self.dilation).groups(self.groups)
    }

    fn check(self, stream: &Stream) {
        let (Self { groups, kinds, .. }, (sides, meetings), rng) = (self, self.meetings(), &mut Rng::with_seed(1));
        let (inputs, is_transposed) = (self.input[1] / groups, self.output_padding.is_some());
        let outputs = if is_transposed { self.filters[1] } else { self.filters[0] / groups };
        let shape = [&[self.input[0], groups * outputs], &sides[..]].concat();
        let (input, filters) = (coarse(stream, rng, kinds[0], self.input), coarse(stream, rng, kinds[1], self.filters));
        let (bias, mut out) = (coarse(stream, rng, PLAIN, &shape[1..2]), coarse(stream, rng, kinds[2], &shape));
        let kind = if let Some(Residual::Before(kind) | Residual::After(kind)) = self.residual { kind } else { PLAIN };
        let residual = Array::new(stream, kind, &shape, &out.values);

        let target = out.tensor_mut();
        let options = self.options();
        let options = match self.residual {
            Some(Residual::Before(_)) => options.residual_before_activation(residual.tensor()),
            Some(Residual::After(_)) => options.residual(residual.tensor()),
            Some(Residual::InPlace) => options.residual_before_activation(target),
            None => options,
        };
        let options = options.bias(bias.tensor()).activation(self.activation);
        ml::conv(stream, input.tensor(), filters.tensor(), target, options).unwrap();

        let [pixels, taps, out_pixels] =
            [self.input, self.filters, &shape].map(|all| all[2..].iter().product::<usize>());
        let mut sums = vec![0.0; out.values.len()];
        for (plane, sums) in sums.chunks_mut(out_pixels).enumerate() {
            let (image, filter) = (plane / shape[1], plane % shape[1]);
            sums.fill(bias.values[filter]);
            for own in 0..inputs {
                let channel = filter / outputs * inputs + own;
                let weights = if is_transposed { channel * outputs + filter % outputs } else { filter * inputs + own };
                let source = &input.values[(image * self.input[1] + channel) * pixels..];
                meetings
                    .iter()
                    .for_each(|&[from, tap, to]| sums[to] += source[from] * filters.values[weights * taps + tap]);
            }
        }
        let activate = |x: f64| match self.activation {
            Activation::Relu6 => x.clamp(0.0, 6.0),
            Activation::HardSwish => x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
            _ => x,
        };
        let finish = |(&sum, &residual): (&f64, &f64)| match self.residual {
            Some(Residual::After(_)) => activate(sum) + residual,
            Some(_) => activate(sum + residual),
            None => activate(sum),
        };
        out.assert_close(&Vec::from_iter(sums.iter().zip(&out.values).map(finish)), 1e-6, 1e-6, self);
    }
}

/// Runs every case, or on a software device those that do not only repeat a kernel with other constants.
fn check_all(stream: &Stream, always: &[Case], further: &[Case]) {
    let further = if is_sampling(stream) { &[] } else { further };
    in_parallel(stream, [always, further].concat(), |case| case.check(stream));
}

#[test]
fn strided_layers_gather_their_input_with_any_padding_and_a_residual() {
    on_every_path(|stream| {
        let same =
            Case { stride: &[2, 2], padding: &[[0, 1]; 2], ..case(&[2, 16, 10, 12], &[24, 16, 3, 3], HALF_LAST) };
        let stem =
            Case { stride: &[2, 2], padding: &[[3, 3]; 2], ..case(&[2, 3, 17, 14], &[8, 3, 7, 7], (F16, Packed)) };
        let block = Case { padding: &[[1, 1]; 2], ..case(&[2, 16, 6, 7], &[16, 16, 3, 3], HALF_LAST) };
        let pointwise = case(&[2, 16, 5, 6], &[12, 16, 1, 1], HALF_LAST);
        let always = [
            Case { residual: Some(Residual::InPlace), ..same },
            Case { residual: Some(Residual::After(PLAIN)), activation: Activation::HardSwish, ..stem },
        ];
        let further = [
            Case { residual: Some(Residual::Before((F32, ChannelsLast))), ..block },
            Case { padding: &[[2, 0], [0, 2]], residual: Some(Residual::After(PLAIN)), ..block },
            Case { kinds: [HALF_LAST, HALF_LAST, (F16, Sparse)], residual: Some(Residual::Before(PLAIN)), ..same },
            Case { filters: &[24, 8, 3, 3], groups: 2, residual: Some(Residual::InPlace), ..same },
            Case { kinds: [(F32, ChannelsLast), HALF_LAST, HALF_LAST], ..stem },
            Case { kinds: [(Bf16, Sparse); 3], ..stem },
            Case { residual: Some(Residual::InPlace), ..pointwise },
            Case { padding: &[[0, 1], [0, 2]], ..pointwise },
            Case { stride: &[2, 3], padding: &[[0, 3], [1, 0]], ..pointwise },
            // A filter's gradient.
            Case {
                padding: &[[1, 1]; 2],
                activation: Activation::Identity,
                ..case(&[5, 8, 20, 20], &[6, 8, 20, 20], HALF_LAST)
            },
        ];
        check_all(stream, &always, &further);
    });
}

#[test]
fn signals_and_volumes_are_convolved() {
    on_the_device(|stream| {
        let long = Case { stride: &[50], padding: &[[150, 70]], ..case(&[2, 1, 700], &[6, 1, 200], PLAIN) };
        let volume = Case {
            stride: &[2, 1, 1],
            padding: &[[2, 1], [1, 0], [0, 1]],
            dilation: &[2, 1, 1],
            residual: Some(Residual::InPlace),
            ..case(&[2, 2, 7, 4, 5], &[4, 1, 3, 2, 2], PLAIN)
        };
        let further = [
            Case { padding: &[[127, 127]], ..case(&[1, 8, 40], &[6, 8, 128], HALF_LAST) },
            Case { dilation: &[3], padding: &[[6, 0]], ..case(&[2, 10, 33], &[12, 10, 3], (F16, Packed)) },
            Case { input: &[2, 16, 7, 4, 5], filters: &[12, 8, 3, 2, 2], kinds: [HALF_LAST; 3], ..volume },
            Case { stride: &[2, 3, 3], ..case(&[5, 3, 2, 3, 3], &[8, 3, 2, 3, 3], PLAIN) },
            case(&[0, 3, 2, 3, 3], &[8, 3, 2, 3, 3], PLAIN),
            Case { padding: &[[2, 2]], ..case(&[1, 8, 0], &[6, 8, 3], PLAIN) },
        ];
        check_all(stream, &[long, volume], &further);
    });
}

#[test]
fn a_depthwise_layer_shares_loads_between_neighbours() {
    on_the_device(|stream| {
        let layer = Case { padding: &[[1, 1]; 2], ..case(&[2, 12, 7, 9], &[12, 1, 3, 3], HALF_LAST) };
        let strided =
            Case { stride: &[2, 2], padding: &[[0, 1]; 2], kinds: [HALF_LAST, (F32, Transposed), HALF_LAST], ..layer };
        let further = [
            Case { filters: &[12, 1, 9, 9], padding: &[[4, 4]; 2], kinds: [(F32, ChannelsLast); 3], ..layer },
            Case { dilation: &[2, 3], padding: &[[2, 2], [3, 4]], ..layer },
            Case { input: &[2, 12, 300, 301], ..layer },
            Case { input: &[1, 12, 220, 221], filters: &[12, 1, 9, 9], ..layer },
            Case { padding: &[[15, 15]], ..case(&[2, 8, 50], &[8, 1, 31], HALF_LAST) },
        ];
        let tall = Case { filters: &[12, 1, 7, 7], padding: &[[3, 3]; 2], ..layer };
        check_all(stream, &[Case { residual: Some(Residual::After(HALF_LAST)), ..layer }, strided, tall], &further);
    });
}

#[test]
fn a_transposed_convolution_spreads_each_pixel_over_the_output() {
    on_the_device(|stream| {
        let upsampling = Case {
            stride: &[2, 2],
            padding: &[[1, 1]; 2],
            output_padding: Some(&[1, 0]),
            residual: Some(Residual::InPlace),
            ..transposed(&[2, 16, 5, 6], &[16, 4, 3, 4], HALF_LAST)
        };
        let awkward = Case {
            stride: &[2, 6, 5],
            dilation: &[1, 4, 3],
            padding: &[[0, 1], [3, 0], [2, 2]],
            groups: 2,
            ..transposed(&[2, 4, 2, 3, 4], &[4, 3, 2, 4, 6], PLAIN)
        };
        let vocoder =
            Case { stride: &[8], padding: &[[4, 4]], groups: 2, ..transposed(&[2, 12, 9], &[12, 3, 16], PLAIN) };
        let further = [
            Case { input: &[2, 10, 2, 3, 4], filters: &[10, 3, 2, 4, 6], kinds: [HALF_LAST; 3], ..awkward },
            Case {
                kinds: [(Bf16, Sparse), (F16, Transposed), (F32, Padded)],
                residual: Some(Residual::After(PLAIN)),
                ..upsampling
            },
            Case { filters: &[16, 1, 3, 4], groups: 16, ..upsampling },
            Case { stride: &[20], padding: &[[17, 0]], output_padding: Some(&[30]), ..vocoder },
            Case { input: &[1, 12, 1], stride: &[1], padding: &[[17, 0]], output_padding: Some(&[5]), ..vocoder },
        ];
        check_all(stream, &[Case { groups: 2, ..upsampling }, awkward, vocoder], &further);
    });
}

#[test]
fn long_signals_and_large_images_are_cut_to_the_binding_range() {
    on_a_cramped_device(|stream| {
        let signal = Case { stride: &[2], padding: &[[2, 1]], ..case(&[1, 8, 1500], &[8, 8, 3], PLAIN) };
        let upsampling = Case {
            stride: &[3, 2],
            padding: &[[1, 2]; 2],
            groups: 2,
            ..transposed(&[2, 4, 20, 21], &[4, 3, 4, 3], PLAIN)
        };
        let further = [
            Case { input: &[2, 12, 20, 21], filters: &[12, 3, 4, 3], residual: Some(Residual::InPlace), ..upsampling },
            Case { input: &[1, 12, 9, 8], filters: &[12, 200, 4, 3], kinds: [HALF_LAST; 3], ..upsampling },
        ];
        check_all(stream, &[signal, upsampling], &further);
    });
}

#[test]
fn whatever_passes_the_check_matches_the_reference() {
    on_a_cramped_device(|stream| {
        in_parallel(stream, sampled(stream, 0..120, 120), |seed| {
            let rng = &mut Rng::with_seed(seed);
            let (rank, groups, is_transposed) = (rng.usize(1..=3), rng.usize(1..=3), rng.bool());
            let [inputs, outputs] = [(); 2].map(|()| [1, 1, 3, 4, 5, 8][rng.usize(..6)]);
            let mut each = |range: Range<usize>| Vec::from_iter((0..rank).map(|_| rng.usize(range.clone())));
            let (taps, stride, dilation) = (each(1..4), each(1..4), each(1..3));
            let (sides, extra) = (each(5..[200, 12, 6][rank - 1]), each(0..3));
            let padding = Vec::from_iter(each(0..3).into_iter().zip(each(0..3)).map(<[usize; 2]>::from));
            let channels = if is_transposed { [groups * inputs, outputs] } else { [groups * outputs, inputs] };
            let [input, filters] = [[&[2, groups * inputs], &sides[..]].concat(), [&channels, &taps[..]].concat()];
            let mut kind =
                || ([F32, F16, F16][rng.usize(..3)], [Packed, ChannelsLast, ChannelsLast, Padded][rng.usize(..4)]);
            let random = Case {
                groups,
                kinds: [kind(), kind(), kind()],
                stride: &stride,
                padding: &padding,
                dilation: &dilation,
                output_padding: is_transposed.then_some(&extra),
                residual: [None, Some(Residual::InPlace), Some(Residual::After(kind()))][seed as usize % 3],
                ..case(&input, &filters, PLAIN)
            };
            let types = [&input, &filters].map(|shape| TensorType::new(F32, shape).ok());
            if Op::Conv(random.options()).check(stream.device(), &types).is_ok() {
                random.check(stream);
            }
        });
    });
}

#[test]
fn options_that_do_not_fit_the_tensors_are_named() {
    on_the_device(|stream| {
        let conv = |shapes: [&[usize]; 3], options| {
            let [input, filters, mut out] = shapes.map(|shape| Array::dirty(stream, PLAIN, shape));
            ml::conv(stream, input.tensor(), filters.tensor(), out.tensor_mut(), options)
        };
        let shapes: [&[usize]; 3] = [&[1, 2, 4], &[2, 2, 3], &[1, 2, 2]];
        assert_invalid(conv([&[2, 4], &[2, 3], &[2, 2]], Conv::new()), "three, four or five axes");
        assert_invalid(conv(shapes, Conv::new().stride(&[1; 4])), "the stride is given for 4 axes");
        assert_invalid(conv(shapes, Conv::new().output_padding(&[1])), "only a transposed");
        assert_invalid(conv(shapes, Conv::transposed()), "must be [1, 2, 6]");
        assert_invalid(conv(shapes, Conv::transposed().padding(&[[3, 4]])), "do not fit images of [4]");
        assert_invalid(conv(shapes, Conv::transposed().stride(&[usize::MAX])), "do not fit images of [4]");
        let residual = Array::dirty(stream, PLAIN, &[3]);
        assert_invalid(conv(shapes, Conv::new().residual(residual.tensor())), "must broadcast to [1, 2, 2]");
        let wide = conv([&[1, 1, 1], &[1, 1, 9000], &[1, 1, 9000]], Conv::transposed());
        assert!(matches!(wide, Err(Error::Unimplemented { .. })), "{wide:?}");
    });
}
