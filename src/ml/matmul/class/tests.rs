//! Checks that every class gives a valid plan for any shape. The devices are mock `Caps`.

#![cfg(test)]

use super::{Class, Hardware, apple, intel, nvidia, other, software, wave32, wave64};
use crate::caps::{Facts, Row};
use crate::ml::DType::{Bf16, F16, F32, Iq2S, Q4K, Q8_0};
use crate::ml::matmul::Precision;
use crate::ml::matmul::gemm::tiling::{Kernel, Staging};
use crate::ml::matmul::memo;
use crate::ml::matmul::plan::Plan;
use crate::ml::matmul::shape::{Shape, Size, Storage};
use crate::{Caps, Limit, MatrixShape, NumberType};
use fastrand::Rng;

/// A device with every feature, and with fragments of this M, N and K.
fn strong(subgroup: u32, shared_bytes: u64, [m, n, k]: [u32; 3]) -> Caps {
    let limit = |limit| if limit == Limit::SharedMemorySize { shared_bytes } else { 1024 };
    let mut caps = Caps::new(limit, |_| true, [65_535; 3], [1024; 3], subgroup);
    let facts = Facts { driver: ash::vk::DriverId::NVIDIA_PROPRIETARY, has_dot_product: true, ..Facts::default() };
    caps.adopt(Row::matching(&facts), &facts);
    let sums = NumberType::F32;
    let shape = |a| MatrixShape { m, n, k, a, b: a, c: sums, result: sums, saturating: false };
    caps.matrix_shapes = vec![shape(NumberType::F16), shape(NumberType::Bf16)];
    caps
}

/// A device with Vulkan's minimum limits and no features.
fn weak() -> Caps {
    let limit = |limit| if limit == Limit::SharedMemorySize { 16 << 10 } else { 128 };
    Caps::new(limit, |_| false, [65_535; 3], [128; 3], 32)
}

fn random_shape(rng: &mut Rng) -> Shape {
    let mut side = |most_bits: u32| (rng.f32() * most_bits as f32).exp2() as usize;
    let mut size = Size { batches: side(6), rows: side(13), columns: side(17), k_len: side(18) };
    let [a, b] = [&[F32, F16, Bf16][..], &[F32, F16, Bf16, Q8_0, Q4K, Iq2S]].map(|all| all[rng.usize(..all.len())]);
    size.k_len = size.k_len.next_multiple_of(b.block_len());
    let precision = [Precision::Exact, Precision::Mixed, Precision::F16, Precision::Bf16][rng.usize(..4)];
    let [a, b] = [a, b].map(|dtype| Storage::contiguous(dtype, size.k_len));
    Shape {
        gated: rng.bool(),
        experts: rng.bool().then(|| rng.usize(1..=256)),
        is_decoding: rng.bool(),
        ..Shape::plain(size, a, b, precision)
    }
}

#[test]
fn every_shape_has_a_plan_whose_shares_cover_all_of_k() {
    let fragments = [(&nvidia::CLASS, 32, [16, 8, 16]), (&software::CLASS, 8, [8, 8, 8])];
    let mut devices: Vec<(&Class, _)> =
        fragments.map(|(class, lanes, mnk)| (class, strong(lanes, 48 << 10, mnk))).into();
    devices.extend([(&nvidia::CLASS, weak()), (&software::CLASS, weak())]);
    // A setting, or the imitation of another device, can put these classes on a device of any subgroup size.
    for class in [&apple::CLASS, &intel::XE2, &other::CLASS, &wave32::CLASS, &wave64::CLASS] {
        devices.extend(
            [strong(64, 64 << 10, [16, 16, 16]), strong(16, 48 << 10, [8, 16, 16]), weak()].map(|caps| (class, caps)),
        );
    }
    let mut rng = Rng::with_seed(1);
    for (class, caps) in &devices {
        for _ in 0..500 {
            let (shape, hardware) = (random_shape(&mut rng), Hardware { class, caps, units: rng.usize(1..200) });
            let ranked = Plan::ranked(&shape, hardware);
            assert!(!ranked.is_empty(), "{shape:?}");
            for (plan, estimate) in ranked {
                assert!(plan.suits(&shape, hardware) && estimate.is_normal(), "{plan} for {shape:?}");
                let Plan::Gemm(gemm) = plan else { continue };
                let parts = gemm.partition(&shape, shape.size, shape.experts, hardware);
                assert!(parts.shares * parts.split_steps >= parts.split_tiles * parts.steps, "{plan}: {parts:?}");
                assert!(parts.split_steps * gemm.tiling.k_len as usize <= class.max_workgroup_k, "{parts:?}");
            }
        }
    }
}

