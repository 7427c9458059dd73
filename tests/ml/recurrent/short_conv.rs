use super::reference;
use crate::array::{Form::*, *};
use crate::data::{BIASED, Data, Data::Noise};
use crate::harness::*;
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::{self, Activation, DType::*};

/// The kinds are those of `x`, the filters and the output. A fused call has a bias and SiLU.
fn check(stream: &Stream, data: Data, kinds: [Kind; 3], lens: [usize; 4], is_fused: bool) {
    let ([sequences, tokens, channels, width], rng) = (lens, &mut Rng::with_seed(1));
    let x = Array::of(stream, data, rng, kinds[0], &[sequences, channels, tokens + width - 1], 1.0);
    let filters = Array::of(stream, data, rng, kinds[1], &[channels, width], 1.0);
    let bias = is_fused.then(|| Array::of(stream, data, rng, kinds[1], &[channels], 1.0));
    let mut out = Array::dirty(stream, kinds[2], &[sequences, tokens, channels]);
    let activation = if is_fused { Activation::Silu } else { Activation::Identity };
    let bias_tensor = bias.as_ref().map(Array::tensor);
    ml::short_conv(stream, x.tensor(), filters.tensor(), bias_tensor, out.tensor_mut(), activation).unwrap();

    let sums = reference::short_conv(&x.values, &filters.values, bias.as_ref().map_or(&[], |bias| &bias.values), lens);
    let expected = if is_fused { sums.into_iter().map(reference::silu).collect() } else { sums };
    out.assert_close(&expected, 2e-6, 2e-7 * width as f64, (kinds, lens));
}

#[test]
fn the_bound_holds_on_biased_data() {
    on_the_device(|stream| {
        for (data, width) in BIASED.into_iter().flat_map(|data| [(data, 4), (data, 33)]) {
            check(stream, data, [PLAIN; 3], [2, 61, 37, width], width == 4);
        }
    });
}

#[test]
fn filters_of_any_width_match_the_reference_for_one_token_and_for_many() {
    on_the_device(|stream| {
        for width in [1, 3, 4, 9, 32, 33] {
            for tokens in [1, 2, 8, 61, 62, 131] {
                check(stream, Noise, [PLAIN; 3], [2, tokens, 37, width], width == 4);
            }
        }
        check(stream, Noise, [PLAIN; 3], [3, 1, 300, 4], true);
        check(stream, Noise, [PLAIN; 3], [1, 2, 3, 4096], false);
        for lens in [[0, 5, 7, 4], [2, 0, 7, 4], [2, 5, 0, 4]] {
            check(stream, Noise, [PLAIN; 3], lens, true);
        }
    });
}

#[test]
fn each_operand_has_its_own_type_and_strides() {
    on_the_device(|stream| {
        for kinds in [
            [(F16, Shifted), (Bf16, Transposed), (F16, Shifted)],
            [(Bf16, ChannelsLast), (F16, Sparse), (F32, Transposed)],
            [(F32, Padded), (F32, Padded), (Bf16, Sparse)],
        ] {
            check(stream, Noise, kinds, [2, 1, 35, 4], true);
            check(stream, Noise, kinds, [2, 70, 35, 4], true);
        }
    });
}

#[test]
fn nan_reaches_only_the_windows_that_hold_it() {
    on_the_device(|stream| {
        for tokens in [7, 20] {
            let mut values = vec![1.0; tokens + 2];
            values[5] = f64::NAN;
            let x = Array::new(stream, PLAIN, &[tokens + 2], &values);
            let filters = Array::new(stream, PLAIN, &[3], &[1.0, 2.0, 3.0]);
            let mut out = Array::dirty(stream, PLAIN, &[tokens, 1]);
            ml::short_conv(stream, x.tensor(), filters.tensor(), None, out.tensor_mut(), Activation::Identity).unwrap();
            let mut expected = vec![6.0; tokens];
            expected[3..=5].fill(f64::NAN);
            out.assert_equals(&expected, tokens);
        }
    });
}

#[test]
fn tensors_past_the_binding_range_are_split() {
    on_a_cramped_device(|stream| {
        for form in [Packed, ChannelsLast] {
            check(stream, Noise, [(F32, form), PLAIN, PLAIN], [2, 150, 70, 3], true);
            check(stream, Noise, [(F32, form), PLAIN, PLAIN], [1, 5000, 2, 3], true);
        }
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let refuse = |shapes: [&[usize]; 4], cause| {
            let [x, filters, bias, mut out] = shapes.map(|shape| Array::dirty(stream, PLAIN, shape));
            let (bias, out) = (Some(bias.tensor()), out.tensor_mut());
            assert_invalid(ml::short_conv(stream, x.tensor(), filters.tensor(), bias, out, Activation::Silu), cause);
        };
        refuse([&[2, 5], &[3, 4], &[2], &[2, 2]], "`filters` has the shape [3, 4], and must have [2, 4]");
        refuse([&[2, 5], &[2, 4], &[3], &[2, 2]], "`bias` has the shape [3]");
        refuse([&[2, 5], &[2, 4], &[2], &[5, 2]], "must have [1, 2, 2]");
        refuse([&[2, 2], &[2, 4], &[2], &[0, 2]], "`x` has 2 positions");
        refuse([&[2, 5], &[2, 0], &[2], &[6, 2]], "the width 0");
        refuse([&[1, 1, 2, 5], &[2, 4], &[2], &[2, 2]], "more than 3 axes");

        let (mut x, filters) = (Array::dirty(stream, PLAIN, &[2, 2]), Array::dirty(stream, PLAIN, &[2, 1]));
        let x = x.tensor_mut();
        assert_invalid(ml::short_conv(stream, x, filters.tensor(), None, x, Activation::Silu), "`x` overlaps");
    });
}
