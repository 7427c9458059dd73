//! Turns commands into Vulkan's, with the barriers that they need and no state set twice.

use super::descriptors::Descriptors;
use super::hazard::Hazards;
use super::packet::{Command, Groups, Uses};
use crate::error::Result;
use crate::memory::Region;
use crate::shader::Pipeline;
use ash::vk::{self, AccessFlags, PipelineStageFlags as Stages};

/// One side of a barrier.
#[derive(Clone, Copy)]
struct Scope {
    stages: Stages,
    reads: AccessFlags,
    writes: AccessFlags,
}

impl Scope {
    fn of(uses: Uses) -> Self {
        let mut scope = Self { stages: Stages::empty(), reads: AccessFlags::empty(), writes: AccessFlags::empty() };
        let mut add = |used: bool, stages, reads, writes| {
            if used {
                scope =
                    Self { stages: scope.stages | stages, reads: scope.reads | reads, writes: scope.writes | writes };
            }
        };
        add(uses.kernels, Stages::COMPUTE_SHADER, AccessFlags::SHADER_READ, AccessFlags::SHADER_WRITE);
        add(uses.uniforms, Stages::COMPUTE_SHADER, AccessFlags::UNIFORM_READ, AccessFlags::empty());
        add(uses.indirect, Stages::DRAW_INDIRECT, AccessFlags::INDIRECT_COMMAND_READ, AccessFlags::empty());
        add(uses.copies, Stages::TRANSFER, AccessFlags::TRANSFER_READ, AccessFlags::TRANSFER_WRITE);
        scope
    }
}

pub struct Encoder<'a> {
    device: &'a ash::Device,
    commands: vk::CommandBuffer,
    descriptors: &'a mut Descriptors,
    hazards: &'a mut Hazards,
    /// All that this command buffer does.
    scope: Scope,
    pipeline: vk::Pipeline,
    regions: &'a [Region],
    push: &'a [u8],
}

impl<'a> Encoder<'a> {
    /// # Safety
    /// `commands` is recording and is the encoder's alone. Whatever ran before it ended with
    /// [`Self::finish`]'s barrier.
    pub unsafe fn new(
        device: &'a ash::Device,
        commands: vk::CommandBuffer,
        descriptors: &'a mut Descriptors,
        hazards: &'a mut Hazards,
        uses: Uses,
    ) -> Self {
        hazards.clear();
        let scope = Scope::of(uses);
        Self { device, commands, descriptors, hazards, scope, pipeline: vk::Pipeline::null(), regions: &[], push: &[] }
    }

    /// The result says whether a barrier came before the command.
    ///
    /// # Safety
    /// The command is valid for the device, and is of a kind that `uses` named.
    #[inline]
    pub unsafe fn encode(&mut self, command: Command<'a>) -> Result<bool> {
        // Apart, so that the usual command does not walk the longer iterator.
        let conflicts = match command.reached() {
            [] => self.hazards.admit(command.named()),
            _ => self.admit_all(command),
        };
        if conflicts {
            self.barrier(self.scope);
        }
        // SAFETY: the command is valid, by the caller's promise, and `commands` is recording.
        unsafe {
            match command {
                Command::Dispatch { pipeline, regions, push, groups, .. } => {
                    self.bind(pipeline, regions, push)?;
                    match groups {
                        Groups::Direct([x, y, z]) => self.device.cmd_dispatch(self.commands, x, y, z),
                        Groups::Indirect(grid) => {
                            self.device.cmd_dispatch_indirect(self.commands, grid.buffer, grid.offset)
                        }
                    }
                }
                Command::Copy { from, to } => {
                    let copy = vk::BufferCopy { src_offset: from.offset, dst_offset: to.offset, size: from.size };
                    self.device.cmd_copy_buffer(self.commands, from.buffer, to.buffer, &[copy]);
                }
            }
        }
        Ok(conflicts)
    }

    /// Settles everything, for the host and for later frames. The host's barrier drains the GPU
    /// anyway, so including later frames costs nothing, and no hazard outlives its frame.
    ///
    /// A queue that only copies has no other stages, and a semaphore settles what follows on another queue.
    pub fn finish(self, only_copies: bool) {
        let computes = !only_copies;
        let all = Scope::of(Uses {
            kernels: computes,
            uniforms: computes,
            indirect: computes,
            copies: true,
            long_copies: true,
        });
        self.barrier(Scope { stages: all.stages | Stages::HOST, reads: all.reads | AccessFlags::HOST_READ, ..all });
    }

    /// # Safety
    /// The regions and the push constants are valid for the pipeline.
    #[inline]
    unsafe fn bind(&mut self, pipeline: &Pipeline, regions: &'a [Region], push: &'a [u8]) -> Result<()> {
        let changed = self.pipeline != pipeline.raw;
        // SAFETY: by the caller's promise, and `commands` is recording.
        unsafe {
            if changed {
                self.device.cmd_bind_pipeline(self.commands, vk::PipelineBindPoint::COMPUTE, pipeline.raw);
            }
            if !regions.is_empty() && (changed || regions != self.regions) {
                self.descriptors.bind(self.commands, pipeline, regions)?;
            }
            if !push.is_empty() && (changed || push != self.push) {
                self.device.cmd_push_constants(self.commands, pipeline.layout, vk::ShaderStageFlags::COMPUTE, 0, push);
            }
        }
        (self.pipeline, self.regions, self.push) = (pipeline.raw, regions, push);
        Ok(())
    }

    #[cold]
    fn admit_all(&mut self, command: Command) -> bool {
        self.hazards.admit(command.accesses())
    }

    fn barrier(&self, after: Scope) {
        let before = self.scope;
        let barrier =
            vk::MemoryBarrier::default().src_access_mask(before.writes).dst_access_mask(after.reads | after.writes);
        // SAFETY: `commands` is recording, and a compute queue has each of these stages.
        unsafe {
            self.device.cmd_pipeline_barrier(
                self.commands,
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
