//! An open device, and what all its handles share.

#![forbid(unsafe_code)]

mod builder;

pub use builder::DeviceBuilder;

use crate::adapter::Adapter;
use crate::caps::{Caps, Limit};
use crate::error::Result;
use crate::memory::{Memory, MemoryStats, Staging};
use crate::queue::{Patience, Queue, Threads};
use crate::shader::{Pipeline, Program};
use crate::vulkan::{Gpu, Instance, Physical};
use builder::Settings;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock, RwLock};

/// An open GPU. Clones are handles on the same one.
///
/// Streams, buffers, kernels and tickets each keep the device open. When the last of them is
/// dropped, queued work is finished and everything is freed. If the GPU does not finish within the
/// [timeout](DeviceBuilder::timeout), what it may still use is leaked instead.
///
/// ```
/// let device = lapilli::Device::builder().allow_software(true).build()?;
/// let buffer = device.stream().zeros::<f32>(1000)?;
/// assert_eq!(device.memory().in_use, 4096);
/// drop(buffer);
/// device.trim()?;
/// assert_eq!(device.memory().pooled, 0);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    pub(crate) shared: Arc<Shared>,
}

/// Nothing in here may hold a [`Device`], or it would never be dropped.
pub(crate) struct Shared {
    threads: Threads,
    pub queue: Arc<Queue>,
    pub memory: Arc<Memory>,
    pub uploads: Staging,
    pub readbacks: Staging,
    /// The programs of static SPIR-V, keyed by its address.
    pub programs: RwLock<BTreeMap<usize, Arc<Program>>>,
    pub copy_kernel: OnceLock<Arc<Pipeline>>,
    pub spill: bool,
    #[cfg_attr(not(feature = "glsl"), allow(dead_code, reason = "nothing else is dumped"))]
    pub dump_dir: Option<std::path::PathBuf>,
    pub gpu: Arc<Gpu>,
}

impl Device {
    /// Starts to open a device.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder::new()
    }

    /// The devices that can be opened, the best first: cards, then integrated GPUs, each by memory,
    /// and software devices last. A GPU that two drivers offer is listed once.
    ///
    /// # Errors
    /// [`Error::NoLoader`](crate::Error::NoLoader) or [`Error::NoDevice`](crate::Error::NoDevice),
    /// rather than an empty list.
    pub fn adapters() -> Result<Vec<Adapter>> {
        Ok(Physical::list(&Instance::new(None)?)?.into_iter().map(|physical| physical.adapter).collect())
    }

    fn new(gpu: Gpu, settings: Settings) -> Result<Self> {
        let gpu = Arc::new(gpu);
        let memory = Arc::new(Memory::new(&gpu, settings.pool_limit)?);
        let (queue, threads) = Queue::start(&gpu, settings.timeout)?;
        let ring = || Staging::new(settings.ring_size.min(gpu.caps().limit(Limit::AllocationSize)));
        let shared = Shared {
            threads,
            queue,
            memory,
            uploads: ring(),
            readbacks: ring(),
            programs: RwLock::default(),
            copy_kernel: OnceLock::new(),
            spill: settings.spill,
            dump_dir: settings.dump_dir,
            gpu,
        };
        Ok(Self { shared: Arc::new(shared) })
    }

    /// What was opened.
    pub fn adapter(&self) -> &Adapter {
        &self.shared.gpu.physical.adapter
    }

    /// The device's limits and features, less what the builder and the environment took away.
    #[inline]
    pub fn caps(&self) -> &Caps {
        self.shared.gpu.caps()
    }

    /// How much memory is in use, pooled and free.
    pub fn memory(&self) -> MemoryStats {
        self.shared.memory.stats()
    }

    /// Gives pooled memory back to the driver, first waiting for the work that still uses it. Chunks
    /// that hold a live buffer stay, and so do the staging rings.
    pub fn trim(&self) -> Result<()> {
        let Shared { memory, queue, .. } = &*self.shared;
        if let Some(frame) = memory.trim(queue.completed()) {
            queue.wait(frame, Patience::WhileProgressing)?;
            // What other threads freed meanwhile is left to the completion thread.
            if let Some(frame) = memory.trim(queue.completed()) {
                self.shared.reclaim_after(frame);
            }
        }
        Ok(())
    }

    /// Whether both handles are on the same open device.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.adapter().name()).finish()
    }
}

impl Shared {
    /// Has memory that waits for a frame freed when it ends, even if the device is never used again.
    #[cold]
    pub fn reclaim_after(&self, frame: u64) {
        let memory = self.memory.clone();
        self.queue.on_completion(frame, move |result| {
            if result.is_ok() {
                memory.reclaim(frame);
            }
        });
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.threads.shut_down() {
            tracing::error!("the device did not finish its work, so its memory is leaked");
            std::mem::forget((self.queue.clone(), self.memory.clone()));
        }
    }
}
