//! Fills a profile's captures: with a timestamp at the start of each frame and after each command, and with the time
//! that the host spends on frames.
//!
//! A command's time is measured from the end of the previous command to its own end. So it includes the barrier before
//! the command, and the times of overlapping commands add up to their combined duration.

use super::timestamps::{self, Timestamps};
use crate::caps::Feature;
use crate::error::Result;
pub use crate::profile::Activity;
use crate::profile::{Capture, Counter, Sample};
use crate::queue::encoding::{Action, Batch, Command, Groups, MAX_COMMANDS, Observer};
use crate::sync::lock;
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// The consumer of a capture. Each reader has at most one capture at a time.
#[derive(Clone, Copy)]
pub enum Reader {
    Profiler,
    File,
}

/// The captures in progress on a device.
pub struct Profiling {
    /// Whether each reader has a capture. Written only under the `captures` lock.
    on: [AtomicBool; 2],
    captures: Mutex<[Option<Capture>; 2]>,
    gpu: Arc<Gpu>,
}

impl Profiling {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self { on: Default::default(), captures: Mutex::default(), gpu: gpu.clone() }
    }

    /// Whether any capture is in progress.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.on.iter().any(|on| on.load(Relaxed))
    }

    #[inline]
    pub fn feeds_trace_file(&self) -> bool {
        self.on[Reader::File as usize].load(Relaxed)
    }

    /// Captures every frame that is encoded from now on. Returns false if the reader already has a capture.
    pub fn start_capture(&self, reader: Reader) -> bool {
        let physical = &self.gpu.physical;
        let mut captures = lock(&self.captures);
        let counter = Counter { bits: physical.timestamp_bits, period: physical.timestamp_period.into() };
        let has_times = self.gpu.caps().has(Feature::Timestamps);
        captures[reader as usize].get_or_insert_with(|| Capture::new(physical.adapter.to_string(), counter, has_times));
        !self.on[reader as usize].swap(true, Relaxed)
    }

    pub fn stop_capture(&self, reader: Reader) -> Option<Capture> {
        let mut captures = lock(&self.captures);
        self.on[reader as usize].store(false, Relaxed);
        captures[reader as usize].take()
    }

    pub fn with_capture<T>(&self, reader: Reader, read: impl FnOnce(&Capture) -> T) -> Option<T> {
        lock(&self.captures)[reader as usize].as_ref().map(read)
    }

    /// Starts timing an activity of this thread. `frame` is the queue's index and the frame's number.
    #[inline]
    pub fn span(&self, activity: Activity, frame: (usize, u64)) -> Option<Span<'_>> {
        self.is_on().then(|| Span { profiling: self, activity, frame, start: Instant::now() })
    }

    fn update(&self, change: impl FnMut(&mut Capture)) {
        lock(&self.captures).iter_mut().flatten().for_each(change);
    }
}

/// Times a host activity from its creation until it is dropped.
pub struct Span<'a> {
    profiling: &'a Profiling,
    activity: Activity,
    frame: (usize, u64),
    start: Instant,
}

impl Drop for Span<'_> {
    fn drop(&mut self) {
        let time = self.start..Instant::now();
        self.profiling.update(|capture| capture.add_activity(self.activity, self.frame, time.clone()));
    }
}

/// Times the frames of one slot.
pub struct Timer {
    /// Created when the slot first times a frame.
    timestamps: Option<Timestamps>,
    /// The slot's last frame, if it is timed and not yet collected: its queue and number, and when it was encoded.
    frame: Option<((usize, u64), Instant)>,
    /// For each of that frame's commands, whether a barrier came before it.
    barriers: Vec<bool>,
    gpu: Arc<Gpu>,
}

impl Timer {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self { timestamps: None, frame: None, barriers: Vec::new(), gpu: gpu.clone() }
    }

    /// Decides whether to time `frame`, which is encoded next.
    pub fn arm(&mut self, profiling: &Profiling, frame: (usize, u64)) {
        let timed = profiling.is_on() && self.gpu.caps().has(Feature::Timestamps);
        self.frame = timed.then(|| (frame, Instant::now()));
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
    /// That frame has completed.
    pub unsafe fn collect(&mut self, batch: &Batch, profiling: &Profiling) -> Result<()> {
        let (Some((frame, encoded_at)), Some(timestamps)) = (self.frame.take(), &self.timestamps) else {
            return Ok(());
        };
        let mut stamps = [0; MAX_COMMANDS + 1];
        let stamps = &mut stamps[..=self.barriers.len()];
        // SAFETY: the frame wrote this many timestamps, and has completed.
        unsafe { timestamps.read(stamps)? };
        profiling.update(|capture| {
            let intervals = timestamps.intervals(stamps);
            let start = intervals.is_some().then_some(stamps[0]);
            // If the timestamps are invalid, the commands are still counted.
            let intervals = intervals.into_iter().flatten().chain(std::iter::repeat(0.0));
            let commands = batch.commands().zip(intervals).zip(&self.barriers);
            let commands = commands.map(|((command, nanoseconds), &after_barrier)| {
                let sample =
                    Sample { nanoseconds, invocations: invocations(command), effort: command.effort, after_barrier };
                (command.name(), command.tag.scope(), sample)
            });
            capture.add_frame(frame, encoded_at, start, self.barriers.len(), commands);
        });
        Ok(())
    }
}

/// The number of invocations of a dispatch. It is 0 for an indirect grid, whose size the host never learns.
fn invocations(command: Command) -> u64 {
    let Action::Dispatch { pipeline, groups: Groups::Direct(groups), .. } = command.action else { return 0 };
    groups.iter().fold(pipeline.invocations().into(), |all: u64, &side| all.saturating_mul(side.into()))
}

impl Observer for Timer {
    unsafe fn before_all(&mut self, command_buffer: vk::CommandBuffer, batch: &Batch) -> Result<()> {
        if self.frame.is_some() {
            let timestamps = match &self.timestamps {
                Some(timestamps) => timestamps,
                None => self.timestamps.insert(Timestamps::new(&self.gpu, MAX_COMMANDS as u32 + 1)?),
            };
            // SAFETY: the command buffer is in the recording state, the pool has one timestamp more than a frame has
            // commands, and `arm` checked that the queue supports timestamps.
            unsafe { timestamps.start(command_buffer, batch.commands().len() as u32 + 1) };
            self.barriers.clear();
        }
        Ok(())
    }

    #[inline]
    unsafe fn after_each(&mut self, command_buffer: vk::CommandBuffer, after_barrier: bool) {
        if let (Some(_), Some(timestamps)) = (&self.frame, &self.timestamps) {
            self.barriers.push(after_barrier);
            // SAFETY: the command buffer is in the recording state, and `before_all` reset this timestamp.
            unsafe { timestamps.write(command_buffer, self.barriers.len() as u32) };
        }
    }
}
