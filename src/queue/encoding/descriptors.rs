//! Binds a dispatch's buffers, with push descriptors where the device has them and from a descriptor pool otherwise.

use crate::error::{During, Result};
use crate::memory::Region;
use crate::process::gate;
use crate::shader::{MAX_BINDINGS, Pipeline};
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;

pub struct Descriptors {
    /// Null if the device has push descriptors.
    pool: vk::DescriptorPool,
    /// Scratch space for one dispatch.
    infos: Vec<vk::DescriptorBufferInfo>,
    writes: Vec<vk::WriteDescriptorSet<'static>>,
    gpu: Arc<Gpu>,
}

impl Descriptors {
    /// Reserves room for `dispatches` dispatches with `bindings` bindings in total.
    pub fn new(gpu: &Arc<Gpu>, dispatches: usize, bindings: usize) -> Result<Self> {
        let mut pool = vk::DescriptorPool::null();
        if gpu.push_descriptors.is_none() {
            let sizes = [vk::DescriptorType::STORAGE_BUFFER, vk::DescriptorType::UNIFORM_BUFFER]
                .map(|ty| vk::DescriptorPoolSize { ty, descriptor_count: bindings.max(1) as u32 });
            let info = vk::DescriptorPoolCreateInfo::default().max_sets(dispatches.max(1) as u32).pool_sizes(&sizes);
            // SAFETY: no count is zero.
            pool = unsafe { gpu.raw.create_descriptor_pool(&info, None) }.during("vkCreateDescriptorPool")?;
        }
        Ok(Self {
            pool,
            infos: Vec::with_capacity(MAX_BINDINGS),
            writes: Vec::with_capacity(MAX_BINDINGS),
            gpu: gpu.clone(),
        })
    }

    /// # Safety
    /// No pending command buffer uses a set from this pool.
    pub unsafe fn reset(&mut self) -> Result<()> {
        if self.gpu.push_descriptors.is_some() {
            return Ok(());
        }
        // SAFETY: the caller guarantees that no set is in use, and `&mut self` gives exclusive access to the pool.
        unsafe { self.gpu.raw.reset_descriptor_pool(self.pool, Default::default()) }.during("vkResetDescriptorPool")
    }

    /// # Safety
    /// `command_buffer` is in the recording state, and `regions` has one valid region for each of the pipeline's
    /// bindings.
    pub unsafe fn bind(
        &mut self,
        command_buffer: vk::CommandBuffer,
        pipeline: &Pipeline,
        regions: &[Region],
    ) -> Result<()> {
        let (device, point) = (&self.gpu.raw, vk::PipelineBindPoint::COMPUTE);
        let mut set = vk::DescriptorSet::null();
        if self.gpu.push_descriptors.is_none() {
            let layouts = [pipeline.set_layout];
            let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(self.pool).set_layouts(&layouts);
            // SAFETY: one layout gives one set. The call is raw because ash's wrapper allocates a `Vec`.
            let code = unsafe { (device.fp_v1_0().allocate_descriptor_sets)(device.handle(), &info, &mut set) };
            code.result().during("vkAllocateDescriptorSets")?;
        }

        // Vulkan forbids an empty range. With a range of one byte, an array of any wider type still has a length of
        // zero.
        self.infos.clear();
        self.infos.extend(regions.iter().map(|&Region { buffer, offset, size }| vk::DescriptorBufferInfo {
            buffer,
            offset,
            range: size.max(1),
        }));
        self.writes.clear();
        self.writes.extend(pipeline.interface.bindings.iter().zip(&self.infos).map(|(binding, info)| {
            vk::WriteDescriptorSet {
                dst_set: set,
                dst_binding: binding.number,
                descriptor_count: 1,
                descriptor_type: binding.kind.descriptor_type(),
                p_buffer_info: info,
                ..Default::default()
            }
        }));
        // SAFETY: the writes match the layout. They point into `infos`, which has not changed since they were built.
        unsafe {
            if let Some(extension) = &self.gpu.push_descriptors {
                extension.cmd_push_descriptor_set(command_buffer, point, pipeline.layout, 0, &self.writes);
            } else {
                device.update_descriptor_sets(&self.writes, &[]);
                device.cmd_bind_descriptor_sets(command_buffer, point, pipeline.layout, 0, &[set], &[]);
            }
        }
        Ok(())
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        let Ok(_pass) = gate::enter() else { return };
        // SAFETY: a command buffer is dropped only when it is not pending. The pool may be null.
        unsafe { self.gpu.raw.destroy_descriptor_pool(self.pool, None) };
    }
}
