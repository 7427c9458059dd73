//! What a device says of itself, against kernels that use each feature.

use crate::common::{device, device_with};
use lapilli::glsl::Compiler;
use lapilli::{Arg, Constant, Device, Error, Feature, Limit, Module, NumberType};

/// The module, or `None` if the device lacks its feature. Without the feature, it must be refused by name.
fn module_with(device: &Device, feature: Feature, glsl: &str) -> Option<Module> {
    let spirv = Compiler::new().compile("test", glsl).unwrap();
    // SAFETY: it is shaderc's output.
    let load = |device: &Device| unsafe { Module::new(device, "test", &spirv) };
    let refusal = load(&device_with(|builder| builder.without(feature))).unwrap_err();
    assert!(matches!(refusal, Error::Unsupported { feature: missing, .. } if missing == feature), "{refusal}");
    device.caps().has(feature).then(|| load(device).unwrap())
}

fn run_in_place<T: bytemuck::Pod>(device: &Device, module: &Module, data: &[T]) -> Vec<T> {
    let (stream, kernel) = (device.stream(), module.kernel("main", &[]).unwrap());
    let mut buffer = stream.upload(data).unwrap();
    // SAFETY: the kernel's block has a fixed size, which the launch checks.
    unsafe { stream.launch(&kernel).args(&[Arg::write(&mut buffer)]).dispatch(1) }.unwrap();
    stream.to_vec(&buffer).unwrap()
}

#[test]
fn the_facts_agree_with_each_other_and_follow_lowered_limits() {
    for adapter in Device::adapters().unwrap() {
        let caps = adapter.caps();
        assert!(caps.subgroup_sizes().contains(&caps.subgroup_size()));
        assert_eq!(
            caps.max_workgroup_count().into_iter().min().map(u64::from),
            Some(caps.limit(Limit::WorkgroupCount))
        );
        assert!(caps.matrix_shapes().is_empty());
        assert!(!adapter.driver().starts_with("NVIDIA") || caps.compute_units().is_some());
        assert!(!adapter.driver().starts_with("llvmpipe") || caps.compute_units().is_none());
    }
    let device = device_with(|builder| builder.limit(Limit::WorkgroupInvocations, 64).limit(Limit::WorkgroupCount, 9));
    assert_eq!((device.caps().max_workgroup_size(), device.caps().max_workgroup_count()), ([64; 3], [9; 3]));
    assert_eq!(device.caps().matrix_shapes().is_empty(), !device.caps().has(Feature::CooperativeMatrix));
}

#[test]
fn an_integer_dot_product_works_just_where_it_is_offered() {
    let device = device();
    if let Some(module) = module_with(&device, Feature::IntegerDotProduct, include_str!("dot.comp")) {
        let words = [[1i8, -2, 3, 127], [5, 6, -7, -128]].map(bytemuck::cast::<_, i32>);
        assert_eq!(run_in_place(&device, &module, &[words[0], words[1], 0])[2], 5 - 12 - 21 - 127 * 128);
    }
}

#[test]
fn bfloat16_works_just_where_it_is_offered() {
    let device = device();
    if let Some(module) = module_with(&device, Feature::BFloat16, include_str!("bfloat.comp")) {
        assert_eq!(run_in_place(&device, &module, &[1.5001f32]), [1.5]);
    }
}

#[test]
fn every_listed_shape_of_f16_operands_and_f32_sums_multiplies() {
    // The numbers 0 to 4.
    const HALVES: [u16; 5] = [0, 0x3c00, 0x4000, 0x4200, 0x4400];
    let device = device();
    let Some(module) = module_with(&device, Feature::CooperativeMatrix, include_str!("tile.comp")) else { return };
    let (stream, caps, mut random) = (device.stream(), device.caps(), fastrand::Rng::with_seed(1));
    let types = [NumberType::F16, NumberType::F16, NumberType::F32, NumberType::F32];
    for shape in caps.matrix_shapes().iter().filter(|shape| [shape.a, shape.b, shape.c, shape.result] == types) {
        let sizes = [("workgroup_size_x", caps.subgroup_size()), ("M", shape.m), ("N", shape.n), ("K", shape.k)];
        let kernel = module.kernel("main", &sizes.map(|(name, size)| Constant::new(name, size))).unwrap();
        let [m, n, k] = [shape.m, shape.n, shape.k].map(|side| side as usize);
        let [a, b] = [m * k, k * n].map(|len| (0..len).map(|_| random.usize(..5)).collect::<Vec<_>>());
        let [left, right] = [&a, &b].map(|x| stream.upload(&x.iter().map(|&x| HALVES[x]).collect::<Vec<_>>()).unwrap());
        let mut out = stream.upload(&vec![f32::NAN; m * n]).unwrap();
        // The validation layer (1.4.341) takes a cooperative matrix's loads and stores for layout transitions, and so
        // reports a hazard with any earlier write that is still pending, whatever the barrier.
        stream.finish().unwrap();
        let args = [Arg::read(&left), Arg::read(&right), Arg::write(&mut out)];
        // SAFETY: each buffer holds its whole matrix.
        unsafe { stream.launch(&kernel).args(&args).dispatch(1) }.unwrap();
        let expected = (0..m * n).map(|i| (0..k).map(|j| a[i / n * k + j] * b[j * n + i % n]).sum::<usize>() as f32);
        assert_eq!(stream.to_vec(&out).unwrap(), expected.collect::<Vec<_>>(), "{shape}");
    }
}
