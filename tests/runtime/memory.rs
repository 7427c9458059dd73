use crate::common::{assert_invalid, device, device_with};
use crate::fixtures::*;
use lapilli::{Buffer, Error, Feature, Limit};

#[test]
fn a_hundred_thousand_tiny_buffers_share_a_few_allocations() {
    let device = device_with(|builder| builder.limit(Limit::AllocationCount, 16));
    let stream = device.stream();
    // SAFETY: only the buffers that are written below are read.
    let mut buffers: Vec<_> = (0..100_000).map(|_| unsafe { stream.uninit::<u32>(1) }.unwrap()).collect();
    assert_eq!(device.memory().in_use, 100_000 * 256);
    (0..).zip(&mut buffers).step_by(199).for_each(|(i, buffer)| stream.write(&[i], buffer).unwrap());
    (0..).zip(&buffers).step_by(199).for_each(|(i, buffer)| assert_eq!(stream.to_vec(buffer).unwrap(), [i]));
}

#[test]
fn zeros_never_shows_what_an_earlier_buffer_held() {
    let device = device();
    let stream = device.stream();
    for len in [1, 3, 255, 257, 70_001] {
        drop(stream.upload(&vec![0xffu8; len]).unwrap());
        assert_eq!(stream.to_vec(&stream.zeros::<u8>(len).unwrap()).unwrap(), vec![0; len]);
    }
}

#[test]
fn memory_that_is_freed_in_flight_is_reused_without_harm_to_queued_work() {
    let device = device();
    let stream = device.stream();
    let _busy = churn(&stream, 30);
    let results: Vec<_> = (0..50)
        .map(|i| {
            let (source, mut result) = (stream.upload(&[i; 100]).unwrap(), stream.zeros(100).unwrap());
            affine(&stream, source.view(), 1, None, result.view_mut()).unwrap();
            result
        })
        .collect();
    assert_eq!(device.memory().in_use, 256 + 50 * 512);
    (0..).zip(&results).for_each(|(i, result)| assert_eq!(stream.to_vec(result).unwrap(), [3 * i + 1; 100]));
}

#[test]
fn a_large_buffer_has_an_allocation_of_its_own_which_is_pooled_and_then_trimmed() {
    let device = device_with(|builder| builder.pool_limit(1 << 30));
    let (stream, size) = (device.stream(), 65 * MIB as u64 + 256);
    let first = stream.zeros::<u8>(size as usize).unwrap();
    let stats = device.memory();
    assert_eq!((stats.in_use, stats.pooled), (size, 0));
    drop(first);
    assert_eq!((device.memory().in_use, device.memory().pooled), (0, size));
    drop(stream.zeros::<u8>(size as usize - 1000).unwrap());
    assert_eq!(device.memory().allocations, stats.allocations);
    device.trim().unwrap();
    let trimmed = device.memory();
    assert_eq!((trimmed.pooled, trimmed.retiring, trimmed.allocations), (0, 0, stats.allocations - 1));
}

#[test]
fn memory_past_the_pool_limit_retires_by_itself_when_its_work_ends() {
    let device = device_with(|builder| builder.pool_limit(0));
    let stream = device.stream();
    drop(churn(&stream, 1000));
    let stats = device.memory();
    assert!(stats.in_use == 0 && stats.pooled == 0 && stats.retiring > 0, "{stats:?}");
    let pause = |_: &u32| std::thread::sleep(std::time::Duration::from_millis(10));
    assert!((0..6000).inspect(pause).any(|_| device.memory().retiring == 0));
}

#[test]
fn a_full_heap_reports_its_numbers_loses_nothing_and_recovers() {
    let heap = 64 * MIB;
    let device = device_with(|builder| {
        builder.limit(Limit::HeapSize, heap as u64).without(Feature::MemoryBudget).pool_limit(u64::MAX)
    });
    let stream = device.stream();
    let mut buffers = Vec::<Buffer<u8>>::new();
    let error = loop {
        match stream.upload(&vec![buffers.len() as u8; 7 * MIB]) {
            Ok(buffer) => buffers.push(buffer),
            Err(error) => break error,
        }
    };
    assert!(
        matches!(error, Error::OutOfMemory { on_device: true, asked, free, .. } if [asked, free] == [Some(7 << 20), Some(1 << 20)]),
        "{error:?}"
    );
    assert_eq!(device.memory().free, MIB as u64);
    assert_eq!(stream.to_vec(&stream.upload(&[5u8]).unwrap()).unwrap(), [5]);
    (0..).zip(&buffers).for_each(|(i, buffer)| assert!(stream.to_vec(buffer).unwrap().iter().all(|&byte| byte == i)));

    // This fits only if what is pooled, and still in use by the fills, is given back first.
    buffers.iter_mut().for_each(|buffer| stream.fill(buffer, 1).unwrap());
    drop(buffers);
    assert_eq!(stream.zeros::<u8>(heap).unwrap().len(), heap);
}

