//! Owned memory, from a pool or a staging ring, and untyped ranges of it.

use crate::caps::Limit;
use crate::clock::Clock;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::{BLOCK, HostPointer, Place, Region, Reservation, Span, Staging};
use crate::process::fork;
use crate::queue::{Touch, Usage, WaitLimit};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Vulkan aligns mappings to this at least.
const MAX_ALIGNMENT: usize = 64;

/// The size in bytes of `len` elements, if buffers can hold their type.
#[inline]
pub fn size_of_elements<T>(len: usize, operation: &str) -> Result<u64> {
    let name = std::any::type_name::<T>;
    if size_of::<T>() == 0 || align_of::<T>() > MAX_ALIGNMENT {
        return Err(Error::invalid_argument(
            operation,
            format!("{} has no size, or an alignment above {MAX_ALIGNMENT}", name()),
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

/// Where an allocation goes back to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Home {
    /// It is empty.
    Nowhere,
    Pool(Place),
    /// A ring of this stream.
    Ring(usize, Direction),
    /// It is a temporary of the recording with this number, and has no memory of its own.
    Recording(u64),
}

/// Dropping it is always safe: its home keeps the memory for as long as the queue uses it.
pub struct Allocation {
    pub device: Device,
    pub usage: Usage,
    pub home: Home,
    span: Span,
    /// Zero until it is first asked for, which keeps a shared counter out of every allocation.
    id: AtomicU64,
}

impl Allocation {
    /// Memory for a buffer that a stream makes. Its contents are whatever was there.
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

    /// Like `on_device`, but it fails rather than take host memory.
    pub fn without_spilling(device: &Device, stream: usize, size: u64) -> Result<Self> {
        let error = match Self::in_pool(device, Place::Device(stream), size) {
            Err(error @ Error::OutOfMemory { .. }) => error,
            result => return result,
        };
        // Memory from another stream's chunks is ordered after that stream's work, like any that it used.
        let scavenge = |place| {
            let span = device.shared.memory.pool(place).scavenge(size.next_multiple_of(BLOCK))?;
            Some(Self::new(device, Home::Pool(place), span))
        };
        (0..device.shared.rings.len()).map(Place::Device).find_map(scavenge).ok_or(error)
    }

    /// Mapped memory that no frame uses.
    pub fn on_host(device: &Device, size: u64) -> Result<Self> {
        Self::in_pool(device, Place::Host, size)
    }

    /// Mapped memory that no frame uses, for one transfer. It waits for the GPU if the ring is busy,
    /// and takes other host memory if the ring is too small, or is held by read guards.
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
            // A device that spills is full all the time, and its host pools must stay warm.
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

    /// Addresses that a recording will give memory to.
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

    /// A number that no other allocation in this process ever has.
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

    /// The first `size` bytes, in a form that a graph can keep.
    #[inline]
    pub fn shared_bytes(self: &Arc<Self>, size: u64) -> Bytes<'_> {
        Bytes { owner: Some(self), ..self.bytes(size) }
    }

    /// Waits for the work queued on it so far.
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

/// A range within an allocation.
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

    /// From the start of the allocation.
    pub fn offset(self) -> u64 {
        self.region.offset - self.allocation.span.region.offset
    }

    /// The region, for use outside lapilli's own commands.
    pub fn placed(self, operation: &str) -> Result<Region> {
        match self.allocation.home {
            Home::Recording(_) => {
                Err(Error::invalid_argument(operation, "a graph's temporary has no address or handle of its own"))
            }
            _ => Ok(self.region),
        }
    }

    /// Where the host sees the slab, if it is mapped.
    pub fn host(self) -> Option<HostPointer> {
        self.allocation.span.host
    }

    #[inline]
    pub fn touch(self, writes: bool) -> Touch<'a> {
        Touch { usage: &self.allocation.usage, writes }
    }
}
