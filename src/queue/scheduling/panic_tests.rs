//! A panic on one of a queue's threads must reach every waiter as an error. No input causes such a panic, so these
//! tests provoke it directly.

#![cfg(test)]

use super::scheduler::Queue;
use crate::sync::lock;
use crate::{Device, Error, Fault};
use ash::vk;
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::time::Duration;

const HANG: Duration = Duration::from_secs(60);

/// Makes a thread, a future and a callback wait for a frame that never completes, and then calls `sabotage`.
fn assert_all_waiters_fail(place: &str, sabotage: impl FnOnce(Queue)) {
    let builder = Device::builder().allow_software(true).read_config_file(false).cache(false);
    let stream = builder.timeout(10 * HANG).fault(Fault::StalledQueue, 1).build().unwrap().stream();
    let _buffer = stream.zeros::<u32>(1).unwrap();
    let ticket = stream.flush().unwrap();
    let queue = stream.queue("test").unwrap();
    queue.ensure_submitted(ticket.frame).unwrap();

    let (sender, receiver) = mpsc::channel();
    let [for_callback, for_thread, for_future] = [(); 3].map(|()| sender.clone());
    let mut future = ticket.clone().into_future();
    assert!(std::pin::Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    ticket.on_complete(move |result| for_callback.send(result).unwrap());
    let waited = ticket.clone();
    let threads = [
        std::thread::spawn(move || for_thread.send(waited.wait()).unwrap()),
        std::thread::spawn(move || for_future.send(smol::block_on(future)).unwrap()),
    ];

    sabotage(queue);
    let mut results: Vec<_> = (0..3).map(|_| receiver.recv_timeout(HANG).unwrap()).collect();
    ticket.on_complete(move |result| sender.send(result).unwrap());
    results.extend([receiver.recv_timeout(HANG).unwrap(), stream.finish()]);
    for result in results {
        let Err(Error::DeviceLost { details: Some(details), .. }) = result else { panic!("{result:?}") };
        assert!(details.starts_with(&format!("lapilli panicked in {place}: ")), "{details}");
    }

    threads.into_iter().for_each(|thread| thread.join().unwrap());
    let signal = vk::SemaphoreSignalInfo::default().semaphore(queue.semaphore()).value(ticket.frame);
    // SAFETY: the stalled frame never reached the driver, so nothing else signals this value. It lets the device close.
    unsafe { queue.scheduler.gpu.raw.signal_semaphore(&signal) }.unwrap();
}

#[test]
fn a_panic_on_the_queue_thread_reaches_every_waiter() {
    assert_all_waiters_fail("the queue thread", |queue| {
        lock(&queue.scheduler.backlogs).clear();
        queue.state().queue_thread.unpark();
    });
}

#[test]
fn a_panic_on_the_completion_thread_reaches_every_waiter() {
    assert_all_waiters_fail("the completion thread", |queue| queue.on_completion(0, |_| panic!("meant")));
}
