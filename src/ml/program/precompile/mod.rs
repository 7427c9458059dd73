//! Compiles in the background the pipelines that a model will need at other batch sizes.

mod outline;

use super::Program;
use crate::{Stream, Ticket, kit::compiler_thread, sync::lock};
use outline::Outline;
use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, mem, process};

/// A precompiler has a thread for every four cores, up to four threads.
const CORES_PER_THREAD: usize = 4;
const MAX_THREADS: usize = 4;

/// A model has a few dozen distinct steps. This bounds the work for a caller whose programs are all different.
const MAX_OUTLINES: usize = 256;

/// A stream counts as idle once it has had no new work for this long.
const QUIET: Duration = Duration::from_millis(200);

/// Compiles, on threads of its own, the pipelines that programs' linear layers and attention need for other numbers of
/// tokens.
///
/// The kernel and the tiles of a matmul depend on its number of rows, and a driver can take a second to compile each. A
/// server that [adds](Self::add) its first programs here seldom waits for that when its batch changes. The smallest
/// batches come first. Compiling slows a driver's submissions, so it pauses while the stream is in use.
///
/// It keeps no tensor alive and runs nothing on the device. Dropping it stops the work, and waits for the pipelines
/// that are being compiled. A step that cannot be compiled is skipped, so the error is left to the program that needs
/// that step.
///
/// ```
/// use lapilli::{Device, ml::{DType, OwnedTensor, Precompiler, Program}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let weight = OwnedTensor::zeros(&stream, DType::F32, &[64, 64])?;
/// let p = Program::builder(stream.device());
/// let y = p.linear(p.input(DType::F32, &[1, 64])?, p.constant(&weight)?)?;
/// let for_one_token = p.compile(&stream, &[y])?;
///
/// let precompiler = Precompiler::new(&stream, 4);
/// precompiler.add(&for_one_token);
/// precompiler.wait();
/// # Ok::<(), lapilli::Error>(())
/// ```
pub struct Precompiler {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// A forked child has none of the threads.
    process: u32,
}

struct Shared {
    stream: Stream,
    max_tokens: usize,
    is_stopped: AtomicBool,
    /// Whether a thread waits for the work to end, which therefore does not pause.
    is_awaited: AtomicBool,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    /// The [`Outline::key`] of each step that was ever added.
    known: HashSet<u64>,
    /// By the number of tokens that each is to be compiled for next, and then by its key.
    pending: BTreeMap<(usize, u64), Arc<Outline>>,
    workers: usize,
}

impl Precompiler {
    /// For batches of up to `max_tokens` on the stream's device. Nothing is queued on the stream, which must not be
    /// recording.
    pub fn new(stream: &Stream, max_tokens: usize) -> Self {
        let shared = Shared {
            stream: stream.clone(),
            max_tokens,
            is_stopped: false.into(),
            is_awaited: false.into(),
            queue: Mutex::default(),
        };
        Self { shared: Arc::new(shared), threads: Mutex::default(), process: process::id() }
    }

    /// Starts on those of a program's steps that are unlike any that were added before, and returns at once.
    pub fn add(&self, program: &Program) {
        let outlines: Vec<_> = program.plan.steps.iter().filter_map(|step| Some((Outline::key(step)?, step))).collect();
        // Threads are locked before the queue, so that `wait` sees every worker that was counted.
        let mut threads = lock(&self.threads);
        let mut queue = lock(&self.shared.queue);
        for (key, step) in outlines {
            if queue.known.len() < MAX_OUTLINES
                && queue.known.insert(key)
                && let Some(outline) = Outline::of(step).filter(|outline| outline.min_tokens <= self.shared.max_tokens)
            {
                queue.pending.insert((outline.min_tokens, key), Arc::new(outline));
            }
        }
        if queue.pending.is_empty() || queue.workers > 0 {
            return;
        }
        threads.retain(|thread| !thread.is_finished());
        let cores = thread::available_parallelism().map_or(1, usize::from);
        for _ in 0..(cores / CORES_PER_THREAD).clamp(1, MAX_THREADS) {
            let shared = self.shared.clone();
            // Without a thread, the pipelines are compiled when they are needed.
            if let Ok(thread) = compiler_thread().spawn(move || shared.work()) {
                threads.push(thread);
                queue.workers += 1;
            }
        }
    }

    /// Blocks until all that was added has been compiled.
    pub fn wait(&self) {
        let mut threads = lock(&self.threads);
        self.shared.is_awaited.store(true, Relaxed);
        threads.iter().for_each(|thread| thread.thread().unpark());
        // A thread that panicked has said so, and has only left some pipelines for later.
        threads.drain(..).for_each(|thread| _ = thread.join());
        self.shared.is_awaited.store(false, Relaxed);
    }
}

impl Shared {
    fn work(&self) {
        let mut last_work = None;
        while let Some((tokens, outline)) = self.next() {
            for step in outline.steps(tokens).take_while(|_| self.wait_until_idle(&mut last_work)) {
                if let Err(error) = step.compile(&self.stream) {
                    tracing::debug!(tokens, %error, "a step was not compiled in the background");
                }
            }
        }
    }

    /// Sleeps until the stream's work is done, and none has been queued since `last_work`. Returns false if the precompiler
    /// has stopped.
    fn wait_until_idle(&self, last_work: &mut Option<Ticket>) -> bool {
        while !self.is_awaited.load(Relaxed) {
            let latest = self.stream.flush().ok();
            let is_running = latest.as_ref().is_some_and(|ticket| matches!(ticket.is_done(), Ok(false)));
            if mem::replace(last_work, latest) == *last_work && !is_running {
                break;
            }
            thread::park_timeout(QUIET);
        }
        !self.is_stopped.load(Relaxed)
    }

    /// Takes a job, or else counts the calling worker out.
    fn next(&self) -> Option<(usize, Arc<Outline>)> {
        let mut queue = lock(&self.queue);
        let Some(((tokens, key), outline)) = queue.pending.pop_first().filter(|_| !self.is_stopped.load(Relaxed))
        else {
            queue.workers -= 1;
            return None;
        };
        if tokens < self.max_tokens {
            queue.pending.insert((tokens + 1, key), outline.clone());
        }
        Some((tokens, outline))
    }
}

impl Drop for Precompiler {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Relaxed);
        if self.process == process::id() {
            self.wait();
        } else {
            mem::forget(mem::take(&mut self.threads));
        }
    }
}

impl fmt::Debug for Precompiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Precompiler").field("max_tokens", &self.shared.max_tokens).finish_non_exhaustive()
    }
}
