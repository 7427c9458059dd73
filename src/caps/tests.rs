//! Tests of the table's entries, for devices that are simulated from the figures in their published reports.

#![cfg(test)]

use super::table::TABLE;
use super::{Caps, DeviceClass, Facts, Feature, Imitation, Limit, Restriction, Row, Workaround};
use ash::vk::DriverId as Driver;
use std::time::Duration;

fn facts(vendor_id: u32, driver: Driver, min_subgroup_size: u32) -> Facts {
    Facts { vendor_id, driver, min_subgroup_size, ..Facts::default() }
}

/// A device that lists every feature, and lets a pipeline require any subgroup size up to its default.
fn caps(facts: Facts, default_size: u32, max_subgroups: u32, row: Option<&'static Row>) -> Caps {
    let mut caps = Caps::new(|_| 1024, |_| true, [65_535; 3], [1024; 3], default_size);
    caps.subgroup_sizes = facts.min_subgroup_size..=default_size;
    caps.max_pinned_subgroups = Some(max_subgroups);
    caps.adopt(row.unwrap_or(Row::matching(&facts)), &facts);
    caps
}

#[test]
fn each_device_gets_its_row_its_subgroup_size_and_only_the_matrices_that_work() {
    let rdna3 = |driver| Facts { has_mixed_dot_product: true, ..facts(0x1002, driver, 32) };
    let integrated = |facts| Facts { is_integrated: true, ..facts };
    let software = |driver, lanes| Facts { is_software: true, ..facts(0x10005, driver, lanes) };
    let devices = [
        ("nvidia", facts(0x10de, Driver::NVIDIA_PROPRIETARY, 32), 32, 32, true),
        ("nvk", facts(0x10de, Driver::MESA_NVK, 32), 32, 32, true),
        ("amd_gcn", facts(0x1002, Driver::AMD_PROPRIETARY, 64), 64, 64, false),
        ("amd_rdna1", facts(0x1002, Driver::AMD_PROPRIETARY, 32), 64, 32, false),
        ("amd_rdna1", integrated(facts(0x1002, Driver::AMD_PROPRIETARY, 32)), 64, 32, false),
        ("amd_rdna3", rdna3(Driver::AMD_PROPRIETARY), 64, 32, true),
        ("amd_rdna3", integrated(rdna3(Driver::MESA_RADV)), 64, 32, true),
        ("amd_rdna3_apu", integrated(rdna3(Driver::AMD_PROPRIETARY)), 64, 32, false),
        ("intel", facts(0x8086, Driver::INTEL_OPEN_SOURCE_MESA, 8), 32, 8, false),
        ("intel_xe2", facts(0x8086, Driver::INTEL_PROPRIETARY_WINDOWS, 16), 32, 16, true),
        ("apple_moltenvk", facts(0x106b, Driver::MOLTENVK, 4), 32, 32, true),
        ("moltenvk", facts(0x1002, Driver::MOLTENVK, 64), 64, 64, true),
        ("apple", facts(0x10005, Driver::from_raw(26), 32), 32, 32, true),
        ("adreno", facts(0x5143, Driver::MESA_TURNIP, 64), 128, 128, false),
        ("lavapipe", software(Driver::MESA_LLVMPIPE, 8), 8, 8, true),
        ("software", software(Driver::GOOGLE_SWIFTSHADER, 4), 4, 4, true),
        ("unknown", facts(0x13b5, Driver::ARM_PROPRIETARY, 16), 16, 16, true),
    ];
    for (name, facts, default_size, size, has_matrices) in devices {
        let caps = caps(facts, default_size, 1024, None);
        let got = (caps.entry().name, caps.subgroup_size(), caps.has(Feature::CooperativeMatrix));
        assert_eq!(got, (name, size, has_matrices), "{facts:?}");
        assert_eq!(caps.has(Feature::CooperativeMatrixBFloat16), has_matrices, "{name}");
    }
    assert!(TABLE.iter().all(|row| devices.iter().any(|device| device.0 == row.name)));
}

#[test]
fn dot_products_that_are_not_native_count_as_slow() {
    let polaris = facts(0x1002, Driver::MESA_RADV, 64);
    let [polaris, radeon_vii] =
        [polaris, Facts { has_dot_product: true, ..polaris }].map(|facts| caps(facts, 64, 16, None));
    assert!(
        polaris.entry().needs(Workaround::SlowDotProducts) && !radeon_vii.entry().needs(Workaround::SlowDotProducts)
    );
}

#[test]
fn every_allowed_workgroup_can_be_pinned_to_the_requested_size() {
    let uhd_620 = caps(facts(0x8086, Driver::INTEL_PROPRIETARY_WINDOWS, 8), 32, 56, None);
    assert_eq!((uhd_620.subgroup_size(), uhd_620.limit(Limit::WorkgroupInvocations)), (8, 448));
}

#[test]
fn an_integrated_gpu_polls_briefly_takes_every_heap_and_has_short_dispatches() {
    let card = facts(0x8086, Driver::INTEL_OPEN_SOURCE_MESA, 8);
    let [card, integrated] = [card, Facts { is_integrated: true, ..card }].map(|facts| caps(facts, 32, 64, None).entry);
    assert!(card.polling == Duration::from_millis(5) && integrated.polling <= Duration::from_micros(200));
    assert!(!card.uses_every_heap && integrated.uses_every_heap);
    assert_eq!([card, integrated].map(|entry| entry.max_dispatch_flops(false)), [1 << 36, 1 << 33]);
}

#[test]
fn another_row_brings_its_class_and_features_and_keeps_the_workarounds_of_the_real_driver() {
    let xe2 = TABLE.iter().find(|row| row.name == "intel_xe2");
    let a770 = caps(facts(0x8086, Driver::INTEL_OPEN_SOURCE_MESA, 8), 32, 64, xe2);
    assert!(a770.has(Feature::CooperativeMatrix) && a770.entry().class == DeviceClass::IntelXe2);

    let mut h100 = caps(facts(0x10de, Driver::NVIDIA_PROPRIETARY, 32), 32, 32, xe2);
    assert!(h100.subgroup_size() == 32 && h100.entry().needs(Workaround::ExclusiveCompilation));
    h100.restrict(Restriction::Imitate(Imitation::MoltenVk));
    let entry = h100.entry();
    assert!(entry.needs(Workaround::ExclusiveCompilation) && entry.needs(Workaround::FixedArraySizes));
    assert_eq!((entry.class, entry.polling), (DeviceClass::Apple, Duration::from_millis(5)));
}
