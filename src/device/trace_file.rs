//! The trace of a device's whole lifetime, which the `profile` setting requests.
//!
//! It is written when the device closes. Many programs never close theirs, so it is also written when
//! the process exits, and from time to time in case the process is killed.

use crate::error::{Error, Result};
use crate::files;
use crate::log::{self, Log};
use crate::process::{at_exit, windows};
use crate::profile::{Capture, Profile, write_trace};
use crate::queue::{Reader, Scheduler};
use crate::sync::lock;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// The interval between saves starts at the first of these, and doubles up to the second as the trace grows.
const SAVE_PERIODS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];

/// The traces of the devices that are open.
static OPEN: Mutex<Vec<Weak<Output>>> = Mutex::new(Vec::new());
/// The process that registered [`save_all`]. A forked child inherits the handler, and must not write the files.
static PROCESS: OnceLock<u32> = OnceLock::new();

/// A trace that is being written. Drop it only after the device's work has completed.
pub struct TraceFile {
    output: Arc<Output>,
    /// The thread ends when the sender is dropped.
    saver: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    log: Log,
}

struct Output {
    scheduler: Arc<Scheduler>,
    path: PathBuf,
    /// Whether the final save has been made. The lock is held during every save.
    is_final: Mutex<bool>,
}

impl TraceFile {
    pub fn start(scheduler: &Arc<Scheduler>, wanted: &Path, log: Log) -> Result<Self> {
        let invalid = |error: io::Error| {
            Error::invalid_argument("profile", format!("no trace can be written to {}: {error}", wanted.display()))
        };
        let path = claim(wanted).map_err(invalid)?;
        // Always printed, because the name may differ from the one that was requested.
        log::to_stderr(format_args!("the trace goes to {}", path.display()));
        scheduler.profiling.start_capture(Reader::File);
        let output = Arc::new(Output { scheduler: scheduler.clone(), path, is_final: Mutex::new(false) });
        let (sender, closing) = mpsc::channel();
        let saver = thread::Builder::new().name("lapilli-trace".to_owned());
        let shared = output.clone();
        let saver = saver
            .spawn(move || shared.save_until(&closing))
            .map_err(|error| Error::system("starting a thread", error))?;
        save_at_exit(&output);
        Ok(Self { output, saver: Some((sender, saver)), log })
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        if let Some((sender, saver)) = self.saver.take() {
            drop(sender);
            _ = saver.join();
        }
        // Collecting fails on a lost device, but the timings collected earlier are still worth saving.
        _ = self.output.scheduler.collect();
        if let Some((capture, _)) = self.output.save(true) {
            self.log.info(format_args!("the device's time went to:\n{}", Profile::new(capture)));
        }
    }
}

impl Output {
    fn save_until(&self, closing: &mpsc::Receiver<()>) {
        let ([mut period, longest], mut saved) = (SAVE_PERIODS, None);
        while closing.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
            let state =
                self.scheduler.profiling.with_capture(Reader::File, |capture| (capture.len(), capture.dropped > 0));
            if state != saved {
                // A failed save is retried, because Windows cannot replace a file while a viewer is reading it.
                if let Some((_, true)) = self.save(false) {
                    saved = state;
                }
                period = longest.min(2 * period);
            }
        }
    }

    /// Writes the trace, with no Vulkan call. Returns the capture, and whether the write succeeded.
    fn save(&self, is_last: bool) -> Option<(Capture, bool)> {
        let mut is_final = lock(&self.is_final);
        if *is_final {
            return None;
        }
        *is_final = is_last;
        // Write from a copy, so that the queues do not wait for the disk.
        let capture = self.scheduler.profiling.with_capture(Reader::File, Capture::clone)?;
        let temporary = self.path.with_added_extension("tmp");
        if let Err(error) = files::replace(&self.path, &temporary, |file| write_trace(&capture, file)) {
            log::to_stderr(format_args!("warning: the trace was not written to {}: {error}", self.path.display()));
            return Some((capture, false));
        }
        Some((capture, true))
    }
}

/// Creates the first of `trace.json`, `trace.2.json` and so on that does not exist. No two devices get the same file,
/// even in different processes.
fn claim(wanted: &Path) -> io::Result<PathBuf> {
    // The program may change its working folder later.
    let wanted = std::path::absolute(wanted)?;
    if wanted.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(io::Error::other("it is not a file"));
    }
    let (mut path, mut number) = (wanted.clone(), 1u64);
    loop {
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            result => return result.map(|_| path),
        }
        path = wanted.with_extension(number.to_string()).with_added_extension(wanted.extension().unwrap_or_default());
    }
}

fn save_at_exit(output: &Arc<Output>) {
    PROCESS.get_or_init(|| {
        // If the registration fails, the periodic saves still happen.
        at_exit(save_all);
        std::process::id()
    });
    let mut open = lock(&OPEN);
    open.retain(|output| output.strong_count() > 0);
    open.push(Arc::downgrade(output));
}

/// The exit handler. The driver may be partly torn down by now, so this saves only the timings that were already
/// collected. It saves nothing once Windows has killed the other threads, because one of them may have held a lock.
extern "C" fn save_all() {
    if PROCESS.get() == Some(&std::process::id()) && !windows::is_exiting() {
        lock(&OPEN).iter().filter_map(Weak::upgrade).for_each(|output| _ = output.save(true));
    }
}
