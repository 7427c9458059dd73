//! A table of Vulkan device functions in which each fallible function consults an [`Injector`] first. gpu-allocator
//! copies the table, so its calls are intercepted too.
//!
//! Each function here has the same safety requirements as the Vulkan function that it replaces.

use super::injector::{Call, Injector, Submission};
use crate::sync::lock;
use ash::vk::{self, Handle};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

/// A function pointer has no state, so the injector is looked up by the handle of the device, queue or command buffer.
static INJECTORS: Mutex<BTreeMap<u64, Arc<Injector>>> = Mutex::new(BTreeMap::new());

type Callbacks<'a> = *const vk::AllocationCallbacks<'a>;

fn injector(handle: impl Handle) -> Arc<Injector> {
    lock(&INJECTORS)[&handle.as_raw()].clone()
}

fn register(handles: impl IntoIterator<Item = impl Handle>, injector: &Arc<Injector>) {
    lock(&INJECTORS).extend(handles.into_iter().map(|handle| (handle.as_raw(), injector.clone())));
}

fn code(result: Result<(), vk::Result>) -> vk::Result {
    result.err().unwrap_or(vk::Result::SUCCESS)
}

/// Replaces functions in a table with wrappers that either inject a failure or call the driver.
macro_rules! guard {
    ($table:ident = $version:ident: $($call:ident $name:ident($handle:ty $(, $arg:ident: $type:ty)*);)*) => {$({
        unsafe extern "system" fn guarded(handle: $handle $(, $arg: $type)*) -> vk::Result {
            let injector = injector(handle);
            // SAFETY: the arguments are the caller's.
            let call = |()| unsafe { (injector.driver.$version().$name)(handle $(, $arg)*) }.result();
            code(injector.admit(Call::$call).and_then(call))
        }
        $table.$name = guarded;
    })*};
}

/// Builds the table that replaces the driver's. The injector's device must be newly created, and `queues` must list all
/// its queues.
pub fn interpose(injector: &Arc<Injector>, queues: impl IntoIterator<Item = vk::Queue>) -> ash::Device {
    let driver = &injector.driver;
    register([driver.handle()], injector);
    register(queues, injector);
    let mut v1_0 = ash::DeviceFnV1_0 {
        allocate_command_buffers,
        allocate_memory,
        cmd_dispatch,
        create_compute_pipelines,
        destroy_device,
        free_memory,
        queue_submit,
        ..driver.fp_v1_0().clone()
    };
    guard! { v1_0 = fp_v1_0:
        Plain allocate_descriptor_sets(vk::Device, a: *const vk::DescriptorSetAllocateInfo, b: *mut vk::DescriptorSet);
        Plain begin_command_buffer(vk::CommandBuffer, a: *const vk::CommandBufferBeginInfo);
        Plain bind_buffer_memory(vk::Device, a: vk::Buffer, b: vk::DeviceMemory, c: u64);
        Plain create_buffer(vk::Device, a: *const vk::BufferCreateInfo, b: Callbacks, c: *mut vk::Buffer);
        Plain create_command_pool(vk::Device, a: *const vk::CommandPoolCreateInfo, b: Callbacks, c: *mut vk::CommandPool);
        Plain create_descriptor_pool(
            vk::Device, a: *const vk::DescriptorPoolCreateInfo, b: Callbacks, c: *mut vk::DescriptorPool);
        Plain create_descriptor_set_layout(
            vk::Device, a: *const vk::DescriptorSetLayoutCreateInfo, b: Callbacks, c: *mut vk::DescriptorSetLayout);
        Plain create_event(vk::Device, a: *const vk::EventCreateInfo, b: Callbacks, c: *mut vk::Event);
        Plain create_pipeline_cache(
            vk::Device, a: *const vk::PipelineCacheCreateInfo, b: Callbacks, c: *mut vk::PipelineCache);
        Plain create_pipeline_layout(
            vk::Device, a: *const vk::PipelineLayoutCreateInfo, b: Callbacks, c: *mut vk::PipelineLayout);
        Plain create_query_pool(vk::Device, a: *const vk::QueryPoolCreateInfo, b: Callbacks, c: *mut vk::QueryPool);
        Plain create_semaphore(vk::Device, a: *const vk::SemaphoreCreateInfo, b: Callbacks, c: *mut vk::Semaphore);
        Plain create_shader_module(
            vk::Device, a: *const vk::ShaderModuleCreateInfo, b: Callbacks, c: *mut vk::ShaderModule);
        Plain end_command_buffer(vk::CommandBuffer);
        Plain flush_mapped_memory_ranges(vk::Device, a: u32, b: *const vk::MappedMemoryRange);
        ReportsLoss get_event_status(vk::Device, a: vk::Event);
        Plain get_pipeline_cache_data(vk::Device, a: vk::PipelineCache, b: *mut usize, c: *mut c_void);
        ReportsLoss get_query_pool_results(
            vk::Device, a: vk::QueryPool, b: u32, c: u32, d: usize, e: *mut c_void, f: u64, g: vk::QueryResultFlags);
        Plain invalidate_mapped_memory_ranges(vk::Device, a: u32, b: *const vk::MappedMemoryRange);
        Plain map_memory(vk::Device, a: vk::DeviceMemory, b: u64, c: u64, d: vk::MemoryMapFlags, e: *mut *mut c_void);
        Plain reset_command_pool(vk::Device, a: vk::CommandPool, b: vk::CommandPoolResetFlags);
        Plain reset_descriptor_pool(vk::Device, a: vk::DescriptorPool, b: vk::DescriptorPoolResetFlags);
        Plain reset_event(vk::Device, a: vk::Event);
    }
    let mut v1_2 = driver.fp_v1_2().clone();
    guard! { v1_2 = fp_v1_2:
        Poll get_semaphore_counter_value(vk::Device, a: vk::Semaphore, b: *mut u64);
        ReportsLoss wait_semaphores(vk::Device, a: *const vk::SemaphoreWaitInfo, b: u64);
    }
    ash::Device::from_parts_1_3(driver.handle(), v1_0, driver.fp_v1_1().clone(), v1_2, driver.fp_v1_3().clone())
}

