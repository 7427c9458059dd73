//! Graphs that ggml's scheduler divides between the device and the CPU, with nodes that write into other tensors.

use crate::ggml::*;
use crate::harness::{Case, values, with_plugin};
use lapilli::bytemuck::cast_slice;
use lapilli_ggml::ffi::kind::{F32, Q4_K};
use lapilli_ggml::ffi::{Backend, status, usage};
use std::ptr::{null, null_mut};

/// Makes a graph's output in the context, from tensors of the case, which are all on the first back end.
type Build = fn(&mut Case, Context) -> T;

/// Computes the graph twice, so that the second run meets the recordings and the writes of the first.
fn schedule(backends: &[*mut Backend], build: Build) -> Vec<f32> {
    let (mut stored, nodes) = (Case::new(backends[0]), Case::new(backends[0]));
    let (output, graph) = (build(&mut stored, nodes.c), new_graph(nodes.c));
    backend_buffer_set_usage(stored.allocate(), usage::WEIGHTS);
    set_output(output);
    build_forward_expand(graph, output);
    let scheduler = backend_sched_new(backends.as_ptr(), null(), backends.len() as i32, 2048, false, true);
    assert!(backend_sched_alloc_graph(scheduler, graph));
    for _ in 0..2 {
        let input = get_tensor(nodes.c, c"input".as_ptr());
        if !input.is_null() {
            let data = vec![0.5f32; nelements(input) as usize];
            backend_tensor_set(input, cast_slice(&data).as_ptr(), 0, nbytes(input));
        }
        assert_eq!(backend_sched_graph_compute(scheduler, graph), status::SUCCESS);
    }
    let values = values(output);
    backend_sched_free(scheduler);
    values
}

#[track_caller]
fn assert_agrees(backend: *mut Backend, build: Build) {
    let cpu = backend_init_by_name(c"CPU".as_ptr(), null());
    let (ours, theirs) = (schedule(&[backend, cpu], build), schedule(&[cpu], build));
    backend_free(cpu);
    assert!(theirs.iter().any(|&value| value != 0.0));
    assert!(ours.iter().zip(&theirs).all(|(ours, theirs)| (ours - theirs).abs() < 1e-5), "{ours:?}\n{theirs:?}");
}

#[test]
fn a_refused_operation_may_write_into_a_result_on_the_device() {
    with_plugin(&[], |backend| {
        assert_agrees(backend, |case, c| {
            let (x, patch) = (sqr(c, case.random(F32, &[9, 5])), case.random(F32, &[3, 2]));
            let patched = set_inplace(c, x, patch, 36, 180, 180, 44);
            let summed = acc_inplace(c, patched, patch, 36, 180, 180, 8);
            sqr(c, reshape_3d(c, on_host(c, summed, true), 5, 3, 3))
        });
        // The source is the destination, at an address that is not aligned.
        assert_agrees(backend, |case, c| {
            let x = add(c, case.random(F32, &[9, 5]), case.random(F32, &[9, 5]));
            sqr(c, on_host(c, view_2d(c, x, 9, 3, 36, 36), true))
        });
    });
}

#[test]
fn a_refused_operation_may_write_into_a_tensor_that_is_kept_on_the_device() {
    with_plugin(&[], |backend| {
        assert_agrees(backend, |case, c| {
            let (cache, rows) = (case.random(Q4_K, &[256, 5]), case.random(F32, &[256, 2]));
            get_rows(c, set_rows(c, cache, rows, case.wide_indices(&[3, 1])), case.indices(&[0, 1, 2, 3, 4]))
        });
        assert_agrees(backend, |case, c| {
            get_rows(c, cpy(c, case.random(F32, &[256, 2]), case.random(Q4_K, &[256, 2])), case.indices(&[1, 0]))
        });
        // Each run changes the tensor once.
        assert_agrees(backend, |case, c| sqr(c, on_host(c, case.random(F32, &[40]), true)));
    });
}

#[test]
fn a_supported_operation_may_write_into_a_tensor_on_the_host() {
    with_plugin(&[], |backend| {
        // As llama.cpp applies a logit bias.
        assert_agrees(backend, |case, c| {
            let logits = sqr(c, case.random(F32, &[40]));
            let column = reshape_3d(c, on_host(c, scale_bias(c, logits, 1.0, -0.5), false), 1, 40, 1);
            let biased = set_rows(c, column, sqr(c, case.random(F32, &[1, 2])), case.indices(&[7, 31]));
            add(c, logits, reshape_3d(c, biased, 40, 1, 1))
        });
        assert_agrees(backend, |case, c| {
            let input = set_name(new_tensor(c, F32, 1, &40), c"input".as_ptr());
            set_input(input);
            add(c, sqr(c, case.random(F32, &[40])), scale_inplace(c, input, 3.0))
        });
        // The matmul runs on the CPU, which has its weight.
        assert_agrees(backend, |case, c| {
            let on_cpu = Box::leak(Box::new(Case::new(backend_init_by_name(c"CPU".as_ptr(), null()))));
            let weight = on_cpu.random(F32, &[8, 40]);
            backend_buffer_set_usage(on_cpu.allocate(), usage::WEIGHTS);
            let projected = mul_mat(c, weight, sqr(c, case.random(F32, &[8])));
            add(c, scale_inplace(c, projected, 3.0), case.random(F32, &[40]))
        });
    });
}

