//! A command buffer, with the pools that recording a batch into it needs.

use super::canary::Canary;
use super::descriptors::Descriptors;
use super::encoder::Encoder;
use super::hazard::Hazards;
use super::labels::Labels;
use super::packet::Batch;
use crate::error::{During, Result};
use crate::process::gate;
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;

/// Adds commands of its own, such as timestamps, around a batch's.
///
/// Each method may assume that it is given a command buffer that is recording, and is not pending.
pub trait Observer {
    unsafe fn before_all(&mut self, commands: vk::CommandBuffer, batch: &Batch) -> Result<()>;

    /// `waited` says whether a barrier came before the packet.
    unsafe fn after_each(&mut self, commands: vk::CommandBuffer, waited: bool);
}

/// Adds nothing.
impl Observer for () {
    unsafe fn before_all(&mut self, _: vk::CommandBuffer, _: &Batch) -> Result<()> {
        Ok(())
    }

    unsafe fn after_each(&mut self, _: vk::CommandBuffer, _: bool) {}
}

/// Its owner drops it only when it is not pending.
pub struct Commands {
    pub raw: vk::CommandBuffer,
    pool: vk::CommandPool,
    descriptors: Descriptors,
    hazards: Hazards,
    pub only_copies: bool,
    gpu: Arc<Gpu>,
}

impl Commands {
    /// With room for batches of this many packets, and this many bindings among them.
    pub fn new(gpu: &Arc<Gpu>, packets: usize, bindings: usize) -> Result<Self> {
        Self::for_family(gpu, gpu.physical.family, packets, bindings)
    }

    /// For one of the families that the device was opened with.
    pub fn for_family(gpu: &Arc<Gpu>, family: u32, packets: usize, bindings: usize) -> Result<Self> {
        let only_copies = family != gpu.physical.family;
        let (descriptors, hazards) =
            (Descriptors::new(gpu, packets, bindings)?, Hazards::with_capacity(bindings + packets));
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(family);
        // SAFETY: the device has queues of this family.
        let pool = unsafe { gpu.raw.create_command_pool(&info, None) }.during("vkCreateCommandPool")?;
        let mut commands =
            Self { raw: vk::CommandBuffer::null(), pool, descriptors, hazards, only_copies, gpu: gpu.clone() };
        let info = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
        // SAFETY: nobody else has the pool yet.
        commands.raw = unsafe { gpu.raw.allocate_command_buffers(&info) }.during("vkAllocateCommandBuffers")?[0];
        Ok(commands)
    }

    /// Replaces the contents with a batch, which is not empty.
    ///
    /// # Safety
    /// The command buffer is not pending, and the batch's commands are valid and within its room. A queue
    /// that only copies is given no canary.
    pub unsafe fn record(
        &mut self,
        batch: &Batch,
        usage: vk::CommandBufferUsageFlags,
        observer: &mut impl Observer,
        canary: Option<Canary>,
    ) -> Result<()> {
        let device = &self.gpu.raw;
        // SAFETY: nothing here is pending, `&mut self` is sole access to it, and every call after the
        // beginning goes to a command buffer that is recording.
        unsafe {
            device.reset_command_pool(self.pool, Default::default()).during("vkResetCommandPool")?;
            self.descriptors.reset()?;
            device
                .begin_command_buffer(self.raw, &vk::CommandBufferBeginInfo::default().flags(usage))
                .during("vkBeginCommandBuffer")?;
            observer.before_all(self.raw, batch)?;
            let mut encoder = Encoder::new(device, self.raw, &mut self.descriptors, &mut self.hazards, batch.uses);
            // Before Vulkan 1.4.321, labels were not allowed on a queue that only copies.
            if let Some(utils) = self.gpu.debug_utils().filter(|_| !self.only_copies) {
                let mut labels = Labels::new(utils, self.raw);
                for packet in batch.packets() {
                    observer.after_each(self.raw, labels.around(packet, || encoder.encode(packet.command))?);
                }
                labels.finish();
            } else {
                for packet in batch.packets() {
                    observer.after_each(self.raw, encoder.encode(packet.command)?);
                }
            }
            encoder.finish(self.only_copies);
            if let Some(canary) = canary {
                canary.encode(&self.gpu, self.raw);
            }
            device.end_command_buffer(self.raw).during("vkEndCommandBuffer")
        }
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        let Ok(_pass) = gate::enter() else { return };
        // SAFETY: a slot goes only when its queue has drained, and a replay only when no slot holds it.
        unsafe { self.gpu.raw.destroy_command_pool(self.pool, None) };
    }
}
