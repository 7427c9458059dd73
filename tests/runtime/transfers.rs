use crate::common::{assert_invalid, device, device_with};
use crate::fixtures::*;
use lapilli::{Error, Feature, Imitation, Limit, Stream};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The read needs no barrier of its own, since one already stands between it and the write that it depends on.
#[test]
fn a_barrier_still_holds_for_a_kernel_that_follows_a_copy() {
    const LEN: usize = 200_000;
    let device = device();
    let stream = device.stream();
    let data = [1, 2, 3].map(|seed| random_bytes(seed, LEN));
    let [mut first, mut second, mut odd] = [LEN, LEN, 1001].map(|len| stream.zeros::<u8>(len).unwrap());
    let mut ballast = stream.zeros::<u32>(1 << 22).unwrap();
    for round in 0..20 {
        // The GPU stays busy, so that the writes and the read share a frame.
        for value in 0..8 {
            stream.fill(&mut ballast, value).and_then(|()| stream.flush()).unwrap();
        }
        let (earlier, later) = (&data[round % 3], &data[(round + 1) % 3]);
        for buffer in [&mut first, &mut second] {
            stream.write(earlier, &mut *buffer).and_then(|()| stream.write(later, &mut *buffer)).unwrap();
        }
        // A size that is not a whole number of words takes `vkCmdCopyBuffer`.
        stream.write(&earlier[..1001], &mut odd).unwrap();
        assert!(stream.to_vec(&first).unwrap() == *later, "round {round}");
    }
}

#[test]
fn random_transfers_at_any_byte_offset_match_a_cpu_model() {
    const LEN: usize = 40_000;
    // The second device cuts every transfer into many pieces, and wraps its rings all the time.
    let cramped = |builder: lapilli::DeviceBuilder| {
        let builder = builder.ring_size(4096).limit(Limit::StorageBufferRange, 2048);
        builder
            .limit(Limit::WorkgroupCount, 2)
            .limit(Limit::WorkgroupInvocations, 64)
            .limit(Limit::OffsetAlignment, 256)
    };
    let non_coherent = device_with(|builder| builder.imitate(Imitation::Floor).ring_size(16 << 10));
    for (seed, device) in (0..).zip([device(), device_with(cramped), non_coherent]) {
        let (stream, mut random) = (device.stream(), fastrand::Rng::with_seed(seed));
        let mut model = random_bytes(seed, LEN);
        let (mut buffer, mut pinned) = (stream.upload(&model).unwrap(), device.pinned::<u8>(LEN).unwrap());
        for step in 0..400 {
            let grain = [1, 4, 16][random.usize(..3)];
            let len = random.usize(..[6, 300, LEN / 2][step % 3]) / grain * grain;
            let [start, other] = [(); 2].map(|()| random.usize(..LEN - len) / grain * grain);
            let (range, data) = (start..start + len, random_bytes(random.u64(..), len));
            let whole = buffer.view_mut();
            let view = whole.slice(range.clone()).unwrap();
            match random.u32(..8) {
                0 => stream.write(&data, view).map(|()| model[range].copy_from_slice(&data)).unwrap(),
                1 => {
                    let produce = |at, piece: &mut [u8]| {
                        piece.copy_from_slice(&data[at..][..piece.len()]);
                        Ok::<_, Error>(())
                    };
                    stream.write_with(view, produce).unwrap();
                    model[range].copy_from_slice(&data);
                }
                2 => {
                    pinned.as_mut_slice().unwrap()[other..][..len].copy_from_slice(&data);
                    stream.write_pinned(&pinned, other, view).unwrap();
                    model[range].copy_from_slice(&data);
                }
                3 => stream.fill(view, step as u8).map(|()| model[range].fill(step as u8)).unwrap(),
                4 => match stream.copy(whole.slice(other..other + len).unwrap(), view) {
                    Ok(()) => model.copy_within(other..other + len, start),
                    Err(error) => assert!(start.abs_diff(other) < len && error.to_string().contains("overlap")),
                },
                5 => assert_eq!(stream.to_vec(view).unwrap(), model[range], "step {step}"),
                6 => assert_eq!(*stream.read(view).unwrap().wait().unwrap(), model[range], "step {step}"),
                _ => {
                    stream.read_pinned(view, &mut pinned, other).unwrap();
                    assert_eq!(pinned.as_slice().unwrap()[other..][..len], model[range], "step {step}");
                }
            }
        }
        assert_eq!(stream.to_vec(&buffer).unwrap(), model);
    }
}

