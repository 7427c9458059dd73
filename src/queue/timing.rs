//! Timestamps: one at the start of a timed frame, and one after each of its commands.
//!
//! A command's time runs from the end of the one before it to its own end. So it includes the
//! barrier that it waited at, and the times of commands that overlap add up to the time they took together.

use super::Scheduler;
use super::commands::Observer;
use super::packet::{Batch, Command, Groups, MAX_PACKETS};
use super::queries::Timestamps;
use crate::error::Result;
use crate::sync::lock;
use crate::vulkan::Gpu;
use ash::vk;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

/// What a command counts as in a profile.
#[derive(Clone, Debug, Default)]
pub struct Tag {
    scope: Option<Arc<str>>,
    /// Stands in for the name of the kernel, where one carries out a transfer.
    name: Option<&'static str>,
}

impl Tag {
    pub fn within(&self, scope: &str) -> Self {
        let scope = self.scope.as_ref().map_or_else(|| scope.into(), |outer| format!("{outer}/{scope}").into());
        Self { scope: Some(scope), name: self.name }
    }

    pub fn named(&self, name: &'static str) -> Self {
        Self { scope: self.scope.clone(), name: Some(name) }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub calls: u64,
    pub invocations: u64,
    pub nanoseconds: f64,
}

#[derive(Default)]
pub struct Tally {
    pub kernels: BTreeMap<String, Total>,
    pub scopes: BTreeMap<String, Total>,
}

fn add(totals: &mut BTreeMap<String, Total>, name: &str, invocations: u64, nanoseconds: f64) {
    let total = match totals.get_mut(name) {
        Some(total) => total,
        None => totals.entry(name.to_owned()).or_default(),
    };
    total.calls += 1;
    total.invocations = total.invocations.saturating_add(invocations);
    total.nanoseconds += nanoseconds;
}

/// The profile that is being taken, if any.
#[derive(Default)]
pub struct Profiling {
    /// Whether frames recorded now are timed.
    on: AtomicBool,
    tally: Mutex<Option<Tally>>,
}

impl Profiling {
    pub fn is_on(&self) -> bool {
        self.on.load(Ordering::Relaxed)
    }
}

impl Scheduler {
    /// Times all work enqueued from now on. The result is false if it is being timed already.
    pub fn start_timing(&self) -> Result<bool> {
        self.finish()?;
        let mut tally = lock(&self.profiling.tally);
        let idle = tally.is_none();
        if idle {
            *tally = Some(Tally::default());
            self.profiling.on.store(true, Ordering::Relaxed);
        }
        Ok(idle)
    }

    /// Stops timing, and returns the times of the frames that have ended.
    pub fn stop_timing(&self) -> Result<Tally> {
        self.profiling.on.store(false, Ordering::Relaxed);
        let mut result = Ok(());
        for queue in self.queues() {
            for slot in &queue.lane().submitter.slots {
                let slot = &mut *lock(slot);
                if slot.number <= queue.completed() {
                    // SAFETY: the slot's frame has ended.
                    result = result.and(unsafe { slot.timer.collect(&slot.frame.batch, &self.profiling) });
                }
                slot.timer.written = 0;
            }
        }
        let tally = lock(&self.profiling.tally).take().unwrap_or_default();
        result.map(|()| tally)
    }
}

/// A slot's timestamps.
pub struct Timer {
    /// Made when a frame is first timed.
    timestamps: Option<Timestamps>,
    armed: bool,
    /// The timestamps written in the slot's last frame and not yet collected.
    written: u32,
    gpu: Arc<Gpu>,
}

impl Timer {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self { timestamps: None, armed: false, written: 0, gpu: gpu.clone() }
    }

    /// Decides whether the frame recorded next is timed.
    pub fn arm(&mut self, profiling: &Profiling) {
        self.armed = profiling.is_on();
    }

    /// Adds the times of the slot's last frame to the profile.
    ///
    /// # Safety
    /// That frame has ended.
    pub unsafe fn collect(&mut self, batch: &Batch, profiling: &Profiling) -> Result<()> {
        let (written @ 1.., Some(timestamps)) = (std::mem::take(&mut self.written), &self.timestamps) else {
            return Ok(());
        };
        let mut stamps = [0; MAX_PACKETS + 1];
        // SAFETY: the frame wrote this many, and has ended.
        let intervals = unsafe { timestamps.intervals(&mut stamps[..written as usize])? };
        let Some(tally) = &mut *lock(&profiling.tally) else { return Ok(()) };
        for (packet, nanoseconds) in batch.packets().zip(intervals) {
            let (name, invocations) = match packet.command {
                Command::Dispatch { pipeline, groups: Groups::Direct(groups), .. } => {
                    let invocations = groups
                        .iter()
                        .fold(pipeline.invocations().into(), |all: u64, &side| all.saturating_mul(side.into()));
                    (pipeline.name.as_str(), invocations)
                }
                Command::Dispatch { pipeline, groups: Groups::Indirect(_), .. } => (pipeline.name.as_str(), 0),
                Command::Copy { .. } => ("copy", 0),
            };
            add(&mut tally.kernels, packet.tag.name.unwrap_or(name), invocations, nanoseconds);
            if let Some(scope) = &packet.tag.scope {
                add(&mut tally.scopes, scope, invocations, nanoseconds);
            }
        }
        Ok(())
    }
}

impl Observer for Timer {
    unsafe fn before_all(&mut self, commands: vk::CommandBuffer, batch: &Batch) -> Result<()> {
        if self.armed {
            let timestamps = match &self.timestamps {
                Some(timestamps) => timestamps,
                None => self.timestamps.insert(Timestamps::new(&self.gpu, MAX_PACKETS as u32 + 1)?),
            };
            // SAFETY: `commands` is recording, there is a timestamp for each packet of a frame and one
            // more, and a profile starts only on a queue that has them.
            unsafe { timestamps.start(commands, batch.packets().len() as u32 + 1) };
            self.written = 1;
        }
        Ok(())
    }

    #[inline]
    unsafe fn after_each(&mut self, commands: vk::CommandBuffer, _waited: bool) {
        if let (true, Some(timestamps)) = (self.armed, &self.timestamps) {
            // SAFETY: `commands` is recording, and `before_all` reset a timestamp for this packet.
            unsafe { timestamps.write(commands, self.written) };
            self.written += 1;
        }
    }
}