#[test]
fn a_buffer_spills_to_the_host_only_when_allowed_and_works_there() {
    let small = |builder: lapilli::DeviceBuilder| builder.limit(Limit::HeapSize, MIB as u64);
    assert!(matches!(device_with(small).stream().zeros::<u32>(MIB), Err(Error::OutOfMemory { .. })));

    let device = device_with(|builder| small(builder).spill_to_host(true));
    let stream = device.stream();
    let mut spilled = stream.upload(&(0..MIB as u32).collect::<Vec<_>>()).unwrap();
    assert_eq!((device.memory().in_use, device.memory().spilled), (0, 4 * MIB as u64));
    let view = spilled.view_mut();
    affine(&stream, view.view(), 2, None, view).unwrap();
    assert!(stream.to_vec(&spilled).unwrap().into_iter().eq((0..MIB as u32).map(|i| 3 * i + 2)));
}

#[test]
fn a_size_past_a_limit_is_not_out_of_memory() {
    let device = device_with(|builder| builder.limit(Limit::AllocationSize, MIB as u64));
    let stream = device.stream();
    assert_eq!(stream.to_vec(&stream.zeros::<u8>(MIB).unwrap()).unwrap().len(), MIB);
    let error = stream.zeros::<u8>(2 * MIB).unwrap_err();
    assert!(
        matches!(error, Error::Limit { limit: Limit::AllocationSize, asked, allowed, .. } if asked == 2 * allowed),
        "{error:?}"
    );
    assert_invalid(stream.zeros::<u64>(usize::MAX / 4), "overflows");
    assert_invalid(stream.zeros::<u8>(usize::MAX), "overflows");
    assert_invalid(device.pinned::<u16>(usize::MAX), "overflows");
    assert_invalid(stream.zeros::<()>(5), "zero-sized");
}

#[test]
fn views_check_their_ranges_and_casts() {
    let device = device();
    let stream = device.stream();
    let mut buffer = stream.upload(&[0u8, 1, 2, 3, 4, 5, 6, 7]).unwrap();
    assert_invalid(buffer.slice(3..9), "3..9");
    assert_invalid(buffer.slice(..=usize::MAX), "within 8");
    assert_invalid(buffer.slice(2..).unwrap().slice(7..), "within 6");
    assert_invalid(buffer.view_mut().split_at(9), "within 8");
    assert_invalid(buffer.slice(..6).unwrap().cast::<u32>(), "6 bytes");
    assert_invalid(buffer.slice(2..6).unwrap().cast::<u32>(), "offset 2");
    assert_eq!(stream.to_vec(buffer.slice(1..7).unwrap().cast::<[u8; 3]>().unwrap()).unwrap(), [[1, 2, 3], [4, 5, 6]]);

    let (alias, other) = (buffer.share(), stream.zeros::<u8>(8).unwrap());
    let (front, back) = buffer.view().split_at(4).unwrap();
    assert!(!front.overlaps(back) && back.overlaps(alias.view()) && !front.overlaps(other.view()));
    assert!(buffer.view() == alias.view() && front != back && back.byte_offset() == 4);
}

#[test]
fn the_pool_limit_of_an_open_device_can_be_lowered_and_raised() {
    let device = device_with(|builder| builder.pool_limit(1 << 30));
    let (stream, size) = (device.stream(), 65 * MIB);
    // SAFETY: they are never read.
    let allocate_and_free = || drop([(); 2].map(|()| unsafe { stream.uninit::<u8>(size) }.unwrap()));
    for (limit, pooled_before, pooled_after) in [(1 << 30, 0, 2), (size, 1, 1), (0, 0, 0), (2 * size, 0, 2)] {
        device.set_pool_limit(limit as u64).unwrap();
        assert_eq!(device.memory().pooled as usize, pooled_before * size);
        allocate_and_free();
        assert_eq!(device.memory().pooled as usize, pooled_after * size);
    }
}
