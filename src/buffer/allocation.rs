//! Owned memory from a pool or a staging ring, and untyped byte ranges within it.

use crate::caps::Limit;
use crate::clock::Clock;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::{BLOCK, HostPointer, Place, Region, Reservation, Span, Staging};
use crate::process::fork;
use crate::queue::{Touch, Usage, WaitLimit};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The largest alignment of an element type. Vulkan guarantees no more for mapped memory.
const MAX_ALIGNMENT: usize = 64;

/// The size in bytes of `len` elements. Fails if a buffer cannot hold their type, or if the size overflows.
#[inline]
pub fn size_of_elements<T>(len: usize, operation: &str) -> Result<u64> {
    let name = std::any::type_name::<T>;
    if size_of::<T>() == 0 || align_of::<T>() > MAX_ALIGNMENT {
        return Err(Error::invalid_argument(
            operation,
            format!("the element type {} is zero-sized, or is aligned to more than {MAX_ALIGNMENT} bytes", name()),
        ));
    }
    let size = len.checked_mul(size_of::<T>()).filter(|&size| size <= isize::MAX as usize);
    size.map(|size| size as u64)
        .ok_or_else(|| Error::invalid_argument(operation, format!("the size of {len} × {} overflows", name())))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Upload,
    Readback,
}

impl Direction {
    pub fn staging(self, device: &Device, stream: usize) -> &Staging {
        &device.shared.rings[stream][self as usize]
    }
}

/// Where an allocation came from, and is returned to when it is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Home {
    /// The allocation is empty.
    Nowhere,
    Pool(Place),
    /// A staging ring of the stream with this index.
    Ring(usize, Direction),
    /// The allocation is a temporary of the recording with this number, and has no memory yet.
    Recording(u64),
}

/// Owned memory. It may be dropped at any time: its home does not reuse the memory while the GPU is still using it.
pub struct Allocation {
    pub device: Device,
    pub usage: Usage,
    pub home: Home,
    span: Span,
    /// Assigned on first use, and zero until then. This keeps a contended counter off the allocation path.
    id: AtomicU64,
}

impl Allocation {
    /// Uninitialized device memory for a buffer of `stream`. It may spill to host memory if the settings allow that.
    #[inline]
    pub fn on_device(device: &Device, stream: usize, size: u64) -> Result<Arc<Self>> {
        fork::check()?;
        let place = Place::Device(stream);
        match device.shared.memory.pool(place).allocate_quickly(size.next_multiple_of(BLOCK)) {
            Some(span) => Ok(Arc::new(Self::new(device, Home::Pool(place), span))),
            None => Self::on_device_or_spilled(device, stream, size).map(Arc::new),
        }
    }

    #[cold]
    fn on_device_or_spilled(device: &Device, stream: usize, size: u64) -> Result<Self> {
        match Self::without_spilling(device, stream, size) {
            Err(error @ Error::OutOfMemory { .. }) if device.shared.spill => {
                tracing::warn!(size, "spilling a buffer to host memory");
                Self::in_pool(device, Place::Spill(stream), size).map_err(|_| error)
            }
            result => result,
        }
    }

    /// Like [`Self::on_device`], but fails instead of spilling to host memory.
    pub fn without_spilling(device: &Device, stream: usize, size: u64) -> Result<Self> {
        let error = match Self::in_pool(device, Place::Device(stream), size) {
            Err(error @ Error::OutOfMemory { .. }) => error,
            result => return result,
        };
        // As a last resort, take a gap in any stream's chunks. Its first use is then ordered after that stream's work.
        let scavenge = |place| {
            let span = device.shared.memory.pool(place).scavenge(size.next_multiple_of(BLOCK))?;
            Some(Self::new(device, Home::Pool(place), span))
        };
        (0..device.shared.rings.len()).map(Place::Device).find_map(scavenge).ok_or(error)
    }

    /// Mapped host memory that the GPU is not using.
    pub fn on_host(device: &Device, size: u64) -> Result<Self> {
        Self::in_pool(device, Place::Host, size)
    }

    /// Mapped host memory for one transfer, which the GPU is not using. If the staging ring is busy, this waits for the
    /// GPU. If the ring is too small or is filled by read guards, it takes memory from the host pool.
    pub fn staged(device: &Device, stream: usize, direction: Direction, size: u64) -> Result<Self> {
        fork::check()?;
        let (staging, pool) = (direction.staging(device, stream), device.shared.memory.pool(Place::Host));
        let queue = device.shared.scheduler.queue(stream);
        if size > 0 {
            loop {
                match staging.reserve(pool, size.next_multiple_of(BLOCK), queue.completed()) {
                    Reservation::At(span) => return Ok(Self::new(device, Home::Ring(stream, direction), span)),
                    Reservation::After(frame) => queue.wait(frame, WaitLimit::UntilStalled)?,
                    Reservation::Full => break,
                }
            }
        }
        Self::on_host(device, size)
    }

