//! Counts heap allocations on every thread, so it has a process to itself.

mod common;
#[path = "common/counting.rs"]
mod counting;
#[path = "common/fixtures.rs"]
mod fixtures;

use counting::ALLOCATIONS;
use std::sync::atomic::Ordering;

#[test]
fn once_warm_neither_a_dispatch_nor_a_round_trip_allocates_on_any_thread() {
    let device = common::device_with(|builder| builder.without(lapilli::Feature::UnifiedMemory));
    let stream = device.stream();
    let mut buffer = stream.zeros::<u32>(64 * 1000).unwrap();
    let whole = buffer.view_mut();
    let work = |dispatches: usize| {
        stream.tune("affine").shape(&[4]).choose(&[1], |trial, _| trial.fill(whole, 1)).unwrap();
        let mut first = [1; 4];
        stream.write(&first, whole.slice(..4).unwrap()).unwrap();
        for i in 0..dispatches {
            let view = whole.slice(i % 1000 * 64..).unwrap().slice(..4).unwrap();
            fixtures::affine(&stream, view.view(), 1, None, view).unwrap();
        }
        stream.read_into(whole.slice(..4).unwrap(), &mut first).unwrap();
        first
    };

    assert_eq!(work(1000), [4; 4]);
    let before = ALLOCATIONS.load(Ordering::Relaxed);
    let result = work(5000);
    assert_eq!((ALLOCATIONS.load(Ordering::Relaxed) - before, result), (0, [364; 4]));
}
