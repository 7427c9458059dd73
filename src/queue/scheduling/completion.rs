//! The completion thread, which waits for frames on behalf of futures, callbacks and the memory pools.
//!
//! It runs no code that may block, so it hands users' callbacks to the [callback threads](super::callbacks).

#![forbid(unsafe_code)]

use super::scheduler::{Queue, Request};
use super::timeline::{Urgency, WaitLimit};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::process::fork;
use crate::queue::threading::{Instant, channel::Receiver};
use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

/// The longest uninterrupted wait. It bounds how long a new request for a completed frame is delayed by the wait for a
/// later frame.
const WAIT_SLICE: Duration = Duration::from_millis(10);

/// The unanswered requests, by frame and then in order of arrival.
type Pending = BTreeMap<u64, VecDeque<Request>>;

impl Queue<'_> {
    /// Calls `callback` on the completion thread when `frame` completes or the wait for it fails. The callback must not
    /// block. If it panics, the device fails.
    pub fn on_completion(self, frame: u64, callback: impl FnOnce(Result<()>) + Send + 'static) {
        self.request(Request { frame, callback: Box::new(callback), may_block: false });
    }

    /// Like [`Self::on_completion`], but on a callback thread, so the callback may block or panic.
    pub fn on_completion_blocking(self, frame: u64, callback: impl FnOnce(Result<()>) + Send + 'static) {
        self.request(Request { frame, callback: Box::new(callback), may_block: true });
    }

    fn request(self, request: Request) {
        if let Err(error) = fork::check() {
            return (request.callback)(Err(error));
        }
        // The channel is unbounded, so a send fails only if it is closed. The device has then failed, and the
        // completion thread may have exited.
        if let Err(rejected) = self.state().completions.try_send(request) {
            (rejected.into_inner().callback)(self.timeline().check());
        }
    }
}

/// The completion thread's body. It returns when the channel is closed and every request is answered.
pub(super) fn serve(queue: Queue, requests: &Receiver<Request>) {
    let mut pending = Pending::new();
    // A panic fails the device, so the next attempt answers every request with that error.
    while let Err(panic) = catch_unwind(AssertUnwindSafe(|| answer_all(queue, requests, &mut pending))) {
        queue.timeline().fail(Error::panicked("the completion thread", &*panic));
    }
}

fn answer_all(queue: Queue, requests: &Receiver<Request>, pending: &mut Pending) {
    // The frames that have completed, and when that last changed.
    let mut progress = (Clock::default(), Instant::now());
    loop {
        let is_first = pending.is_empty();
        let first = if is_first { requests.recv_blocking().ok() } else { None };
        for request in first.into_iter().chain(std::iter::from_fn(|| requests.try_recv().ok())) {
            pending.entry(request.frame).or_default().push_back(request);
        }
        let Some(&earliest) = pending.keys().next() else { return };

        // Wait for one frame at a time, because a request for a frame before `earliest` may arrive meanwhile.
        let result =
            queue.wait_as(earliest.min(queue.completed() + 1), WaitLimit::For(WAIT_SLICE), Urgency::Background);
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

/// Answers the requests whose frames have completed. If the last wait failed, it answers all the others with that
/// error.
fn answer_settled(queue: Queue, pending: &mut Pending, last_wait: &Result<()>) {
    while let Some(mut entry) = pending.first_entry() {
        let outcome = match last_wait {
            _ if *entry.key() <= queue.completed() => Ok(()),
            Err(error) => Err(error.clone()),
            Ok(()) => return,
        };
        // Requests are removed one at a time, so that a panic loses none of the others.
        while let Some(Request { callback, may_block, .. }) = entry.get_mut().pop_front() {
            if may_block {
                queue.state().callbacks.push(callback, outcome.clone());
            } else {
                callback(outcome.clone());
            }
        }
        entry.remove();
    }
}
