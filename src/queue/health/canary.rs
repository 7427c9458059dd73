//! Detects dropped work. A *canary* is an event that a frame sets with its last command.
//!
//! A driver that resets the GPU may discard work, signal its semaphores anyway, and report no error. The canary then
//! stays unset. It follows the frame's final barrier and accesses no buffer, so it needs no barrier of its own.
//!
//! Where the device table says that events prove nothing, the canary is a word of host memory that the frame fills.

use crate::caps::Workaround;
use crate::error::{During, Result};
use crate::process::gate;
use crate::queue::encoding::set_event;
use crate::vulkan::{Gpu, HostWords};
use ash::vk;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct Canary {
    /// `None` for a word of memory, which only `setter` writes.
    pub event: Option<vk::Event>,
    /// A command buffer that only sets the canary. It follows a replay, whose own command buffer is fixed.
    pub setter: vk::CommandBuffer,
    index: usize,
}

/// A device's canaries. The owner must not drop them while a pending frame uses one.
pub struct Canaries {
    pub all: Vec<Canary>,
    /// One word for each canary, if they are not events.
    words: Option<HostWords>,
    pool: vk::CommandPool,
    gpu: Arc<Gpu>,
}

impl Canaries {
    /// `count` must not be zero.
    pub fn new(gpu: &Arc<Gpu>, count: usize) -> Result<Self> {
        let (device, info) = (&gpu.raw, vk::CommandPoolCreateInfo::default().queue_family_index(gpu.physical.family));
        // SAFETY: the device has queues of this family.
        let pool = unsafe { device.create_command_pool(&info, None) }.during("vkCreateCommandPool")?;
        let mut canaries = Self { all: Vec::new(), words: None, pool, gpu: gpu.clone() };
        let is_in_memory = gpu.caps().entry().needs(Workaround::MemoryCanary);
        canaries.words = is_in_memory.then(|| HostWords::new(gpu, count)).transpose()?;
        let info = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(count as u32);
        // SAFETY: no other thread has the pool yet, and each command buffer is begun before its command is encoded.
        // There is a word for each index.
        unsafe {
            let setters = device.allocate_command_buffers(&info).during("vkAllocateCommandBuffers")?;
            for (index, setter) in setters.into_iter().enumerate() {
                let event = (!is_in_memory).then(|| device.create_event(&Default::default(), None));
                let event = event.transpose().during("vkCreateEvent")?;
                canaries.all.push(Canary { event, setter, index });
                device.begin_command_buffer(setter, &Default::default()).during("vkBeginCommandBuffer")?;
                if let Some(event) = event {
                    set_event(gpu, setter, event);
                } else if let Some(words) = &canaries.words {
                    device.cmd_fill_buffer(setter, words.buffer, 4 * index as u64, 4, 1);
                    HostWords::publish(gpu, setter, vk::PipelineStageFlags::TRANSFER);
                }
                device.end_command_buffer(setter).during("vkEndCommandBuffer")?;
            }
        }
        Ok(canaries)
    }

    /// Returns whether the canary's frame ran, and resets the canary for another frame.
    ///
    /// # Safety
    /// The canary is one of these, its frame has completed, and no other thread uses it.
    pub unsafe fn take(&self, canary: Canary) -> Result<bool> {
        // SAFETY: the caller guarantees that the event or the word is alive and idle.
        unsafe {
            let Some(event) = canary.event else {
                return Ok(self.words.as_ref().is_some_and(|words| words.take(canary.index) != 0));
            };
            let ran = self.gpu.raw.get_event_status(event).during("vkGetEventStatus")?;
            self.gpu.raw.reset_event(event).during("vkResetEvent").map(|()| ran)
        }
    }
}

impl Drop for Canaries {
    fn drop(&mut self) {
        let Ok(_pass) = gate::enter() else { return };
        // SAFETY: the owner is dropped only after every queue has drained.
        unsafe {
            self.gpu.raw.destroy_command_pool(self.pool, None);
            self.all.iter().filter_map(|canary| canary.event).for_each(|event| self.gpu.raw.destroy_event(event, None));
            self.words.iter().for_each(|words| words.destroy(&self.gpu));
        }
    }
}
