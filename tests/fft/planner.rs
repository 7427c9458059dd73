//! What a planner keeps, and whom its errors name.

use crate::common;
use crate::harness::{C32, Rig, assert_close};
use crate::reference::{self, random};
use lapilli::fft::Algorithm;
use lapilli::{Error, Limit};

#[test]
fn the_tables_of_ever_new_shapes_take_bounded_memory_and_a_held_plan_stays_right() {
    const HEAP: u64 = 64 << 20;
    let Rig { planner, stream, device } = &Rig::with(|builder| builder.limit(Limit::HeapSize, HEAP));
    // Direct sums of all lengths share their pipelines, and each length has a table of about 128 KiB.
    let plan = |len| planner.builder::<C32>(&[len]).algorithm(Algorithm::Direct).build().unwrap();
    let held = plan(100);
    for len in 16_000..16_150 {
        plan(len);
    }
    stream.finish().unwrap();
    assert!(device.memory().in_use < HEAP / 8, "{:?}", device.memory());

    let signal = random::<C32>(1, 100);
    for plan in [held, plan(100)] {
        let mut spectrum = stream.zeros(100).unwrap();
        plan.forward(stream, &stream.upload(&signal).unwrap(), &mut spectrum).unwrap();
        assert_close(&stream.to_vec(&spectrum).unwrap(), &reference::forward(&signal, &[100]), "after eviction");
    }
}

#[test]
fn an_error_in_a_kernel_names_the_transform() {
    let (rig, other) = (Rig::new(), common::device());
    let plan = rig.planner.plan::<C32>(&[2]).unwrap();
    let (foreign, mut output) = (other.stream().zeros::<C32>(2).unwrap(), rig.stream.zeros::<C32>(2).unwrap());
    let error = plan.inverse(&rig.stream, &foreign, &mut output).unwrap_err();
    assert_eq!(error, Error::invalid_argument("fft::inverse", "a buffer belongs to another device"));
}

#[test]
fn the_kernels_of_a_plan_compile_with_no_tables_and_are_those_that_it_launches() {
    let Rig { planner, stream, device } = &Rig::with(|builder| builder);
    // A prime, whose chirp needs a transform of its own.
    let builder = planner.builder::<C32>(&[17]);
    let kernels = builder.kernels().unwrap();
    assert_eq!(device.memory().in_use, 0);

    let plan = builder.build().unwrap();
    let launched = stream.compile(|stream| {
        let (mut signal, mut spectrum) = (stream.zeros(17)?, stream.zeros(17)?);
        plan.forward(stream, &signal, &mut spectrum)?;
        plan.inverse(stream, &spectrum, &mut signal)
    });
    let passes: Vec<_> = launched.unwrap().into_iter().filter(|kernel| kernel.name().starts_with("pass")).collect();
    assert!(!passes.is_empty() && passes.iter().all(|pass| kernels.contains(pass)), "{passes:?} of {kernels:?}");
    assert!(kernels.len() > passes.len(), "{kernels:?}");
    assert!(planner.builder::<C32>(&[0]).kernels().is_err());
}
