use crate::common::{assert_invalid, device, device_with};
use crate::fixtures::*;
use lapilli::{Arg, BindingKind, Constant, Device, Error, Feature, Limit, Module};

const AFFINE_BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/test/affine.spv"));
const TWO_ENTRIES_BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/test/two_entries.spv"));

#[test]
fn reflection_finds_bindings_push_constants_and_constants() {
    let device = device();
    let affine = kernel(&device, &AFFINE);
    let bindings: Vec<_> = affine
        .bindings()
        .iter()
        .map(|binding| (binding.number, &*binding.name, binding.kind, binding.optional))
        .collect();
    let (read, write) = (BindingKind::Read, BindingKind::Write);
    assert_eq!(bindings, [(0, "Source", read, false), (2, "OptionalBias", read, true), (5, "Result", write, false)]);
    assert_eq!((affine.name(), affine.push_size(), affine.workgroup_size()), ("affine", 8, [64, 1, 1]));
    let mut constants: Vec<_> = device.module(&AFFINE).unwrap().constants().map(str::to_owned).collect();
    constants.sort();
    assert_eq!(constants, ["MULTIPLIER", "workgroup_size_x"]);

    let weights = kernel(&device, &SIXTEEN).bindings()[16].clone();
    assert_eq!(
        (weights.number, &*weights.name, weights.kind, weights.min_size),
        (31, "weights", BindingKind::Uniform, 64)
    );
}

#[test]
fn each_set_of_constants_has_one_pipeline_that_sees_them() {
    let device = device();
    let (stream, module) = (device.stream(), device.module(&CONSTANTS).unwrap());
    let with = |constants: &[Constant]| module.kernel("main", constants).unwrap();
    let echo = |constants: &[Constant]| {
        let mut echo = stream.zeros::<f32>(4).unwrap();
        // SAFETY: the block has a fixed size, which the dispatch checks.
        unsafe { stream.launch(&with(constants)).args(&[Arg::write(&mut echo)]).dispatch(1) }.unwrap();
        stream.to_vec(&echo).unwrap()
    };
    let (shift, gain, width) =
        (Constant::new("SHIFT", -7), Constant::new("GAIN", 2.5), Constant::new("workgroup_size_x", 24u32));
    assert_eq!(echo(&[]), [2.0, -1.0, 0.5, 0.0]);
    assert_eq!(
        echo(&[shift, gain, width, Constant::new("FLIP", true), Constant::with_id(3, 5u32)]),
        [5.0, -7.0, 2.5, 1.0]
    );
    assert_eq!(with(&[width]).workgroup_size(), [24, 1, 1]);
    assert_eq!(with(&[shift, gain]), with(&[gain, shift, Constant::new("DEPTH", 2u32)]));
    assert_ne!(with(&[shift]), with(&[gain]));
}

#[test]
fn a_kernel_that_cannot_be_made_says_why() {
    let device = device_with(|builder| {
        builder.limit(Limit::SharedMemorySize, 4096).limit(Limit::WorkgroupInvocations, 128).without(Feature::Storage8)
    });
    let module = device.module(&CONSTANTS).unwrap();
    let width = |width: u32| Constant::new("workgroup_size_x", width);
    assert_invalid(module.kernel("mian", &[]), "no entry point is named `mian` (it has: main)");
    assert_invalid(module.kernel("main", &[Constant::new("DEPHT", 1u32)]), "`DEPHT`");
    assert_invalid(module.kernel("main", &[Constant::new("DEPTH", 1.0)]), "`DEPTH` is a u32, not a f32");
    assert_invalid(module.kernel("main", &[width(0)]), "workgroup size [0, 1, 1]");
    assert_invalid(module.kernel("main", &[width(8), Constant::new("DEPTH", 0u32)]), "an array has 0 elements");
    assert_invalid(module.kernel("main", &[width(1), Constant::new("DEPTH", u32::MAX)]), "an array has -1 elements");
    assert!(matches!(
        module.kernel("main", &[width(129)]),
        Err(Error::Limit { limit: Limit::WorkgroupInvocations, asked: 129, .. })
    ));
    let deep = module.kernel("main", &[width(100), Constant::new("DEPTH", 3u32)]);
    assert!(
        matches!(deep, Err(Error::Limit { limit: Limit::SharedMemorySize, asked: 4800, allowed: 4096, .. })),
        "{deep:?}"
    );
    assert!(matches!(device.module(&BYTES), Err(Error::Unsupported { feature: Feature::Storage8, .. })));
}

#[test]
fn each_entry_point_has_its_own_bindings_and_may_outlive_its_module() {
    let device = device();
    let stream = device.stream();
    // SAFETY: it is shaderc's output.
    let module = unsafe { Module::new(&device, "two_entries", TWO_ENTRIES_BYTES) }.unwrap();
    assert!(module.entry_points().eq(["reset", "add"]));
    let (reset, add) = (module.kernel("reset", &[]).unwrap(), module.kernel("add", &[]).unwrap());
    drop(module);
    assert_eq!(
        (reset.name(), reset.workgroup_size(), add.workgroup_size()),
        ("two_entries::reset", [2, 1, 1], [1, 1, 1])
    );
    let (mut counter, step) = (stream.zeros::<u32>(1).unwrap(), stream.upload(&[5u32]).unwrap());
    let _busy = churn(&stream, 50);
    // SAFETY: both blocks have a fixed size, which the dispatch checks.
    unsafe {
        stream.launch(&reset).args(&[Arg::write(&mut counter)]).dispatch(1).unwrap();
        stream.launch(&add).args(&[Arg::write(&mut counter), Arg::read(&step)]).dispatch(1).unwrap();
    }
    drop((reset, add));
    assert_eq!(stream.to_vec(&counter).unwrap(), [12]);
}

fn load(device: &Device, bytes: &[u8]) -> lapilli::Result<()> {
    // SAFETY: no kernel is made from the module, so the driver sees none of it.
    unsafe { Module::new(device, "damaged", bytes) }.map(drop)
}

#[test]
fn spirv_that_is_cut_short_swapped_or_random_is_refused() {
    let device = device();
    let is_refused = |bytes: &[u8]| matches!(load(&device, bytes), Err(Error::InvalidShader { .. }));
    for module in [AFFINE_BYTES, TWO_ENTRIES_BYTES] {
        assert!(!is_refused(module) && (0..module.len()).all(|len| is_refused(&module[..len])));
    }
    let swapped: Vec<u8> = AFFINE_BYTES.chunks(4).flat_map(|word| word.iter().rev().copied()).collect();
    assert!(load(&device, &swapped).unwrap_err().to_string().contains("wrong order"));
    assert!(load(&device, &vec![0; 64 * MIB + 4]).unwrap_err().to_string().contains("the limit is 67108864"));
    for seed in 0..200 {
        assert!(
            is_refused(&random_bytes(seed, 400))
                && is_refused(&[&AFFINE_BYTES[..20], &random_bytes(seed, 400)].concat())
        );
    }
}

#[test]
fn statistics_come_from_the_driver_where_it_has_them() {
    for device in [device(), device_with(|builder| builder.without(Feature::KernelStatistics))] {
        let statistics = kernel(&device, &AFFINE).statistics();
        if device.caps().has(Feature::KernelStatistics) {
            let statistics = statistics.unwrap();
            assert!(statistics.iter().any(|found| !found.name.is_empty() && found.value > 0.0), "{statistics:?}");
        } else {
            assert!(matches!(statistics, Err(Error::Unsupported { feature: Feature::KernelStatistics, .. })));
        }
    }
}
