//! No dispatch nears a GPU's watchdog. The work is only recorded, since a software device would take hours over it.

#![cfg(feature = "profile")]

use crate::common::device_with;
use lapilli::ml::{self, Attention, Conv2d, DType, Matmul, OwnedTensor, RecurrentState, ScanInputs};
use lapilli::{Imitation, Result, Stream};

/// Records `work` under the imitation of an APU. It must add up to more than one dispatch may do.
fn assert_bounded<const N: usize>(
    shapes: [(DType, &[usize]); N],
    work: impl Fn(&Stream, &mut [OwnedTensor; N]) -> Result<()>,
) {
    let device = device_with(|builder| builder.imitate(Imitation::Apu));
    let (stream, bound) = (device.stream(), device.caps().entry().max_dispatch_flops(false));
    let mut tensors = shapes.map(|(dtype, shape)| OwnedTensor::zeros(&stream, dtype, shape).unwrap());
    let flops = stream.record(|stream| work(stream, &mut tensors)).unwrap().command_flops();
    assert!(bound <= 1 << 33 && flops.iter().sum::<u64>() > bound, "{bound}: {flops:?}");
    assert!(flops.iter().all(|&flops| flops <= bound), "{bound}: {flops:?}");
}

#[test]
fn attention_over_a_long_cache_is_split() {
    // On lavapipe, only the shorter cache takes the prefill kernel.
    for keys in [32_000, 8000] {
        let (query, cache) = ((DType::F32, &[32, 512, 128][..]), (DType::F16, &[2, keys, 128][..]));
        assert_bounded([query, cache, query], |stream, [query, cache, out]| {
            ml::attention(
                stream,
                query.view(),
                cache.view(),
                cache.view(),
                out.view_mut(),
                Attention::new().causal(true),
            )
        });
    }
}

#[test]
fn a_large_gemm_is_split() {
    let shapes = [(DType::F32, &[512, 4096][..]), (DType::Q4K, &[14_336, 4096]), (DType::F32, &[512, 14_336])];
    assert_bounded(shapes, |stream, [x, weights, out]| {
        ml::matmul(stream, x.view(), weights.view(), out.view_mut(), Matmul::linear())
    });
}

#[test]
fn a_large_convolution_is_split() {
    let (image, filters) = ((DType::F16, &[1, 256, 160, 160][..]), (DType::F16, &[256, 256, 3, 3][..]));
    assert_bounded([image, filters, image], |stream, [x, filters, out]| {
        ml::conv2d(stream, x.view(), filters.view(), out.view_mut(), Conv2d::new().padding([1, 1]))
    });
}

#[test]
fn a_long_recurrence_is_split() {
    let shapes: [&[usize]; 6] = [
        &[1, 1024, 128, 128],
        &[1, 1024, 128],
        &[128, 1],
        &[1, 1024, 1, 256],
        &[1, 128, 128, 256],
        &[1, 1024, 128, 128],
    ];
    assert_bounded(shapes.map(|shape| (DType::F32, shape)), |stream, [x, dt, a, b, state, out]| {
        let inputs = ScanInputs { x: x.view(), dt: dt.view(), a: a.view(), b: b.view(), c: b.view() };
        ml::selective_scan(stream, inputs, RecurrentState::new(state.view()), out.view_mut())
    });
}
