//! Callbacks that block.

use crate::common::{device, device_with};
use crate::fixtures::*;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

/// Far longer than anything here takes.
const HANG: Duration = Duration::from_secs(30);

#[test]
fn the_last_handle_drops_under_a_lock_that_a_pending_callback_takes() {
    let (dropped, has_dropped) = mpsc::channel();
    let (called, was_called) = mpsc::channel();
    thread::spawn(move || {
        let (device, mutex) = (device(), Arc::new(Mutex::new(())));
        let guard = mutex.lock().unwrap();
        let ticket = (churn(&device.stream(), 10), device.stream().flush().unwrap()).1;
        for index in 0..2 {
            let (mutex, called) = (mutex.clone(), called.clone());
            ticket.on_complete(move |result| {
                drop(mutex.lock());
                called.send((index, result)).unwrap();
            });
        }
        drop(ticket);
        drop(device);
        dropped.send(()).unwrap();
        drop(guard);
    });
    assert_eq!(has_dropped.recv_timeout(HANG), Ok(()));
    assert_eq!([(); 2].map(|()| was_called.recv_timeout(HANG)), [Ok((0, Ok(()))), Ok((1, Ok(())))]);
}

#[test]
fn closing_a_device_waits_for_callbacks_that_do_not_block() {
    let (device, (sender, receiver)) = (device(), mpsc::channel());
    let ticket = (churn(&device.stream(), 10), device.stream().flush().unwrap()).1;
    for index in 0..100 {
        let sender = sender.clone();
        ticket.on_complete(move |_| sender.send(index).unwrap());
    }
    drop(ticket);
    drop(device);
    assert!(receiver.try_iter().eq(0..100));
}

#[test]
fn a_callback_that_blocks_on_a_read_gets_it_and_other_futures_go_on() {
    let (finished, has_finished) = mpsc::channel();
    thread::spawn(move || {
        let device = device();
        let stream = device.stream();
        let awaited_read = move |steps| smol::block_on(stream.read(&churn(&stream, steps))?.into_future());
        let (in_callback, (sender, receiver), (release, is_released)) =
            (awaited_read.clone(), mpsc::channel(), mpsc::channel::<()>());
        device.stream().flush().unwrap().on_complete(move |_| {
            sender.send(in_callback(50).map(|values| values[0])).unwrap();
            _ = is_released.recv();
        });
        assert_eq!(receiver.recv(), Ok(Ok(churn_on_cpu(50))));
        // The callback is still blocked.
        assert_eq!(*awaited_read(60).unwrap(), [churn_on_cpu(60)]);
        drop(release);
        finished.send(()).unwrap();
    });
    assert_eq!(has_finished.recv_timeout(HANG), Ok(()));
}

#[test]
fn a_callback_that_waits_for_a_later_one_holds_it_up_only_for_the_timeout() {
    let device = device_with(|builder| builder.timeout(Duration::from_millis(50)));
    let ticket = device.stream().flush().unwrap();
    // Each of three callbacks waits for the next.
    let (mut earlier, outcome) = mpsc::channel();
    for _ in 0..3 {
        let (sender, receiver) = mpsc::channel();
        let earlier = std::mem::replace(&mut earlier, sender);
        ticket.on_complete(move |_| _ = earlier.send(receiver.recv_timeout(HANG).and_then(|result| result)));
    }
    ticket.on_complete(move |result| _ = earlier.send(Ok(result)));
    assert_eq!(outcome.recv_timeout(HANG), Ok(Ok(Ok(()))));
}
