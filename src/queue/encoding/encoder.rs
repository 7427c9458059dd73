//! Encodes commands into a command buffer. It inserts the barriers that they need, and skips redundant state changes.

use super::command::{AccessKinds, Action, Groups};
use super::descriptors::Descriptors;
use super::hazard::Hazards;
use crate::error::Result;
use crate::memory::Region;
use crate::shader::Pipeline;
use ash::vk::{self, AccessFlags, PipelineStageFlags as Stages};
use std::mem;

/// The stages and accesses on one side of a barrier.
#[derive(Clone, Copy)]
struct Scope {
    stages: Stages,
    reads: AccessFlags,
    writes: AccessFlags,
}

impl Scope {
    const ALL: Self =
        Self { stages: Stages::ALL_COMMANDS, reads: AccessFlags::MEMORY_READ, writes: AccessFlags::MEMORY_WRITE };

    fn of(kinds: AccessKinds) -> Self {
        let mut scope = Self { stages: Stages::empty(), reads: AccessFlags::empty(), writes: AccessFlags::empty() };
        let mut add = |used: bool, stages, reads, writes| {
            if used {
                scope =
                    Self { stages: scope.stages | stages, reads: scope.reads | reads, writes: scope.writes | writes };
            }
        };
        add(kinds.kernels, Stages::COMPUTE_SHADER, AccessFlags::SHADER_READ, AccessFlags::SHADER_WRITE);
        add(kinds.uniforms, Stages::COMPUTE_SHADER, AccessFlags::UNIFORM_READ, AccessFlags::empty());
        add(kinds.indirect, Stages::DRAW_INDIRECT, AccessFlags::INDIRECT_COMMAND_READ, AccessFlags::empty());
        add(kinds.copies, Stages::TRANSFER, AccessFlags::TRANSFER_READ, AccessFlags::TRANSFER_WRITE);
        scope
    }
}

pub struct Encoder<'a> {
    device: &'a ash::Device,
    command_buffer: vk::CommandBuffer,
    descriptors: &'a mut Descriptors,
    hazards: &'a mut Hazards,
    /// Every stage and access in this command buffer.
    scope: Scope,
    /// Whether the last command was a copy, and whether a barrier has ordered any of the current run of copies or of
    /// dispatches.
    is_copying: bool,
    run_has_barrier: bool,
    pipeline: vk::Pipeline,
    regions: &'a [Region],
    push: &'a [u8],
}

impl<'a> Encoder<'a> {
    /// # Safety
    /// `command_buffer` is in the recording state, and only this encoder writes to it. The work before it on the queue
    /// ends with the barrier of [`Self::finish`].
    pub unsafe fn new(
        device: &'a ash::Device,
        command_buffer: vk::CommandBuffer,
        descriptors: &'a mut Descriptors,
        hazards: &'a mut Hazards,
        kinds: AccessKinds,
    ) -> Self {
        hazards.clear();
        let scope = Scope::of(kinds);
        Self {
            device,
            command_buffer,
            descriptors,
            hazards,
            scope,
            is_copying: false,
            run_has_barrier: false,
            pipeline: vk::Pipeline::null(),
            regions: &[],
            push: &[],
        }
    }

    /// Returns whether a barrier was inserted before the action.
    ///
    /// # Safety
    /// The action is valid for the device, and the `kinds` given to the constructor cover its accesses.
    #[inline]
    pub unsafe fn encode(&mut self, action: Action<'a>) -> Result<bool> {
        // The common case, with no buffer addresses, avoids the slower chained iterator.
        let conflicts = match action.addressed() {
            [] => self.hazards.track(action.declared()),
            _ => self.track_with_addressed(action),
        };
        // NVIDIA's driver (580) can start a dispatch that follows a copy ahead of a barrier that precedes the copy. So where
        // the kind of command changes after a barrier, a barrier between all commands drains the GPU.
        let is_copy = matches!(action, Action::Copy { .. });
        if mem::replace(&mut self.is_copying, is_copy) != is_copy && mem::take(&mut self.run_has_barrier) {
            self.barrier(Scope::ALL, Scope::ALL);
        } else if conflicts {
            self.barrier(self.scope, self.scope);
            self.run_has_barrier = true;
        }
        // SAFETY: the caller guarantees a valid action, and the command buffer is in the recording state.
        unsafe {
            match action {
                Action::Dispatch { pipeline, regions, push, groups, .. } => {
                    self.bind(pipeline, regions, push)?;
                    match groups {
                        Groups::Direct([x, y, z]) => self.device.cmd_dispatch(self.command_buffer, x, y, z),
                        Groups::Indirect(grid) => {
                            self.device.cmd_dispatch_indirect(self.command_buffer, grid.buffer, grid.offset)
                        }
                    }
                }
                Action::Copy { from, to } => {
                    let copy = vk::BufferCopy { src_offset: from.offset, dst_offset: to.offset, size: from.size };
                    self.device.cmd_copy_buffer(self.command_buffer, from.buffer, to.buffer, &[copy]);
                }
            }
        }
        Ok(conflicts)
    }

    /// Ends the command buffer with a barrier for host reads and for all later frames. The barrier for host reads
    /// already drains the GPU, so including later frames costs nothing, and no hazard outlives its frame.
    ///
    /// A transfer-only queue has no compute stages to name. A semaphore orders the later frames that run on another
    /// queue.
    pub fn finish(self, is_transfer_only: bool) {
        let computes = !is_transfer_only;
        let all = Scope::of(AccessKinds {
            kernels: computes,
            uniforms: computes,
            indirect: computes,
            copies: true,
            long_copies: true,
        });
        self.barrier(
            self.scope,
            Scope { stages: all.stages | Stages::HOST, reads: all.reads | AccessFlags::HOST_READ, ..all },
        );
    }

    /// # Safety
    /// The regions and the push constants are valid for the pipeline.
    #[inline]
    unsafe fn bind(&mut self, pipeline: &Pipeline, regions: &'a [Region], push: &'a [u8]) -> Result<()> {
        let raw = pipeline.raw();
        let changed = self.pipeline != raw;
        // SAFETY: the caller guarantees valid arguments, and the command buffer is in the recording state.
        unsafe {
            if changed {
                self.device.cmd_bind_pipeline(self.command_buffer, vk::PipelineBindPoint::COMPUTE, raw);
            }
            if !regions.is_empty() && (changed || regions != self.regions) {
                self.descriptors.bind(self.command_buffer, pipeline, regions)?;
            }
            if !push.is_empty() && (changed || push != self.push) {
                self.device.cmd_push_constants(
                    self.command_buffer,
                    pipeline.layout,
                    vk::ShaderStageFlags::COMPUTE,
                    0,
                    push,
                );
            }
        }
        (self.pipeline, self.regions, self.push) = (raw, regions, push);
        Ok(())
    }

    #[cold]
    fn track_with_addressed(&mut self, action: Action) -> bool {
        self.hazards.track(action.accesses())
    }

    fn barrier(&self, before: Scope, after: Scope) {
        let barrier =
            vk::MemoryBarrier::default().src_access_mask(before.writes).dst_access_mask(after.reads | after.writes);
        // SAFETY: the command buffer is in the recording state, and its queue supports each of these stages.
        unsafe {
            self.device.cmd_pipeline_barrier(
                self.command_buffer,
                before.stages,
                after.stages,
                Default::default(),
                &[barrier],
                &[],
                &[],
            )
        };
    }
}
