//! Stands in for lapilli's `queue/mod.rs`.

#[path = "../../../../src/queue/backlog.rs"]
mod backlog;
#[path = "../../../../src/queue/callbacks.rs"]
mod callbacks;
#[path = "../../../../src/queue/completion.rs"]
mod completion;
#[path = "../../../../src/queue/enqueue.rs"]
mod enqueue;
#[path = "../../../../src/queue/hazard.rs"]
mod hazard;
#[path = "../../../../src/queue/health.rs"]
mod health;
#[path = "../../../../src/queue/packet.rs"]
mod packet;
#[path = "../../../../src/queue/retire.rs"]
mod retire;
#[path = "../../../../src/queue/scheduler.rs"]
mod scheduler;
#[path = "../../../../src/queue/submit.rs"]
mod submit;
#[path = "../../../../src/queue/tag_off.rs"]
mod tag;
#[path = "../../../../src/queue/timeline.rs"]
mod timeline;
#[path = "../../../../src/queue/timing_off.rs"]
mod timing;
#[path = "../../../../src/queue/usage.rs"]
mod usage;
#[path = "../../../../src/queue/watchdog.rs"]
mod watchdog;
#[path = "../../../../src/queue/worker.rs"]
mod worker;

mod commands;
pub mod threading;

pub use commands::Replay;
use commands::{self as canary, self as replay};
pub use packet::{Batch, Command, LONG_COPY, MAX_COST, Packet};
pub use scheduler::{Queue, Scheduler};
pub use tag::{Effort, Tag};
pub use timeline::Patience;
pub use usage::{Touch, Usage};
pub use worker::Threads;

/// No handler is registered, since the process outlives each run. A test takes the handler's steps itself.
pub mod exit {
    use super::Scheduler;

    pub(super) fn watch(_: &Scheduler) {}
    pub(super) fn watch_callbacks(_: &super::callbacks::Callbacks) {}
    pub(super) fn watch_this_thread() {}
    pub(super) fn forget(_: &Scheduler) {}

    pub fn close(scheduler: &Scheduler) {
        scheduler.close(crate::process::fork::EXITING);
    }

    pub fn is_busy(scheduler: &Scheduler) -> bool {
        scheduler.is_busy()
    }
}
