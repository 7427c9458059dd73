//! Feeds a profile: timestamps at the start of a frame and after each of its commands, and what the
//! host does for frames.
//!
//! A command's time runs from the end of the one before it to its own end. So it includes the
//! barrier that it waited at, and the times of commands that overlap add up to the time they took together.

use super::commands::Observer;
use super::packet::{Batch, Command, Groups, MAX_PACKETS, Packet};
use super::timestamps::{self, Timestamps};
use super::{Queue, Scheduler};
use crate::caps::Feature;
use crate::error::Result;
pub use crate::profile::Activity;
use crate::profile::{Capture, Counter, Sample};
use crate::sync::lock;
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// Who a capture is for. Each may have one at a time.
#[derive(Clone, Copy)]
pub enum Reader {
    Profiler,
    File,
}

/// The captures that are being taken, if any.
#[derive(Default)]
pub struct Profiling {
    /// Whether each reader has a capture. Written under the lock.
    on: [AtomicBool; 2],
    captures: Mutex<[Option<Capture>; 2]>,
}

impl Profiling {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.on.iter().any(|on| on.load(Relaxed))
    }

    fn update(&self, change: impl FnMut(&mut Capture)) {
        lock(&self.captures).iter_mut().flatten().for_each(change);
    }
}

impl Scheduler {
    /// Captures all frames recorded from now on. The result is false if the reader has a capture already.
    pub fn start_capture(&self, reader: Reader) -> bool {
        let (physical, mut captures) = (&self.gpu.physical, lock(&self.profiling.captures));
        let counter = Counter { bits: physical.timestamp_bits, period: physical.timestamp_period.into() };
        let has_times = self.gpu.caps().has(Feature::Timestamps);
        captures[reader as usize].get_or_insert_with(|| Capture::new(physical.adapter.to_string(), counter, has_times));
        !self.profiling.on[reader as usize].swap(true, Relaxed)
    }

    pub fn stop_capture(&self, reader: Reader) -> Option<Capture> {
        let mut captures = lock(&self.profiling.captures);
        self.profiling.on[reader as usize].store(false, Relaxed);
        captures[reader as usize].take()
    }

    pub fn with_capture<T>(&self, reader: Reader, read: impl FnOnce(&Capture) -> T) -> Option<T> {
        lock(&self.profiling.captures)[reader as usize].as_ref().map(read)
    }

    /// Adds the frames known to have ended to the captures, without waiting for their slots to be emptied.
    pub fn collect(&self) -> Result<()> {
        self.queues().try_for_each(|queue| {
            queue.lane().submitter.slots.iter().try_for_each(|slot| {
                let slot = &mut *lock(slot);
                if slot.number > queue.completed() {
                    return Ok(());
                }
                // SAFETY: the slot's frame has ended.
                unsafe { slot.timer.collect(&slot.frame.batch, &self.profiling) }
            })
        })
    }
}

/// Something that this thread does for a frame, until it is dropped.
pub struct Span<'a> {
    queue: Queue<'a>,
    activity: Activity,
    frame: u64,
    start: Instant,
}

impl<'a> Queue<'a> {
    /// No slot's lock may be held while an [`Activity::Wait`] ends.
    #[inline]
    pub(super) fn span(self, activity: Activity, frame: u64) -> Option<Span<'a>> {
        self.scheduler.profiling.is_on().then(|| Span { queue: self, activity, frame, start: Instant::now() })
    }
}

impl Drop for Span<'_> {
    fn drop(&mut self) {
        let (Queue { scheduler, index }, time) = (self.queue, self.start..Instant::now());
        scheduler.profiling.update(|capture| capture.add_activity(self.activity, (index, self.frame), time.clone()));
        // The process may exit next, and it is too late to ask the driver then. The next call reports a failure.
        if self.activity == Activity::Wait && scheduler.profiling.on[Reader::File as usize].load(Relaxed) {
            _ = scheduler.collect();
        }
    }
}

