//! Batches commands into frames, submits the frames in order, and waits for them.
//!
//! A queue's frames are numbered from 1, and frame `n` signals the value `n` on the queue's timeline semaphore. A frame
//! goes through these states:
//!
//! 1. *Open*: callers append commands to it.
//! 2. *Sealed*: it takes no more commands, and waits for a thread.
//! 3. *Claimed*: a thread encodes it into the command buffer of one of three *slots*.
//! 4. *Submitted*, and then *completed* once the GPU has run it.
//!
//! The number of sealed frames is bounded, so a caller that finds no room waits for the GPU. That is the back-pressure.
//!
//! Any thread may claim a frame. The *queue thread* does so in the background. A caller claims frames itself when it
//! is about to block, or when it gives a replay to an idle queue, so two threads may encode different frames at once.
//!
//! The lock order has two chains: a slot, then `backlogs` or the captures; and `ready`, then the Vulkan queue, then the
//! captures or `Gpu::between_pipelines`. No lock is held during a wait for the GPU.
//!
//! `tests/interleave` runs this protocol under shuttle.

mod backlog;
mod callbacks;
mod completion;
mod enqueue;
mod exit;
#[cfg(all(test, feature = "fault"))]
mod panic_tests;
mod replay;
mod retire;
mod scheduler;
mod slots;
mod submit;
mod threads;
mod timeline;
mod usage;
mod wait;

pub use replay::Replay;
pub use scheduler::{Queue, Scheduler};
pub use threads::Threads;
pub use timeline::WaitLimit;
pub use usage::{Touch, Usage};
