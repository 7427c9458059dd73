//! The trace of a device's whole life, which the `profile` setting asks for.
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

/// The time between two saves doubles from the first of these to the second, as the trace grows.
const SAVE_PERIODS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];

/// The traces of the devices that are open.
static OPEN: Mutex<Vec<Weak<Output>>> = Mutex::new(Vec::new());
/// The process that registered [`save_all`]. A forked child inherits that, and must leave the files alone.
static PROCESS: OnceLock<u32> = OnceLock::new();

/// Drop it after the device's work has ended.
pub struct TraceFile {
    output: Arc<Output>,
    /// The thread ends when the sender is dropped.
    saver: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    log: Log,
}

struct Output {
    scheduler: Arc<Scheduler>,
    path: PathBuf,
    /// Whether the last save has been made. It is held during each.
    is_final: Mutex<bool>,
}

impl TraceFile {
    pub fn start(scheduler: &Arc<Scheduler>, wanted: &Path, log: Log) -> Result<Self> {
        let invalid = |error: io::Error| {
            Error::invalid_argument("profile", format!("no trace can be written to {}: {error}", wanted.display()))
        };
        let path = claim(wanted).map_err(invalid)?;
        // Always said, since the name may not be the one that was asked for.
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
        // A lost device has no more times to give, and the earlier ones are still worth having.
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
                // A save may fail only for now: Windows cannot replace a file that a viewer is reading.
                if let Some((_, true)) = self.save(false) {
                    saved = state;
                }
                period = longest.min(2 * period);
            }
        }
    }

    /// Returns the capture, and whether it was written. It makes no call to Vulkan.
    fn save(&self, is_last: bool) -> Option<(Capture, bool)> {
        let mut is_final = lock(&self.is_final);
        if *is_final {
            return None;
        }
        *is_final = is_last;
        // From a copy, so that the queues do not wait for the disk.
        let capture = self.scheduler.profiling.with_capture(Reader::File, Capture::clone)?;
        let temporary = self.path.with_added_extension("tmp");
        if let Err(error) = files::replace(&self.path, &temporary, |file| write_trace(&capture, file)) {
            log::to_stderr(format_args!("warning: the trace was not written to {}: {error}", self.path.display()));
            return Some((capture, false));
        }
        Some((capture, true))
    }
}

/// Makes the first of `trace.json`, `trace.2.json` and so on that does not exist. No two devices, in
/// any processes, get the same one.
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
        // If this fails, the saves from time to time remain.
        at_exit(save_all);
        std::process::id()
    });
    let mut open = lock(&OPEN);
    open.retain(|output| output.strong_count() > 0);
    open.push(Arc::downgrade(output));
}

/// The driver may be half torn down by now, so this saves only what was collected before. Windows may
/// have killed a thread that held one of its locks.
extern "C" fn save_all() {
    if PROCESS.get() == Some(&std::process::id()) && !windows::is_exiting() {
        lock(&OPEN).iter().filter_map(Weak::upgrade).for_each(|output| _ = output.save(true));
    }
}
