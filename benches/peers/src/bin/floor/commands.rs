//! Recording of command buffers.

use crate::{gpu::Gpu, memory::Buffer};
use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use lapilli_peers::common::Outcome;
use std::ops::Range;

const COMPUTE: vk::PipelineBindPoint = vk::PipelineBindPoint::COMPUTE;

#[derive(Clone, Copy)]
pub struct Commands<'a> {
    pub raw: vk::CommandBuffer,
    gpu: &'a Gpu,
}

/// A command buffer between its beginning and its end.
pub struct Recorder<'a> {
    raw: vk::CommandBuffer,
    device: &'a ash::Device,
    layout: vk::PipelineLayout,
}

impl Gpu {
    pub fn commands(&self) -> Outcome<Commands<'_>> {
        let info = vk::CommandBufferAllocateInfo::default().command_pool(self.queue.pool).command_buffer_count(1);
        // SAFETY: only the main thread uses the pool.
        Ok(Commands { raw: unsafe { self.device.allocate_command_buffers(&info)?[0] }, gpu: self })
    }

    /// Records `body`, runs it and waits: for the work around a timed part.
    pub fn run(&self, body: impl FnOnce(&Recorder)) -> Outcome {
        self.queue.run(self.commands()?.record(body)?)
    }
}

impl Commands<'_> {
    /// Records `body`, then makes its writes visible to the host and to later submissions.
    pub fn record(self, body: impl FnOnce(&Recorder)) -> Outcome<Self> {
        let recorder = Recorder { raw: self.raw, device: &self.gpu.device, layout: self.gpu.layout };
        // SAFETY: the pool allows a reset, and by the rule of order the buffer is not pending.
        unsafe { self.gpu.device.begin_command_buffer(self.raw, &Default::default())? };
        body(&recorder);
        recorder.barrier(Stage::ALL_COMMANDS, Stage::ALL_COMMANDS | Stage::HOST);
        // SAFETY: begun above.
        unsafe { self.gpu.device.end_command_buffer(self.raw)? };
        Ok(self)
    }
}

impl Recorder<'_> {
    pub fn barrier(&self, before: Stage, after: Stage) {
        let access = |stage| match stage {
            Stage::COMPUTE_SHADER => (Access::SHADER_READ, Access::SHADER_WRITE),
            Stage::TRANSFER => (Access::TRANSFER_READ, Access::TRANSFER_WRITE),
            _ => (Access::MEMORY_READ, Access::MEMORY_WRITE),
        };
        let ((_, written), (read, write)) = (access(before), access(after));
        let global = [vk::MemoryBarrier::default().src_access_mask(written).dst_access_mask(read | write)];
        // SAFETY: each access is one that its stage supports.
        unsafe { self.device.cmd_pipeline_barrier(self.raw, before, after, Default::default(), &global, &[], &[]) }
    }

    pub fn pipeline(&self, pipeline: vk::Pipeline) {
        // SAFETY: every pipeline here is a compute pipeline, and is never destroyed.
        unsafe { self.device.cmd_bind_pipeline(self.raw, COMPUTE, pipeline) }
    }

    /// Binds `set`, with its first buffer moved on by `offset` bytes.
    pub fn bind(&self, set: vk::DescriptorSet, offset: usize) {
        // SAFETY: every set has the one layout. The cases' offsets are multiples of 1 KiB, within the buffer.
        unsafe { self.device.cmd_bind_descriptor_sets(self.raw, COMPUTE, self.layout, 0, &[set], &[offset as u32, 0]) }
    }

    pub fn dispatch(&self, x: usize, y: usize) {
        // SAFETY: the cases bind a pipeline and a set first, and size the grid by the bound range.
        unsafe { self.device.cmd_dispatch(self.raw, x as u32, y as u32, 1) }
    }

    pub fn fill(&self, buffer: &Buffer, bytes: Range<usize>, word: u32) {
        // SAFETY: the cases fill whole words within the buffer.
        unsafe { self.device.cmd_fill_buffer(self.raw, buffer.raw, bytes.start as u64, bytes.len() as u64, word) }
    }

    pub fn copy(&self, from: &Buffer, to: &Buffer, size: usize) {
        self.copy_at(from, 0, to, 0, size);
    }

    pub fn copy_at(&self, from: &Buffer, from_offset: usize, to: &Buffer, to_offset: usize, size: usize) {
        let region = vk::BufferCopy { src_offset: from_offset as u64, dst_offset: to_offset as u64, size: size as u64 };
        // SAFETY: the cases copy between two different buffers, and within both.
        unsafe { self.device.cmd_copy_buffer(self.raw, from.raw, to.raw, &[region]) }
    }

    /// Records `body` between the timestamps 0 and 1 of `queries`.
    pub fn timed(&self, queries: vk::QueryPool, body: impl FnOnce(&Self)) {
        // SAFETY: the pool holds two timestamps, and both are reset before they are written.
        unsafe {
            self.device.cmd_reset_query_pool(self.raw, queries, 0, 2);
            self.device.cmd_write_timestamp(self.raw, Stage::BOTTOM_OF_PIPE, queries, 0);
            body(self);
            self.device.cmd_write_timestamp(self.raw, Stage::BOTTOM_OF_PIPE, queries, 1);
        }
    }
}
