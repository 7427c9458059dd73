use crate::common::{assert_invalid, device, device_with};
use crate::fixtures::*;
use lapilli::{Arg, Error, Feature, Limit};

#[test]
fn three_replays_in_flight_each_use_their_own_parameters_and_grid() {
    let device = device();
    let (stream, visit) = (device.stream(), kernel(&device, &VISIT));
    // A value, and then a grid.
    let (mut parameters, mut cells) = (stream.zeros::<u32>(4).unwrap(), stream.zeros::<u32>(9).unwrap());
    let graph = stream.record(|recording| {
        recording.fill(&mut cells, 0)?;
        affine(recording, parameters.slice(..1)?, 0, None, cells.slice_mut(8..)?)?;
        // SAFETY: the grids below are within 4 × 2, and there is a cell for each workgroup.
        unsafe {
            recording
                .launch(&visit)
                .args(&[Arg::write(&mut cells)])
                .push(&[4u32, 2])
                .dispatch_indirect(parameters.slice(1..)?)
        }
    });
    let graph = graph.unwrap();

    let _busy = churn(&stream, 200);
    let reads = [[5, 1, 1, 1], [6, 3, 2, 1], [7, 0, 1, 1]].map(|values| {
        stream.write(&values, &mut parameters).unwrap();
        stream.replay(&graph).unwrap();
        stream.read(&cells).unwrap()
    });
    let expected = [[1, 0, 0, 0, 0, 0, 0, 0, 15], [1, 1, 1, 0, 1, 1, 1, 0, 18], [0, 0, 0, 0, 0, 0, 0, 0, 21]];
    assert_eq!(reads.map(|read| read.wait().unwrap().to_vec()), expected);
    // SAFETY: it is not queued.
    assert_invalid(unsafe { stream.launch(&visit).dispatch_indirect(&parameters) }, "3 words, not 4");
}

#[test]
fn chains_that_are_recorded_one_after_another_share_their_barriers() {
    let device = device();
    let stream = device.stream();
    let mut buffer = stream.zeros::<u32>(64 * 64).unwrap();
    let graph = stream.record(|recording| {
        for chain in 0..64 {
            let view = buffer.slice_mut(64 * chain..64 * (chain + 1))?;
            (0..10).try_for_each(|_| affine(recording, view.view(), chain as u32, None, view))?;
        }
        Ok(())
    });
    let graph = graph.unwrap();
    assert_eq!((graph.command_count(), graph.barrier_count(), graph.temporary_bytes()), (640, 9, 0));
    assert_eq!(stream.to_vec(&buffer).unwrap(), [0; 64 * 64], "recording runs nothing");
    stream.replay(&graph).unwrap();
    let expected = (0..64 * 64).map(|i| (0..10).fold(0, |word, _| affine_on_cpu(word, i / 64)));
    assert!(stream.to_vec(&buffer).unwrap().into_iter().eq(expected));
}

#[test]
fn temporaries_share_memory_even_when_each_is_zeroed_and_fit_small_allocations() {
    const LEN: usize = 10_240;
    let device = device_with(|builder| builder.limit(Limit::AllocationSize, 64 << 10));
    let stream = device.stream();
    let mut result = stream.zeros::<u32>(LEN).unwrap();
    let graph = stream.record(|recording| {
        let mut value = recording.zeros::<u32>(LEN)?;
        for _ in 0..50 {
            let mut next = recording.zeros(LEN)?;
            affine(recording, value.view(), 1, None, next.view_mut())?;
            value = next;
        }
        recording.copy(&value, &mut result)
    });
    let graph = graph.unwrap();
    // One is read, one is written, and the next is being zeroed.
    assert_eq!(graph.temporary_bytes(), 3 * 4 * LEN as u64);
    (0..2).for_each(|_| _ = stream.replay(&graph).unwrap());
    assert_eq!(stream.to_vec(&result).unwrap(), [(0..50).fold(0, |word, _| affine_on_cpu(word, 1)); LEN]);
}

#[test]
fn a_graph_keeps_its_buffers_and_may_be_dropped_in_flight() {
    let device = device_with(|builder| builder.pool_limit(0));
    let stream = device.stream();
    let (source, mut result) = (stream.upload(&[4u32; 64]).unwrap(), stream.zeros::<u32>(64).unwrap());
    let graph = stream
        .record(|recording| {
            affine(recording, source.view(), 1, Some(recording.upload(&[2; 64])?.view()), result.view_mut())
        })
        .unwrap();
    drop(source);
    let (_would_reuse, _busy) = (stream.upload(&[9u32; 64]).unwrap(), churn(&stream, 100));
    stream.replay(&graph).unwrap();
    drop(graph);
    assert_eq!(device.memory().in_use, 3 * 256);
    assert_eq!(stream.to_vec(&result).unwrap(), [15; 64]);
}

#[test]
fn a_costly_graph_takes_several_frames_and_threads_do_not_interleave_them() {
    let device = device();
    let (stream, increment) = (device.stream(), kernel(&device, &INCREMENT));
    let mut counters = stream.zeros::<u32>(256).unwrap();
    let graph = stream.record(|recording| {
        let mut copy = recording.zeros::<u32>(256)?;
        recording.copy(&counters, &mut copy)?;
        for _ in 0..8 {
            // SAFETY: one workgroup touches 256 words.
            unsafe { recording.launch(&increment).args(&[Arg::write(&mut copy)]).cost(u64::MAX).dispatch(1)? };
        }
        recording.copy(&copy, &mut counters)
    });
    let graph = graph.unwrap();
    std::thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| (0..10).for_each(|_| _ = stream.replay(&graph).unwrap())))
    });
    assert_eq!(stream.to_vec(&counters).unwrap(), [4 * 10 * 8; 256]);
}

