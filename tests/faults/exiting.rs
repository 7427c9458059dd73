//! What other threads, and the code that runs last, may do while a process exits.
//!
//! Each test adds an exit handler before it opens a device. That runs after lapilli's, as the driver's do.

use crate::common;
use crate::fixtures::*;
use crate::process::{assert_exits_cleanly, open};
use crate::watch::{HANG, round_trip};
use lapilli::{Buffer, Constant, Device, Error, Graph, Kernel, Result, Stream, raw};
use std::process::exit;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

/// A panic in the handler aborts the process.
fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a function of this program.
    assert_eq!(unsafe { libc::atexit(handler) }, 0);
}

fn wait_until(is_done: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < HANG / 2);
        sleep(Duration::from_millis(1));
    }
}

fn is_refused<T>(result: Result<T>) -> bool {
    result.is_err_and(|error| matches!(error, Error::DeviceLost { .. }) && error.to_string().contains("exiting"))
}

fn new_kernel(device: &Device) -> Result<Kernel> {
    static MULTIPLIER: AtomicU32 = AtomicU32::new(4);
    device.module(&AFFINE)?.kernel("main", &[Constant::new("MULTIPLIER", MULTIPLIER.fetch_add(1, SeqCst))])
}

fn new_graph(stream: &Stream) -> Result<Graph> {
    stream.record(|recording| recording.zeros::<u32>(8).map(drop))
}

/// One for each way into the driver.
const CALLS: [fn(&Stream) -> Result<()>; 10] = [
    |_| Device::adapters().map(drop),
    |_| common::builder().allow_software(true).build().map(drop),
    |stream| new_kernel(stream.device()).map(drop),
    |stream| (stream.device().memory(), stream.flush()).1.map(drop),
    |stream| stream.zeros::<u8>(MIB).map(drop).and_then(|()| stream.device().trim()),
    |stream| stream.device().pinned::<u8>(MIB).map(drop),
    |stream| round_trip(stream.device()),
    |stream| stream.to_vec(&stream.upload(&vec![1u8; MIB])?).map(drop),
    |stream| stream.measure(&new_graph(stream)?, 2).map(drop),
    |stream| {
        let ticket = stream.replay(&new_graph(stream)?)?;
        while !ticket.is_done()? {
            std::thread::yield_now();
        }
        smol::block_on(ticket.into_future())
    },
];

#[test]
fn threads_that_make_every_kind_of_call_during_an_exit_are_refused() {
    static READY: Barrier = Barrier::new(CALLS.len() + 1);
    static REFUSED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn check() {
        wait_until(|| REFUSED.load(SeqCst) == CALLS.len());
    }
    assert_exits_cleanly(|| {
        at_exit(check);
        let device = common::builder().allow_software(true).streams(2).build().unwrap();
        for (index, call) in CALLS.into_iter().enumerate() {
            let stream = device.streams().nth(index % 2).unwrap();
            spawn(move || {
                call(&stream).unwrap();
                READY.wait();
                assert!(is_refused(std::iter::repeat_with(|| call(&stream)).find(Result::is_err).unwrap()), "{index}");
                REFUSED.fetch_add(1, SeqCst);
                // They go on through the driver's destructors.
                while is_refused(call(&stream)) {
                    sleep(Duration::from_micros(100));
                }
                panic!("call {index} was let in again");
            });
        }
        READY.wait();
        sleep(Duration::from_millis((std::process::id() % 50).into()));
        exit(0);
    });
}

#[test]
fn an_exit_waits_for_a_thread_that_is_in_the_driver() {
    static IS_INSIDE: AtomicBool = AtomicBool::new(false);
    extern "C" fn check() {
        assert!(!IS_INSIDE.load(SeqCst));
    }
    assert_exits_cleanly(|| {
        at_exit(check);
        let (stream, (entered, has_entered)) = (open().stream(), mpsc::channel());
        let stay = move |_| {
            IS_INSIDE.store(true, SeqCst);
            entered.send(()).unwrap();
            sleep(Duration::from_millis(200));
            IS_INSIDE.store(false, SeqCst);
        };
        // SAFETY: nothing is submitted. The thread then drops the last handle on the device.
        spawn(move || unsafe { raw::with_queue(&stream, &[], stay) });
        has_entered.recv().unwrap();
        exit(0);
    });
}

#[test]
fn an_exit_from_one_devices_callback_waits_for_anothers_and_leaves_handles_safe_to_drop() {
    static IS_IN_CALLBACK: AtomicBool = AtomicBool::new(false);
    type Handles = (Stream, Buffer<u32>, Kernel, Graph);
    static HANDLES: Mutex<Option<Handles>> = Mutex::new(None);
    extern "C" fn check() {
        let (stream, buffer, _kernel, graph) = HANDLES.lock().unwrap().take().unwrap();
        assert!(!IS_IN_CALLBACK.load(SeqCst));
        assert!(is_refused(stream.to_vec(&buffer)) && is_refused(stream.replay(&graph)));
        assert!(is_refused(new_kernel(stream.device())) && is_refused(Device::adapters()));
    }
    assert_exits_cleanly(|| {
        at_exit(check);
        let (exiting, other) = (open().stream(), open().stream());
        let handles = (churn(&exiting, 1), new_kernel(exiting.device()).unwrap(), new_graph(&exiting).unwrap());
        let (first, second) = (other.flush().unwrap(), exiting.flush().unwrap());
        *HANDLES.lock().unwrap() = Some((exiting, handles.0, handles.1, handles.2));
        first.on_complete(move |_| {
            IS_IN_CALLBACK.store(true, SeqCst);
            second.on_complete(|_| exit(0));
            drop(second);
            wait_until(|| other.flush().is_err());
            sleep(Duration::from_millis(100));
            IS_IN_CALLBACK.store(false, SeqCst);
        });
        sleep(2 * HANG);
    });
}
