use crate::common::{assert_invalid, device, device_with, setting};
use crate::fixtures::*;
use lapilli::{Device, Stream};

fn pair(device: &Device) -> [Stream; 2] {
    device.streams().collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn a_ticket_orders_one_stream_after_another() {
    let (device, other) = (device_with(|builder| builder.streams(2)), device());
    let [first, second] = pair(&device);
    assert!(first == device.stream() && first != second && first == first.scope("label"));
    let _state = churn(&first, 300);
    let ticket = first.flush().unwrap();
    second.wait_for(&ticket).unwrap();
    first.wait_for(&ticket).unwrap();
    second.finish().unwrap();
    assert!(ticket.is_done().unwrap());
    assert_invalid(other.stream().wait_for(&ticket), "another device");
    assert_invalid(Device::builder().streams(0).build(), "1 to 4");
    assert_invalid(Device::builder().streams(5).build(), "1 to 4");
}

#[test]
fn a_buffer_carries_its_order_from_stream_to_stream() {
    let device = device_with(|builder| builder.streams(2));
    let [first, second] = pair(&device);
    let mut state = churn(&first, 200);
    let copy = second.read(&state).unwrap();
    first.fill(&mut state, 7).unwrap();
    assert_eq!((second.to_vec(&state).unwrap()[0], copy.wait().unwrap()[0]), (7, churn_on_cpu(200)));
}

#[test]
fn memory_that_another_stream_still_uses_is_not_reused() {
    let device = device_with(|builder| builder.streams(2));
    let [first, second] = pair(&device);
    let (source, mut result) = (first.upload(&[1u32; 64]).unwrap(), second.zeros::<u32>(64).unwrap());
    first.finish().unwrap();
    let _busy = churn(&second, 400);
    second.copy(&source, &mut result).unwrap();
    drop(source);
    assert_eq!(device.memory().retiring, 256);
    let _would_reuse = first.upload(&[2u32; 64]).unwrap();
    assert_eq!(second.to_vec(&result).unwrap(), [1; 64]);
    device.trim().unwrap();
    assert_eq!(device.memory().retiring, 0);
}

#[test]
fn a_stream_takes_room_in_anothers_chunks_rather_than_run_out() {
    let device = device_with(|builder| builder.streams(2).limit(lapilli::Limit::HeapSize, MIB as u64));
    let [first, second] = pair(&device);
    let mut buffers: Vec<_> = std::iter::from_fn(|| first.upload(&[1u32; 1024]).ok()).collect();
    let _busy = (buffers.pop(), first.fill(&mut buffers[7], 2));
    buffers.swap_remove(7);
    assert_eq!(second.to_vec(&second.zeros::<u32>(1024).unwrap()).unwrap(), [0; 1024]);
}

#[test]
fn the_least_loaded_stream_is_the_one_with_no_backlog() {
    let device = device_with(|builder| builder.streams(2));
    let streams = pair(&device);
    for busy in [0, 1, 0] {
        let _state = churn(&streams[busy], 400);
        assert_eq!(device.least_loaded_stream(), streams[1 - busy]);
        streams[busy].finish().unwrap();
    }
}

#[test]
fn threads_on_four_streams_share_a_buffer_and_lose_no_update() {
    let device = device_with(|builder| builder.streams(4));
    let (increment, counters) = (kernel(&device, &INCREMENT), device.stream().zeros::<u32>(256).unwrap());
    std::thread::scope(|scope| {
        for stream in device.streams() {
            let (increment, mut counters) = (&increment, counters.share());
            scope.spawn(move || {
                for _ in 0..300 {
                    // SAFETY: one workgroup touches 256 words.
                    unsafe { stream.launch(increment).args(&[lapilli::Arg::write(&mut counters)]).dispatch(1) }
                        .unwrap();
                }
            });
        }
    });
    assert_eq!(device.stream().to_vec(&counters).unwrap(), [1200; 256]);
}

#[test]
fn long_transfers_stay_in_order_with_the_kernels_and_replays_around_them() {
    const LEN: usize = 3 * MIB / 2;
    let device = device_with(|builder| builder.streams(2).without(lapilli::Feature::UnifiedMemory));
    let streams = pair(&device);
    let (mut buffer, mut pinned) = (streams[0].zeros::<u32>(LEN).unwrap(), device.pinned::<u32>(LEN).unwrap());
    let view = buffer.view_mut();
    let graph = streams[0].record(|recording| affine(recording, view.view(), 2, None, view)).unwrap();
    for round in 0..8 {
        let [writer, runner, reader] = [0, 1, 2].map(|bit| &streams[round >> bit & 1]);
        let data: Vec<u32> = (round as u32..).take(LEN).collect();
        writer.write(&data, view).unwrap();
        affine(runner, view.view(), 1, None, view).unwrap();
        reader.read_pinned(view, &mut pinned, 0).unwrap();
        writer.write_pinned(&pinned, 0, view).unwrap();
        runner.replay(&graph).unwrap();
        let expected = data.into_iter().map(|word| affine_on_cpu(affine_on_cpu(word, 1), 2));
        assert!(reader.to_vec(view).unwrap().into_iter().eq(expected), "round {round}");
    }
}

#[test]
fn a_copy_between_devices_goes_through_bounded_rings() {
    let (here, there) =
        (device_with(|builder| builder.ring_size(1 << 20)), device_with(|builder| builder.ring_size(2 << 20)));
    let (from, to, data) = (here.stream(), there.stream(), random_bytes(1, 9 * MIB + 3));
    let (source, mut target) = (from.upload(&data).unwrap(), to.zeros::<u8>(data.len() + 1).unwrap());
    for len in [0, 5, data.len()] {
        to.copy_across(&from, source.slice(..len).unwrap(), target.slice_mut(1..=len).unwrap()).unwrap();
        assert!(to.to_vec(&target).unwrap() == [&[0], &data[..len], &vec![0; data.len() - len]].concat(), "{len}");
    }
    assert!(here.memory().host <= 3 << 20 && there.memory().host <= 5 << 20);
    assert_invalid(to.copy_across(&from, &source, &mut target), "elements");
    assert_invalid(from.copy_across(&to, &source, target.slice_mut(1..).unwrap()), "another device");
}

/// NVIDIA's driver can lose such a device unless submissions wait for the pipeline. The thread must be held up in the driver,
/// so give the test two cores of a busy machine. `LAPILLI_TEST_OPENS` says how many devices each thread tries.
#[test]
fn a_kernel_that_is_made_while_work_is_submitted_runs() {
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(make_kernels_behind_work)));
}

fn make_kernels_behind_work() {
    const LEN: usize = 1 << 18;
    for _ in 0..setting("LAPILLI_TEST_OPENS").unwrap_or(1) {
        let device = device_with(|builder| builder.streams(4));
        let mut work: Vec<_> =
            device.streams().take(2).map(|stream| (stream.zeros::<u32>(LEN).unwrap(), stream)).collect();
        for (buffer, stream) in work.iter_mut().rev() {
            let view = buffer.view_mut();
            affine(stream, view.view(), 7, None, view).unwrap();
            assert!(stream.to_vec(view.view()).unwrap().iter().all(|&word| word == 7));
        }
    }
}
