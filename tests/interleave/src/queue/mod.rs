//! Stands in for lapilli's `queue/mod.rs` and for the `mod.rs` of each part. A module with no body here is lapilli's
//! own file.

mod stand_ins;
pub mod threading;

pub use encoding::{Action, Batch, Command, Effort, LONG_COPY, MAX_COST, Tag};
pub use scheduling::{Queue, Scheduler, Threads, Touch, Usage, WaitLimit, exit};
pub use stand_ins::Replay;

#[path = "../../../../src/queue/encoding"]
mod encoding {
    mod command;
    mod hazard;
    #[path = "tag_off.rs"]
    mod tag;

    pub use super::stand_ins::{CommandBuffer, Observer};
    pub use command::{Action, Batch, Command, LONG_COPY, MAX_COMMANDS, MAX_COST, MAX_REGIONS};
    pub use tag::{Effort, Tag};
}

#[path = "../../../../src/queue/timing"]
mod timing {
    mod profiling_off;

    pub use profiling_off::{Activity, Profiling, Timer};
}

#[path = "../../../../src/queue/health"]
mod health {
    mod status;
    mod watchdog;

    use super::stand_ins as canary;
    pub use status::Health;
    pub use watchdog::{FIRST_PROBE_DELAY, Watchdog};
}

#[path = "../../../../src/queue/scheduling"]
mod scheduling {
    mod backlog;
    mod callbacks;
    mod completion;
    mod enqueue;
    mod retire;
    mod scheduler;
    mod slots;
    mod submit;
    mod threads;
    mod timeline;
    mod usage;
    mod wait;

    use super::stand_ins as replay;
    pub use scheduler::{Queue, Scheduler};
    pub use threads::Threads;
    pub use timeline::WaitLimit;
    pub use usage::{Touch, Usage};

    /// Registers no exit handler, because the process outlives each schedule. A test takes the handler's steps itself.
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
}