unsafe extern "system" fn queue_submit(
    queue: vk::Queue,
    count: u32,
    infos: *const vk::SubmitInfo,
    fence: vk::Fence,
) -> vk::Result {
    let injector = injector(queue);
    let (driver, _submitting) = (&injector.driver, lock(&injector.submitting));
    // SAFETY: `infos` points to `count` elements, as Vulkan requires.
    let mut infos: Vec<_> = (0..count as usize).map(|index| unsafe { *infos.add(index) }).collect();
    let is_empty = |info: &vk::SubmitInfo| {
        [info.wait_semaphore_count, info.command_buffer_count, info.signal_semaphore_count] == [0; 3]
    };
    match injector.admit_submission(infos.iter().all(is_empty)) {
        Ok(Submission::Run) => {}
        Ok(Submission::Drop) => infos.iter_mut().for_each(|info| info.command_buffer_count = 0),
        Ok(Submission::Stall) => return vk::Result::SUCCESS,
        Ok(Submission::Lose) => {
            // The objects of a lost device may be destroyed immediately, so the real device must have finished with
            // them.
            // SAFETY: under `submitting`, no other thread uses a queue.
            _ = unsafe { driver.device_wait_idle() };
            injector.lose();
            return vk::Result::ERROR_DEVICE_LOST;
        }
        Err(code) => return code,
    }
    // SAFETY: the arguments are the caller's, except that their command buffers may have been removed.
    code(unsafe { driver.queue_submit(queue, &infos, fence) })
}

/// Replaces `vkGetDeviceFaultInfoEXT`, which the driver may lack.
pub unsafe extern "system" fn get_fault_info(
    _: vk::Device,
    counts: *mut vk::DeviceFaultCountsEXT,
    info: *mut vk::DeviceFaultInfoEXT,
) -> vk::Result {
    // SAFETY: `counts` is valid, and `info` is either null or has room for those counts.
    unsafe {
        let (counts, info) = (&mut *counts, info.as_mut());
        let (has_room, address) = (counts.address_info_count > 0, vk::DeviceFaultAddressInfoEXT::default());
        (counts.address_info_count, counts.vendor_info_count) = (u32::from(has_room || info.is_none()), 0);
        if let Some(info) = info {
            *info = info.description(c"an injected fault").unwrap_or(*info);
            if has_room {
                let address = address.address_type(vk::DeviceFaultAddressTypeEXT::WRITE_INVALID);
                *info.p_address_infos = address.reported_address(0xdead_0000).address_precision(4096);
            }
        }
    }
    vk::Result::SUCCESS
}

unsafe extern "system" fn create_compute_pipelines(
    device: vk::Device,
    cache: vk::PipelineCache,
    count: u32,
    infos: *const vk::ComputePipelineCreateInfo,
    callbacks: Callbacks,
    pipelines: *mut vk::Pipeline,
) -> vk::Result {
    let injector = injector(device);
    let create = injector.driver.fp_v1_0().create_compute_pipelines;
    // SAFETY: the arguments are the caller's. `pipelines` has room for `count` handles, which a failure must leave
    // null.
    unsafe {
        pipelines.write_bytes(0, count as usize);
        code(
            injector.admit_pipeline().and_then(|()| create(device, cache, count, infos, callbacks, pipelines).result()),
        )
    }
}

unsafe extern "system" fn cmd_dispatch(commands: vk::CommandBuffer, x: u32, y: u32, z: u32) {
    let injector = injector(commands);
    if injector.admit_dispatch() {
        // SAFETY: the arguments are the caller's.
        unsafe { injector.driver.cmd_dispatch(commands, x, y, z) };
    }
}

unsafe extern "system" fn allocate_command_buffers(
    device: vk::Device,
    info: *const vk::CommandBufferAllocateInfo,
    buffers: *mut vk::CommandBuffer,
) -> vk::Result {
    let injector = injector(device);
    // SAFETY: the arguments are the caller's, and `buffers` has room for as many handles as `info` requests.
    code(injector.admit(Call::Plain).and_then(|()| unsafe {
        let made = injector.driver.allocate_command_buffers(&*info)?;
        buffers.copy_from(made.as_ptr(), made.len());
        register(made, &injector);
        Ok(())
    }))
}

unsafe extern "system" fn allocate_memory(
    device: vk::Device,
    info: *const vk::MemoryAllocateInfo,
    callbacks: Callbacks,
    memory: *mut vk::DeviceMemory,
) -> vk::Result {
    let injector = injector(device);
    // SAFETY: the arguments are the caller's.
    unsafe {
        let made = injector.allocate(&*info, || injector.driver.allocate_memory(&*info, callbacks.as_ref()));
        code(made.map(|made| memory.write(made)))
    }
}

unsafe extern "system" fn free_memory(device: vk::Device, memory: vk::DeviceMemory, callbacks: Callbacks) {
    let injector = injector(device);
    injector.free(memory);
    // SAFETY: the arguments are the caller's.
    unsafe { injector.driver.free_memory(memory, callbacks.as_ref()) };
}

unsafe extern "system" fn destroy_device(device: vk::Device, callbacks: Callbacks) {
    let injector = injector(device);
    lock(&INJECTORS).retain(|_, other| !Arc::ptr_eq(other, &injector));
    // SAFETY: the arguments are the caller's.
    unsafe { injector.driver.destroy_device(callbacks.as_ref()) };
}
