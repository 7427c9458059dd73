//! A Vulkan command buffer, with the pools and the hazard tracker that encoding a batch needs.

use super::command::Batch;
use super::descriptors::Descriptors;
use super::encoder::Encoder;
use super::hazard::Hazards;
use super::labels::Labels;
use crate::error::{During, Result};
use crate::process::gate;
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;

/// Inserts extra Vulkan commands, such as timestamps, while a batch is encoded.
///
/// Each method may assume that its command buffer is in the recording state.
pub trait Observer {
    unsafe fn before_all(&mut self, command_buffer: vk::CommandBuffer, batch: &Batch) -> Result<()>;

    /// `after_barrier` says whether a barrier preceded the command that was just encoded.
    unsafe fn after_each(&mut self, command_buffer: vk::CommandBuffer, after_barrier: bool);
}

/// The observer that inserts nothing.
impl Observer for () {
    unsafe fn before_all(&mut self, _: vk::CommandBuffer, _: &Batch) -> Result<()> {
        Ok(())
    }

    unsafe fn after_each(&mut self, _: vk::CommandBuffer, _: bool) {}
}

/// A command buffer with its pools. The owner must not drop it while it is pending.
pub struct CommandBuffer {
    pub raw: vk::CommandBuffer,
    pool: vk::CommandPool,
    descriptors: Descriptors,
    hazards: Hazards,
    pub is_transfer_only: bool,
    gpu: Arc<Gpu>,
}

impl CommandBuffer {
    /// A command buffer for the compute family. It has room for a batch of `commands` commands with `bindings` bindings
    /// in total.
    pub fn new(gpu: &Arc<Gpu>, commands: usize, bindings: usize) -> Result<Self> {
        Self::for_family(gpu, gpu.physical.family, commands, bindings)
    }

    /// Like [`Self::new`], for any queue family that the device was opened with.
    pub fn for_family(gpu: &Arc<Gpu>, family: u32, commands: usize, bindings: usize) -> Result<Self> {
        let is_transfer_only = family != gpu.physical.family;
        let descriptors = Descriptors::new(gpu, commands, bindings)?;
        let hazards = Hazards::with_capacity(bindings + commands);
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(family);
        // SAFETY: the device has queues of this family.
        let pool = unsafe { gpu.raw.create_command_pool(&info, None) }.during("vkCreateCommandPool")?;
        let mut this =
            Self { raw: vk::CommandBuffer::null(), pool, descriptors, hazards, is_transfer_only, gpu: gpu.clone() };
        let info = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
        // SAFETY: no other thread has the pool yet.
        this.raw = unsafe { gpu.raw.allocate_command_buffers(&info) }.during("vkAllocateCommandBuffers")?[0];
        Ok(this)
    }

    /// Replaces the contents with a batch, which must not be empty. The last Vulkan command sets `last_event`, if there
    /// is one.
    ///
    /// # Safety
    /// The command buffer is not pending. The batch's commands are valid, and within the sizes given to the
    /// constructor. A transfer-only command buffer gets no event.
    pub unsafe fn encode(
        &mut self,
        batch: &Batch,
        usage: vk::CommandBufferUsageFlags,
        observer: &mut impl Observer,
        last_event: Option<vk::Event>,
    ) -> Result<()> {
        let device = &self.gpu.raw;
        // SAFETY: nothing is pending, `&mut self` gives exclusive access to the pools, and every `vkCmd` call follows
        // `vkBeginCommandBuffer`.
        unsafe {
            device.reset_command_pool(self.pool, Default::default()).during("vkResetCommandPool")?;
            self.descriptors.reset()?;
            device
                .begin_command_buffer(self.raw, &vk::CommandBufferBeginInfo::default().flags(usage))
                .during("vkBeginCommandBuffer")?;
            observer.before_all(self.raw, batch)?;
            let mut encoder = Encoder::new(device, self.raw, &mut self.descriptors, &mut self.hazards, batch.kinds);
            // Before Vulkan 1.4.321, labels were not allowed on a transfer-only queue.
            if let Some(utils) = self.gpu.debug_utils().filter(|_| !self.is_transfer_only) {
                let mut labels = Labels::new(utils, self.raw);
                for command in batch.commands() {
                    observer.after_each(self.raw, labels.around(command, || encoder.encode(command.action))?);
                }
                labels.finish();
            } else {
                for command in batch.commands() {
                    observer.after_each(self.raw, encoder.encode(command.action)?);
                }
            }
            encoder.finish(self.is_transfer_only);
            if let Some(event) = last_event {
                set_event(&self.gpu, self.raw, event);
            }
            device.end_command_buffer(self.raw).during("vkEndCommandBuffer")
        }
    }
}

impl Drop for CommandBuffer {
    fn drop(&mut self) {
        let Ok(_pass) = gate::enter() else { return };
        // SAFETY: a slot is dropped only after its queue has drained, and a replay only when no slot holds it.
        unsafe { self.gpu.raw.destroy_command_pool(self.pool, None) };
    }
}

/// Encodes a command that sets `event` once all earlier commands have completed.
///
/// # Safety
/// `command_buffer` is in the recording state and is for a compute queue, and the event outlives its submissions.
pub unsafe fn set_event(gpu: &Gpu, command_buffer: vk::CommandBuffer, event: vk::Event) {
    // To a driver this stage means the same as `BOTTOM_OF_PIPE`. The validation layer does not see the host reset the
    // event, so with any other stage it may report a race with the previous command that set it.
    // SAFETY: the caller guarantees the command buffer's state and the event's lifetime.
    unsafe { gpu.raw.cmd_set_event(command_buffer, event, vk::PipelineStageFlags::ALL_COMMANDS) };
}
