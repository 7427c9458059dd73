//! Each supported operation by itself.

use crate::ggml::*;
use crate::harness::{Case, with_plugin};
use lapilli_ggml::ffi::kind::{self, BF16, F16, F32};
use lapilli_ggml::ffi::{pooling, rope_type, scale_flag, scale_mode, sort_order, triangle};
use lapilli_ggml::names::{RECENT, glu_op, unary_op};
use std::ptr::null_mut;

/// The CPU takes GELU from a table of `f16`.
const TABLE: f32 = 1e-3;
const QUANTIZED: [i32; 8] =
    [kind::Q4_0, kind::Q4_1, kind::Q5_0, kind::Q5_1, kind::Q8_0, kind::Q4_K, kind::Q5_K, kind::Q6_K];

#[test]
fn functions_of_elements_agree() {
    with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, x, row) = (case.c, case.positive(&[37, 5, 3]), case.positive(&[37, 1, 3]));
        let mut outputs = [add, sub, mul, div].map(|operation| operation(c, x, row)).to_vec();
        outputs.extend([sqr, sqrt, log, sin, cos, sum, sum_rows, mean].map(|operation| operation(c, x)));
        outputs.extend([scale_bias(c, x, -2.0, 0.5), clamp(c, dup(c, x), 1.0, 2.0)]);
        case.assert_agrees(&outputs, 1e-5);

        let mut case = Case::new(backend);
        let (c, x, y) = (case.c, case.random(F32, &[38, 3]), case.random(F32, &[38, 3]));
        let (ties, wide) =
            (case.with_values(F32, &[40], |rng| f32::from(rng.i8(-9..9)) / 2.0), scale_bias(c, x, 4.0, 0.0));
        // The others have parameters.
        let functions = unary_op::NAMES.iter().filter(|(function, _)| *function != unary_op::XIELU);
        let gates = glu_op::NAMES.iter().filter(|(_, name)| !name.starts_with("SWIGLU_"));
        let mut outputs: Vec<_> = functions.map(|(_, name)| unary(c, wide, number(unary_op_name, name))).collect();
        outputs.extend(gates.map(|(_, name)| glu_split(c, x, y, number(glu_op_name, name))));
        outputs.extend([xielu(c, wide, 0.8, 0.3, 0.5, -0.1), swiglu_oai(c, wide, y, 1.702, 0.7)]);
        outputs.extend([unary(c, ties, number(unary_op_name, "ROUND")), leaky_relu(c, x, 0.1, false)]);
        outputs.extend([false, true].map(|swapped| glu(c, x, swiglu(), swapped)));
        case.assert_agrees(&outputs, TABLE);
    });
}

#[test]
fn copies_agree() {
    with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, x, row) = (case.c, case.random(F32, &[9, 10, 3]), case.random(F32, &[9, 1, 3]));
        let (transposed, rounded) = (cont(c, permute(c, x, 1, 0, 2, 3)), cast(c, cast(c, x, BF16), F32));
        let outputs =
            [transposed, rounded, cast(c, x, F16), repeat(c, row, x), concat(c, x, row, 1), concat(c, x, x, 0)];
        case.assert_agrees(&outputs, 0.0);

        let mut case = Case::new(backend);
        let (c, x) = (case.c, case.with_values(F32, &[64], |rng| 200.0 * rng.f32() - 100.0));
        let outputs = [cast(c, cast(c, x, kind::I32), F32), get_rows(c, cast(c, x, kind::Q8_0), case.indices(&[0]))];
        case.assert_agrees(&outputs, 0.0);
    });
}

#[test]
fn windows_tiles_and_padding_agree() {
    with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, x, tile) = (case.c, case.random(F32, &[6, 6, 4]), case.random(F32, &[3, 1, 2]));
        let mut outputs = vec![repeat(c, tile, x), add(c, x, tile), set(c, x, tile, 24, 144, 576, 28), diag(c, tile)];
        outputs.extend([pad(c, x, 1, 0, 2, 0), pad_reflect_1d(c, x, 2, 3), roll(c, x, 2, -1, 0, 0)]);
        outputs.extend([fill(c, x, 1.5), arange(c, -1.0, 4.0, 0.75)]);
        outputs.extend([triangle::UPPER, triangle::LOWER_DIAG].map(|kind| tri(c, x, kind)));
        case.assert_agrees(&outputs, 0.0);
    });
}

