//! Group, instance and batch norm.

use super::*;
use lapilli::ml::{Activation, ChannelNorm, Tensor};

#[derive(Clone, Copy, Debug)]
enum Over {
    Groups(usize),
    Instances,
    Batch,
}
use Over::*;

/// With a weight, a bias and SiLU, on noise around an offset.
fn check(stream: &Stream, over: Over, [kind, out_kind]: [Kind; 2], shape: &[usize], offset: f64) {
    let (mut rng, channels, pixels) = (Rng::with_seed(1), shape[1], shape[2..].iter().product::<usize>().max(1));
    let mut noise = |kind, shape: &[usize], center: f64| {
        let values = Vec::from_iter((0..shape.iter().product()).map(|_| center + 2.0 * rng.f64() - 1.0));
        Array::new(stream, kind, shape, &values)
    };
    let (x, mut out) = (noise(kind, shape, offset), Array::dirty(stream, out_kind, shape));
    let (weight, bias) = (noise((F16, Sparse), &[channels], 0.5), noise(PLAIN, &[channels], 0.0));
    let (mean, variance) = (noise((F32, Sparse), &[channels], offset), noise((Bf16, Shifted), &[channels], 1.5));
    let options = ChannelNorm::new(EPSILON).weight(weight.tensor()).bias(bias.tensor()).activation(Activation::Silu);
    let channel_of = |index: usize| index / pixels % channels;
    let in_groups = |len| Vec::from_iter(x.values.chunks(len).flat_map(|all| reference::standardized(all, EPSILON)));
    let standardized = match over {
        Groups(groups) => {
            ml::group_norm(stream, x.tensor(), out.tensor_mut(), options, groups).unwrap();
            in_groups(channels / groups * pixels)
        }
        Instances => {
            ml::instance_norm(stream, x.tensor(), out.tensor_mut(), options).unwrap();
            in_groups(pixels)
        }
        Batch => {
            ml::batch_norm(stream, x.tensor(), mean.tensor(), variance.tensor(), out.tensor_mut(), options).unwrap();
            let root = |channel: usize| (variance.values[channel] + f64::from(EPSILON)).sqrt();
            let channels = (0..).map(channel_of);
            x.values.iter().zip(channels).map(|(x, channel)| (x - mean.values[channel]) / root(channel)).collect()
        }
    };
    let finish =
        |(value, channel): (f64, usize)| reference::silu(value * weight.values[channel] + bias.values[channel]);
    let expected = Vec::from_iter(standardized.into_iter().zip((0..).map(channel_of)).map(finish));
    out.assert_close(&expected, 0.0, TOLERANCE, over);
}

#[test]
fn channels_may_be_first_or_last() {
    let cases = [Groups(4), Instances, Batch].into_iter().flat_map(|over| [(over, ChannelsLast), (over, Packed)]);
    on_the_device(|stream| {
        sampled(stream, cases, 5).for_each(|(over, form)| check(stream, over, [(F32, form); 2], &[2, 20, 9, 4], 0.0));
    });
}

#[test]
fn any_type_layout_and_rank_is_normalized() {
    let cases: [(_, _, &[usize]); 6] = [
        (Groups(2), [(F16, Transposed), (Bf16, Sparse)], &[2, 4, 2, 3, 2, 2, 2, 2]),
        (Batch, [(F32, Transposed), (F32, Sparse)], &[2, 4, 2, 3, 2, 2, 2, 2]),
        (Groups(3), [(F16, ChannelsLast), (F16, Shifted)], &[2, 6, 7, 7]),
        (Groups(3), [(Bf16, Padded), (F16, ChannelsLast)], &[2, 6, 7, 7]),
        (Groups(2), [PLAIN; 2], &[11, 8]),
        (Batch, [PLAIN; 2], &[11, 8]),
    ];
    on_the_device(|stream| {
        sampled(stream, cases, 6).for_each(|(over, kinds, shape)| check(stream, over, kinds, shape, 0.0));
        check(stream, Instances, [PLAIN; 2], &[2, 3, 0], 0.0);
        check(stream, Batch, [PLAIN; 2], &[0, 3, 2], 0.0);
    });
}