/// ggml's back end for tensor parallelism asks about tensors in buffers of its own, and aborts at a refusal.
#[test]
fn a_write_into_a_buffer_of_an_unknown_type_is_claimed() {
    with_plugin(&[], |backend| {
        let cpu = backend_init_by_name(c"CPU".as_ptr(), null());
        let mut case = Case::new(cpu);
        let write = set_rows(case.c, case.random(F32, &[8, 4]), case.random(F32, &[8, 1]), case.indices(&[2]));
        case.allocate();
        assert!(backend_supports_op(backend, write));
        backend_free(cpu);
    });
}

#[test]
fn a_graph_with_refused_nodes_runs_when_it_is_given_to_the_device_directly() {
    with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, x) = (case.c, case.with_bytes(F32, &[4], cast_slice(&[-2.0f32, 1.0, 3.0, -4.0])));
        let refused = on_host(c, add(c, x, x), false);
        assert!(!backend_supports_op(backend, refused));
        let y = sqr(c, refused);
        let order = argsort(c, y, 0);
        let sorted = get_rows(c, reshape_3d(c, y, 1, 4, 1), view_2d(c, order, 2, 1, 8, 8));
        assert_eq!(backend_graph_compute(backend, case.graph(&[sorted])), status::SUCCESS);
        assert_eq!(values(sorted), [16.0, 36.0]);
    });
}

/// 40 nodes, of which so many are refused.
fn chain<const REFUSED: usize>(case: &mut Case, c: Context) -> T {
    let link = |x, index| if (1..=REFUSED).contains(&index) { on_host(c, x, false) } else { sin(c, x) };
    (0..40).fold(case.random(F32, &[8]), link)
}

#[test]
fn one_warning_names_the_operations_and_the_share_when_much_falls_back() {
    let log = with_plugin(&[], |backend| {
        for build in [chain::<2>, chain::<10>, chain::<20>] {
            assert_agrees(backend, build);
        }
    });
    let warnings: Vec<_> = log.lines().filter(|line| line.contains("lapilli: warning")).collect();
    assert_eq!(
        warnings,
        ["lapilli: warning: 25% of the graph's nodes (MAP_CUSTOM1) fall back to the CPU, which is slow"]
    );
}

#[test]
fn the_warning_counts_the_weights_that_were_refused_as_a_model_loaded() {
    let log = with_plugin(&[], |backend| {
        let (case, empty) = (Case::new(backend), backend_alloc_buffer(backend, 0));
        let weight = |name: &std::ffi::CStr, len| {
            let weight = set_name(new_tensor(case.c, F32, 1, &len), name.as_ptr());
            // SAFETY: the tensor is alive. This is how llama.cpp asks whether a weight may go on a device.
            unsafe { (*weight).buffer = empty };
            weight
        };
        assert!(backend_supports_op(backend, sin(case.c, weight(c"small", 4))));
        assert!(!backend_supports_op(backend, on_host(case.c, weight(c"large", 96), false)));
        assert_agrees(backend, chain::<0>);
        backend_buffer_free(empty);
    });
    assert!(log.contains("warning: 96% of the weights (MAP_CUSTOM1) fall back"), "{log}");
}

#[test]
fn a_node_with_a_source_or_a_parameter_that_is_not_read_is_refused() {
    let log = with_plugin(&[], |backend| {
        let mut case = Case::new(backend);
        let (c, x, positions) = (case.c, case.random(F32, &[32, 2, 2]), case.indices(&[0, 1]));
        let rope = rope_ext(c, x, positions, null_mut(), 16, 0, 0, 1e4, 1.0, 0.0, 1.0, 0.0, 0.0);
        for node in
            [rope, add(c, x, x), mul_mat(c, x, x), rms_norm(c, x, 1e-5), soft_max_ext(c, x, null_mut(), 1.0, 0.0)]
        {
            assert!(backend_supports_op(backend, node));
            // SAFETY: the node is alive, and is never computed.
            unsafe {
                (*node).op_params[14] = 16;
                assert!(!backend_supports_op(backend, node));
                ((*node).op_params[14], (*node).src[9]) = (0, x);
                assert!(!backend_supports_op(backend, node));
            }
        }
    });
    assert!(log.contains("the parameter 14 of ROPE") && log.contains("the source 9 of ADD"), "{log}");
}
