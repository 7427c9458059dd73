//! Runs of nodes that are fused, or must not be, and graphs that are replayed.

use crate::ggml::*;
use crate::harness::{Case, values, with_plugin};
use lapilli::bytemuck::cast_slice;
use lapilli_ggml::ffi::kind::{F16, F32};
use lapilli_ggml::ffi::{rope_type, status};
use std::ptr::null_mut;

const WIDTH: i64 = 128;
const HEAD: i64 = 64;

fn normed(case: &mut Case, x: T) -> T {
    mul(case.c, rms_norm(case.c, x, 1e-5), case.random(F32, &[WIDTH]))
}

fn linear(case: &mut Case, x: T) -> T {
    mul_mat(case.c, case.with_values(F16, &[WIDTH, WIDTH], |rng| 0.3 * (rng.f32() - 0.5)), x)
}

/// A decoder layer as llama.cpp builds it. The caches come first, so that they are written before they are read.
fn layer(case: &mut Case, tokens: i64) -> [T; 3] {
    let (c, x) = (case.c, case.random(F32, &[WIDTH, tokens]));
    let positions = case.indices(&Vec::from_iter(3..3 + tokens as i32));
    let places = case.wide_indices(&Vec::from_iter(3..3 + tokens));
    let rotate =
        |x| rope_ext(c, x, positions, null_mut(), HEAD as i32, rope_type::NORMAL, 0, 1e4, 1.0, 0.0, 1.0, 0.0, 0.0);

    let input = normed(case, x);
    let [query, key, value] = [(); 3].map(|()| {
        let biased = add(c, linear(case, input), case.random(F32, &[WIDTH]));
        reshape_3d(c, biased, HEAD, WIDTH / HEAD, tokens)
    });
    let caches = [rotate(key), value].map(|heads| {
        let rows = view_2d(c, heads, WIDTH, tokens, 4 * WIDTH as usize, 0);
        set_rows(c, case.random(F16, &[WIDTH, 32]), rows, places)
    });
    let [keys, values] = caches.map(|cache| permute(c, reshape_3d(c, cache, HEAD, WIDTH / HEAD, 32), 0, 2, 1, 3));
    let query = permute(c, rotate(query), 0, 2, 1, 3);
    let attended = flash_attn_ext(c, query, keys, values, case.mask(&[32, tokens]), 0.125, 0.0, 0.0);
    let x = add(c, linear(case, reshape_3d(c, attended, WIDTH, tokens, 1)), x);

    let input = normed(case, x);
    let hidden = glu_split(c, linear(case, input), linear(case, input), swiglu());
    // The sources of the last node are always stored.
    [caches[0], caches[1], reshape_3d(c, add(c, linear(case, hidden), x), WIDTH, tokens, 1)]
}

#[test]
fn a_layer_of_a_few_tokens_is_seven_kernels() {
    let log = with_plugin(&[], |backend| {
        for tokens in [1, 3, 20] {
            let mut case = Case::new(backend);
            let outputs = layer(&mut case, tokens);
            case.assert_agrees(&outputs, 5e-3);
        }
    });
    // The three projections run side by side, so five of these steps depend on each other.
    let programs: Vec<_> = log.lines().filter(|line| line.contains("compiled")).collect();
    assert!(programs[..2].iter().all(|line| line.ends_with(" 7 steps")), "{log}");
}

#[test]
fn a_value_that_something_else_needs_is_still_written() {
    with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, x) = (case.c, case.random(F32, &[WIDTH]));
        let (output, shared) = (normed(&mut case, x), linear(&mut case, x));
        set_output(output);
        let outputs = [linear(&mut case, output), output, add(c, shared, x), sqr(c, shared)];
        case.assert_agrees(&outputs, 2e-3);
    });
}

/// A callback of ggml's scheduler does so, after a graph that has no id.
#[test]
fn the_sources_of_a_graphs_last_node_may_be_read_afterwards() {
    with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, x) = (case.c, case.with_values(F32, &[WIDTH], |_| 3.0));
        let squares = sqr(c, x);
        let matmul = linear(&mut case, squares);
        assert_eq!(backend_graph_compute(backend, case.graph(&[matmul])), status::SUCCESS);
        assert_eq!(values(squares), [9.0; WIDTH as usize]);
    });
}

#[test]
fn a_step_is_not_delayed_past_a_write_to_what_it_reads() {
    with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, x) = (case.c, case.random(F32, &[WIDTH]));
        // The matmul comes first, then `x` changes in place, and then the sum would take the matmul in.
        let sum = add(c, linear(&mut case, x), scale_inplace(c, x, -3.0));
        case.assert_agrees(&[sum], 2e-3);
    });
}

#[test]
fn a_graph_is_compiled_again_only_when_it_changes() {
    let log = with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let x = case.random(F32, &[2]);
        let y = scale_bias(case.c, x, 2.0, 0.0);
        let graph = case.graph(&[y]);
        for (input, factor) in [(1.0f32, 2.0f32), (5.0, 2.0), (5.0, 3.0), (7.0, 2.0)] {
            // SAFETY: the tensor is alive, and nothing else is using it.
            unsafe { (*y).op_params[0] = factor.to_bits() as i32 };
            backend_tensor_set(x, cast_slice(&[input, -input]).as_ptr(), 0, 8);
            assert_eq!(backend_graph_compute(backend, graph), status::SUCCESS);
            assert_eq!(values(y), [input * factor, -input * factor]);
        }
    });
    assert_eq!(log.matches("compiled").count(), 2, "{log}");
}
