//! Stands in for `timing.rs` without the `profile` feature. It holds nothing and does nothing.

use super::Queue;
use super::commands::Observer;
use super::packet::Batch;
use crate::error::Result;
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;

pub enum Activity {
    Record,
    Submit,
    Wait,
    WaitForRoom,
}

pub struct Span;

impl Queue<'_> {
    pub(super) fn span(self, _: Activity, _frame: u64) -> Span {
        Span
    }
}

#[derive(Default)]
pub struct Profiling {}

impl Profiling {
    pub fn is_on(&self) -> bool {
        false
    }
}

pub struct Timer;

impl Timer {
    pub fn new(_: &Arc<Gpu>) -> Self {
        Self
    }

    pub fn arm(&mut self, _: Queue, _number: u64) {}

    pub unsafe fn collect(&mut self, _: &Batch, _: &Profiling) -> Result<()> {
        Ok(())
    }
}

impl Observer for Timer {
    unsafe fn before_all(&mut self, _: vk::CommandBuffer, _: &Batch) -> Result<()> {
        Ok(())
    }

    unsafe fn after_each(&mut self, _: vk::CommandBuffer, _: bool) {}
}
