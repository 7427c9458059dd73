//! Buffers, each with an allocation of its own.

use crate::gpu::Gpu;
use ash::vk::{self, BufferUsageFlags as Usage, MemoryPropertyFlags as Memory};
use lapilli_peers::common::{Allocator, Outcome};

pub const DEVICE: Memory = Memory::DEVICE_LOCAL;
pub const UPLOAD: Memory = Memory::from_raw(Memory::HOST_VISIBLE.as_raw() | Memory::HOST_COHERENT.as_raw());
pub const DOWNLOAD: Memory = Memory::from_raw(UPLOAD.as_raw() | Memory::HOST_CACHED.as_raw());

pub struct Buffer<'a> {
    pub raw: vk::Buffer,
    /// The mapped bytes; empty unless the memory was asked to be host-visible.
    pub host: &'a mut [u8],
    memory: vk::DeviceMemory,
    device: &'a ash::Device,
}

impl Gpu {
    pub fn buffer(&self, size: usize, flags: Memory) -> Outcome<Buffer<'_>> {
        let device = &self.device;
        let usage = Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        let info = vk::BufferCreateInfo::default().size(size as u64).usage(usage);
        // SAFETY: no case asks for an empty buffer.
        let raw = unsafe { device.create_buffer(&info, None)? };
        // SAFETY: the buffer is this device's.
        let needs = unsafe { device.get_buffer_memory_requirements(raw) };
        let index = (0..self.memory.memory_type_count)
            .filter(|i| needs.memory_type_bits >> i & 1 == 1)
            .find(|&i| self.memory.memory_types[i as usize].property_flags.contains(flags))
            .ok_or("no such memory type")?;
        let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
        // SAFETY: the memory has the type and the size that the buffer needs. Its mapping holds `size`
        // bytes, and lasts until the buffer is dropped.
        unsafe {
            let memory = device.allocate_memory(&info, None)?;
            device.bind_buffer_memory(raw, memory, 0)?;
            let mut host: &mut [u8] = &mut [];
            if flags.contains(Memory::HOST_VISIBLE) {
                let start = device.map_memory(memory, 0, vk::WHOLE_SIZE, Default::default())?;
                host = std::slice::from_raw_parts_mut(start.cast(), size);
            }
            Ok(Buffer { raw, host, memory, device })
        }
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        // SAFETY: by the rule of order, the device is done with the buffer.
        unsafe {
            self.device.destroy_buffer(self.raw, None);
            self.device.free_memory(self.memory, None);
        }
    }
}

impl<'a> Allocator for &'a Gpu {
    type Buffer = Buffer<'a>;

    fn allocate(&self, words: usize) -> Outcome<Buffer<'a>> {
        self.buffer(4 * words, DEVICE)
    }

    fn write_word(&self, buffer: &mut Buffer<'a>, index: usize, word: u32) -> Outcome {
        self.run(|c| c.fill(buffer, 4 * index..4 * index + 4, word))
    }

    fn read_word(&self, buffer: &Buffer<'a>, index: usize) -> Outcome<u32> {
        let word = self.buffer(4, DOWNLOAD)?;
        self.run(|c| c.copy_at(buffer, 4 * index, &word, 0, 4))?;
        Ok(bytemuck::pod_read_unaligned(word.host))
    }
}
