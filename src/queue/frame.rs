//! The slots of the frames in flight, and the submission of a frame from one.

use super::descriptors::Descriptors;
use super::encoder::Encoder;
use super::hazard::Hazards;
use super::packet::{Batch, MAX_REGIONS};
use super::timing::{Tally, Timer};
use crate::error::{During, Result};
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;

/// One frame runs, one waits behind it, and one is being recorded.
pub const FRAMES: usize = 3;

pub struct Frames {
    slots: [Slot; FRAMES],
    hazards: Hazards,
    /// Present while a profile is being taken.
    tally: Option<Tally>,
    /// Vulkan wants one user of a queue at a time, which `&mut self` provides.
    queue: vk::Queue,
}

struct Slot {
    /// The slot's last frame.
    frame: u64,
    /// That frame's packets, which keep its pipelines alive.
    batch: Batch,
    pool: vk::CommandPool,
    commands: vk::CommandBuffer,
    descriptors: Descriptors,
    timer: Timer,
    gpu: Arc<Gpu>,
}

impl Frames {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        Ok(Self {
            slots: [Slot::new(gpu)?, Slot::new(gpu)?, Slot::new(gpu)?],
            hazards: Hazards::with_capacity(MAX_REGIONS),
            tally: None,
            // SAFETY: the device was opened with one queue of this family.
            queue: unsafe { gpu.raw.get_device_queue(gpu.physical.family, 0) },
        })
    }

    /// Submits the batch that `fill` swaps for an empty one, to signal `frame` on the timeline.
    ///
    /// # Safety
    /// The frame `FRAMES` before this one has ended, and the batch's commands are valid.
    pub unsafe fn submit(&mut self, frame: u64, timeline: vk::Semaphore, fill: impl FnOnce(&mut Batch)) -> Result<()> {
        let slot = &mut self.slots[frame as usize % FRAMES];
        // SAFETY: the slot's last frame has ended.
        unsafe { slot.timer.collect(&slot.batch, self.tally.as_mut())? };
        slot.batch.clear();
        fill(&mut slot.batch);
        slot.frame = frame;
        // SAFETY: by the caller's promises.
        unsafe { slot.record(&mut self.hazards, self.tally.is_some())? };

        let (commands, semaphores, values) = ([slot.commands], [timeline], [frame]);
        let mut signal = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&values);
        let info =
            vk::SubmitInfo::default().command_buffers(&commands).signal_semaphores(&semaphores).push_next(&mut signal);
        // SAFETY: the commands were just recorded, and frames are submitted in the order of their numbers.
        unsafe { slot.gpu.raw.queue_submit(self.queue, &[info], vk::Fence::null()) }.during("vkQueueSubmit")
    }
}

#[cfg(feature = "profile")]
impl Frames {
    pub fn start_timing(&mut self) -> bool {
        let idle = self.tally.is_none();
        self.tally.get_or_insert_default();
        idle
    }

    /// # Safety
    /// The frames up to `completed` have ended.
    pub unsafe fn stop_timing(&mut self, completed: u64) -> Result<Tally> {
        let mut tally = self.tally.take().unwrap_or_default();
        let mut result = Ok(());
        for slot in &mut self.slots {
            // SAFETY: only frames that have ended are read; the times of the others are dropped.
            result =
                result.and(unsafe { slot.timer.collect(&slot.batch, (slot.frame <= completed).then_some(&mut tally)) });
        }
        result.map(|()| tally)
    }
}

impl Slot {
    fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let (descriptors, timer) = (Descriptors::new(gpu)?, Timer::new(gpu));
        let info = vk::CommandPoolCreateInfo::default()
            .queue_family_index(gpu.physical.family)
            .flags(vk::CommandPoolCreateFlags::TRANSIENT);
        // SAFETY: the device has a queue of this family.
        let pool = unsafe { gpu.raw.create_command_pool(&info, None) }.during("vkCreateCommandPool")?;
        let commands = vk::CommandBuffer::null();
        let mut slot = Self { frame: 0, batch: Batch::new(), pool, commands, descriptors, timer, gpu: gpu.clone() };
        let info = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
        // SAFETY: nobody else has the pool yet.
        slot.commands = unsafe { gpu.raw.allocate_command_buffers(&info) }.during("vkAllocateCommandBuffers")?[0];
        Ok(slot)
    }

    /// # Safety
    /// The slot's last frame has ended, and the batch's commands are valid.
    unsafe fn record(&mut self, hazards: &mut Hazards, timed: bool) -> Result<()> {
        let (device, commands) = (&self.gpu.raw, self.commands);
        let begin = vk::CommandBufferBeginInfo::default().flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        // SAFETY: nothing of the slot's is pending, `&mut self` is sole access to it, and every call after
        // the beginning goes to a command buffer that is recording.
        unsafe {
            device.reset_command_pool(self.pool, Default::default()).during("vkResetCommandPool")?;
            self.descriptors.reset()?;
            device.begin_command_buffer(commands, &begin).during("vkBeginCommandBuffer")?;
            if timed {
                self.timer.start(commands, &self.batch)?;
            }
            let mut encoder = Encoder::new(device, commands, &mut self.descriptors, hazards, self.batch.uses);
            for (command, _) in self.batch.commands() {
                encoder.encode(command)?;
                self.timer.mark(commands);
            }
            encoder.finish();
            device.end_command_buffer(commands).during("vkEndCommandBuffer")
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // SAFETY: a queue is dropped only when it has drained.
        unsafe { self.gpu.raw.destroy_command_pool(self.pool, None) };
    }
}
