//! Each supported operation by itself.

use crate::ggml::*;
use crate::harness::{Case, with_plugin};
use lapilli_ggml::ffi::kind::{self, BF16, F16, F32};
use lapilli_ggml::ffi::rope_type;
use lapilli_ggml::names::{glu_op, unary_op};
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
        let mut outputs: Vec<_> =
            unary_op::NAMES.iter().map(|(_, name)| unary(c, x, number(unary_op_name, name))).collect();
        outputs.extend(glu_op::NAMES.iter().map(|(_, name)| glu_split(c, x, y, number(glu_op_name, name))));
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
fn rows_of_every_quantized_type_agree() {
    with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, indices) = (case.c, case.indices(&[2, 0]));
        let kinds = kind::NAMES.iter().filter(|(_, name)| name.contains('Q') || name.ends_with("FP4"));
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
        let outputs = [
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
            case.assert_agrees(&outputs, 2e-3);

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
        for (tokens, cap) in [(1, 0.0), (35, 2.0)] {
            let mut case = Case::new(backend);
            let (c, mask) = (case.c, case.mask(&[75, tokens]));
            let [query, keys, values] = [(F32, 4, tokens), (F16, 2, 75), (F16, 2, 75)]
                .map(|(kind, heads, rows)| permute(c, case.random(kind, &[64, heads, rows]), 0, 2, 1, 3));
            case.assert_agrees(&[flash_attn_ext(c, query, keys, values, mask, 0.7, 0.0, cap)], 5e-3);
        }
    });
}

#[test]
fn what_is_not_supported_is_not_claimed() {
    let log = with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, x, mask, indices) =
            (case.c, case.random(F32, &[256, 4]), case.mask(&[256, 4]), case.wide_indices(&[-1; 4]));
        let refused = [
            argsort(c, x, 0),
            soft_max_ext(c, x, mask, 1.0, 8.0),
            add(c, x, case.random(F32, &[128])),
            cast(c, indices, F32),
            cast(c, x, kind::Q4_K),
        ];
        assert_eq!(refused.map(|node| backend_supports_op(backend, node)), [false; 5]);
    });
    assert!(log.contains("the operation ARGSORT is not supported"), "{log}");
}
