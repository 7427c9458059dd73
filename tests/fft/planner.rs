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
