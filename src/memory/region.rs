//! Ranges of device memory.

#![forbid(unsafe_code)]

use ash::vk;

/// A range of bytes in a slab, as Vulkan commands address it: a buffer, an offset and a size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Region {
    pub buffer: vk::Buffer,
    pub offset: u64,
    pub size: u64,
}

impl Region {
    #[inline]
    pub fn part(self, offset: u64, size: u64) -> Self {
        debug_assert!(offset + size <= self.size);
        Self { buffer: self.buffer, offset: self.offset + offset, size }
    }

    #[inline]
    pub fn end(self) -> u64 {
        self.offset + self.size
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.buffer == other.buffer && self.offset.max(other.offset) < self.end().min(other.end())
    }
}
