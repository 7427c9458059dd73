//! Stands in for `timing.rs` without the `profile` feature. It holds nothing and does nothing.

use super::packet::Batch;
use crate::error::Result;
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct Tag {}

impl Tag {
    pub fn within(&self, _scope: &str) -> Self {
        Self {}
    }

    pub fn named(&self, _name: &'static str) -> Self {
        Self {}
    }
}

pub enum Tally {}

pub struct Timer;

impl Timer {
    pub fn new(_: &Arc<Gpu>) -> Self {
        Self
    }

    pub unsafe fn start(&mut self, _: vk::CommandBuffer, _: &Batch) -> Result<()> {
        Ok(())
    }

    pub unsafe fn mark(&mut self, _: vk::CommandBuffer) {}

    pub unsafe fn collect(&mut self, _: &Batch, _: Option<&mut Tally>) -> Result<()> {
        Ok(())
    }
}