#[test]
fn ranks_and_running_sums_agree() {
    with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, x) = (case.c, case.random(F32, &[70, 3]));
        let ranks = [argsort(c, x, sort_order::ASC), argsort(c, x, sort_order::DESC), argmax(c, x)];
        let mut outputs = ranks.map(|ranks| cast(c, ranks, F32)).to_vec();
        // The CPU gives the largest in any order.
        outputs.extend([sum_rows(c, cast(c, top_k(c, x, 5), F32)), cumsum(c, x)]);
        case.assert_agrees(&outputs, 1e-6);
    });
}

#[test]
fn the_operations_of_images_agree() {
    with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, x, filters) = (case.c, case.random(F32, &[11, 9, 4, 2]), case.random(F32, &[3, 2, 4, 5]));
        let (signal, taps) = (case.random(F32, &[11, 4, 2]), case.random(F16, &[3, 4, 5]));
        let mut outputs = vec![
            im2col(c, filters, x, 2, 1, 1, 2, 1, 2, true, F32),
            im2col(c, taps, signal, 2, 0, 1, 0, 1, 0, false, F16),
            conv_2d_direct(c, filters, x, 2, 1, 1, 2, 1, 2),
            conv_2d_dw_direct(c, case.random(F32, &[3, 2, 1, 4]), x, 2, 1, 1, 0, 1, 1),
            pool_1d(c, x, pooling::AVG, 3, 2, 1),
            pool_2d(c, x, pooling::AVG, 3, 2, 2, 1, 1.0, 0.0),
            pool_2d(c, x, pooling::MAX, 3, 2, 2, 1, 1.0, 0.0),
            group_norm(c, x, 2, 1e-5),
            interpolate(c, x, 22, 4, 8, 1, scale_mode::NEAREST),
        ];
        let modes = [scale_mode::BILINEAR | scale_flag::ANTIALIAS, scale_mode::BICUBIC | scale_flag::ALIGN_CORNERS];
        outputs.extend(modes.map(|mode| interpolate(c, x, 5, 20, 4, 2, mode)));
        case.assert_agrees(&outputs, 1e-3);
    });
}

#[test]
fn the_layers_of_mamba_agree() {
    with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, rates) = (case.c, case.with_values(F32, &[1, 4], |rng| -rng.f32()));
        let [state, x, dt, b, readout] =
            [[16, 8, 4, 3], [8, 4, 5, 2], [4, 5, 2, 1], [16, 2, 5, 2], [16, 2, 5, 2]].map(|ne| case.random(F32, &ne));
        let scanned = ssm_scan(c, state, x, dt, rates, b, readout, case.indices(&[2, 0]), 1);
        let convolved = ssm_conv(c, case.random(F32, &[8, 6, 2]), case.random(F32, &[4, 6]));
        case.assert_agrees(&[scanned, convolved], 1e-5);
    });
}

#[test]
fn rows_of_every_quantized_type_agree() {
    with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, indices) = (case.c, case.indices(&[2, 0]));
        let kinds = kind::NAMES.iter().filter(|(_, name)| name.contains('Q') || name.ends_with("FP4"));
        let kinds = kinds.filter(|(_, name)| !RECENT.contains(name));
        let outputs: Vec<_> = kinds.map(|&(kind, _)| get_rows(c, case.random(kind, &[512, 3]), indices)).collect();
        assert_eq!(outputs.len(), 24);
        case.assert_agrees(&outputs, 1e-6);
    });
}

#[test]
fn rows_by_index_agree() {
    with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, indices, places) = (case.c, case.indices(&[4, 0, 4]), case.wide_indices(&[3, 0, 1]));
        let mut outputs: Vec<_> = [F32, F16]
            .iter()
            .chain(&QUANTIZED)
            .map(|&kind| get_rows(c, case.random(kind, &[256, 5]), indices))
            .collect();
        outputs.push(set_rows(c, case.random(F16, &[10, 5]), case.random(F32, &[10, 3]), places));
        case.assert_agrees(&outputs, 1e-6);
    });
}

