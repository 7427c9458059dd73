//! `OrtAllocator`: memory on one GPU.

use crate::boundary::{self, catch};
use crate::gpu::Gpu;
use crate::ort::{api, tables};
use std::{ffi::c_void, ptr, sync::Arc};

#[repr(C)]
struct Allocator {
    table: tables::Allocator,
    gpu: Arc<Gpu>,
    /// The factory's, which outlives its allocators.
    info: *const api::MemoryInfo,
}

pub fn new(gpu: Arc<Gpu>, memory_info: *const api::MemoryInfo) -> *mut tables::Allocator {
    let table = tables::Allocator { version: api::VERSION, allocate, free, info, reserve: allocate, rest: [None; 2] };
    Box::into_raw(Box::new(Allocator { table, gpu, info: memory_info })).cast()
}

/// # Safety
/// The allocator came from [`new`], and is not used again.
pub unsafe fn release(allocator: *mut tables::Allocator) {
    // SAFETY: by the caller's promise.
    unsafe { boundary::release(allocator.cast::<Allocator>()) }
}

unsafe extern "system" fn allocate(this: *mut tables::Allocator, bytes: usize) -> *mut c_void {
    // SAFETY: the table starts an `Allocator`.
    let gpu = unsafe { &(*this.cast::<Allocator>()).gpu };
    ptr::without_provenance_mut(catch(|| Ok(gpu.memory.allocate(gpu.stream()?, bytes))).unwrap_or(0))
}

unsafe extern "system" fn free(this: *mut tables::Allocator, block: *mut c_void) {
    // SAFETY: the table starts an `Allocator`.
    let gpu = unsafe { &(*this.cast::<Allocator>()).gpu };
    _ = catch(|| {
        gpu.memory.free(block.addr());
        Ok(())
    });
}

unsafe extern "system" fn info(this: *const tables::Allocator) -> *const api::MemoryInfo {
    // SAFETY: the table starts an `Allocator`.
    unsafe { (*this.cast::<Allocator>()).info }
}
