//! Callers that panic or wait, on a sound device.

use crate::fixtures::*;
use crate::watch::{HANG, round_trip, watched};
use lapilli::Device;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

#[test]
fn the_device_goes_on_after_a_panic_in_a_closure_or_a_callback() {
    let body = |device: &Device| {
        let stream = device.stream();
        let mut buffer = stream.zeros::<u8>(100).unwrap();
        // More pieces are abandoned than the ring holds.
        for _ in 0..20 {
            assert!(catch_unwind(AssertUnwindSafe(|| stream.write_with(&mut buffer, |_, _| panic!("meant")))).is_err());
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
