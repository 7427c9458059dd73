//! What each kind of fault tells a caller, and whom it reaches.

use crate::common::{self, assert_invalid, child::in_own_process};
use crate::fixtures::*;
use crate::watch::{HANG, round_trip, watched};
use lapilli::{Device, Error, Fault, Result, Stream};
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::time::Duration;

/// Queues one submission.
fn submit(stream: &Stream) -> Result<lapilli::Ticket> {
    // SAFETY: the graph writes all of it, and nothing reads it.
    let mut buffer = unsafe { stream.uninit::<u32>(8) }?;
    stream.replay(&stream.record(|recording| {
        let view = buffer.view_mut();
        recording.fill(view, 1)?;
        affine(&recording.scope("layer"), view.view(), 0, None, view)
    })?)
}

#[test]
fn a_loss_reaches_every_thread_future_and_callback_and_a_new_device_works() {
    let body = |device: &Device| {
        let streams: Vec<_> = device.streams().collect();
        let (tickets, (sender, receiver)) = ([&streams[0], &streams[1]].map(|s| submit(s).unwrap()), mpsc::channel());
        for ticket in &tickets {
            // SAFETY: the semaphore is not used.
            unsafe { lapilli::raw::timeline_point(ticket) }.unwrap();
            let [for_callback, for_thread, for_future] = [(); 3].map(|()| sender.clone());
            let (waited, mut future) = (ticket.clone(), ticket.clone().into_future());
            assert!(std::pin::Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
            ticket.on_complete(move |result| for_callback.send(result).unwrap());
            std::thread::spawn(move || for_thread.send(waited.wait()).unwrap());
            std::thread::spawn(move || for_future.send(smol::block_on(future)).unwrap());
        }
        assert!(receiver.recv_timeout(Duration::from_millis(50)).is_err(), "all wait for stalled work");

        let error = submit(&streams[0]).and_then(|ticket| ticket.wait()).unwrap_err();
        tickets[0].on_complete(move |result| sender.send(result).unwrap());
        assert_eq!(Vec::from_iter(receiver), vec![Err(error.clone()); 7]);
        assert_eq!((round_trip(device), tickets[1].is_done()), (Err(error.clone()), Err(error.clone())));
        round_trip(&common::device()).unwrap();
        error
    };
    let error = watched(|builder| builder.streams(2).fault(Fault::StalledQueue, 1).fault(Fault::DeviceLost, 3), body);
    let (error, details) = (error.unwrap(), ": an injected fault; WRITE_INVALID at 0xdead0000, to within 4096 bytes");
    let message = error.to_string();
    assert!(matches!(error, Error::DeviceLost { .. }) && error.is_fatal());
    assert!(message.starts_with("the device was lost at submission 1 of stream 0 (2 commands, from `"), "{message}");
    assert!(message.contains(" and submission 1 of stream 1 (") && message.ends_with(details), "{message}");
}

#[test]
fn a_hidden_loss_reaches_a_caller_that_only_polls() {
    let body = |device: &Device| {
        let ticket = submit(&device.stream())?;
        while !ticket.is_done()? {
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    };
    let result: Result<()> = watched(|builder| builder.fault(Fault::HiddenLoss, 1), body).unwrap();
    assert!(matches!(result, Err(Error::DeviceLost { work: Some(_), .. })), "{result:?}");
}

#[test]
fn dropped_work_is_found_on_moltenvk_where_the_canary_is_in_memory() {
    // Each slot's canary is used several times before the fault.
    let body = |device: &Device| [(); 9].map(|()| submit(&device.stream())?.wait());
    let moltenvk = |builder: lapilli::DeviceBuilder| builder.imitate(lapilli::Imitation::MoltenVk);
    let [earlier @ .., last] = watched(|builder| moltenvk(builder).fault(Fault::DroppedWork, 9), body).unwrap();
    assert!(
        earlier.iter().all(Result::is_ok) && matches!(last, Err(Error::WorkDropped { .. })),
        "{earlier:?} {last:?}"
    );
}

#[test]
fn dropped_work_is_named_and_only_the_canary_finds_it() {
    let body = |device: &Device| [(); 3].map(|()| submit(&device.stream())?.wait());
    let [first, second, third] = watched(|builder| builder.fault(Fault::DroppedWork, 2), body).unwrap();
    assert_eq!((first, &second), (Ok(()), &third));
    let Err(Error::WorkDropped { work, .. }) = second else { panic!("{second:?}") };
    assert!(work.starts_with("submission 2 of stream 0 (2 commands, from `"), "{work}");
    assert!(work.ends_with(if cfg!(feature = "profile") { "`layer/affine`)" } else { "`affine`)" }), "{work}");

    let unchecked = watched(|builder| builder.fault(Fault::DroppedWork, 2).canary(false), body);
    assert_eq!(unchecked.unwrap(), [Ok(()), Ok(()), Ok(())]);
}

#[test]
fn a_stream_that_waited_for_dropped_work_gives_no_result() {
    let body = |device: &Device| {
        let streams: Vec<_> = device.streams().collect();
        let written = streams[0].zeros::<u32>(8)?;
        streams[1].read(&written)?.wait().map(drop)
    };
    let result = watched(|builder| builder.streams(2).fault(Fault::DroppedWork, 1), body).unwrap();
    assert!(matches!(&result, Err(Error::WorkDropped { work, .. }) if work.contains("stream 0")), "{result:?}");
}

#[test]
fn a_stalled_queue_times_out_every_kind_of_wait_and_the_device_still_drops() {
    let timeout = Duration::from_millis(30);
    // With no validation layer, since the device is leaked.
    let builder = common::builder().allow_software(true).timeout(timeout);
    let stream = builder.fault(Fault::StalledQueue, 1).build().unwrap().stream();
    let (ticket, (sender, receiver)) = (submit(&stream).unwrap(), mpsc::channel());
    // SAFETY: the semaphore is not used.
    let hand_over = || unsafe { lapilli::raw::timeline_point(&ticket) };
    // On a busy machine, even that can take longer than the timeout.
    assert!((0..1000).any(|_| hand_over().is_ok()));
    ticket.on_complete(move |result| sender.send(result).unwrap());
    let held_back = (0..100).try_for_each(|_| submit(&stream).map(drop));
    let awaited = smol::block_on(ticket.clone().into_future());
    for result in [ticket.wait(), stream.finish(), awaited, receiver.recv_timeout(HANG).unwrap(), held_back] {
        let Err(Error::Timeout { waited, work: Some(work), .. }) = result else { panic!("{result:?}") };
        assert!(waited == timeout && work.starts_with("submission 1 of stream 0"), "{work}");
    }
    assert_eq!(ticket.is_done(), Ok(false));
}

#[test]
fn memory_that_ran_out_can_be_freed_and_had_again() {
    let body = |device: &Device| {
        // SAFETY: nothing reads it.
        let allocate = |len| unsafe { device.stream().uninit::<u8>(len) };
        let first = allocate(80 * MIB).unwrap();
        let error = allocate(70 * MIB).unwrap_err();
        assert!(
            matches!(error, Error::OutOfMemory { on_device: true, asked: Some(asked), free: None, .. } if asked == 70 << 20),
            "{error}"
        );
        drop(first);
        allocate(70 * MIB).map(drop)
    };
    watched(|builder| builder.fault(Fault::OutOfDeviceMemory, 3), body).unwrap().unwrap();
}

#[test]
fn the_environment_asks_for_a_fault() {
    in_own_process(&[("LAPILLI_FAULT", "device_lost@1")], || {
        assert!(matches!(watched(|builder| builder, round_trip), Ok(Err(Error::DeviceLost { .. }))));
        assert_invalid(common::builder().fault(Fault::DeviceLost, 0).build(), "counted from 1");
    });
}
