//! A device's queues: callers append packets, and frames of them are recorded and submitted.
//!
//! A queue's frames are numbered from 1, and frame `n` signals the value `n` on its timeline semaphore.
//! A frame is first *open*, while callers append to it; then *sealed*; then *claimed* by a thread, which
//! records it in one of three slots and submits it. The number of frames that can wait is fixed, so a
//! caller that finds no room has to wait for the GPU: that is the back-pressure.
//!
//! Any thread may claim a frame. The worker does so in the background, and a caller that is about to
//! block, or that gives an idle queue a replay, does it rather than wait for the worker; the two then record
//! different frames at once.
//!
//! Lock order: a slot, then `backlogs` or the profile; `ready`, then the Vulkan queue, then the profile or
//! `Gpu::between_pipelines`. None is held while waiting for the GPU.
//!
//! `tests/interleave` runs this protocol under shuttle.

mod backlog;
mod callbacks;
mod canary;
mod commands;
mod completion;
mod descriptors;
mod encoder;
mod enqueue;
mod exit;
mod hazard;
mod health;
mod labels;
mod packet;
#[cfg(all(test, feature = "fault"))]
mod panic_tests;
mod replay;
mod retire;
mod scheduler;
mod submit;
#[cfg_attr(not(feature = "profile"), path = "tag_off.rs")]
mod tag;
mod threading;
mod timeline;
mod timestamps;
#[cfg_attr(not(feature = "profile"), path = "timing_off.rs")]
mod timing;
mod usage;
mod watchdog;
mod worker;

pub use hazard::Access;
pub use packet::{Batch, Command, Groups, MAX_COST, Packet};
pub use replay::Replay;
pub use scheduler::{Queue, Scheduler};
pub use tag::{Effort, Tag};
pub use timeline::Patience;
#[cfg(feature = "profile")]
pub use timing::Reader;
pub use usage::{Touch, Usage};
pub use worker::Threads;
