//! Buffers, transfers, and their failures.

use crate::ggml::*;
use crate::harness::{Case, bytes, values, with_plugin};
use lapilli_ggml::ffi::{Backend, kind::F32, status};
use std::{ptr, slice};

fn transfer_both_ways(backend: *mut Backend) {
    let mut case = Case::new(backend);
    let [x, y] = [(); 2].map(|()| case.random(F32, &[64]));
    case.graph(&[]);
    let device = backend_dev_by_name(c"lapilli0".as_ptr());
    let (pinned, event) =
        (backend_buft_alloc_buffer(backend_dev_host_buffer_type(device), 1024), backend_event_new(device));
    assert!(backend_buffer_is_host(pinned));

    let mut pageable = [0u8; 1024];
    for host in [backend_buffer_get_base(pinned), pageable.as_mut_ptr()] {
        let data: Vec<u8> = (0..=255).collect();
        // SAFETY: both have 1,024 bytes, and are left alone while a transfer uses them.
        let (source, target) = unsafe { (slice::from_raw_parts_mut(host.add(3), 256), host.add(501)) };
        source.copy_from_slice(&data);
        backend_tensor_set_async(backend, x, source.as_ptr(), 0, 256);
        backend_tensor_memset(x, 9, 5, 2);
        backend_tensor_copy(x, y);
        backend_tensor_get_async(backend, y, target, 3, 3);
        backend_event_record(event, backend);
        backend_event_synchronize(event);
        backend_tensor_get_async(backend, y, target.wrapping_add(3), 6, 2);
        backend_synchronize(backend);
        // SAFETY: as above.
        assert_eq!(unsafe { slice::from_raw_parts(target, 5) }, [3, 4, 9, 9, 7]);

        // SAFETY: the tensor is alive.
        backend_buffer_clear(unsafe { (*x).buffer }, 1);
        assert_eq!(bytes(y), [1; 256]);
    }
    backend_event_free(event);
    backend_buffer_free(pinned);
}

#[test]
fn transfers_are_in_order_from_pinned_and_pageable_memory() {
    for limits in ["", "unified_memory=0", "imitate=floor"] {
        with_plugin(&[("LAPILLI_LIMITS", limits)], transfer_both_ways);
    }
}

#[test]
fn a_long_write_from_pinned_memory_has_read_it_when_it_returns() {
    const LEN: usize = 4 << 20;
    with_plugin(&[("LAPILLI_LIMITS", "unified_memory=0")], |backend| {
        let mut case = Case::new(backend);
        let x = new_tensor(case.c, F32, 1, &(LEN as i64 / 4));
        case.graph(&[]);
        let kind = backend_dev_host_buffer_type(backend_dev_by_name(c"lapilli0".as_ptr()));
        let pinned = backend_buft_alloc_buffer(kind, LEN);
        // SAFETY: the buffer has that many bytes, and is freed after their last use.
        let source = unsafe { slice::from_raw_parts_mut(backend_buffer_get_base(pinned), LEN) };
        source.fill(1);
        backend_tensor_set(x, source.as_ptr(), 0, LEN);
        source.fill(2);
        assert!(bytes(x).iter().all(|&byte| byte == 1));
        backend_buffer_free(pinned);
    });
}

#[test]
fn a_buffer_that_does_not_fit_is_null_and_freed_memory_comes_back() {
    let log = with_plugin(&[("LAPILLI_LIMITS", "heap_size=100000000")], |backend| {
        for _ in 0..3 {
            let mut case = Case::new(backend);
            let large = new_tensor(case.c, F32, 1, &(15 << 20));
            // The replay holds the buffer too.
            let graph = case.graph(&[sqr(case.c, view_2d(case.c, large, 4, 1, 16, 0))]);
            assert_eq!(backend_graph_compute(backend, graph), status::SUCCESS);
            assert!(backend_alloc_buffer(backend, 60 << 20).is_null());
        }
    });
    assert!(log.contains("allocating a buffer failed: out of device memory"), "{log}");
}

#[test]
fn a_lost_device_fails_graphs_and_reads_as_nan() {
    let log = with_plugin(&[("LAPILLI_FAULT", "device_lost@5"), ("LAPILLI_LIMITS", "unified_memory=0")], |backend| {
        let mut case = Case::new(backend);
        let y = sqr(case.c, case.positive(&[4]));
        let graph = case.graph(&[y]);
        let failure = (0..10).map(|_| backend_graph_compute(backend, graph)).find(|&code| code != status::SUCCESS);
        assert_eq!(failure, Some(status::FAILED));
        assert!(values(y).iter().all(|value| value.is_nan()));
    });
    assert!(log.contains("the device was lost"), "{log}");
}

#[test]
fn copies_between_two_devices_are_in_order_with_the_work_of_both() {
    with_plugin(&[("LAPILLI_GGML_DEVICES", "0,0"), ("LAPILLI_LIMITS", "unified_memory=0")], |first| {
        let second = backend_init_by_name(c"lapilli1".as_ptr(), ptr::null());
        let (mut here, mut there) = (Case::new(first), Case::new(second));
        let [x, back, again] = [(); 3].map(|()| here.with_values(F32, &[300], |_| 2.0));
        let y = there.random(F32, &[300]);
        let (x_squared, y_squared) = (sqr(here.c, x), sqr(there.c, y));
        let graphs = [here.graph(&[x_squared]), there.graph(&[y_squared])];
        let event = backend_event_new(backend_dev_by_name(c"lapilli1".as_ptr()));

        assert_eq!(backend_graph_compute_async(first, graphs[0]), status::SUCCESS);
        backend_tensor_copy_async(first, second, x_squared, y);
        // The copy has the values from before this.
        backend_tensor_memset(x_squared, 0, 0, 1200);
        assert_eq!(backend_graph_compute_async(second, graphs[1]), status::SUCCESS);
        backend_event_record(event, second);
        backend_event_wait(first, event);
        backend_tensor_copy_async(second, first, y_squared, back);
        backend_tensor_copy_async(first, first, back, again);
        backend_synchronize(first);
        assert_eq!(values(again), [16.0; 300]);
        backend_event_free(event);
        backend_free(second);
    });
}
