//! Work whose items take microseconds when their pipelines exist, and tenths of a second when they do not.

#![forbid(unsafe_code)]

use crate::{Result, kit::compiler_thread};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Duration;
use std::{iter, panic};

/// An item that takes this long is compiling a pipeline. Until one does, starting workers would cost more than it saves.
const COLD: Duration = Duration::from_millis(1);

const MAX_THREADS: usize = 32;

/// Calls `compile` for each item: on this thread, and on many others as soon as one call is slow.
pub fn for_each<T: Sync>(items: &[T], compile: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let work = || iter::from_fn(|| items.get(next.fetch_add(1, Ordering::Relaxed))).try_for_each(&compile);
    if items.len() <= 1 {
        return work();
    }
    // The first slow call is noticed while it runs, so that the other pipelines do not wait for that one.
    let watch = || {
        let mut taken = usize::MAX;
        while taken != next.load(Ordering::Relaxed) {
            taken = next.load(Ordering::Relaxed);
            if taken >= items.len() {
                return Ok(());
            }
            thread::park_timeout(COLD);
        }
        // Many threads only wait for a pipeline that another is compiling, hence two for each core.
        let threads = (2 * thread::available_parallelism().map_or(1, usize::from)).min(MAX_THREADS);
        thread::scope(|scope| {
            let workers: Vec<_> = (0..threads.min(items.len() - taken)).filter_map(|_| spawn(scope, work)).collect();
            workers.into_iter().try_for_each(join)
        })
    };
    thread::scope(|scope| {
        let watcher = spawn(scope, watch);
        let outcome = work();
        // After a failure, the other items are not needed.
        next.store(items.len(), Ordering::Relaxed);
        watcher.iter().for_each(|watcher| watcher.thread().unpark());
        outcome.and(watcher.map_or(Ok(()), join))
    })
}

/// The items of a thread that cannot start are left to the others.
fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> Result<()> + Send + 'scope,
) -> Option<ScopedJoinHandle<'scope, Result<()>>> {
    compiler_thread().spawn_scoped(scope, work).ok()
}

fn join(worker: ScopedJoinHandle<Result<()>>) -> Result<()> {
    worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}
