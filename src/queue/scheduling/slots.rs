//! The slots in which a queue's frames are encoded, and the counters that keep their submissions in order.

#![forbid(unsafe_code)]

use super::backlog::Frame;
use crate::clock::Clock;
use crate::error::Result;
use crate::queue::encoding::{CommandBuffer, MAX_COMMANDS, MAX_REGIONS};
use crate::queue::threading::Mutex;
use crate::queue::threading::atomic::{AtomicU64, Ordering};
use crate::queue::timing::Timer;
use crate::sync::try_lock;
use crate::vulkan::Gpu;
use ash::vk;
use crossbeam_utils::CachePadded;
use std::sync::Arc;

/// The most frames in flight: one running, one queued behind it, and one being encoded.
pub const SLOTS: usize = 3;

pub(super) struct Submitter {
    pub slots: [CachePadded<Mutex<Slot>>; SLOTS],
    /// The last frame that was claimed. Written under the lock of that frame's slot.
    pub claimed: AtomicU64,
    pub ready: Mutex<Ready>,
    /// The last frame that was submitted. Written under the `ready` lock.
    pub submitted: AtomicU64,
}

#[derive(Default)]
pub(super) struct Ready {
    /// Encoded frames that cannot be submitted until an earlier frame is.
    pub frames: [Option<Encoded>; SLOTS],
    /// Whether the last submitted frame went to the transfer-only queue.
    pub on_copy_engine: bool,
}

pub(super) struct Slot {
    pub number: u64,
    /// Keeps the pipelines and the replay of the slot's last frame alive.
    pub frame: Frame,
    pub timer: Timer,
    pub compute: CommandBuffer,
    /// A second command buffer, if the device has a transfer-only queue.
    pub transfer: Option<CommandBuffer>,
}

/// A frame that is ready to be submitted.
#[derive(Clone, Copy)]
pub(super) struct Encoded {
    pub waits: Clock,
    /// The frame's own commands, its replay, and its canary if that is not among its own commands.
    pub command_buffers: [Option<vk::CommandBuffer>; 3],
    pub on_copy_engine: bool,
}

impl Submitter {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let slot = || {
            let compute = CommandBuffer::new(gpu, MAX_COMMANDS, MAX_REGIONS)?;
            let transfer = gpu
                .copy_engine
                .as_ref()
                .map(|engine| CommandBuffer::for_family(gpu, engine.family, MAX_COMMANDS, 0))
                .transpose()?;
            Ok(Mutex::new(Slot { number: 0, frame: Frame::new(), timer: Timer::new(gpu), compute, transfer }).into())
        };
        Ok(Self { slots: [slot()?, slot()?, slot()?], claimed: 0.into(), ready: Mutex::default(), submitted: 0.into() })
    }

    pub fn submitted(&self) -> u64 {
        self.submitted.load(Ordering::Acquire)
    }

    /// Whether a thread is submitting a frame right now.
    pub fn is_busy(&self) -> bool {
        try_lock(&self.ready).is_none()
    }
}