    fn in_pool(device: &Device, place: Place, size: u64) -> Result<Self> {
        if size == 0 {
            return Ok(Self::new(device, Home::Nowhere, Span::default()));
        }
        fork::check()?;
        let blocks = size.next_multiple_of(BLOCK);
        device.caps().check(Limit::AllocationSize, blocks, "a buffer")?;
        let pool = device.shared.memory.pool(place);
        let span = pool.allocate(blocks).or_else(|error| {
            tracing::debug!(%error, "giving back pooled memory to try again");
            // With spilling on, the device is always full, so trimming the host pools too would empty them at every
            // allocation.
            device.trim_pools(!(device.shared.spill && matches!(place, Place::Device(_))))?;
            pool.allocate(blocks).or_else(|error| pool.scavenge(blocks).ok_or(error))
        });
        match span {
            Ok(span) => Ok(Self::new(device, Home::Pool(place), span)),
            Err(Error::OutOfMemory { on_device, free, .. }) => {
                Err(Error::OutOfMemory { on_device, asked: Some(size), free })
            }
            Err(error) => Err(error),
        }
    }

    /// A placeholder range, which gets real memory when the recording is compiled into a graph.
    pub fn temporary(device: &Device, recording: u64, span: Span) -> Self {
        Self::new(device, Home::Recording(recording), span)
    }

    #[inline(always)]
    fn new(device: &Device, home: Home, span: Span) -> Self {
        let last_use = match home {
            Home::Pool(Place::Device(stream) | Place::Spill(stream)) => Clock::at(stream, span.last_use),
            _ => Clock::default(),
        };
        Self { device: device.clone(), usage: Usage::after(last_use), home, span, id: AtomicU64::new(0) }
    }

    /// An identifier that no other allocation in this process ever has.
    pub fn id(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let assign = |id| (id == 0).then(|| NEXT.fetch_add(1, Relaxed));
        _ = self.id.fetch_update(Relaxed, Relaxed, assign);
        self.id.load(Relaxed)
    }

    /// The first `size` bytes.
    #[inline]
    pub fn bytes(&self, size: u64) -> Bytes<'_> {
        Bytes { allocation: self, owner: None, region: self.span.region.part(0, size) }
    }

    /// The first `size` bytes, with a reference to the `Arc` so that a graph can retain the allocation.
    #[inline]
    pub fn shared_bytes(self: &Arc<Self>, size: u64) -> Bytes<'_> {
        Bytes { owner: Some(self), ..self.bytes(size) }
    }

    /// Waits for all queued work that uses the allocation.
    pub fn wait(&self) -> Result<()> {
        self.device.shared.scheduler.wait(self.usage.last_use())
    }
}

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        if fork::threads_are_gone() {
            return;
        }
        let (shared, last_use) = (&*self.device.shared, self.usage.last_use());
        match self.home {
            Home::Nowhere | Home::Recording(_) => {}
            Home::Ring(stream, direction) => {
                direction.staging(&self.device, stream).release(&self.span, last_use.0[stream])
            }
            Home::Pool(place) => {
                if let Some(clock) =
                    shared.memory.pool(place).free(&self.span, last_use, || shared.scheduler.completed())
                {
                    shared.reclaimer.after(clock);
                }
            }
        }
    }
}

/// A byte range within an allocation.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    pub allocation: &'a Allocation,
    pub owner: Option<&'a Arc<Allocation>>,
    pub region: Region,
}

impl<'a> Bytes<'a> {
    #[inline]
    pub fn part(self, offset: u64, size: u64) -> Self {
        Self { region: self.region.part(offset, size), ..self }
    }

    #[inline]
    pub fn size(self) -> u64 {
        self.region.size
    }

    /// The offset from the start of the allocation.
    pub fn offset(self) -> u64 {
        self.region.offset - self.allocation.span.region.offset
    }

    /// The region, for use outside lapilli's own commands. Fails for a graph's temporary, which has no memory yet.
    pub fn placed(self, operation: &str) -> Result<Region> {
        match self.allocation.home {
            Home::Recording(_) => {
                Err(Error::invalid_argument(operation, "a graph's temporary has no address or handle of its own"))
            }
            _ => Ok(self.region),
        }
    }

    /// The host's mapping of the slab, if it is mapped.
    pub fn host(self) -> Option<HostPointer> {
        self.allocation.span.host
    }

    #[inline]
    pub fn touch(self, writes: bool) -> Touch<'a> {
        Touch { usage: &self.allocation.usage, writes }
    }
}