#[test]
fn fill_takes_elements_of_any_size_and_leaves_the_neighbours() {
    fn check<T: bytemuck::Pod + PartialEq>(stream: &Stream, value: T) {
        for (start, len) in [(1, 3), (0, 1), (3, 2), (5, 100_001)] {
            let mut expected: Vec<T> =
                bytemuck::pod_collect_to_vec(&random_bytes(1, (start + len + 3) * size_of::<T>()));
            let mut buffer = stream.upload(&expected).unwrap();
            stream.fill(buffer.slice_mut(start..start + len).unwrap(), value).unwrap();
            expected[start..start + len].fill(value);
            assert!(stream.to_vec(&buffer).unwrap() == expected, "{}: {len} from {start}", std::any::type_name::<T>());
        }
    }
    let device = device();
    let stream = device.stream();
    check(&stream, 0xabu8);
    check(&stream, 0x1234u16);
    check(&stream, [1u8, 2, 3]);
    check(&stream, [9u8; 3]);
    check(&stream, [1u8, 2, 3, 4]);
    check(&stream, [1u8, 2, 1, 2, 1, 2]);
    check(&stream, 0x0102_0304_0506_0708u64);
    check(&stream, [1u32, 2, 3]);
}

#[test]
fn a_buffer_past_the_binding_range_is_written_copied_filled_and_read() {
    let device = device_with(|builder| builder.limit(Limit::StorageBufferRange, 128 << 20));
    let (stream, mut data) = (device.stream(), random_bytes(2, 200 * MIB));
    let (source, mut target) = (stream.upload(&data).unwrap(), stream.zeros::<u8>(data.len()).unwrap());
    stream.copy(&source, &mut target).unwrap();
    stream.fill(target.slice_mut(5..140 * MIB).unwrap(), 7).unwrap();
    data[5..140 * MIB].fill(7);
    assert!(stream.to_vec(&target).unwrap() == data);
}

#[test]
fn a_gibibyte_of_uploads_with_no_wait_takes_no_more_host_memory_than_the_ring() {
    let device = device_with(|builder| builder.without(Feature::UnifiedMemory).ring_size(20 << 20));
    let (stream, mut data) = (device.stream(), random_bytes(3, 64 * MIB));
    let mut buffer = stream.zeros::<u8>(data.len()).unwrap();
    for round in 0..16 {
        data.iter_mut().step_by(MIB).for_each(|byte| *byte = round);
        stream.write(&data, &mut buffer).unwrap();
        assert_eq!(device.memory().host, 20 << 20);
    }
    assert!(stream.to_vec(&buffer).unwrap() == data);
}

#[test]
fn unified_memory_needs_no_staging() {
    let device = device();
    let stream = device.stream();
    let buffer = stream.upload(&[1, 2, 3]).unwrap();
    assert_eq!(device.memory().host == 0, device.caps().has(Feature::UnifiedMemory));
    assert_eq!(stream.to_vec(&buffer).unwrap(), [1, 2, 3]);
}

#[test]
fn guards_are_snapshots_and_more_of_them_than_the_ring_holds_block_nothing() {
    let device = device_with(|builder| builder.ring_size(16 << 10));
    let stream = device.stream();
    let mut buffer = stream.zeros::<u32>(700).unwrap();
    let mut alias = buffer.share();
    let mut guards = Vec::new();
    for i in 0..40 {
        stream.write(&[i; 700], &mut buffer).unwrap();
        let read = stream.read(&buffer).unwrap();
        stream.fill(&mut alias, u32::MAX).unwrap();
        guards.push((i, read.wait().unwrap()));
        assert_eq!(stream.to_vec(&buffer).unwrap(), [u32::MAX; 700]);
        if i % 7 == 6 {
            guards.remove(1);
        }
    }
    for (i, guard) in &guards {
        assert_eq!(guard.as_ref(), [*i; 700]);
        assert!(guard.into_iter().eq(&[*i; 700]));
    }
}

#[test]
fn empty_buffers_and_views_do_nothing() {
    let device = device();
    let stream = device.stream();
    let (mut empty, mut pinned) = (stream.upload::<u32>(&[]).unwrap(), device.pinned::<u32>(0).unwrap());
    let mut full = stream.upload(&[5u32]).unwrap();
    for view in [empty.view_mut(), full.slice_mut(1..).unwrap()] {
        stream.fill(view, 1).unwrap();
        stream.copy(view, view).unwrap();
        stream.write_with::<_, Error>(view, |_, _| panic!("there is nothing to write")).unwrap();
        stream.write_pinned(&pinned, 0, view).unwrap().wait().unwrap();
        stream.read_pinned(view, &mut pinned, 0).unwrap().wait().unwrap();
        affine(&stream, view.view(), 1, None, view).unwrap();
        assert!(stream.to_vec(view).unwrap().is_empty() && stream.read(view).unwrap().wait().unwrap().is_empty());
    }
    assert!(pinned.as_slice().unwrap().is_empty() && stream.zeros::<u8>(0).unwrap().is_empty());
    assert_eq!(stream.to_vec(&full).unwrap(), [5]);
}