#[test]
fn norms_softmax_and_rope_agree() {
    with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, x, mask) = (case.c, case.random(F32, &[40, 3, 5]), case.mask(&[40, 4]));
        let (positions, factors) = (case.indices(&[0, 1, -7, 30, 101]), case.positive(&[16]));
        let (biased, places) =
            (soft_max_ext(c, x, mask, 3.0, 8.0), case.indices(&Vec::from_iter((0..20).map(|at| at * at % 17))));
        soft_max_add_sinks(biased, case.random(F32, &[5]));
        let multi = |rotated, sections: [i32; 4], mode| {
            rope_multi(c, x, places, null_mut(), rotated, sections.as_ptr(), mode, 0, 100.0, 1.0, 0.0, 1.0, 0.0, 0.0)
        };
        let outputs = [
            biased,
            multi(32, [6, 5, 5, 0], rope_type::MROPE),
            multi(32, [6, 5, 5, 0], rope_type::IMROPE),
            multi(20, [10, 10, 0, 0], rope_type::VISION),
            l2_norm(c, x, 1e-6),
            norm(c, x, 1e-5),
            rms_norm(c, x, 1e-2),
            soft_max_ext(c, x, mask, 3.0, 0.0),
            rope_ext(c, x, positions, null_mut(), 40, rope_type::NORMAL, 0, 1e4, 0.5, 0.0, 1.0, 0.0, 0.0),
            rope_ext(c, x, positions, factors, 32, rope_type::NEOX, 64, 1e3, 0.25, 0.75, 1.25, 4.0, 1.0),
        ];
        case.assert_agrees(&outputs, 5e-5);
    });
}

#[test]
fn products_agree() {
    with_plugin(&[], |backend| {
        for tokens in [1, 21] {
            let mut case = Case::new(backend);
            let (c, x) = (case.c, case.random(F32, &[70, tokens, 4]));
            let outputs = [F32, F16].map(|kind| mul_mat(c, case.random(kind, &[70, 19, 2]), x));
            let outer = out_prod(c, case.random(F32, &[19, tokens, 2]), x);
            case.assert_agrees(&[outputs[0], outputs[1], outer], 2e-3);

            // The CPU rounds the activations to 8 bits.
            let mut case = Case::new(backend);
            let (c, x) = (case.c, case.random(F32, &[512, tokens]));
            let outputs = QUANTIZED.map(|kind| mul_mat(c, case.random(kind, &[512, 19]), x));
            case.assert_agrees(&outputs, 2e-2);
        }
    });
}

#[test]
fn flash_attention_agrees() {
    with_plugin(&[], |backend| {
        for (tokens, max_bias, cap) in [(1, 0.0, 0.0), (35, 8.0, 2.0)] {
            let mut case = Case::new(backend);
            let (c, mask) = (case.c, case.mask(&[75, tokens]));
            let [query, keys, values] = [(F32, 4, tokens), (F16, 2, 75), (F16, 2, 75)]
                .map(|(kind, heads, rows)| permute(c, case.random(kind, &[64, heads, rows]), 0, 2, 1, 3));
            let attended = flash_attn_ext(c, query, keys, values, mask, 0.7, max_bias, cap);
            flash_attn_ext_add_sinks(attended, case.positive(&[4]));
            case.assert_agrees(&[attended], 5e-3);
        }
    });
}

#[test]
fn what_is_not_supported_is_not_claimed() {
    let log = with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, x) = (case.c, case.random(F32, &[256, 1, 5]));
        let refused =
            [on_host(c, x, false), swiglu_oai(c, x, x, 1.0, 7.0), group_norm(c, x, 2, 1e-5), cast(c, x, kind::Q4_K)];
        assert_eq!(refused.map(|node| backend_supports_op(backend, node)), [false; 4]);
    });
    assert!(log.contains("the operation MAP_CUSTOM1 is not supported"), "{log}");
}
