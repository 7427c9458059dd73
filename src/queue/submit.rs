//! Claiming frames, recording them in slots, and giving them to the driver in order.

use super::Queue;
use super::backlog::Frame;
use super::commands::Commands;
use super::packet::{MAX_PACKETS, MAX_REGIONS};
use super::threading::atomic::{AtomicU64, Ordering};
use super::threading::{Backoff, Mutex, thread};
use super::timeline::Wait;
use super::timing::{Activity, Timer};
use crate::clock::{Clock, MAX_STREAMS};
use crate::error::{During, Error, Result};
use crate::process::gate;
use crate::sync::{lock, try_lock};
use crate::vulkan::Gpu;
use ash::vk;
use crossbeam_utils::CachePadded;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

/// The frames in flight: one runs, one waits behind it, and one is being recorded.
pub const SLOTS: usize = 3;

pub struct Submitter {
    pub(super) slots: [CachePadded<Mutex<Slot>>; SLOTS],
    /// The last frame claimed. Written under that frame's slot's lock.
    claimed: AtomicU64,
    ready: Mutex<Ready>,
    /// The last frame given to the driver. Written under the `ready` lock.
    submitted: AtomicU64,
}

#[derive(Default)]
struct Ready {
    /// Frames that are recorded, and wait for an earlier one to be.
    frames: [Option<Recorded>; SLOTS],
    /// Where the last frame went.
    on_copy_engine: bool,
}

pub(super) struct Slot {
    pub number: u64,
    /// Keeps the pipelines and the replay of the slot's last frame alive.
    pub frame: Frame,
    pub timer: Timer,
    commands: Commands,
    /// For the copy engine.
    copies: Option<Commands>,
}

#[derive(Clone, Copy)]
struct Recorded {
    waits: Clock,
    commands: [Option<vk::CommandBuffer>; 3],
    on_copy_engine: bool,
}

impl Submitter {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let slot = || {
            let commands = Commands::new(gpu, MAX_PACKETS, MAX_REGIONS)?;
            let copies = gpu
                .copy_engine
                .as_ref()
                .map(|engine| Commands::for_family(gpu, engine.family, MAX_PACKETS, 0))
                .transpose()?;
            Ok(Mutex::new(Slot { number: 0, frame: Frame::new(), timer: Timer::new(gpu), commands, copies }).into())
        };
        Ok(Self { slots: [slot()?, slot()?, slot()?], claimed: 0.into(), ready: Mutex::default(), submitted: 0.into() })
    }

    pub fn submitted(&self) -> u64 {
        self.submitted.load(Ordering::Acquire)
    }

    /// Whether a thread is in the middle of giving the driver a frame.
    pub fn is_busy(&self) -> bool {
        try_lock(&self.ready).is_none()
    }
}

