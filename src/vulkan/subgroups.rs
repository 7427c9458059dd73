//! Checks that subgroups have the size that the driver reports, on devices for which the device table asks for that.
//!
//! The answer changes the device's caps, so the check runs before the queues and the memory pools exist.

use super::{Gpu, HostWords};
use crate::cache::Kind;
use crate::caps::{Feature, Restriction, Workaround};
use crate::error::{During, Error, Result};
use crate::sync::lock;
use ash::vk;
use std::time::Duration;

const SPIRV: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/core/subgroups.spv"));

/// As in `subgroups.comp`. Every device allows a workgroup of this size, and no subgroup is larger.
const INVOCATIONS: usize = 128;
const WORDS_EACH: usize = 4;

/// The kernel takes microseconds, but may queue behind an application's work.
const TIMEOUT: Duration = Duration::from_secs(60);

impl Gpu {
    /// Turns off the features that depend on the subgroup size, if the device runs another size than it reports. The
    /// result of the check is cached on disk.
    pub fn with_checked_subgroups(mut self) -> Result<Self> {
        let (caps, size) = (self.caps(), self.caps().subgroup_size());
        let is_in_doubt = caps.entry().needs(Workaround::CheckSubgroups) && caps.has(Feature::FullSubgroups);
        if !is_in_doubt || !self.physical.reported.has(Feature::SubgroupArithmetic) {
            return Ok(self);
        }
        let record = self.cache.as_ref().map(|cache| (cache.folder(), cache.key(Kind::Subgroups, size)));
        let is_right = match record.and_then(|(folder, key)| folder.load(key)).as_deref() {
            Some(&[stored]) => stored == 1,
            _ => match observe(&self) {
                Ok(places) => {
                    let is_right = are_full(&places, size);
                    self.log.info(format_args!("checked the subgroup size"));
                    record.inspect(|(folder, key)| folder.store(*key, &[is_right.into()]));
                    is_right
                }
                Err(error @ Error::Timeout { .. }) => {
                    // The GPU may still run the kernel.
                    std::mem::forget(self);
                    return Err(error);
                }
                Err(error) => return Err(error),
            },
        };
        if !is_right {
            self.log.warn(format_args!(
                "the driver reports subgroups of {size} and runs others, so kernels do without them"
            ));
            for feature in [Feature::FullSubgroups, Feature::CooperativeMatrix] {
                self.physical.adapter.caps.restrict(Restriction::Without(feature));
            }
        }
        Ok(self)
    }
}

/// Whether every invocation has a distinct subgroup and lane, and every subgroup's sum counts `size` invocations.
fn are_full(places: &[[u32; WORDS_EACH]], size: u32) -> bool {
    let mut found: Vec<_> = places.iter().map(|&[subgroup, lane, count, _]| (subgroup, lane, count)).collect();
    found.sort_unstable();
    found.into_iter().eq((0..INVOCATIONS as u32).map(|index| (index / size, index % size, size)))
}

/// Runs `subgroups.comp`, and returns its output. After a timeout, everything that the kernel uses is leaked.
fn observe(gpu: &Gpu) -> Result<Vec<[u32; WORDS_EACH]>> {
    let (words, mut objects) = (HostWords::new(gpu, INVOCATIONS * WORDS_EACH)?, Objects::default());
    let result = objects.create_pipeline(gpu).and_then(|()| objects.run(gpu, words.buffer));
    if let Err(error @ Error::Timeout { .. }) = result {
        return Err(error);
    }
    // SAFETY: the kernel has ended or was never submitted, and the indices are within the words.
    unsafe {
        let places = (0..INVOCATIONS).map(|i| std::array::from_fn(|word| words.take(i * WORDS_EACH + word))).collect();
        objects.destroy(gpu);
        words.destroy(gpu);
        result.map(|()| places)
    }
}

/// The Vulkan objects of the check. Each is null until it is created.
#[derive(Default)]
struct Objects {
    module: vk::ShaderModule,
    set_layout: vk::DescriptorSetLayout,
    layout: vk::PipelineLayout,
    pipeline: vk::Pipeline,
    descriptors: vk::DescriptorPool,
    commands: vk::CommandPool,
    fence: vk::Fence,
}

const STORAGE: vk::DescriptorType = vk::DescriptorType::STORAGE_BUFFER;

