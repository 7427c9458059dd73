//! Command buffers, replays and canaries for the [driver](crate::driver), which runs a copy by noting its offset.

use super::packet::{Batch, Command};
use crate::driver::{Gpu, Step};
use crate::error::Result;
use ash::vk;
use std::sync::Arc;

pub trait Observer {
    unsafe fn before_all(&mut self, commands: vk::CommandBuffer, batch: &Batch) -> Result<()>;
    unsafe fn after_each(&mut self, commands: vk::CommandBuffer, waited: bool);
}

pub struct Commands {
    pub raw: vk::CommandBuffer,
    pub only_copies: bool,
    gpu: Arc<Gpu>,
}

impl Commands {
    pub fn new(gpu: &Arc<Gpu>, packets: usize, bindings: usize) -> Result<Self> {
        Self::for_family(gpu, 0, packets, bindings)
    }

    pub fn for_family(gpu: &Arc<Gpu>, family: u32, _packets: usize, _bindings: usize) -> Result<Self> {
        Ok(Self { raw: gpu.raw.command_buffer(Vec::new()), only_copies: family != 0, gpu: gpu.clone() })
    }

    pub unsafe fn record<O>(
        &mut self,
        batch: &Batch,
        _: vk::CommandBufferUsageFlags,
        _: &mut O,
        canary: Option<Canary>,
    ) -> Result<()> {
        self.gpu.raw.record(self.raw, steps(batch).chain(canary.map(|canary| Step::Set(canary.event))).collect());
        Ok(())
    }
}

fn steps(batch: &Batch) -> impl Iterator<Item = Step> {
    batch.packets().map(|packet| match packet.command {
        Command::Copy { to, .. } => Step::Job(to.offset),
        Command::Dispatch { .. } => unreachable!("there are no pipelines"),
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
    event: usize,
    pub alone: vk::CommandBuffer,
}

impl Canary {
    pub unsafe fn take(self, gpu: &Gpu) -> Result<bool> {
        Ok(gpu.raw.take_event(self.event))
    }
}

pub struct Canaries {
    pub all: Vec<Canary>,
}

impl Canaries {
    pub fn new(gpu: &Arc<Gpu>, count: usize) -> Result<Self> {
        let canary = |event| Canary { event, alone: gpu.raw.command_buffer(vec![Step::Set(event)]) };
        Ok(Self { all: (0..count).map(canary).collect() })
    }
}