impl Queue<'_> {
    /// Records and submits every frame up to `last`, which has work, less those that other threads claim.
    pub(super) fn claim_through(self, last: u64, wait: Wait) -> Result<()> {
        let (submitter, backoff) = (&self.lane().submitter, Backoff::new());
        loop {
            let next = submitter.claimed.load(Ordering::Acquire) + 1;
            if next > last {
                return Ok(());
            }
            self.timeline().wait(next.saturating_sub(SLOTS as u64), wait)?;
            self.timeline().check()?;
            let Some(mut slot) = try_lock(&submitter.slots[next as usize % SLOTS]) else {
                // Its holder is about to claim this frame, and then the next one is ours to record.
                backoff.snooze();
                continue;
            };
            if submitter.claimed.load(Ordering::Acquire) + 1 == next {
                let _pass = gate::enter()?;
                let record_and_submit = move || {
                    // SAFETY: the slot's last frame has ended, as waited for above.
                    let recorded = unsafe { self.record(&mut slot, next) };
                    drop(slot);
                    self.submit_in_turn(next, recorded?)
                };
                // After a failure or a panic the frame's work is lost, and all that follows depends on it.
                catch_unwind(AssertUnwindSafe(record_and_submit))
                    .unwrap_or_else(|panic| Err(Error::panicked("submitting a frame", &*panic)))
                    .map_err(|error| self.timeline().fail(error))?;
            }
        }
    }

    /// Returns when the driver has every frame up to `last`.
    pub(super) fn submit_through(self, last: u64, wait: Wait) -> Result<()> {
        self.claim_through(last, wait)?;
        // Whoever claimed the rest is recording them, or waits for an application that holds Vulkan's queue.
        let backoff = Backoff::new();
        while self.lane().submitter.submitted() < last {
            self.timeline().check()?;
            if backoff.is_completed() {
                wait.check()?;
                thread::sleep(Duration::from_micros(50));
            }
            backoff.snooze();
        }
        Ok(())
    }

    /// # Safety
    /// The slot's last frame has ended.
    unsafe fn record(self, slot: &mut Slot, number: u64) -> Result<Recorded> {
        let _span = self.span(Activity::Record, number);
        slot.number = number;
        let (Slot { frame, timer, commands, copies, .. }, profiling) = (slot, &self.scheduler.profiling);
        // SAFETY: by the caller's promise.
        unsafe { timer.collect(&frame.batch, profiling)? };
        frame.clear();
        lock(&self.scheduler.backlogs)[self.index].claim(frame);
        self.lane().submitter.claimed.store(number, Ordering::Release);

        let note = |can_set_events| self.scheduler.health.note(self.index, number, frame, can_set_events);
        // A queue that only copies cannot reset timestamps, so under a profile copies stay with the kernels.
        if let Some(copies) = copies.as_mut().filter(|_| frame.suits_copy_engine() && !profiling.is_on()) {
            let canary = note(!copies.only_copies);
            // SAFETY: as below, and the frame has nothing but copies.
            unsafe { copies.record(&frame.batch, vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT, &mut (), canary)? };
            return Ok(Recorded { waits: frame.waits, commands: [Some(copies.raw), None, None], on_copy_engine: true });
        }
        let (canary, replay) = (note(true), frame.replay.as_ref().map(|replay| replay.raw()));
        let own = (!frame.batch.is_empty()).then_some(commands.raw);
        if own.is_some() {
            timer.arm(self, number);
            let canary = canary.filter(|_| replay.is_none());
            // SAFETY: the slot is not pending, a frame fits in it, and `enqueue`'s callers vouch for the packets.
            unsafe { commands.record(&frame.batch, vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT, timer, canary)? };
        }
        let after_replay = replay.and(canary).map(|canary| canary.alone);
        Ok(Recorded { waits: frame.waits, commands: [own, replay, after_replay], on_copy_engine: false })
    }

    /// Submits a frame and those ready behind it, or leaves it to the thread that has an earlier one.
    fn submit_in_turn(self, number: u64, recorded: Recorded) -> Result<()> {
        let submitter = &self.lane().submitter;
        let mut ready = lock(&submitter.ready);
        // Under the lock, so that a failed queue that is not busy submits no more.
        self.timeline().check()?;
        ready.frames[number as usize % SLOTS] = Some(recorded);
        for next in submitter.submitted() + 1.. {
            let Some(mut recorded) = ready.frames[next as usize % SLOTS].take() else { break };
            // Only a semaphore orders a frame after one on another Vulkan queue.
            if std::mem::replace(&mut ready.on_copy_engine, recorded.on_copy_engine) != recorded.on_copy_engine {
                recorded.waits.0[self.index] = next - 1;
            }
            self.submit(next, recorded)?;
            submitter.submitted.store(next, Ordering::Release);
        }
        Ok(())
    }

    fn submit(self, number: u64, Recorded { waits, commands, on_copy_engine }: Recorded) -> Result<()> {
        let _span = self.span(Activity::Submit, number);
        let (commands, command_count) = packed::<_, 3>(commands.into_iter().flatten());
        let semaphore = |(queue, _)| self.scheduler.queue(queue).timeline().semaphore();
        let (semaphores, wait_count) = packed::<_, MAX_STREAMS>(waits.frames().map(semaphore));
        let (frames, _) = packed::<_, MAX_STREAMS>(waits.frames().map(|(_, frame)| frame));
        let stages = [vk::PipelineStageFlags::ALL_COMMANDS; MAX_STREAMS];
        let ((signals, signal_count), numbers) = (packed::<_, 2>(self.timeline().signals(on_copy_engine)), [number; 2]);
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&frames[..wait_count])
            .signal_semaphore_values(&numbers[..signal_count]);
        let info = vk::SubmitInfo::default()
            .wait_semaphores(&semaphores[..wait_count])
            .wait_dst_stage_mask(&stages[..wait_count])
            .command_buffers(&commands[..command_count])
            .signal_semaphores(&signals[..signal_count])
            .push_next(&mut values);
        let queue = lock(self.raw_for_copies().filter(|_| on_copy_engine).unwrap_or(self.raw()));
        let _turn = self.scheduler.gpu.between_pipelines();
        // SAFETY: the slot keeps the commands until the frame ends, frames come here in the order of
        // their numbers, and those waited for were submitted before.
        unsafe { self.scheduler.gpu.raw.queue_submit(*queue, &[info], vk::Fence::null()) }.during("vkQueueSubmit")
    }
}

/// Up to `N` items in an array, and their count.
fn packed<T: Copy + Default, const N: usize>(items: impl Iterator<Item = T>) -> ([T; N], usize) {
    let mut array = [T::default(); N];
    let count = array.iter_mut().zip(items).map(|(place, item)| *place = item).count();
    (array, count)
}
