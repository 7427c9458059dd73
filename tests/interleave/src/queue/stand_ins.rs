//! Command buffers, replays and canaries for the [driver](crate::driver), which runs a copy by noting its offset.

use super::encoding::{Action, Batch};
use crate::driver::{Gpu, Step};
use crate::error::Result;
use ash::vk::{self, Handle};
use std::sync::Arc;

pub trait Observer {
    unsafe fn before_all(&mut self, command_buffer: vk::CommandBuffer, batch: &Batch) -> Result<()>;
    unsafe fn after_each(&mut self, command_buffer: vk::CommandBuffer, after_barrier: bool);
}

pub struct CommandBuffer {
    pub raw: vk::CommandBuffer,
    pub is_transfer_only: bool,
    gpu: Arc<Gpu>,
}

impl CommandBuffer {
    pub fn new(gpu: &Arc<Gpu>, commands: usize, bindings: usize) -> Result<Self> {
        Self::for_family(gpu, 0, commands, bindings)
    }

    pub fn for_family(gpu: &Arc<Gpu>, family: u32, _commands: usize, _bindings: usize) -> Result<Self> {
        Ok(Self { raw: gpu.raw.command_buffer(Vec::new()), is_transfer_only: family != 0, gpu: gpu.clone() })
    }

    pub unsafe fn encode<O>(
        &mut self,
        batch: &Batch,
        _: vk::CommandBufferUsageFlags,
        _: &mut O,
        last_event: Option<vk::Event>,
    ) -> Result<()> {
        self.gpu.raw.record(self.raw, steps(batch).chain(last_event.map(Step::Set)).collect());
        Ok(())
    }
}

fn steps(batch: &Batch) -> impl Iterator<Item = Step> {
    batch.commands().map(|command| match command.action {
        Action::Copy { to, .. } => Step::Job(to.offset),
        Action::Dispatch { .. } => unreachable!("there are no pipelines"),
    })
}

pub struct Replay(vk::CommandBuffer, Arc<Batch>);

impl Replay {
    pub fn new(gpu: &Gpu, batch: Batch) -> Self {
        Self(gpu.raw.command_buffer(steps(&batch).collect()), Arc::new(batch))
    }

    pub fn raw(&self) -> vk::CommandBuffer {
        self.0
    }

    pub fn batch(&self) -> &Arc<Batch> {
        &self.1
    }
}

#[derive(Clone, Copy)]
pub struct Canary {
    pub event: Option<vk::Event>,
    pub setter: vk::CommandBuffer,
    mark: vk::Event,
}

pub struct Canaries {
    pub all: Vec<Canary>,
    gpu: Arc<Gpu>,
}

impl Canaries {
    /// Every other one acts as a word of memory, which only its own command buffer sets.
    pub fn new(gpu: &Arc<Gpu>, count: usize) -> Result<Self> {
        let canary = |index| {
            let mark = vk::Event::from_raw(index);
            Canary {
                event: (index % 2 == 0).then_some(mark),
                setter: gpu.raw.command_buffer(vec![Step::Set(mark)]),
                mark,
            }
        };
        Ok(Self { all: (0..count as u64).map(canary).collect(), gpu: gpu.clone() })
    }

    pub unsafe fn take(&self, canary: Canary) -> Result<bool> {
        Ok(self.gpu.raw.take_event(canary.mark))
    }
}