#[test]
fn what_a_graph_cannot_hold_is_refused_and_the_stream_goes_on() {
    let (device, other) = (device(), device());
    let stream = device.stream();
    let (mut buffer, mut pinned) = (stream.upload(&[1u32]).unwrap(), device.pinned::<u32>(1).unwrap());
    let empty = stream.record(|_| Ok(())).unwrap();
    let mut escaped = None;
    let graph = stream.record(|recording| {
        assert_invalid(recording.to_vec(&buffer), "cannot be recorded");
        assert_invalid(recording.read(&buffer), "cannot be recorded");
        assert_invalid(recording.write_pinned(&pinned, 0, &mut buffer), "cannot be recorded");
        assert_invalid(recording.read_pinned(&buffer, &mut pinned, 0), "cannot be recorded");
        assert_invalid(recording.flush(), "cannot be recorded");
        assert_invalid(recording.replay(&empty), "cannot be recorded");
        assert_invalid(recording.record(|_| Ok(())), "cannot be recorded");
        escaped = Some((recording.clone(), recording.zeros::<u32>(1)?));
        Ok(())
    });
    let (recording, temporary) = escaped.unwrap();
    assert_invalid(recording.fill(&mut buffer, 2), "has ended");
    assert_invalid(stream.to_vec(&temporary), "only within that graph");
    assert_invalid(stream.record(|recording| recording.copy(&temporary, &mut buffer)), "only within that graph");
    assert_invalid(other.stream().replay(&empty), "another device");
    assert_invalid(
        stream.record(|recording| recording.fill(&mut buffer, 3).and(Err(Error::invalid_argument("ours", "gave up")))),
        "gave up",
    );
    stream.replay(&empty).and_then(|_| stream.replay(&graph.unwrap())).unwrap().wait().unwrap();
    assert_eq!(stream.to_vec(&buffer).unwrap(), [1]);
}

#[test]
fn try_replay_declines_when_the_stream_is_full_and_callbacks_follow_each_replay() {
    let device = device();
    let (stream, kernel) = (device.stream(), kernel(&device, &CHURN));
    let mut state = stream.upload(&[1u32]).unwrap();
    let graph = stream.record(|recording| {
        // SAFETY: the kernel touches one word.
        (0..100).try_for_each(|_| unsafe { recording.launch(&kernel).args(&[Arg::write(&mut state)]).dispatch(1) })
    });
    let (graph, (sender, ended)) = (graph.unwrap(), std::sync::mpsc::channel());
    let mut accepted = 0;
    while let Some(ticket) = stream.try_replay(&graph).unwrap() {
        let sender = sender.clone();
        ticket.on_complete(|_| std::panic::resume_unwind(Box::new(())));
        ticket.on_complete(move |result| sender.send((accepted, result)).unwrap());
        accepted += 1;
    }
    drop(sender);
    assert!(accepted >= 3 && ended.into_iter().eq((0..accepted).map(|index| (index, Ok(())))));
    assert_eq!(stream.to_vec(&state).unwrap(), [churn_on_cpu(100 * accepted)]);
}

#[test]
fn measuring_a_graph_leaves_its_buffers_as_they_were() {
    for device in [device(), device_with(|builder| builder.without(Feature::Timestamps))] {
        let stream = device.stream();
        let data = random_bytes(1, 4000);
        let mut buffer = stream.upload(&data).unwrap();
        let graph = stream.record(|recording| {
            let words = buffer.slice_mut(1000..2000)?.cast()?;
            affine(recording, words.view(), 1, None, words)?;
            recording.fill(buffer.slice_mut(3001..3007)?, 0)
        });
        let times = stream.measure(&graph.unwrap(), 3).unwrap();
        assert!(times.len() == 3 && times.iter().all(|time| !time.is_zero()));
        assert_eq!(stream.to_vec(&buffer).unwrap(), data);
    }
}

#[test]
fn a_recording_can_return_a_value_and_an_error_of_the_callers_own_type() {
    #[derive(Debug, PartialEq)]
    enum Failure {
        Ours,
        Lapilli(Error),
    }

    impl From<Error> for Failure {
        fn from(error: Error) -> Self {
            Self::Lapilli(error)
        }
    }

    let device = device();
    let stream = device.stream();
    let mut buffer = stream.zeros::<u32>(2).unwrap();
    let (graph, value) = stream.record_with(|stream| stream.fill(&mut buffer, 7).map(|()| "filled")).unwrap();
    stream.replay(&graph).unwrap();
    assert_eq!((stream.to_vec(&buffer).unwrap(), value), (vec![7, 7], "filled"));
    assert_eq!(stream.record_with(|_| Err::<(), _>(Failure::Ours)).unwrap_err(), Failure::Ours);
    let nested = stream.record_with(|stream| stream.record_with(|_| Ok::<_, Failure>(())));
    assert!(matches!(nested, Err(Failure::Lapilli(Error::InvalidArgument { .. }))));
}
