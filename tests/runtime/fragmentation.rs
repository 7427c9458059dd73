//! The allocator wastes little of a heap, and keeps warm loops away from the driver.

use crate::common::{TestDevice, device_with};
use crate::fixtures::MIB;
use crate::lifetimes::{Lifetimes, fill_heap, log_uniform, percent_of_heap};
use fastrand::Rng;
use lapilli::{Buffer, Device, Feature, Limit};

fn device_with_heap(mebibytes: usize) -> TestDevice {
    device_with(|builder| builder.limit(Limit::HeapSize, (mebibytes * MIB) as u64).without(Feature::MemoryBudget))
}

fn allocate(device: &Device, bytes: usize) -> Buffer<u8> {
    // SAFETY: it is never read.
    unsafe { device.stream().uninit(bytes) }.unwrap()
}

/// The bytes and the allocations that the device's pools hold from the driver.
fn held(device: &Device) -> (usize, usize) {
    let memory = device.memory();
    ((memory.in_use + memory.pooled + memory.retiring) as usize, memory.allocations)
}

fn assert_live_at_out_of_memory(heap: usize, max_size: usize, percent: f64) {
    let device = device_with_heap(heap);
    for (lifetimes, seed) in Lifetimes::ALL.into_iter().flat_map(|lifetimes| (1..=3).map(move |seed| (lifetimes, seed)))
    {
        let live = percent_of_heap(&device, &fill_heap(&device, max_size * MIB, lifetimes, seed).unwrap());
        assert!(live >= percent, "{live:.1}% of {heap} MiB with {lifetimes:?}, seed {seed}");
        device.trim().unwrap();
        assert_eq!(held(&device).0, 0);
    }
}

#[test]
fn four_fifths_of_a_heap_of_4_gib_are_live_at_the_first_out_of_memory() {
    assert_live_at_out_of_memory(4096, 64, 80.0);
}

#[test]
fn most_of_a_small_heap_is_live_at_the_first_out_of_memory() {
    assert_live_at_out_of_memory(1024, 64, 80.0);
    assert_live_at_out_of_memory(256, 16, 65.0);
}

#[test]
fn weights_do_not_pin_the_slabs_of_the_larger_buffers_that_they_were_converted_in() {
    let device = device_with_heap(1024);
    // SAFETY: none is ever read.
    let allocate = |mebibytes| unsafe { device.stream().uninit::<u8>(mebibytes * MIB) }.ok();
    let weights: Vec<_> = std::iter::from_fn(|| allocate(64).map(drop).and_then(|()| allocate(16))).collect();
    assert!(percent_of_heap(&device, &weights) >= 85.0, "{} weights", weights.len());
}

#[test]
fn small_buffers_do_not_pin_the_memory_of_a_burst_of_large_ones() {
    for heap in [2048, 1 << 20] {
        let (device, mut random) = (device_with_heap(heap), Rng::with_seed(1));
        let (mut small, mut large) = (Vec::new(), Vec::new());
        for _ in 0..60 {
            large.push(allocate(&device, log_uniform(&mut random, MIB, 32 * MIB)));
            small.extend((0..10).map(|_| allocate(&device, log_uniform(&mut random, 1 << 10, 256 << 10))));
        }
        assert!(held(&device).0 > 400 * MIB);
        drop(large);
        device.trim().unwrap();
        assert!(held(&device).0 <= 2 * small.iter().map(Buffer::len).sum::<usize>(), "{:?}", device.memory());
    }
}

#[test]
fn a_warm_loop_of_scratch_buffers_never_reaches_the_driver_even_beside_many_holes() {
    for heap in [1024, 2048, 4096, 1 << 20] {
        let (device, mut random) = (device_with_heap(heap), Rng::with_seed(1));
        // The holes hold more bytes than the smaller heaps' pool limit.
        let mut pins: Vec<_> = (0..300).map(|_| Some(allocate(&device, 2 * MIB))).collect();
        pins.iter_mut().step_by(2).for_each(|pin| *pin = None);
        let sizes: Vec<_> = (0..100).map(|_| log_uniform(&mut random, MIB / 8, 64 * MIB)).chain([64 * MIB]).collect();
        sizes.iter().cycle().take(4 * sizes.len()).for_each(|&size| drop(allocate(&device, size)));
        let warm = held(&device);
        for size in sizes {
            let scratch = allocate(&device, size);
            assert_eq!(held(&device), warm, "{size} bytes in {heap} MiB");
            drop(scratch);
            assert_eq!(held(&device), warm, "{size} bytes in {heap} MiB");
        }
    }
}