#[test]
fn a_remembered_plan_is_that_of_the_same_shape_on_the_same_device() {
    let mut rng = Rng::with_seed(2);
    let shapes: Vec<_> = (0..1500).map(|_| random_shape(&mut rng)).collect();
    let devices: Vec<_> = (16..28).map(|kibibytes| strong(32, kibibytes << 11, [16, 8, 16])).chain([weak()]).collect();
    // The first case overflows one device's cache, and the second overflows the list of devices.
    for (shapes, devices) in [(&shapes[..], &devices[..1]), (&shapes[..8], &devices[..])] {
        for _ in 0..3000 {
            let (shape, caps) = (&shapes[rng.usize(..shapes.len())], &devices[rng.usize(..devices.len())]);
            let class = if devices.len() > 1 && rng.bool() { &other::CLASS } else { &nvidia::CLASS };
            let hardware = Hardware { class, caps, units: 80 };
            assert_eq!(memo::chosen(shape, hardware), Plan::choose(shape, hardware), "{shape:?}");
        }
    }
}

#[test]
fn a_large_gemm_in_f32_compensates_a_long_sum() {
    let (caps, size) =
        (strong(32, 48 << 10, [16, 8, 16]), Size { batches: 1, rows: 2048, columns: 2048, k_len: 65_536 });
    let (hardware, floats) =
        (Hardware { class: &nvidia::CLASS, caps: &caps, units: 132 }, Storage::contiguous(F32, size.k_len));
    let shape = Shape::plain(size, floats, floats, Precision::Mixed);
    assert!(
        matches!(Plan::choose(&shape, hardware), Some(Plan::Gemm(plan)) if plan.tiling.compensates(&shape, hardware))
    );
}

#[test]
fn a_projection_too_narrow_to_fill_the_device_takes_eight_tokens_on_matrices() {
    let (caps, size) = (strong(32, 48 << 10, [16, 8, 16]), Size { batches: 1, rows: 8, columns: 1024, k_len: 4096 });
    let [a, b] = [F32, Q4K].map(|dtype| Storage::contiguous(dtype, size.k_len));
    let shape = Shape { has_norm: true, other_steps: 1, ..Shape::plain(size, a, b, Precision::Fast) };
    let hardware = Hardware { class: &nvidia::CLASS, caps: &caps, units: 132 };
    assert_eq!(Plan::choose(&shape, hardware), Some(Plan::MatrixGemv));
}

#[test]
fn a_batch_of_tokens_decodes_its_weights_inside_the_gemm() {
    let (matrices, mut integers) = (strong(32, 48 << 10, [16, 8, 16]), strong(32, 48 << 10, [16, 8, 16]));
    integers.matrix_shapes.clear();
    for class in [&nvidia::CLASS, &wave32::CLASS] {
        for rows in [9, 16, 33, 64] {
            let size = Size { batches: 1, rows, columns: 14_336, k_len: 4096 };
            let [a, b] = [F32, Q4K].map(|dtype| Storage::contiguous(dtype, size.k_len));
            let shape = Shape::plain(size, a, b, Precision::Mixed);
            let kernel = |caps| match Plan::choose(&shape, Hardware { class, caps, units: 80 }) {
                Some(Plan::Gemm(plan)) => Some(plan.tiling.kernel),
                _ => None,
            };
            assert!(matches!(kernel(&matrices), Some(Kernel::Direct(_))), "{rows} rows");
            // The GEMV has integer dot products too.
            assert!(matches!(kernel(&integers), None | Some(Kernel::Runs(Staging::Int16))), "{rows} rows");
        }
    }
}
