//! The host's mapping of a slab, and the flushes and invalidations that non-coherent memory needs.

use super::{BLOCK, Region, shadow::Shadow};
use crate::error::{During, Result};
use crate::process::gate;
use crate::vulkan::Gpu;
use ash::vk;
use std::ops::Range;
use std::ptr::NonNull;

/// The host address of a slab's first byte.
#[derive(Clone, Copy, Debug)]
pub struct HostPointer {
    pub(super) base: NonNull<u8>,
    pub(super) coherence: Coherence,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Coherence {
    Coherent,
    /// The slab's `VkDeviceMemory`, which needs flushes and invalidations.
    Incoherent(vk::DeviceMemory),
    /// The slab's shadow, which simulates non-coherent memory. `base` points into the shadow.
    Simulated(NonNull<Shadow>),
}

// SAFETY: a mapping belongs to no thread, and whoever dereferences it must rule out races.
unsafe impl Send for HostPointer {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostPointer {}

impl HostPointer {
    /// The bytes of a region of this slab.
    pub fn bytes(self, region: Region) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(
            self.base.as_ptr().wrapping_add(region.offset as usize),
            region.size as usize,
        )
    }

    /// The bytes of a region that the host is about to write.
    ///
    /// # Safety
    /// As for `flush`.
    pub unsafe fn bytes_to_write(self, region: Region) -> *mut [u8] {
        if let Coherence::Simulated(shadow) = self.coherence {
            // SAFETY: the slab keeps its shadow.
            unsafe { shadow.as_ref() }.note_write(region.offset as usize..region.end() as usize);
        }
        self.bytes(region)
    }

    /// Makes the host's writes available to the GPU.
    ///
    /// # Safety
    /// The slab is alive, and the region lies within it.
    pub unsafe fn flush(self, gpu: &Gpu, region: Region) -> Result<()> {
        let _pass = gate::enter()?;
        // SAFETY: the range is mapped, by the caller's promise, and is made of whole atoms. No frame
        // uses bytes that the host has written and not yet flushed.
        unsafe {
            match self.coherence {
                Coherence::Coherent => {}
                Coherence::Incoherent(memory) => {
                    gpu.raw.flush_mapped_memory_ranges(&[range(memory, region)]).during("vkFlushMappedMemoryRanges")?
                }
                Coherence::Simulated(shadow) => shadow.as_ref().flush(blocks(region)),
            }
        }
        Ok(())
    }

    /// Makes the writes of finished frames visible to the host.
    ///
    /// # Safety
    /// As for `flush`. In the blocks that the region touches, the host has no unflushed write,
    /// and no frame is writing.
    pub unsafe fn invalidate(self, gpu: &Gpu, region: Region) -> Result<()> {
        let _pass = gate::enter()?;
        // SAFETY: the caller guarantees that the range is mapped and is not being written. It is made of whole atoms.
        unsafe {
            match self.coherence {
                Coherence::Coherent => {}
                Coherence::Incoherent(memory) => gpu
                    .raw
                    .invalidate_mapped_memory_ranges(&[range(memory, region)])
                    .during("vkInvalidateMappedMemoryRanges")?,
                Coherence::Simulated(shadow) => shadow.as_ref().invalidate(blocks(region)),
            }
        }
        Ok(())
    }
}

/// The bytes of all the blocks that a mapped region touches.
fn blocks(region: Region) -> Range<usize> {
    (region.offset / BLOCK * BLOCK) as usize..region.end().next_multiple_of(BLOCK) as usize
}

fn range(memory: vk::DeviceMemory, region: Region) -> vk::MappedMemoryRange<'static> {
    let bytes = blocks(region);
    vk::MappedMemoryRange::default().memory(memory).offset(bytes.start as u64).size(bytes.len() as u64)
}