impl Objects {
    fn create_pipeline(&mut self, gpu: &Gpu) -> Result<()> {
        let (device, compute) = (&gpu.raw, vk::ShaderStageFlags::COMPUTE);
        let code: Vec<u32> = bytemuck::pod_collect_to_vec(SPIRV);
        let binding = vk::DescriptorSetLayoutBinding::default().descriptor_type(STORAGE).descriptor_count(1);
        let bindings = [binding.stage_flags(compute)];
        // SAFETY: the code is shaderc's output, with one storage binding. The device has its subgroup operations and
        // full subgroups, whose size divides the workgroup's.
        unsafe {
            let info = vk::ShaderModuleCreateInfo::default().code(&code);
            self.module = device.create_shader_module(&info, None).during("vkCreateShaderModule")?;
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            self.set_layout = device.create_descriptor_set_layout(&info, None).during("vkCreateDescriptorSetLayout")?;
            let sets = [self.set_layout];
            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets);
            self.layout = device.create_pipeline_layout(&info, None).during("vkCreatePipelineLayout")?;

            let mut required = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default()
                .required_subgroup_size(gpu.caps().subgroup_size());
            let mut stage = vk::PipelineShaderStageCreateInfo::default()
                .flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS)
                .stage(compute)
                .module(self.module)
                .name(c"main");
            if gpu.caps().max_pinned_subgroups.is_some() {
                stage = stage.push_next(&mut required);
            }
            let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(self.layout);
            let made = device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            self.pipeline = made.map_err(|(_, code)| code).during("vkCreateComputePipelines")?[0];
        }
        Ok(())
    }

    /// Runs one workgroup, and waits for it.
    fn run(&mut self, gpu: &Gpu, buffer: vk::Buffer) -> Result<()> {
        let (device, compute) = (&gpu.raw, vk::PipelineBindPoint::COMPUTE);
        let (sizes, layouts) = ([vk::DescriptorPoolSize { ty: STORAGE, descriptor_count: 1 }], [self.set_layout]);
        let whole = [vk::DescriptorBufferInfo { buffer, offset: 0, range: vk::WHOLE_SIZE }];
        // SAFETY: every object is this device's and is new, the buffer has room for the workgroup, and the queue is
        // locked.
        unsafe {
            let info = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
            self.descriptors = device.create_descriptor_pool(&info, None).during("vkCreateDescriptorPool")?;
            let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(self.descriptors).set_layouts(&layouts);
            let sets = device.allocate_descriptor_sets(&info).during("vkAllocateDescriptorSets")?;
            let write = vk::WriteDescriptorSet::default().dst_set(sets[0]).descriptor_type(STORAGE).buffer_info(&whole);
            device.update_descriptor_sets(&[write], &[]);

            let info = vk::CommandPoolCreateInfo::default().queue_family_index(gpu.physical.family);
            self.commands = device.create_command_pool(&info, None).during("vkCreateCommandPool")?;
            let info = vk::CommandBufferAllocateInfo::default().command_pool(self.commands).command_buffer_count(1);
            let commands = device.allocate_command_buffers(&info).during("vkAllocateCommandBuffers")?;
            device.begin_command_buffer(commands[0], &Default::default()).during("vkBeginCommandBuffer")?;
            device.cmd_bind_pipeline(commands[0], compute, self.pipeline);
            device.cmd_bind_descriptor_sets(commands[0], compute, self.layout, 0, &sets, &[]);
            device.cmd_dispatch(commands[0], 1, 1, 1);
            HostWords::publish(gpu, commands[0], vk::PipelineStageFlags::COMPUTE_SHADER);
            device.end_command_buffer(commands[0]).during("vkEndCommandBuffer")?;

            self.fence = device.create_fence(&Default::default(), None).during("vkCreateFence")?;
            let submission = vk::SubmitInfo::default().command_buffers(&commands);
            device.queue_submit(*lock(&gpu.queues[0]), &[submission], self.fence).during("vkQueueSubmit")?;
            match device.wait_for_fences(&[self.fence], true, TIMEOUT.as_nanos() as u64) {
                Err(vk::Result::TIMEOUT) => {
                    Err(Error::Timeout { waited: TIMEOUT, work: Some("the check of the subgroup size".to_owned()) })
                }
                result => result.during("vkWaitForFences"),
            }
        }
    }

    /// # Safety
    /// No pending work uses them.
    unsafe fn destroy(self, gpu: &Gpu) {
        // SAFETY: by the caller's promise, and null handles may be destroyed.
        unsafe {
            gpu.raw.destroy_fence(self.fence, None);
            gpu.raw.destroy_command_pool(self.commands, None);
            gpu.raw.destroy_descriptor_pool(self.descriptors, None);
            gpu.raw.destroy_pipeline(self.pipeline, None);
            gpu.raw.destroy_pipeline_layout(self.layout, None);
            gpu.raw.destroy_descriptor_set_layout(self.set_layout, None);
            gpu.raw.destroy_shader_module(self.module, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_full_subgroups_of_the_reported_size_pass() {
        let places = |size: u32, count| Vec::from_iter((0..128).rev().map(|i| [i / size, i % size, count, 0]));
        assert!(are_full(&places(32, 32), 32) && are_full(&places(4, 4), 4));
        assert!(!are_full(&places(32, 16), 32) && !are_full(&places(16, 16), 32) && !are_full(&places(64, 64), 32));
        assert!(!are_full(&[[0, 0, 32, 0]; 128], 32));
    }
}
