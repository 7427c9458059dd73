//! The completion thread, which waits for frames on behalf of futures, callbacks and the memory pools.
//!
//! It runs nothing that may block. A user's callback is handed to the [callback threads](super::callbacks).

#![forbid(unsafe_code)]

use super::Queue;
use super::callbacks::Callback;
use super::threading::{Instant, channel::Receiver};
use super::timeline::{Patience, Waiting};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::process::fork;
use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

/// How long a request for a frame that has ended can sit behind the wait for a later one.
const GLANCE: Duration = Duration::from_millis(10);

pub struct Request {
    frame: u64,
    callback: Callback,
    /// Whether the callback is a user's, and so must not run on the completion thread.
    may_block: bool,
}

/// The requests that have no outcome yet, by their frame and then in the order of their arrival.
type Pending = BTreeMap<u64, VecDeque<Request>>;

impl Queue<'_> {
    /// Has the completion thread call `callback` when a frame ends, or the wait for it fails. The callback must not
    /// block, and the device fails if it panics.
    pub fn on_completion(self, frame: u64, callback: impl FnOnce(Result<()>) + Send + 'static) {
        self.request(Request { frame, callback: Box::new(callback), may_block: false });
    }

    /// As [`Self::on_completion`], for a user's callback. It runs on a callback thread, and may block or panic.
    pub fn call_back(self, frame: u64, callback: impl FnOnce(Result<()>) + Send + 'static) {
        self.request(Request { frame, callback: Box::new(callback), may_block: true });
    }

    fn request(self, request: Request) {
        if let Err(error) = fork::check() {
            return (request.callback)(Err(error));
        }
        // The channel is unbounded, and closes only once the device has failed. Its thread may be gone by now.
        if let Err(refused) = self.lane().completions.try_send(request) {
            (refused.into_inner().callback)(self.timeline().check());
        }
    }
}

/// Returns when the channel is closed and every request has its outcome.
pub fn serve(queue: Queue, requests: &Receiver<Request>) {
    let mut pending = Pending::new();
    // A panic fails the device, so the next attempt answers every request with that error.
    while let Err(panic) = catch_unwind(AssertUnwindSafe(|| answer_all(queue, requests, &mut pending))) {
        queue.timeline().fail(Error::panicked("the completion thread", &*panic));
    }
}

fn answer_all(queue: Queue, requests: &Receiver<Request>, pending: &mut Pending) {
    // The frames that have ended, and since when.
    let mut progress = (Clock::default(), Instant::now());
    loop {
        let is_first = pending.is_empty();
        let first = if is_first { requests.recv_blocking().ok() } else { None };
        for request in first.into_iter().chain(std::iter::from_fn(|| requests.try_recv().ok())) {
            pending.entry(request.frame).or_default().push_back(request);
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
        answer_settled(queue, pending, &result);
    }
}

/// Answers the requests whose frames have ended, and all the others too if the last wait failed.
fn answer_settled(queue: Queue, pending: &mut Pending, last_wait: &Result<()>) {
    while let Some(mut entry) = pending.first_entry() {
        let outcome = match last_wait {
            _ if *entry.key() <= queue.completed() => Ok(()),
            Err(error) => Err(error.clone()),
            Ok(()) => return,
        };
        // Requests are taken out one by one, so that a panic loses none of the others.
        while let Some(Request { callback, may_block, .. }) = entry.get_mut().pop_front() {
            if may_block {
                queue.lane().callbacks.push(callback, outcome.clone());
            } else {
                callback(outcome.clone());
            }
        }
        entry.remove();
    }
}
