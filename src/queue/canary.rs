//! Canaries: events that frames set as their last command.
//!
//! A driver that resets the GPU may signal the semaphores of work that it threw away, and report no
//! error. The event then stays unset. It comes after the frame's closing barrier and touches no
//! buffer, so it needs no barrier of its own.

use crate::error::{During, Result};
use crate::process::gate;
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct Canary {
    event: vk::Event,
    /// A command buffer that only sets the event, to follow one that cannot be added to.
    pub alone: vk::CommandBuffer,
}

/// Its owner drops it only when no pending frame uses it.
pub struct Canaries {
    pub all: Vec<Canary>,
    pool: vk::CommandPool,
    gpu: Arc<Gpu>,
}

impl Canaries {
    /// `count` is above zero.
    pub fn new(gpu: &Arc<Gpu>, count: usize) -> Result<Self> {
        let (device, info) = (&gpu.raw, vk::CommandPoolCreateInfo::default().queue_family_index(gpu.physical.family));
        // SAFETY: the device has queues of this family.
        let pool = unsafe { device.create_command_pool(&info, None) }.during("vkCreateCommandPool")?;
        let mut canaries = Self { all: Vec::new(), pool, gpu: gpu.clone() };
        let info = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(count as u32);
        // SAFETY: nobody else has the pool yet, and each command buffer is begun before it is added to.
        unsafe {
            for alone in device.allocate_command_buffers(&info).during("vkAllocateCommandBuffers")? {
                let event = device.create_event(&Default::default(), None).during("vkCreateEvent")?;
                let canary = Canary { event, alone };
                canaries.all.push(canary);
                device.begin_command_buffer(alone, &Default::default()).during("vkBeginCommandBuffer")?;
                canary.encode(gpu, alone);
                device.end_command_buffer(alone).during("vkEndCommandBuffer")?;
            }
        }
        Ok(canaries)
    }
}

impl Canary {
    /// # Safety
    /// `commands` is recording, for a queue that can compute, and the canary's owner is alive.
    pub unsafe fn encode(self, gpu: &Gpu, commands: vk::CommandBuffer) {
        // To a driver this stage means the same as the bottom of the pipe. The validation layer does not see the
        // host's reset, and with any other stage it may take this for a race with the event's last setting.
        // SAFETY: by the caller's promise.
        unsafe { gpu.raw.cmd_set_event(commands, self.event, vk::PipelineStageFlags::ALL_COMMANDS) };
    }

    /// Whether its frame ran. It is then ready for another.
    ///
    /// # Safety
    /// Its frame has ended, its owner is alive, and no other thread uses it.
    pub unsafe fn take(self, gpu: &Gpu) -> Result<bool> {
        // SAFETY: by the caller's promise.
        unsafe {
            let ran = gpu.raw.get_event_status(self.event).during("vkGetEventStatus")?;
            gpu.raw.reset_event(self.event).during("vkResetEvent").map(|()| ran)
        }
    }
}

impl Drop for Canaries {
    fn drop(&mut self) {
        let Ok(_pass) = gate::enter() else { return };
        // SAFETY: its owner goes only when every queue has drained.
        unsafe {
            self.gpu.raw.destroy_command_pool(self.pool, None);
            self.all.iter().for_each(|canary| self.gpu.raw.destroy_event(canary.event, None));
        }
    }
}