/// A slot's timestamps.
pub struct Timer {
    /// Made when a frame is first timed.
    timestamps: Option<Timestamps>,
    /// The slot's last frame, if it is timed and not yet collected: its queue and number, and when it was recorded.
    frame: Option<((usize, u64), Instant)>,
    /// For each of that frame's commands, whether a barrier came before it.
    barriers: Vec<bool>,
    gpu: Arc<Gpu>,
}

impl Timer {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self { timestamps: None, frame: None, barriers: Vec::new(), gpu: gpu.clone() }
    }

    /// Decides whether the frame recorded next is timed.
    pub fn arm(&mut self, queue: Queue, number: u64) {
        let profiling = &queue.scheduler.profiling;
        let timed = profiling.is_on() && self.gpu.caps().has(Feature::Timestamps);
        self.frame = timed.then(|| ((queue.index, number), Instant::now()));
        if timed
            && lock(&profiling.captures).iter().flatten().any(Capture::wants_calibration)
            && let Some((before, ticks)) = timestamps::read_counter(&self.gpu)
        {
            profiling.update(|capture| capture.add_calibration(before, ticks));
        }
    }

    /// Adds the slot's last frame to the captures.
    ///
    /// # Safety
    /// That frame has ended.
    pub unsafe fn collect(&mut self, batch: &Batch, profiling: &Profiling) -> Result<()> {
        let (Some((frame, recorded)), Some(timestamps)) = (self.frame.take(), &self.timestamps) else { return Ok(()) };
        let mut stamps = [0; MAX_PACKETS + 1];
        let stamps = &mut stamps[..=self.barriers.len()];
        // SAFETY: the frame wrote this many, and has ended.
        unsafe { timestamps.read(stamps)? };
        profiling.update(|capture| {
            let intervals = timestamps.intervals(stamps);
            let start = intervals.is_some().then_some(stamps[0]);
            // Without times, the commands are still counted.
            let intervals = intervals.into_iter().flatten().chain(std::iter::repeat(0.0));
            let commands = batch.packets().zip(intervals).zip(&self.barriers);
            let commands = commands.map(|((packet, nanoseconds), &after_barrier)| {
                let sample = Sample { nanoseconds, invocations: invocations(packet), work: packet.work, after_barrier };
                (packet.name(), packet.tag.scope(), sample)
            });
            capture.add_frame(frame, recorded, start, self.barriers.len(), commands);
        });
        Ok(())
    }
}

/// The host never learns the size of an indirect grid.
fn invocations(packet: Packet) -> u64 {
    let Command::Dispatch { pipeline, groups: Groups::Direct(groups), .. } = packet.command else { return 0 };
    groups.iter().fold(pipeline.invocations().into(), |all: u64, &side| all.saturating_mul(side.into()))
}

impl Observer for Timer {
    unsafe fn before_all(&mut self, commands: vk::CommandBuffer, batch: &Batch) -> Result<()> {
        if self.frame.is_some() {
            let timestamps = match &self.timestamps {
                Some(timestamps) => timestamps,
                None => self.timestamps.insert(Timestamps::new(&self.gpu, MAX_PACKETS as u32 + 1)?),
            };
            // SAFETY: `commands` is recording, there is a timestamp for each packet of a frame and one
            // more, and `arm` saw that the queue has them.
            unsafe { timestamps.start(commands, batch.packets().len() as u32 + 1) };
            self.barriers.clear();
        }
        Ok(())
    }

    #[inline]
    unsafe fn after_each(&mut self, commands: vk::CommandBuffer, waited: bool) {
        if let (Some(_), Some(timestamps)) = (&self.frame, &self.timestamps) {
            self.barriers.push(waited);
            // SAFETY: `commands` is recording, and `before_all` reset a timestamp for this packet.
            unsafe { timestamps.write(commands, self.barriers.len() as u32) };
        }
    }
}
