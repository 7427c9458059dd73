//! Processes that exit or fork with a device open.

use crate::common;
#[cfg(unix)]
use crate::common::child::in_own_process;
use crate::fixtures::*;
use crate::watch::{HANG, watched};
use lapilli::{Buffer, Device, Stream};
use std::cell::OnceCell;
use std::process::{Stdio, exit};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};

pub fn open() -> Device {
    common::builder().allow_software(true).build().unwrap()
}

/// Leaves frames running, sealed and open, and a callback waiting.
fn keep_busy(stream: &Stream) {
    for _ in 0..5 {
        churn(stream, 3);
        stream.flush().unwrap().on_complete(drop);
    }
    churn(stream, 3);
}

/// Runs `program` in other processes, which must end with 0 and say nothing. `LAPILLI_TEST_EXITS` says how many.
pub fn assert_exits_cleanly(program: impl FnOnce()) {
    if common::child::is_child() {
        return program();
    }
    for run in 0..common::setting("LAPILLI_TEST_EXITS").unwrap_or(4) {
        let mut command = common::child::command();
        // Without its cache, lavapipe is still compiling when the process exits.
        command.env("MESA_SHADER_CACHE_DISABLE", (run % 2 == 0).to_string());
        let (mut child, start) =
            (command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap(), Instant::now());
        while child.try_wait().unwrap().is_none() {
            if start.elapsed() > HANG {
                child.kill().unwrap();
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let output = child.wait_with_output().unwrap();
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !text.contains("panicked"), "run {run}: {}: {text}", output.status);
    }
}

#[test]
fn a_process_exits_with_work_in_flight() {
    assert_exits_cleanly(|| {
        let device = open();
        keep_busy(&device.stream());
        exit(0);
    });
}

#[test]
fn a_process_exits_as_its_first_work_starts() {
    assert_exits_cleanly(|| {
        let stream = open().stream();
        let ticket = (churn(&stream, 1), stream.flush().unwrap()).1;
        // SAFETY: the semaphore is not used.
        unsafe { lapilli::raw::timeline_point(&ticket) }.unwrap();
        std::thread::sleep(Duration::from_micros((std::process::id() % 20 * 500).into()));
        exit(0);
    });
}

#[test]
fn a_process_exits_from_a_callback() {
    assert_exits_cleanly(|| {
        let stream = open().stream();
        keep_busy(&stream);
        stream.flush().unwrap().on_complete(|_| exit(0));
        // The exit fails the device, which ends this.
        while stream.zeros::<u8>(1 << 20).and_then(|_| stream.finish()).is_ok() {}
        std::thread::sleep(2 * HANG);
    });
}

#[test]
fn main_returns_with_a_busy_device_in_a_static() {
    static DEVICE: OnceLock<Device> = OnceLock::new();
    assert_exits_cleanly(|| keep_busy(&DEVICE.get_or_init(open).stream()));
}

#[test]
fn a_thread_and_then_the_process_end_with_a_busy_device_in_a_thread_local() {
    thread_local!(static DEVICE: OnceCell<Device> = const { OnceCell::new() });
    let work = || DEVICE.with(|device| keep_busy(&device.get_or_init(open).stream()));
    assert_exits_cleanly(|| {
        std::thread::spawn(work).join().unwrap();
        work();
        exit(0);
    });
}

#[test]
fn a_device_in_a_thread_local_finishes_its_work_and_closes_when_its_thread_ends() {
    thread_local!(static BUFFERS: OnceCell<Vec<Buffer<u32>>> = const { OnceCell::new() });
    let (sender, receiver) = mpsc::channel();
    watched(
        |builder| builder,
        move |device| {
            let stream = device.stream();
            BUFFERS.with(|buffers| _ = buffers.set((0..100).map(|_| churn(&stream, 1)).collect()));
            stream.flush().unwrap().on_complete(move |result| sender.send(result).unwrap());
        },
    )
    .unwrap();
    assert_eq!(receiver.recv_timeout(HANG), Ok(Ok(())));
}

#[test]
fn a_process_exits_with_buffers_in_a_thread_local_while_another_thread_holds_a_lock() {
    thread_local!(static BUFFERS: OnceCell<Vec<Buffer<u8>>> = const { OnceCell::new() });
    assert_exits_cleanly(|| {
        let stream = open().stream();
        BUFFERS.with(|buffers| _ = buffers.set((0..100).map(|_| stream.zeros(1 << 16).unwrap()).collect()));
        let device = stream.device().clone();
        std::thread::spawn(move || {
            loop {
                std::hint::black_box(device.memory());
            }
        });
        stream.finish().unwrap();
        exit(0);
    });
}

#[test]
#[cfg(unix)]
fn a_forked_child_gets_errors_and_its_parent_goes_on() {
    use lapilli::Error;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    in_own_process(&[], || {
        let (device, is_over) = (open(), AtomicBool::new(false));
        let stream = device.stream();
        let fork_once = || {
            let mut buffer = churn(&stream, 1);
            let graph = stream.record(|recording| recording.fill(&mut buffer, 1)).unwrap();
            let (read, pinned) = (stream.read(&buffer).unwrap(), device.pinned::<u32>(1).unwrap());
            let (ticket, module) = (read.ticket().clone(), device.module(&VISIT).unwrap());
            // SAFETY: the child leaves through `_exit`, and glibc and macOS let it allocate.
            let child = unsafe { libc::fork() };
            if child != 0 {
                let mut status = 0;
                // SAFETY: the call only writes `status`.
                assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
                return assert_eq!(*read.wait().unwrap(), [1].map(churn_on_cpu));
            }
            // SAFETY: it only sets a timer, which ends a child that hangs.
            unsafe { libc::alarm(HANG.as_secs() as u32) };
            let (sender, receiver) = std::sync::mpsc::channel();
            ticket.on_complete(move |result| _ = sender.send(result));
            let results = [
                stream.zeros::<u8>(1).map(drop),
                stream.write(&[1], &mut buffer),
                stream.fill(&mut buffer, 1),
                stream.to_vec(&buffer).map(drop),
                stream.replay(&graph).map(drop),
                stream.record(|_| Ok(())).map(drop),
                device.least_loaded_stream().finish(),
                ticket.wait(),
                smol::future::block_on(ticket.into_future()),
                receiver.try_recv().unwrap_or(Ok(())),
                read.wait().map(drop),
                pinned.as_slice().map(drop),
                device.pinned::<u8>(1).map(drop),
                module.kernel("main", &[]).map(drop),
                device.trim(),
                Device::adapters().map(drop),
                common::builder().build().map(drop),
            ];
            drop((buffer, graph, pinned, module, device.memory()));
            let wrong = results.iter().position(|result| !matches!(result, Err(Error::Forked { .. })));
            // SAFETY: it ends the process.
            unsafe { libc::_exit(wrong.map_or(0, |index| index as i32 + 1)) }
        };
        std::thread::scope(|scope| {
            // So that some forks catch a lock held.
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    stream.upload(&[0u8; 64]).unwrap();
                }
            });
            let forks = scope.spawn(|| (0..20).for_each(|_| fork_once())).join();
            is_over.store(true, Relaxed);
            forks.unwrap();
        });
    });
}