#[test]
fn large_groups_keep_their_bound_under_a_large_mean() {
    let cases = [(2, Packed, [1, 8, 256, 256]), (4, ChannelsLast, [1, 40, 64, 64])];
    on_the_device(|stream| {
        for (groups, form, shape) in sampled(stream, cases, 2) {
            check(stream, Groups(groups), [(F32, form); 2], &shape, 1e4);
        }
    });
}

#[test]
fn a_constant_group_gives_zeros() {
    on_the_device(|stream| {
        let values = Array::new(stream, PLAIN, &[4, 1], &[7.7, -3e38, 1e-30, 0.0]);
        let mut out = Array::dirty(stream, PLAIN, &[2, 4, 3]);
        ml::instance_norm(stream, values.tensor(), out.tensor_mut(), ChannelNorm::new(1e-12)).unwrap();
        out.assert_equals(&[0.0; 2 * 4 * 3], "constant");
    });
}

#[test]
fn a_group_whose_squares_overflow_is_normalized_like_any_other() {
    // Each channel alternates between two values, or has one in each half, so every result is -1 or 1.
    let pairs = [[-3e38, 3e38], [1.0, 3.0], [-2e19, 2e19], [1e30, 1.5e30], [-1e15, 1e15], [0.0, 1.2e15]];
    on_the_device(|stream| {
        for (form, len, period) in [(Packed, 2, 1), (Packed, 70_000, 35_000), (ChannelsLast, 600, 1)] {
            let sides = || (0..len).map(move |index| index / period % 2);
            let values: Vec<f64> = pairs.iter().flat_map(|pair| sides().map(|side| pair[side])).collect();
            let expected: Vec<_> = pairs.iter().flat_map(|_| sides().map(|side| [-1.0, 1.0][side])).collect();
            let mut x = Array::new(stream, (F32, form), &[1, pairs.len(), len], &values);
            let tensor = x.tensor_mut();
            ml::instance_norm(stream, tensor, tensor, ChannelNorm::new(0.0)).unwrap();
            x.assert_close(&expected, 0.0, TOLERANCE, len);
        }
    });
}

#[test]
fn batches_channels_and_images_are_split_between_bindings() {
    let cases =
        [(Batch, Packed, [2, 6, 2000]), (Groups(2), Packed, [2, 6, 5000]), (Groups(8), ChannelsLast, [3, 24, 300])];
    on_a_cramped_device(|stream| {
        sampled(stream, cases, 3).for_each(|(over, form, shape)| check(stream, over, [(F32, form); 2], &shape, 0.0));
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let (mut buffer, vector) = (stream.zeros::<f32>(12).unwrap(), stream.zeros::<f32>(6).unwrap());
        let (x, norm) = (TensorMut::new(&mut buffer, &[2, 6]).unwrap(), ChannelNorm::new(EPSILON));
        let (flat, short) = (x.reshape(&[12]).unwrap(), Tensor::from(&vector).slice(0, 0..4).unwrap());
        assert_invalid(ml::group_norm(stream, x, x, norm, 4), "6 channels do not make 4");
        assert_invalid(ml::group_norm(stream, x, x, norm, 0), "6 channels do not make 0");
        assert_invalid(ml::instance_norm(stream, flat, flat, norm), "[batch, channels");
        assert_invalid(ml::instance_norm(stream, x, x, ChannelNorm::new(-1.0)), "`epsilon`");
        assert_invalid(ml::instance_norm(stream, x, x, norm.weight(short)), "`weight` has the shape [4]");
        assert_invalid(ml::instance_norm(stream, x, x, norm.bias(x.slice(0, 0..1).unwrap())), "`bias` overlaps");
        assert_invalid(ml::batch_norm(stream, x, &vector, short, x, norm), "`variance` has the shape [4]");
    });
}
