//! A few words of coherent host memory that the GPU writes. The canaries and the subgroup check use these, because they
//! cannot depend on the memory pools.

use super::{Gpu, ORDINARY_MEMORY};
use crate::error::{During, Error, Result};
use ash::vk;
use std::ptr::NonNull;

/// A mapped buffer of 32-bit words. Its owner must call [`destroy`](Self::destroy).
pub struct HostWords {
    pub buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    words: NonNull<u32>,
}

// SAFETY: the mapping is the same on every thread, and `take` leaves it to its caller to keep threads apart.
unsafe impl Send for HostWords {}
// SAFETY: as above.
unsafe impl Sync for HostWords {}

impl HostWords {
    /// Allocates `len` zeroed words, which kernels and transfers on the compute queue can write. `len` must not be
    /// zero.
    pub fn new(gpu: &Gpu, len: usize) -> Result<Self> {
        let mut new = Self { buffer: vk::Buffer::null(), memory: vk::DeviceMemory::null(), words: NonNull::dangling() };
        // SAFETY: nothing has used it, and null handles may be destroyed.
        new.allocate(gpu, len).inspect_err(|_| unsafe { new.destroy(gpu) })?;
        Ok(new)
    }

    fn allocate(&mut self, gpu: &Gpu, len: usize) -> Result<()> {
        use vk::{BufferUsageFlags as Usage, MemoryPropertyFlags as Flags};
        let info =
            vk::BufferCreateInfo::default().size(4 * len as u64).usage(Usage::STORAGE_BUFFER | Usage::TRANSFER_DST);
        // SAFETY: the memory is allocated from the buffer's requirements, in a type that the host can map, and holds
        // `len` words.
        unsafe {
            self.buffer = gpu.raw.create_buffer(&info, None).during("vkCreateBuffer")?;
            let needs = gpu.raw.get_buffer_memory_requirements(self.buffer);
            let suits = |&(index, kind): &(u32, &vk::MemoryType)| {
                needs.memory_type_bits >> index & 1 == 1
                    && kind.property_flags.contains(Flags::HOST_VISIBLE | Flags::HOST_COHERENT)
                    && ORDINARY_MEMORY.contains(kind.property_flags)
            };
            let found = (0..).zip(gpu.physical.memory.memory_types_as_slice()).find(suits);
            let (index, _) = found.ok_or_else(|| Error::vulkan("vkAllocateMemory", "no memory type is coherent"))?;
            let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
            self.memory = gpu.raw.allocate_memory(&info, None).during("vkAllocateMemory")?;
            gpu.raw.bind_buffer_memory(self.buffer, self.memory, 0).during("vkBindBufferMemory")?;
            let mapped =
                gpu.raw.map_memory(self.memory, 0, vk::WHOLE_SIZE, Default::default()).during("vkMapMemory")?;
            self.words =
                NonNull::new(mapped.cast()).ok_or_else(|| Error::vulkan("vkMapMemory", "it gave a null pointer"))?;
            self.words.write_bytes(0, len);
        }
        Ok(())
    }

    /// Makes what an earlier command wrote visible to the host, and orders it before later transfers.
    ///
    /// # Safety
    /// `commands` is in the recording state, and is for a compute queue.
    pub unsafe fn publish(gpu: &Gpu, commands: vk::CommandBuffer, stage: vk::PipelineStageFlags) {
        use vk::{AccessFlags as Access, PipelineStageFlags as Stage};
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(Access::MEMORY_WRITE)
            .dst_access_mask(Access::HOST_READ | Access::HOST_WRITE | Access::TRANSFER_WRITE);
        let later = Stage::HOST | Stage::TRANSFER;
        // SAFETY: by the caller's promise.
        unsafe { gpu.raw.cmd_pipeline_barrier(commands, stage, later, Default::default(), &[barrier], &[], &[]) };
    }

    /// Reads a word, and sets it to zero.
    ///
    /// # Safety
    /// `index` is below the length, and neither the GPU nor another thread is using that word.
    pub unsafe fn take(&self, index: usize) -> u32 {
        // SAFETY: by the caller's promise.
        unsafe { self.words.add(index).replace(0) }
    }

    /// # Safety
    /// The words were created on `gpu`, no pending work uses them, and nothing uses them afterwards.
    pub unsafe fn destroy(&self, gpu: &Gpu) {
        // SAFETY: by the caller's promise.
        unsafe {
            gpu.raw.destroy_buffer(self.buffer, None);
            gpu.raw.free_memory(self.memory, None);
        }
    }
}
