//! Claims frames, encodes them in slots, and submits them in order.

use super::scheduler::Queue;
use super::slots::{Encoded, SLOTS, Slot};
use super::timeline::Deadline;
use crate::clock::MAX_STREAMS;
use crate::error::{During, Error, Result};
use crate::process::gate;
use crate::queue::threading::{Backoff, atomic::Ordering, thread};
use crate::queue::timing::Activity;
use crate::sync::{lock, try_lock};
use ash::vk;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

impl Queue<'_> {
    /// Encodes and submits every frame up to `last`, except those that other threads claim. Frame `last` must not be
    /// empty.
    pub(super) fn claim_through(self, last: u64, deadline: Deadline) -> Result<()> {
        let (submitter, backoff) = (&self.state().submitter, Backoff::new());
        loop {
            let next = submitter.claimed.load(Ordering::Acquire) + 1;
            if next > last {
                return Ok(());
            }
            self.timeline().wait(next.saturating_sub(SLOTS as u64), deadline)?;
            self.timeline().check()?;
            let Some(mut slot) = try_lock(&submitter.slots[next as usize % SLOTS]) else {
                // The lock's holder is probably about to claim this frame, which leaves the next one to this thread.
                backoff.snooze();
                continue;
            };
            if submitter.claimed.load(Ordering::Acquire) + 1 == next {
                let _pass = gate::enter()?;
                let encode_and_submit = move || {
                    // SAFETY: the wait above saw the slot's previous frame complete.
                    let encoded = unsafe { self.encode(&mut slot, next) };
                    drop(slot);
                    self.submit_in_turn(next, encoded?)
                };
                // An error or a panic loses the frame's work, and all later work depends on it, so the device fails.
                catch_unwind(AssertUnwindSafe(encode_and_submit))
                    .unwrap_or_else(|panic| Err(Error::panicked("submitting a frame", &*panic)))
                    .map_err(|error| self.timeline().fail(error))?;
            }
        }
    }

    /// Returns once every frame up to `last` has been submitted, by this thread or another.
    pub(super) fn submit_through(self, last: u64, deadline: Deadline) -> Result<()> {
        self.claim_through(last, deadline)?;
        // The threads that claimed the other frames are encoding them, or waiting for the application to unlock the
        // Vulkan queue.
        let backoff = Backoff::new();
        while self.state().submitter.submitted() < last {
            self.timeline().check()?;
            if backoff.is_completed() {
                deadline.check()?;
                thread::sleep(Duration::from_micros(50));
            }
            backoff.snooze();
        }
        Ok(())
    }

    /// Claims frame `number`, and encodes it in `slot`.
    ///
    /// # Safety
    /// The slot's previous frame has completed.
    unsafe fn encode(self, slot: &mut Slot, number: u64) -> Result<Encoded> {
        let _span = self.scheduler.profiling.span(Activity::Record, (self.index, number));
        slot.number = number;
        let (Slot { frame, timer, compute, transfer, .. }, profiling) = (slot, &self.scheduler.profiling);
        // SAFETY: the caller guarantees that the previous frame has completed.
        unsafe { timer.collect(&frame.batch, profiling)? };
        frame.clear();
        lock(&self.scheduler.backlogs)[self.index].claim(frame);
        self.state().submitter.claimed.store(number, Ordering::Release);

        let note = |can_set_events| {
            self.scheduler.health.note((self.index, number), frame.waits, frame.batches(), can_set_events)
        };
        // A transfer-only queue cannot reset timestamps, so during a profile copies stay on the compute queue.
        if let Some(transfer) = transfer.as_mut().filter(|_| frame.suits_copy_engine() && !profiling.is_on()) {
            let canary = note(!transfer.is_transfer_only);
            let event = canary.and_then(|canary| canary.event);
            // SAFETY: as for the compute command buffer below, and the frame has only copies.
            unsafe { transfer.encode(&frame.batch, vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT, &mut (), event)? };
            return Ok(Encoded {
                waits: frame.waits,
                command_buffers: [
                    Some(transfer.raw),
                    None,
                    canary.filter(|_| event.is_none()).map(|canary| canary.setter),
                ],
                on_copy_engine: true,
            });
        }
        let (canary, replay) = (note(true), frame.replay.as_ref().map(|replay| replay.raw()));
        let own = (!frame.batch.is_empty()).then_some(compute.raw);
        let event = canary.filter(|_| replay.is_none()).and_then(|canary| canary.event);
        if own.is_some() {
            timer.arm(profiling, (self.index, number));
            // SAFETY: the slot is not pending, it has room for any frame, and the callers of `enqueue` guarantee valid
            // commands.
            unsafe { compute.encode(&frame.batch, vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT, timer, event)? };
        }
        let setter = canary.filter(|_| event.is_none()).map(|canary| canary.setter);
        Ok(Encoded { waits: frame.waits, command_buffers: [own, replay, setter], on_copy_engine: false })
    }

    /// Submits a frame, and any encoded frames that directly follow it. If an earlier frame is still being encoded, the
    /// thread that has that frame submits this one too.
    fn submit_in_turn(self, number: u64, encoded: Encoded) -> Result<()> {
        let submitter = &self.state().submitter;
        let mut ready = lock(&submitter.ready);
        // Checked under the lock, so that a failed queue submits nothing more once `is_busy` has returned false.
        self.timeline().check()?;
        ready.frames[number as usize % SLOTS] = Some(encoded);
        for next in submitter.submitted() + 1.. {
            let Some(mut encoded) = ready.frames[next as usize % SLOTS].take() else { break };
            // Only a semaphore orders a frame after one on another Vulkan queue.
            if std::mem::replace(&mut ready.on_copy_engine, encoded.on_copy_engine) != encoded.on_copy_engine {
                encoded.waits.0[self.index] = next - 1;
            }
            self.submit(next, encoded)?;
            submitter.submitted.store(next, Ordering::Release);
        }
        Ok(())
    }

    fn submit(self, number: u64, Encoded { waits, command_buffers, on_copy_engine }: Encoded) -> Result<()> {
        let _span = self.scheduler.profiling.span(Activity::Submit, (self.index, number));
        let (command_buffers, buffer_count) = to_array::<_, 3>(command_buffers.into_iter().flatten());
        let semaphore = |(queue, _)| self.scheduler.queue(queue).timeline().semaphore();
        let (semaphores, wait_count) = to_array::<_, MAX_STREAMS>(waits.frames().map(semaphore));
        let (frames, _) = to_array::<_, MAX_STREAMS>(waits.frames().map(|(_, frame)| frame));
        let stages = [vk::PipelineStageFlags::ALL_COMMANDS; MAX_STREAMS];
        let ((signals, signal_count), numbers) =
            (to_array::<_, 2>(self.timeline().signals(on_copy_engine)), [number; 2]);
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&frames[..wait_count])
            .signal_semaphore_values(&numbers[..signal_count]);
        let info = vk::SubmitInfo::default()
            .wait_semaphores(&semaphores[..wait_count])
            .wait_dst_stage_mask(&stages[..wait_count])
            .command_buffers(&command_buffers[..buffer_count])
            .signal_semaphores(&signals[..signal_count])
            .push_next(&mut values);
        let queue = lock(self.raw_for_copies().filter(|_| on_copy_engine).unwrap_or(self.raw()));
        let _turn = self.scheduler.gpu.between_pipelines();
        // SAFETY: the slot keeps the command buffers alive until the frame completes. Frames arrive here in order, and
        // the frames that this one waits for are already submitted.
        unsafe { self.scheduler.gpu.raw.queue_submit(*queue, &[info], vk::Fence::null()) }.during("vkQueueSubmit")
    }
}

/// Collects up to `N` items into an array, and returns it with their count.
fn to_array<T: Copy + Default, const N: usize>(items: impl Iterator<Item = T>) -> ([T; N], usize) {
    let mut array = [T::default(); N];
    let count = array.iter_mut().zip(items).map(|(place, item)| *place = item).count();
    (array, count)
}
