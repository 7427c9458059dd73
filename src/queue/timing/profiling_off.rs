//! Replaces `profiling.rs` when the `profile` feature is off. Its types are empty, and its methods do nothing.

use crate::error::Result;
use crate::queue::encoding::{Batch, Observer};
use crate::vulkan::Gpu;
use ash::vk;
use std::sync::Arc;

pub enum Activity {
    Record,
    Submit,
    Wait,
    WaitForRoom,
}

pub enum Span {}

pub struct Profiling;

impl Profiling {
    pub fn new(_: &Arc<Gpu>) -> Self {
        Self
    }

    pub fn is_on(&self) -> bool {
        false
    }

    pub fn feeds_trace_file(&self) -> bool {
        false
    }

    pub fn span(&self, _: Activity, _frame: (usize, u64)) -> Option<Span> {
        None
    }
}

pub struct Timer;

impl Timer {
    pub fn new(_: &Arc<Gpu>) -> Self {
        Self
    }

    pub fn arm(&mut self, _: &Profiling, _frame: (usize, u64)) {}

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
