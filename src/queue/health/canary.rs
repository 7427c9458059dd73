//! Detects dropped work. A *canary* is an event that a frame sets with its last command.
//!
//! A driver that resets the GPU may discard work, signal its semaphores anyway, and report no error. The canary then
//! stays unset. It follows the frame's final barrier and accesses no buffer, so it needs no barrier of its own.

use crate::error::{During, Result};
use crate::process::gate;
use crate::queue::encoding::set_event;
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct Canary {
    pub event: vk::Event,
    /// A command buffer that only sets the event. It is submitted after a replay, whose own command buffer is fixed.
    pub setter: vk::CommandBuffer,
}

/// The owner must not drop it while a pending frame uses one of the canaries.
pub struct Canaries {
    pub all: Vec<Canary>,
    pool: vk::CommandPool,
    gpu: Arc<Gpu>,
}

impl Canaries {
    /// `count` must not be zero.
    pub fn new(gpu: &Arc<Gpu>, count: usize) -> Result<Self> {
        let (device, info) = (&gpu.raw, vk::CommandPoolCreateInfo::default().queue_family_index(gpu.physical.family));
        // SAFETY: the device has queues of this family.
        let pool = unsafe { device.create_command_pool(&info, None) }.during("vkCreateCommandPool")?;
        let mut canaries = Self { all: Vec::new(), pool, gpu: gpu.clone() };
        let info = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(count as u32);
        // SAFETY: no other thread has the pool yet, and each command buffer is begun before its command is encoded.
        unsafe {
            for setter in device.allocate_command_buffers(&info).during("vkAllocateCommandBuffers")? {
                let event = device.create_event(&Default::default(), None).during("vkCreateEvent")?;
                let canary = Canary { event, setter };
                canaries.all.push(canary);
                device.begin_command_buffer(setter, &Default::default()).during("vkBeginCommandBuffer")?;
                set_event(gpu, setter, event);
                device.end_command_buffer(setter).during("vkEndCommandBuffer")?;
            }
        }
        Ok(canaries)
    }
}

impl Canary {
    /// Returns whether the canary's frame ran, and resets the canary for another frame.
    ///
    /// # Safety
    /// The frame has completed, the [`Canaries`] are alive, and no other thread uses this canary.
    pub unsafe fn take(self, gpu: &Gpu) -> Result<bool> {
        // SAFETY: the caller guarantees that the event is alive and idle.
        unsafe {
            let ran = gpu.raw.get_event_status(self.event).during("vkGetEventStatus")?;
            gpu.raw.reset_event(self.event).during("vkResetEvent").map(|()| ran)
        }
    }
}

impl Drop for Canaries {
    fn drop(&mut self) {
        let Ok(_pass) = gate::enter() else { return };
        // SAFETY: the owner is dropped only after every queue has drained.
        unsafe {
            self.gpu.raw.destroy_command_pool(self.pool, None);
            self.all.iter().for_each(|canary| self.gpu.raw.destroy_event(canary.event, None));
        }
    }
}