#[test]
fn lengths_that_differ_are_refused() {
    let device = device();
    let stream = device.stream();
    let (mut three, four) = (stream.upload(&[1, 2, 3]).unwrap(), stream.zeros::<i32>(4).unwrap());
    assert_invalid(stream.write(&[0; 2], &mut three), "2 elements, and the target 3");
    assert_invalid(stream.read_into(&three, &mut [0; 4]), "3 elements, and the target 4");
    assert_invalid(stream.copy(&four, &mut three), "4 elements, and the target 3");
    assert_invalid(stream.write_pinned(&device.pinned(4).unwrap(), 2, &mut three), "within 4");
    assert_invalid(stream.read_pinned(&three, &mut device.pinned(4).unwrap(), usize::MAX), "within 4");
    assert_eq!(stream.to_vec(&three).unwrap(), [1, 2, 3]);
}

#[test]
fn a_write_closure_that_fails_leaves_the_rest_of_the_view_alone() {
    let device = device_with(|builder| builder.ring_size(4096));
    let stream = device.stream();
    let mut buffer = stream.upload(&[9u32; 200]).unwrap();
    let result = stream.write_with(&mut buffer, |start, piece| {
        piece.fill(1);
        if start == 0 { Ok(()) } else { Err(Box::<dyn std::error::Error>::from("the file ended")) }
    });
    assert_eq!(result.unwrap_err().to_string(), "the file ended");
    assert_eq!(stream.to_vec(&buffer).unwrap(), [&[1; 64][..], &[9; 136]].concat());
}

#[test]
fn a_write_closure_sees_zeros_may_use_the_stream_and_may_panic() {
    let device = device_with(|builder| builder.ring_size(4096).without(Feature::UnifiedMemory));
    let stream = device.stream();
    let mut buffer = stream.upload(&[9u32; 5000]).unwrap();
    for _ in 0..40 {
        catch_unwind(AssertUnwindSafe(|| {
            stream.write_with::<_, Error>(&mut buffer, |_, _| std::panic::resume_unwind(Box::new(())))
        }))
        .unwrap_err();
    }
    let alias = buffer.share();
    stream
        .write_with(&mut buffer, |start, piece| {
            stream.to_vec(alias.slice(start..=start)?).map(|first| piece[0] += first[0])
        })
        .unwrap();
    assert!(
        stream
            .to_vec(&buffer)
            .unwrap()
            .chunks(64)
            .all(|piece| piece[0] == 9 && piece[1..].iter().all(|&word| word == 0))
    );
}

#[test]
fn a_pinned_buffer_has_a_pointer_only_where_its_memory_is_coherent() {
    let device = device();
    let stream = device.stream();
    let (mut buffer, mut pinned) = (stream.zeros::<u32>(1).unwrap(), device.pinned::<u32>(2).unwrap());
    let pointer = pinned.as_mut_ptr().unwrap();
    // SAFETY: the buffer has two elements, and no transfer is under way at either access.
    unsafe {
        pointer.write(7);
        stream.write_pinned(&pinned, 0, &mut buffer).unwrap();
        stream.read_pinned(&buffer, &mut pinned, 1).unwrap().wait().unwrap();
        assert_eq!(pointer.add(1).read(), 7);
    }
    let floor = crate::common::device_with(|builder| builder.imitate(lapilli::Imitation::Floor));
    assert_eq!(floor.pinned::<u32>(2).unwrap().as_mut_ptr(), None);
}

#[test]
fn a_pinned_buffer_that_is_dropped_in_flight_is_not_reused_until_its_transfer_ends() {
    let device = device();
    let stream = device.stream();
    let (mut buffer, mut pinned) = (stream.zeros::<u32>(1000).unwrap(), device.pinned::<u32>(1000).unwrap());
    pinned.as_mut_slice().unwrap().fill(1);
    let _busy = churn(&stream, 200);
    stream.write_pinned(&pinned, 0, &mut buffer).unwrap();
    drop(pinned);
    device.pinned::<u32>(1000).unwrap().as_mut_slice().unwrap().fill(2);
    assert_eq!(stream.to_vec(&buffer).unwrap(), [1; 1000]);
}
