//! Callers that panic or wait, on a sound device.

#[cfg(unix)]
use crate::common::child::in_own_process;
use crate::fixtures::*;
use crate::watch::{HANG, round_trip, watched};
use lapilli::{Device, Error};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

#[test]
fn the_device_goes_on_after_a_panic_in_a_closure_or_a_callback() {
    let body = |device: &Device| {
        let stream = device.stream();
        let mut buffer = stream.zeros::<u8>(100).unwrap();
        // More pieces are abandoned than the ring holds.
        for _ in 0..20 {
            assert!(
                catch_unwind(AssertUnwindSafe(|| stream.write_with::<_, Error>(&mut buffer, |_, _| panic!("meant"))))
                    .is_err()
            );
        }
        assert!(catch_unwind(AssertUnwindSafe(|| stream.record(|_| panic!("meant")))).is_err());
        let (_busy, ticket, (sender, receiver)) = (churn(&stream, 10), stream.flush().unwrap(), mpsc::channel());
        ticket.on_complete(|_| panic!("meant"));
        ticket.on_complete(move |result| sender.send(result).unwrap());
        assert_eq!(receiver.recv_timeout(HANG), Ok(Ok(())));
        assert_eq!(stream.to_vec(&buffer).unwrap(), [0; 100]);
        round_trip(device)
    };
    watched(|builder| builder.ring_size(4 << 10), body).unwrap().unwrap();
}

#[test]
#[cfg(unix)]
fn a_child_forked_during_a_measurement_does_not_wait_for_its_end() {
    use lapilli::{Error, Fault};

    in_own_process(&[], || {
        // The measurement never ends, so it holds its lock from its first submission on.
        let device = crate::common::builder().allow_software(true).fault(Fault::StalledQueue, 1).build().unwrap();
        let measuring = device.clone();
        std::thread::spawn(move || measuring.throughput());
        while device.faults_injected() == 0 {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        // SAFETY: the child only sets a timer, calls lapilli and leaves through `_exit`. `waitpid` writes `status`.
        unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::alarm(HANG.as_secs() as u32);
                let results = [device.throughput(), device.measure_throughput()];
                libc::_exit(i32::from(!results.iter().all(|result| matches!(result, Err(Error::Forked { .. })))));
            }
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        }
    });
}

#[test]
#[cfg(unix)]
fn a_wait_of_a_second_spends_no_cpu() {
    use lapilli::{Error, Fault};
    use std::time::Duration;

    fn cpu_time() -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call only writes `time`.
        assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
    in_own_process(&[], || {
        let builder = crate::common::builder().allow_software(true).timeout(Duration::from_secs(1));
        let stream = builder.fault(Fault::StalledQueue, 1).build().unwrap().stream();
        let (_buffer, ticket) = (stream.zeros::<u8>(4).unwrap(), stream.flush().unwrap());
        let before = cpu_time();
        ticket.on_complete(drop);
        assert!(matches!(ticket.wait(), Err(Error::Timeout { .. })));
        // A thread that spun would have taken most of the second.
        let spent = cpu_time() - before;
        assert!(spent < Duration::from_millis(150), "{spent:?}");
    });
}
