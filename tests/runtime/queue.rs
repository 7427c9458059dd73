use crate::common::{device, device_with};
use crate::fixtures::*;
use lapilli::Error;
use std::task::{Context, Waker};
use std::time::Duration;

#[test]
fn a_wait_times_out_and_can_be_made_again() {
    let device = device();
    let stream = device.stream();
    let state = churn(&stream, 1000);
    let ticket = stream.flush().unwrap();
    assert!(matches!(ticket.wait_timeout(Duration::from_micros(300)), Err(Error::Timeout { .. })));
    assert!(!ticket.is_done().unwrap());
    ticket.wait_timeout(Duration::MAX).unwrap();
    assert!(ticket.is_done().unwrap() && ticket.wait_timeout(Duration::ZERO).is_ok());
    assert_eq!(stream.to_vec(&state).unwrap(), [churn_on_cpu(1000)]);
}

#[test]
fn polling_alone_sees_work_end() {
    let device = device();
    let stream = device.stream();
    assert!(stream.flush().unwrap().is_done().unwrap());
    let _state = churn(&stream, 10);
    let ticket = stream.flush().unwrap();
    assert!((0..60_000).inspect(|_| std::thread::sleep(Duration::from_millis(1))).any(|_| ticket.is_done().unwrap()));
}

#[test]
fn a_caller_is_held_back_when_the_device_is_frames_behind() {
    let device = device();
    let stream = device.stream();
    let tickets: Vec<_> = (0..30).map(|_| (churn(&stream, 10), stream.flush().unwrap()).1).collect();
    // Three frames are in flight, and two are sealed.
    assert!(tickets[tickets.len() - 6].is_done().unwrap());
}

#[test]
fn futures_end_in_any_order_and_may_be_dropped_half_way() {
    let device = device();
    let stream = device.stream();
    let read = |steps| stream.read(&churn(&stream, steps)).unwrap().into_future();
    let mut abandoned = read(100);
    _ = std::pin::Pin::new(&mut abandoned).poll(&mut Context::from_waker(Waker::noop()));
    drop(abandoned);

    let executor = smol::Executor::new();
    let reads: Vec<_> = (1..20).map(|steps| (steps, read(steps))).collect();
    let tasks: Vec<_> = reads.into_iter().rev().map(|(steps, read)| (steps, executor.spawn(read))).collect();
    smol::block_on(executor.run(async {
        for (steps, task) in tasks {
            assert_eq!(*task.await.unwrap(), [churn_on_cpu(steps)]);
        }
        stream.flush().unwrap().await.unwrap();
    }));
}

#[test]
fn a_callback_for_work_that_has_ended_does_not_wait_for_later_work() {
    let device = device();
    let stream = device.stream();
    let (early, kernel, mut state) =
        (stream.flush().unwrap(), kernel(&device, &CHURN), stream.upload(&[1u32]).unwrap());
    let args = [lapilli::Arg::write(&mut state)];
    let work = |stream: &lapilli::Stream| {
        // SAFETY: the kernel touches one word.
        (0..3000).try_for_each(|_| unsafe { stream.launch(&kernel).args(&args).dispatch(1) })
    };
    let late = stream.replay(&stream.record(work).unwrap()).unwrap();
    late.on_complete(drop);
    std::thread::sleep(Duration::from_millis(5));
    let (sender, receiver) = std::sync::mpsc::channel();
    early.on_complete(move |_| sender.send(late.is_done()).unwrap());
    assert_eq!(receiver.recv().unwrap(), Ok(false));
}

#[test]
fn many_threads_submit_at_once_and_lose_nothing() {
    const THREADS: u32 = 8;
    const ROUNDS: u32 = 150;
    let device = device_with(|builder| builder.ring_size(32 << 10));
    let stream = device.stream();
    let (increment, common) = (kernel(&device, &INCREMENT), stream.zeros::<u32>(256).unwrap());
    std::thread::scope(|scope| {
        for thread in 0..THREADS {
            let (stream, increment, mut common) = (stream.clone(), &increment, common.share());
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(thread.into());
                for round in 0..ROUNDS {
                    let data: Vec<u32> = (0..random.usize(1..2000)).map(|_| random.u32(..)).collect();
                    let (source, mut result) = (stream.upload(&data).unwrap(), stream.zeros(data.len()).unwrap());
                    affine(&stream, source.view(), round, None, result.view_mut()).unwrap();
                    // SAFETY: one workgroup touches 256 words.
                    unsafe { stream.launch(increment).args(&[lapilli::Arg::write(&mut common)]).dispatch(1) }.unwrap();
                    let values = match round % 3 {
                        0 => stream.to_vec(&result).unwrap(),
                        1 => stream.read(&result).unwrap().wait().unwrap().to_vec(),
                        _ => smol::block_on(stream.read(&result).unwrap().into_future()).unwrap().to_vec(),
                    };
                    assert!(values.into_iter().eq(data.into_iter().map(|word| affine_on_cpu(word, round))));
                    let counts = stream.to_vec(&common).unwrap();
                    assert!(counts[0] > round && counts == [counts[0]; 256], "a read saw half a dispatch");
                }
            });
        }
    });
    assert_eq!(stream.to_vec(&common).unwrap(), [THREADS * ROUNDS; 256]);
}
