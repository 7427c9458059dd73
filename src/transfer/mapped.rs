//! The host's access to mapped memory.

use crate::buffer::{Bytes, Home};
use crate::caps::Feature;
use crate::error::Result;
use crate::memory::{Place, Pool};

impl<'a> Bytes<'a> {
    /// Whether this is device memory that the host can write directly.
    pub(super) fn is_writable_in_place(self) -> bool {
        self.unified_pool().is_some_and(Pool::is_coherent)
    }

    /// Whether this is device memory that the host can read directly, and faster than through the readback ring.
    pub(super) fn is_readable_in_place(self) -> bool {
        self.unified_pool().is_some_and(|pool| pool.is_coherent() && pool.is_cached())
    }

    fn unified_pool(self) -> Option<&'a Pool> {
        let (device, Home::Pool(place @ Place::Device(_))) = (&self.allocation.device, self.allocation.home) else {
            return None;
        };
        device.caps().has(Feature::UnifiedMemory).then(|| device.shared.memory.pool(place))
    }

    /// # Safety
    /// The range is mapped or empty, and nothing writes it while the slice lives.
    pub(super) unsafe fn as_slice(self) -> &'a [u8] {
        // SAFETY: the allocation keeps its mapping, and the caller rules out writers.
        self.host().map_or(&[], |host| unsafe { &*host.bytes(self.region) })
    }

    /// # Safety
    /// The range is mapped or empty, and nothing else accesses it while the slice lives.
    pub(super) unsafe fn as_mut_slice(self) -> &'a mut [u8] {
        // SAFETY: the allocation keeps its mapping, and the caller rules out every other access.
        self.host().map_or(&mut [], |host| unsafe { &mut *host.bytes_to_write(self.region) })
    }

    /// Makes the host's writes available to the GPU.
    pub(super) fn flush(self) -> Result<()> {
        // SAFETY: the allocation keeps its slab alive, and the region is within it.
        self.host().map_or(Ok(()), |host| unsafe { host.flush(&self.allocation.device.shared.gpu, self.region) })
    }

    /// Makes the writes of completed frames visible to the host.
    ///
    /// # Safety
    /// The host has no unflushed write in the allocation.
    pub(super) unsafe fn invalidate(self) -> Result<()> {
        // SAFETY: as for `flush`, and no other allocation shares a block with this one.
        self.host().map_or(Ok(()), |host| unsafe { host.invalidate(&self.allocation.device.shared.gpu, self.region) })
    }
}

/// Casts mapped bytes to the element type that they were allocated for. An empty slice may be misaligned.
pub(super) fn elements<T: bytemuck::Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

pub(super) fn elements_mut<T: bytemuck::Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}
