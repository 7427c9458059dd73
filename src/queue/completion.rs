//! The completion thread, which runs callbacks as frames end. Futures are woken through it.

#![forbid(unsafe_code)]

use super::Queue;
use super::threading::{Instant, channel::Receiver};
use super::timeline::{Patience, Waiting};
use crate::clock::Clock;
use crate::error::{Error, Result};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

/// How long a request for a frame that has ended can sit behind the wait for a later one.
const GLANCE: Duration = Duration::from_millis(10);

type Callback = Box<dyn FnOnce(Result<()>) + Send>;

pub struct Request {
    pub frame: u64,
    pub callback: Callback,
}

/// Returns when the channel is closed and every callback has run.
pub fn serve(queue: Queue, requests: &Receiver<Request>) {
    let mut pending = BTreeMap::<u64, Vec<Callback>>::new();
    // The frames that have ended, and since when.
    let mut progress = (Clock::default(), Instant::now());
    loop {
        let is_first = pending.is_empty();
        let first = if is_first { requests.recv_blocking().ok() } else { None };
        for request in first.into_iter().chain(std::iter::from_fn(|| requests.try_recv().ok())) {
            pending.entry(request.frame).or_default().push(request.callback);
        }
        let Some(&earliest) = pending.keys().next() else { return };

        // One frame at a time, since a request for an earlier frame than `earliest` may arrive meanwhile.
        let result = queue.wait_as(earliest.min(queue.completed() + 1), Patience::For(GLANCE), Waiting::Background);
        let completed = queue.scheduler.poll().unwrap_or(progress.0);
        if is_first || completed != progress.0 {
            progress = (completed, Instant::now());
        }
        let result = match result {
            Err(Error::Timeout { .. }) if progress.1.elapsed() < queue.scheduler.timeout => Ok(()),
            Err(Error::Timeout { .. }) => Err(queue.scheduler.stalled()),
            result => result,
        };
        while let Some(entry) = pending.first_entry() {
            let outcome = match &result {
                _ if *entry.key() <= queue.completed() => Ok(()),
                Err(error) => Err(error.clone()),
                Ok(()) => break,
            };
            for callback in entry.remove() {
                // A callback or a waker is the caller's code. The panic hook has reported it, and others still wait.
                _ = catch_unwind(AssertUnwindSafe(|| callback(outcome.clone())));
            }
        }
    }
}
